"""Decodes image files. Pillow reads the header, so that a huge image is refused unread; OpenCV reads the pixels."""

import warnings
from pathlib import Path

import numpy as np

from export_sdk import limits
from export_sdk.errors import InputError

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm", ".pnm"}
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
_AS_ARRAY = "Save the input's values as .npy instead."
_SAVE_AGAIN = "Remove it, or save it again as PNG or JPEG."


def pixel_mode(path: Path) -> str | None:
    """None if the file does not start like an image; InputError if that image is too large to decode."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height <= limits.IMAGE_PIXELS:
                return image.mode
    except Image.DecompressionBombError:
        pass
    except PermissionError:
        raise
    # Pillow's parsers raise many unrelated types on a damaged header.
    except Exception:
        return None
    cause = f"The image {path.name!r} is past the limit of {limits.IMAGE_PIXELS:,} pixels."
    raise InputError(cause, "Remove it, or scale it down.")


def decode(path: Path, alpha: bool) -> np.ndarray:
    """The upright picture as BGR, or BGRA, from 0 to 255: uint8, or float32 where the file has 16 bits."""
    import cv2

    mode = pixel_mode(path)
    if mode is None or path.stat().st_size > limits.TENSOR_BYTES:
        raise InputError(f"{path.name!r} is not an image that can be read.", _SAVE_AGAIN)
    if mode == "F":
        cause = f"The image {path.name!r} has floating-point pixels, whose range is unknown."
        raise InputError(cause, _AS_ARRAY)
    # cv2.imread cannot open every non-ASCII path, and fills the missing part of a cut-off JPEG with grey.
    data = np.fromfile(path, np.uint8)
    pixels = _decoded(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH, path)
    if pixels.dtype not in (np.uint8, np.uint16):
        cause = f"The image {path.name!r} has {pixels.dtype} pixels, whose range is unknown."
        raise InputError(cause, _AS_ARRAY)
    if alpha:
        stored = _decoded(data, cv2.IMREAD_UNCHANGED, path)
        if stored.shape[2:] != (4,):
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2BGRA)
        elif stored.shape[:2] == pixels.shape[:2] and np.array_equal(stored[..., :3], pixels):
            pixels = stored
        else:
            cause = f"OpenCV cannot read the alpha channel of {path.name!r} together with its rotation."
            raise InputError(cause, "Save it again upright, as PNG.")
    return pixels if pixels.dtype == np.uint8 else pixels / np.float32(257)


def _decoded(data: np.ndarray, flags: int, path: Path) -> np.ndarray:
    import cv2

    try:
        pixels = cv2.imdecode(data, flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise InputError(f"The image {path.name!r} is cut off or damaged.", _SAVE_AGAIN)
    return pixels
