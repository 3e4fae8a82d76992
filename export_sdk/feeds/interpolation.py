"""The ways to give a picture another size. deploy/run.py has each again, since it stands alone."""

import numpy as np


def interpolated(pixels: np.ndarray, height: int, width: int, kind: str) -> np.ndarray:
    """`bilinear` is OpenCV's, which rounds bytes to bytes. The others are TensorFlow's, which do not round."""
    if kind == "bilinear":
        import cv2

        return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR).reshape(height, width, -1)
    return _along_rows(_along_rows(pixels, height, kind).swapaxes(0, 1), width, kind).swapaxes(0, 1)


def _along_rows(pixels: np.ndarray, size: int, kind: str) -> np.ndarray:
    """Resizes the first axis as TensorFlow does, which works out the places in float32."""
    last, step = len(pixels) - 1, np.float32(len(pixels) / size)
    places = (np.arange(size + 1, dtype=np.float32) + np.float32(0.5 if kind == "nearest" else 0)) * step
    first = np.minimum(places[:-1].astype(int), last)
    if kind == "area":
        rows = []
        for start, end in zip(places[:-1].tolist(), places[1:].tolist(), strict=True):
            edges = np.arange(int(start), min(int(end), last) + 2)
            shares = np.diff(edges.clip(start, end))
            rows.append(np.tensordot(shares / shares.sum(), pixels[edges[:-1]], 1))
        return np.stack(rows)
    if kind == "tf1-bilinear":
        weight = (places[:-1] - first)[:, None, None]
        return pixels[first] * (1 - weight) + pixels[np.minimum(first + 1, last)] * weight
    return pixels[first]
