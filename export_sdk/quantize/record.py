"""The manifest's record of a quantisation. These are typed dicts, since released programs index them by key."""

from typing import Literal

# Pydantic takes the standard library's TypedDict only from Python 3.12 on.
from typing_extensions import TypedDict

from export_sdk.options.config import Precision
from export_sdk.quantize.encodings import LEVELS, Level

SampleSource = Literal["split", "calibration", "random", "trained"]
# A layer that runs twice is recorded as "name/term" and "name/term_1".
TERM = "term"


class SamplesRecord(TypedDict):
    """The origins of the samples, by their use. `held_out` are those of `calibration` that the trials measured on."""

    source: SampleSource
    seed: int
    calibration: list[str]
    held_out: list[str]
    judged: list[str]
    judged_indices: list[int]


class MethodRecord(TypedDict):
    """One improvement on min-max, and its gain on the held-out samples if it was tried."""

    name: str
    choice: str
    kept: bool
    gain_db: float | None


class LayerRecord(TypedDict):
    """One layer in simulation. `harm_db` is its sensitivity: the outputs' SQNR if it alone were quantised."""

    name: str
    op: str
    precision: Level
    macs: int
    sqnr_db: float | None
    harm_db: float | None


class TrialRecord(TypedDict):
    """One plan that the search measured. `raised` counts its layers above w8a8."""

    raised: int
    on: Literal["simulation", "emulator"]
    sqnr_db: float | None
    met: bool


class SearchRecord(TypedDict):
    """The search of `auto`. `obstacles` are the layers in the way of a budget that was not met."""

    met: bool
    timed_out: bool
    steps: list[TrialRecord]
    obstacles: list[str]


class QuantizationRecord(TypedDict):
    """How a model was quantised. `rescaled` tensors hold other values than in model.pb on purpose."""

    precision: Precision
    samples: SamplesRecord
    methods: list[MethodRecord]
    layers: list[LayerRecord]
    mac_share: dict[Level, float]
    search: SearchRecord | None
    rescaled: list[str]
    overrides_sqnr_db: float
    seconds: float


def mac_share(layers: list[LayerRecord]) -> dict[Level, float]:
    """A model without multiply-accumulates is counted by its layers."""
    macs = [layer["macs"] for layer in layers]
    weights = macs if any(macs) else [1] * len(layers)
    pairs = list(zip(layers, weights, strict=True))
    return {level: sum(w for layer, w in pairs if layer["precision"] == level) / sum(weights) for level in LEVELS}
