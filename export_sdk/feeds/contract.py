"""The input contract: how a picture becomes the values of one input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from export_sdk.errors import InputError
from export_sdk.feeds.interpolation import interpolated
from export_sdk.options.config import SampleOptions
from export_sdk.records import Endpoint

_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Frame:
    """The picture that an input holds. `layout` starts with N where it has a batch axis."""

    layout: str
    height: int
    width: int
    channels: int


def frame_of(shape: Sequence[int | None]) -> Frame | None:
    """The picture that fits this shape, if any."""
    match tuple(size or 0 for size in shape):
        case sizes if 0 in sizes:
            return None
        case (_, height, width, channels) if channels in _CHANNELS:
            return Frame("NHWC", height, width, channels)
        case (_, channels, height, width) if channels in _CHANNELS:
            return Frame("NCHW", height, width, channels)
        case (height, width, channels) if channels in _CHANNELS and height > 1:
            return Frame("HWC", height, width, channels)
        case (_, height, width):
            return Frame("NHW", height, width, 1)
        case (_, size) if size >= 64 and math.isqrt(size) ** 2 == size:
            return Frame("N(HW)", math.isqrt(size), math.isqrt(size), 1)
    return None


def channel_axis(endpoint: Endpoint) -> int:
    frame = frame_of(endpoint.shape)
    return -3 if frame and frame.layout == "NCHW" else -1


def normalised(pixels: np.ndarray, config: SampleOptions, endpoint: Endpoint, axis: int = -1) -> np.ndarray:
    """(pixel * scale - mean) / std, rounded for an input of integers. The channels lie on `axis`."""
    frame = frame_of(endpoint.shape)
    channels = frame.channels if frame else 1
    for option, given in (("--mean", config.mean), ("--std", config.std)):
        if len(given) not in (1, channels):
            cause = f"{option} has {len(given)} values, but the input {endpoint.name!r} has {channels} channel(s)."
            raise InputError(cause, "Give one value, or one for each channel.")
    if 0 in config.std:
        raise InputError("--std is 0, and pixels are divided by it.", "Give 1 to leave them as they are.")
    mean, std = (np.reshape(given, (-1,) + (1,) * (-1 - axis)) for given in (config.mean, config.std))
    with np.errstate(all="ignore"):
        values = (pixels.astype(np.float64) * config.scale - mean) / std
    return values if np.dtype(endpoint.dtype).kind in "fc" else np.rint(values)


def left_for_the_app(config: SampleOptions, endpoint: Endpoint) -> SampleOptions:
    """The options without those that the graph applies to this input. Grey pixels stay the app's to make."""
    if endpoint.folded is None:
        return config
    color: Literal["gray", "rgb"] = "gray" if endpoint.folded.color == "gray" else "rgb"
    return replace(config, color=color, scale=1.0, mean=(0.0,), std=(1.0,))


def color_for(frame: Frame, config: SampleOptions) -> str:
    return "gray" if frame.channels == 1 else config.color or "rgb"


def from_picture(bgr: np.ndarray, frame: Frame, config: SampleOptions, endpoint: Endpoint) -> np.ndarray:
    """One picture's values, in the input's layout but without its batch axis."""
    import cv2

    color = color_for(frame, config)
    if color == "gray":
        grey = cv2.cvtColor(bgr[..., :3], cv2.COLOR_BGR2GRAY)
        pixels = _resized(np.dstack([grey] * min(frame.channels, 3) + [bgr[..., 3:]]), frame, config)
    else:
        pixels = _resized(bgr, frame, config)
        pixels = pixels[..., [2, 1, 0, 3][: frame.channels]] if color == "rgb" else pixels
    values = normalised(pixels, config, endpoint)
    return np.moveaxis(values, -1, 0) if frame.layout == "NCHW" else values


def _resized(pixels: np.ndarray, frame: Frame, config: SampleOptions) -> np.ndarray:
    rows, columns, _ = pixels.shape
    height, width = frame.height, frame.width
    if config.resize == "crop":
        zoom = max(height / rows, width / columns)
        kept_rows, kept_columns = max(1, round(height / zoom)), max(1, round(width / zoom))
        top, left = (rows - kept_rows) // 2, (columns - kept_columns) // 2
        pixels = pixels[top : top + kept_rows, left : left + kept_columns]
    elif config.resize == "letterbox":
        zoom = min(height / rows, width / columns)
        height, width = max(1, round(rows * zoom)), max(1, round(columns * zoom))
    scaled = interpolated(pixels, height, width, config.interpolation)
    spare = (frame.height - height, frame.width - width, 0)
    return np.pad(scaled, [(size // 2, size - size // 2) for size in spare])
