"""Small pictures of the samples, as the model gets them."""

import base64
import io
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from export_sdk.bundle.manifest import Manifest
from export_sdk.errors import InputError

_logger = logging.getLogger(__name__)
_MOST_SAMPLES = 12
_MOST_INPUTS = 3
_SIDE = 128


@dataclass(frozen=True)
class Thumbnail:
    """One input of one sample, as a picture."""

    sample: int
    origin: str
    input: str
    data_url: str


def thumbnails(folder: Path, manifest: Manifest) -> list[Thumbnail]:
    """Of the worst sample of each output that failed, then of the first ones. Samples that cannot be read get none."""
    from export_sdk.bundle.samples import read_samples

    found = []
    try:
        samples, _ = read_samples(folder, manifest)
        failing = [output.worst_sample for hop in manifest.parity for output in hop.outputs if not output.passed]
        chosen = [index for index in dict.fromkeys([*failing, *range(_MOST_SAMPLES)]) if index < len(samples)]
        for index in sorted(chosen[:_MOST_SAMPLES]):
            for name, values in list(samples[index].items())[:_MOST_INPUTS]:
                if (pixels := as_pixels(values, manifest.preprocessing.get(name))) is not None:
                    found.append(Thumbnail(index, samples.origins[index], name, _data_url(pixels)))
    except (InputError, OSError) as error:
        _logger.debug("No thumbnails: %s", error)
    return found


def as_pixels(values: np.ndarray, preprocessing: Mapping[str, Any] | None) -> np.ndarray | None:
    """The batch's first item as an 8-bit RGB or grey picture; other data becomes a map of its values."""
    if values.dtype.kind not in "biuf" or values.size < 2:
        return None
    item = np.squeeze(values[0] if values.ndim > 2 else values)
    if item.ndim == 3 and item.shape[0] == 3 and item.shape[2] != 3:
        item = np.moveaxis(item, 0, -1)
    while item.ndim > 3 or (item.ndim == 3 and item.shape[2] != 3):
        item = item[0] if item.ndim > 3 else item[..., 0]
    item = np.nan_to_num(np.atleast_2d(item).astype(np.float64), posinf=0, neginf=0)
    settings = preprocessing or {}
    mean, std = (np.ravel(settings.get(key, default)) for key, default in (("mean", 0), ("std", 1)))
    if settings and {len(mean), len(std)} <= {1, 3 if item.ndim == 3 else 1}:
        item = (item * std + mean) / settings.get("scale", 1)
        item = item[..., ::-1] if item.ndim == 3 and settings.get("color") == "bgr" else item
    else:
        item = 255 * (item - item.min()) / (np.ptp(item) or 1)
    return np.clip(np.rint(item), 0, 255).astype(np.uint8)


def _data_url(pixels: np.ndarray) -> str:
    picture, file = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode('ascii')}"
