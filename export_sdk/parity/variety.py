"""Whether samples exercise a model: a wrong model can pass where the source's output never changes."""

import numpy as np

from export_sdk.records import Arrays

FLAT = 1e-6


class Variety:
    """The outputs that have differed from those of the first sample."""

    def __init__(self) -> None:
        self.first: Arrays = {}
        self.count = 0
        self._varying: set[str] = set()

    def add(self, outputs: Arrays) -> None:
        self.count += 1
        self.first = self.first or outputs
        pending = outputs.keys() - self._varying
        self._varying |= {name for name in pending if not _same(outputs[name], self.first[name])}

    @property
    def constant(self) -> list[str]:
        return [name for name in self.first if self.count > 1 and name not in self._varying]

    @property
    def proves_nothing(self) -> bool:
        return self.count > 1 and not self._varying


def _same(values: np.ndarray, first: np.ndarray) -> bool:
    if values.shape != first.shape or values.dtype.kind not in "fc":
        return np.array_equal(values, first)
    tolerance = FLAT * float(np.abs(values[np.isfinite(values)]).max(initial=0))
    return bool(np.isfinite(values).all() and np.allclose(values, first, 0, tolerance))
