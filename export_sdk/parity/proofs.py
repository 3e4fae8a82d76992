"""What parity cannot show: that an export is deterministic, that samples do not mix, and that a check could fail."""

from collections.abc import Callable, Iterable

import numpy as np

from export_sdk.parity.nonfinite import fault_of
from export_sdk.parity.variety import FLAT, Variety
from export_sdk.parity.verdict import FLOAT_MARK, Mark, judge
from export_sdk.records import Arrays, Check, Finding

# Two runs may add in a different order, but no more than that.
_REPEAT_MARK = Mark(max_relative_error=1e-6)


def deterministic(run: Callable[[], Arrays]) -> Check:
    first = run()
    if any(map(fault_of, first.values())):
        return Check("deterministic", "skipped", "an output holds NaN or infinity")
    hop = judge("", [first], [run()], _REPEAT_MARK)
    return Check(
        "deterministic", hop.status, hop.reason and f"two runs of one sample differ: {hop.reason}", hop.samples
    )


def batch_independent(alone: Arrays, among_others: Arrays, mark: Mark = FLOAT_MARK) -> Check:
    """`among_others` may have further rows, on any one axis, after those of the same sample."""
    own = {name: value[tuple(map(slice, alone[name].shape[: value.ndim]))] for name, value in among_others.items()}
    hop = judge("", [alone], [own], mark)
    reason = hop.reason and f"the result depends on the rest of the batch: {hop.reason}"
    return Check("batch_independent", hop.status, reason, hop.samples)


def weak_outputs(expected: Iterable[Arrays]) -> list[Finding]:
    """A warning for each output that is constant or saturated over the samples, where a wrong model could pass too."""
    variety = Variety()
    unsaturated: set[str] = set()
    for outputs in expected:
        variety.add(outputs)
        for name, value in outputs.items():
            size = np.abs(value.astype(np.complex64) if value.dtype == bool else value)
            tolerance = FLAT * float(size.max(initial=0))
            if value.dtype.kind != "f" or fault_of(value) or (np.minimum(size, np.abs(size - 1)) > tolerance).any():
                unsaturated.add(name)
    first = variety.first
    fix = "Judge it on real data with --samples, or export the tensor before its last activation too."
    faults = {name: "saturated" for name in first if name not in unsaturated}
    faults |= dict.fromkeys(variety.constant, "constant")
    message = "The output {!r} is {} over the samples, so parity proves little."
    return [Finding("warning", name, message.format(name, faults[name]), fix) for name in first if name in faults]
