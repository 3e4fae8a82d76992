"""Names the layer that is to blame for a wrong output.

A layer with a large error may be harmless, and the layers after a fault are all wrong. So a suspect is tested: the
reference goes on from the target's value of that layer, and must then go wrong as the target did.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from export_sdk.graph.ir import reachable
from export_sdk.parity.probe import UNMEASURABLE, Probe
from export_sdk.parity.verdict import Mark

# A suspect is the cause if it accounts for half of the output's noise.
_EXPLAINS_DB = 3.0
# In float any real difference counts, unless it would put the output this much further from the target's: such a
# tensor has another meaning under the same name, as a convolution has once another tool folded its batch norm.
_UNRELATED_DB = 12.0


class Attribution:
    """The test of suspects against the output as the target gives it with no inner tensor exposed."""

    def __init__(self, probe: Probe, mark: Mark, outputs: Sequence[str]) -> None:
        self._probe, self._mark = probe, mark
        self._expected = probe.expected([probe.output]).get(probe.output)
        self._actual = probe.actual(outputs).get(probe.output)
        self.output_is_wrong = self._actual is not None and not self._passes(self._actual)

    def _passes(self, output: np.ndarray | None) -> bool:
        return self._mark.accepts(self._probe.error(self._probe.output, self._expected, output))

    def explains(self, layer: str, value: np.ndarray) -> bool:
        """Whether this value of a layer whose own error is past the mark accounts for the target's output."""
        probe, exact = self._probe, self._mark.max_relative_error is not None
        if not exact and not self.output_is_wrong:
            return False
        outcome = probe.output_given(layer, value)
        unexplained = probe.error(probe.output, self._actual, self._expected)
        if unexplained is UNMEASURABLE or outcome is None:
            broken = probe.error(probe.output, self._expected, outcome) is UNMEASURABLE
            return broken and self.output_is_wrong
        left = probe.error(probe.output, self._actual, outcome)
        if exact:
            return self._mark.accepts(left) or left.sqnr_db >= unexplained.sqnr_db - _UNRELATED_DB
        return left.sqnr_db >= unexplained.sqnr_db + _EXPLAINS_DB

    def bisect(self, before: Mapping[str, set[str]]) -> str:
        """The first layer at which the target, cut off there, is wrong enough to spoil the output.

        This finds a fault that goes away when the tensors around it are exposed, and the place where many small
        errors add up to too much.
        """
        probe = self._probe
        cause = probe.output
        suspects = reachable([cause], before.__getitem__) - {cause}
        while suspects:
            probe.search.report(f"Narrowing down {len(suspects)} layers")
            layer = [name for name in before if name in suspects][len(suspects) // 2]
            expected, actual = probe.expected([layer]).get(layer), probe.actual([layer]).get(layer)
            if expected is None or actual is None or expected.shape != actual.shape:
                suspects.remove(layer)
                continue
            is_close = self._mark.accepts(probe.error(layer, expected, actual))
            if is_close or self._passes(probe.output_given(layer, actual)):
                suspects -= reachable([layer], before.__getitem__)
            else:
                cause, suspects = layer, suspects & reachable([layer], before.__getitem__) - {layer}
        return cause
