"""The plain results that stages hand to each other, and that the manifest stores."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args

import numpy as np


class _NotNegative:
    """An annotation that has pydantic refuse a negative number, and that needs no import of pydantic."""

    def __get_pydantic_core_schema__(self, kind: Any, handler: Any) -> Any:
        return handler(kind) | {"ge": 0}


Count = Annotated[int, _NotNegative()]
# Tensors by name: "add" is port 0 of the node add, and "split:1" is another port.
Arrays = dict[str, np.ndarray]
Shape = tuple[Count | None, ...]
Progress = Callable[[str], None]
Status = Literal["passed", "failed", "skipped"]
Severity = Literal["blocker", "warning", "info"]
Processor = Literal["host", "npu"]
DecisionKind = Literal["outputs", "switch", "noise", "statistics", "weights", "batch_axis", "state"]
TaskKind = Literal[
    "values", "series", "residual", "linear", "scores", "probabilities", "discrete", "detections", "count"
]


def silent(message: str) -> None:
    """The Progress that shows nothing."""


@dataclass(frozen=True)
class DeviceTensor:
    """An endpoint as an app feeds or gets it. With a `scale`, the real value is scale * (value - zero_point)."""

    name: str
    dtype: str
    scale: float | None = None
    zero_point: int | None = None


@dataclass(frozen=True)
class Folded:
    """The preprocessing that the graph does to an input's uint8 pixels, and the `dtype` that the source takes."""

    dtype: str
    color: str
    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Endpoint:
    """An input or output: `name` is its node in model.pb, `source` its name in the source model."""

    name: str
    source: str
    shape: Shape
    dtype: str
    device: DeviceTensor | None = field(default=None, compare=False)
    folded: Folded | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Deployment:
    """The precompiled files, by their paths in the bundle, and the one chip that they are for.

    `least_runtime` has the versions that compiled them: a device needs those or later ones.
    """

    model: str
    binaries: tuple[str, ...]
    soc: str
    soc_model: Count
    hexagon: Count
    least_runtime: Mapping[str, str]


@dataclass(frozen=True)
class StatePair:
    """An output that is the next call's input. `initial` is the .npy file in the bundle that the first call takes."""

    input: str
    output: str
    initial: str


@dataclass(frozen=True)
class Part:
    """A stretch of a model that runs on one processor. Its endpoints join those of the others by name.

    `reason` says why it stays on the host. The rest are paths in the bundle, where it has those files.
    """

    runs_on: Processor
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    mac_share: float
    reason: str = ""
    pb: str | None = None
    dlc: str | None = None
    input_list: str | None = None
    calibration_list: str | None = None
    overrides: str | None = None
    quantised_pb: str | None = None


@dataclass(frozen=True)
class Finding:
    """Something that would stop the model on its target, or that its owner should know."""

    severity: Severity
    node: str | None
    message: str
    fix: str = ""
    evidence: str = ""
    nodes: tuple[str, ...] = ()


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))


@dataclass(frozen=True)
class Change:
    """The record of one rewrite. Parity starts after the changes that alter meaning."""

    name: str
    description: str
    nodes: tuple[str, ...] = ()
    alters_meaning: bool = False


@dataclass(frozen=True)
class Decision:
    """A choice that parity cannot see, with the evidence for it. `option` is the flag that sets it."""

    kind: str
    subject: str
    chosen: str
    alternatives: tuple[str, ...]
    evidence: str
    option: str


@dataclass(frozen=True)
class Slice:
    """One part of an output that concatenates several tensors; `name` is the tensor that fills it."""

    name: str
    axis: int
    start: Count
    stop: Count


@dataclass(frozen=True)
class Detections:
    """One output's part in a list of detections: `name` is the same for all outputs of that list.

    The rows lie on `axis`. Of a row's values, `box` is the first of four corners. Detections appear from the score
    `threshold` on, until there are `limit` of them.
    """

    name: str
    axis: Count
    box: Count | None = None
    score: Count | None = None
    classes: tuple[Count, ...] = ()
    threshold: float | None = None
    limit: Count | None = None


@dataclass(frozen=True)
class Detail:
    """What a high SQNR can hide of real values, as measured on the source.

    `variation` is the standard deviation over the samples. Each group of `small_channels` on `axis` is far smaller
    than the one before. A last sigmoid decides at `threshold`: values that are `near` it may change sides more often,
    and those that are `tied` with it freely.
    """

    variation: float = 0.0
    axis: int = -1
    small_channels: tuple[tuple[Count, ...], ...] = ()
    threshold: float | None = None
    near: float = 0.0
    tied: float = 0.0

    @property
    def thresholded(self) -> tuple[int, ...]:
        """Beside larger channels the smallest are the scores. Empty stands for all."""
        return self.small_channels[-1] if self.small_channels else ()


