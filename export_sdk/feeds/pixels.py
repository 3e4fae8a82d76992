"""Inputs whose preprocessing is in the graph: which they are, and what the source makes of their pixels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from export_sdk.errors import InputError, listed
from export_sdk.feeds.contract import channel_axis, color_for, frame_of, normalised
from export_sdk.feeds.load import preprocessing
from export_sdk.options.config import AccuracyOptions, SampleOptions
from export_sdk.records import Arrays, Endpoint, Folded

# In float16 the graph and the reference would round the pixels differently.
_EXACT_ENOUGH = ("float32", "float64")


def image_inputs(config: AccuracyOptions, inputs: Sequence[Endpoint]) -> list[Endpoint]:
    """Those to which the samples give pixels, or else the only one that is shaped like a picture."""
    frames = {end.name: frame for end in inputs if (frame := frame_of(end.shape))}
    floats = [end for end in inputs if end.name in frames and end.dtype in _EXACT_ENOUGH]
    # Without an axis of channels it may as well be a sequence or a row of features.
    pictures = [end for end in floats if "C" in frames[end.name].layout]
    if len(floats) == len(pictures) == 1:
        return pictures
    given = preprocessing(config, inputs) if floats else {}
    if found := [end for end in floats if end.name in given]:
        return found
    if len(pictures) == 1:
        return pictures
    if floats:
        names = listed([end.name for end in pictures or floats])
        doubt = f"which of {names} is the image" if len(pictures or floats) > 1 else f"whether {names} is an image"
        fix = "Give --samples with image files or uint8 arrays for each image input, and floats for any other."
        raise InputError(f"--fold-preprocessing cannot tell {doubt}.", fix)
    taken = "; ".join(f"{end.name!r} {list(end.shape)} {end.dtype}" for end in inputs) or "no input"
    cause = f"--fold-preprocessing needs a float32 image input, such as [1, height, width, 3]. The model takes {taken}."
    raise InputError(cause, "Leave --fold-preprocessing out.")


def folded_for(config: SampleOptions, endpoint: Endpoint) -> Folded:
    """Refuses options that do not fit the input."""
    frame = frame_of(endpoint.shape)
    assert frame is not None
    ends = np.broadcast_to(np.reshape([0, 255], (2, 1)), (2, frame.channels))
    with np.errstate(all="ignore"):
        extremes = normalised(ends, config, endpoint).astype(endpoint.dtype)
    if not np.isfinite(extremes).all():
        cause = f"--scale, --mean and --std take a pixel past what the {endpoint.dtype} input {endpoint.name!r} holds."
        raise InputError(cause, "Check them: a pixel from 0 to 255 becomes (pixel * scale - mean) / std.")
    return Folded(endpoint.dtype, color_for(frame, config), config.scale, config.mean, config.std)


def unfolded(endpoint: Endpoint) -> Endpoint:
    """The input as the source has it."""
    return replace(endpoint, dtype=endpoint.folded.dtype, folded=None) if endpoint.folded else endpoint


def preprocessed(feed: Arrays, inputs: Sequence[Endpoint]) -> Arrays:
    """The feed as the source takes it, by the arithmetic of an export without the fold. The graph has no part in it."""
    result = dict(feed)
    for endpoint in inputs:
        if (folded := endpoint.folded) and endpoint.name in feed:
            pixels, axis = feed[endpoint.name], channel_axis(endpoint)
            if folded.color == "bgr":
                red, green, blue, *alpha = np.moveaxis(pixels, axis, 0)
                pixels = np.stack([blue, green, red, *alpha], axis)
            options = SampleOptions(scale=folded.scale, mean=folded.mean, std=folded.std)
            result[endpoint.name] = normalised(pixels, options, unfolded(endpoint), axis).astype(folded.dtype)
    return result
