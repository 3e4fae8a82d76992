"""Runners that convert at a model's edges, so that their callers need not."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from export_sdk.errors import InputError
from export_sdk.feeds.pixels import preprocessed
from export_sdk.records import Arrays, DeviceTensor, Endpoint
from export_sdk.runners.base import Runner

_INTEGERS = ("uint8", "int8", "uint16", "int16")


class NativeRunner(Runner):
    """Real values in and out, for a `runner` that takes and gives the integers of the endpoints' `device`."""

    def __init__(self, runner: Runner, endpoints: Sequence[Endpoint]) -> None:
        self._runner = runner
        self._devices = {end.name: end.device for end in endpoints if end.device and end.device.scale is not None}

    def run(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        return self._from_device(self._runner.run(self._to_device(feed), fetch))

    def run_each(self, feeds: Iterable[Arrays], count: int, fetch: Sequence[str]) -> Iterator[Arrays]:
        return map(self._from_device, self._runner.run_each(map(self._to_device, feeds), count, fetch))

    def _to_device(self, feed: Arrays) -> Arrays:
        devices = self._devices
        return feed | {name: quantised(values, devices[name]) for name, values in feed.items() if name in devices}

    def _from_device(self, results: Arrays) -> Arrays:
        devices = self._devices
        return results | {name: _real(values, devices[name]) for name, values in results.items() if name in devices}

    def close(self) -> None:
        self._runner.close()


class PixelRunner(Runner):
    """Pixels in, for a `runner` that lacks the preprocessing which these inputs have folded."""

    def __init__(self, runner: Runner, inputs: Sequence[Endpoint]) -> None:
        self._runner, self._inputs = runner, inputs

    def run(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        return self._runner.run(preprocessed(feed, self._inputs), fetch)

    def close(self) -> None:
        self._runner.close()


def _encoding(device: DeviceTensor) -> tuple[np.float32, np.float32]:
    if device.dtype not in _INTEGERS or device.zero_point is None or not 0 < (device.scale or 0) < math.inf:
        cause = f"The manifest's type, scale and zero point for {device.name!r} are no encoding."
        raise InputError(cause, "Export the model again.")
    return np.float32(device.scale), np.float32(device.zero_point)


def quantised(values: np.ndarray, device: DeviceTensor) -> np.ndarray:
    """As ONNX's QuantizeLinear: halves go to the even integer, and what is out of range to its end."""
    scale, zero_point = _encoding(device)
    limits = np.iinfo(device.dtype)
    with np.errstate(over="ignore"):
        steps = np.rint(values.astype(np.float32) / scale)
    return np.asarray(np.clip(steps + zero_point, limits.min, limits.max), device.dtype)


def _real(values: np.ndarray, device: DeviceTensor) -> np.ndarray:
    scale, zero_point = _encoding(device)
    return np.asarray((values.astype(np.float32) - zero_point) * scale)