@dataclass(frozen=True)
class Task:
    """What an output means, which decides its pass mark. The figures are measured on the source.

    `axis` holds the classes. `spread` is the usual size of the centred scores, of a series, or of what the model
    adds to its input. Scores that are `near` each other are tied, and discrete values that are so near are equal.
    `scale` is the step of a quantised output. If that holds integers, it is judged as scale * (integer - zero_point).
    """

    kind: TaskKind = "values"
    axis: int = -1
    spread: float = 0.0
    near: float = 0.0
    labelled: bool = False
    detections: Detections | None = None
    detail: Detail | None = None
    scale: float | None = None
    zero_point: int = 0


@dataclass(frozen=True)
class Share:
    """So many `hits` of a `total`, with the ends of their 95% Wilson interval."""

    hits: Count
    total: Count
    low: float
    high: float

    @property
    def fraction(self) -> float:
        return self.hits / self.total if self.total else 1.0


@dataclass(frozen=True)
class OutputParity:
    """The worst sample of one output, or of one slice of it. The figures are None where `problem` forbids them.

    `task_sqnr_db` and `agreement` are the figures of its `kind`, over all samples. `slack_db` is how much more noise
    its marks on the target would take, and `shortfall` says which of them it misses. `source_noise` is the source's
    own error, which is measured only when a float hop misses its mark.
    """

    name: str
    passed: bool
    relative_error: float | None = None
    sqnr_db: float | None = None
    psnr_db: float | None = None
    worst_sample: Count = 0
    slice: Slice | None = None
    problem: str = ""
    top1_agreement: float | None = None
    # Evenly spread values of the worst sample, for plots.
    reference_values: tuple[float, ...] = ()
    target_values: tuple[float, ...] = ()
    kind: TaskKind = "values"
    task_sqnr_db: float | None = None
    agreement: Share | None = None
    slack_db: float | None = None
    shortfall: str = ""
    source_noise: float | None = None


@dataclass(frozen=True)
class LayerParity:
    """One layer's error: accumulated from the model's inputs, and its own, given equal inputs."""

    name: str
    op: str
    diverged: bool
    relative_error: float | None = None
    sqnr_db: float | None = None
    own_relative_error: float | None = None
    own_sqnr_db: float | None = None


@dataclass(frozen=True)
class Accuracy:
    """Top-1 accuracy in percent, of the source model and of the target, and the right answers behind each."""

    before: float
    after: float
    right_before: Share | None = field(default=None, compare=False)
    right_after: Share | None = field(default=None, compare=False)


@dataclass(frozen=True)
class DeviceRun:
    """Where the programs in deploy/ made their results, and the latency of so many `runs`.

    `chip` is the board's own name for it. `own_inputs` says that the user named the inputs.
    """

    emulator: bool
    chip: str = ""
    other_chip: bool = False
    own_inputs: bool = False
    runtime: Mapping[str, str] = field(default_factory=dict)
    runs: Count = 0
    median_ms: float | None = None
    p95_ms: float | None = None


MOST_SENSITIVE = "most sensitive layer"


@dataclass(frozen=True)
class Hop:
    """The verdict on one form of the model, against the source. Only the hop `device` may have a `run`.

    For a model with state, `errors_by_call` has each call's largest relative error, or None where it has no figure.
    """

    name: str
    status: Status
    reason: str = ""
    mark: str = ""
    seconds: float = 0.0
    samples: Count = 0
    random_samples: bool = False
    outputs: tuple[OutputParity, ...] = ()
    accuracy: Accuracy | None = None
    first_divergence: str | None = None
    layers: tuple[LayerParity, ...] = ()
    run: DeviceRun | None = None
    errors_by_call: tuple[float | None, ...] = ()

    @property
    def blamed_as(self) -> str:
        """What `first_divergence` is. Where no layer alone breaks the mark, the quantiser names the nearest to it."""
        is_only_sensitive = f"the {MOST_SENSITIVE} is {self.first_divergence!r}" in self.reason
        return MOST_SENSITIVE if is_only_sensitive else "first layer that diverges"


@dataclass(frozen=True)
class Check:
    """The verdict on something that is no hop, such as `deterministic`, `parts` or the `files` of a bundle."""

    name: str
    status: Status
    reason: str = ""
    samples: Count = 0


@dataclass(frozen=True)
class MemoryTraffic:
    """The bytes that one run moves between the NPU and DDR, by the count of Qualcomm's compiler.

    The totals include the activations that are spilled for lack of room, and filled in again.
    """

    read_bytes: Count
    write_bytes: Count
    spill_bytes: Count
    fill_bytes: Count


@dataclass(frozen=True)
class Cost:
    """The work of one run. `ops` are those of the DLC; they and the traffic are known once the graph is compiled."""

    macs: Count
    weight_bytes: Count
    ops: Count | None = None
    ops_by_type: Mapping[str, Count] = field(default_factory=dict)
    memory_traffic: MemoryTraffic | None = None
