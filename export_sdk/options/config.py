"""Everything that decides an export, in groups: a stage asks for the one group that it needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Precision = Literal["float", "w8a8", "w8a16", "auto"]
Converter = Literal["snpe", "qairt", "qnn"]
Runtime = Literal["cpu", "gpu", "htp"]


def is_quantised(precision: Precision | None) -> bool:
    return precision not in (None, "float")


@dataclass(frozen=True)
class SourceOptions:
    """The options that say what to load. `inputs` size a model that has no graph yet."""

    model: Path | None = None
    graph: Path | None = None
    builder: str | None = None
    signature: str | None = None
    tag: str | None = None
    trust_code: bool = False
    weights: Literal["raw", "ema"] = "raw"
    inputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class GraphOptions(SourceOptions):
    """The options that say which part of a model runs. Specs stay as typed: only the graph tells port from shape."""

    outputs: tuple[str, ...] = ()
    consts: tuple[str, ...] = ()
    batch_norm: Literal["moving", "batch"] = "moving"


@dataclass(frozen=True)
class SampleOptions:
    """The options that say where samples come from, and how pictures become numbers."""

    samples: Path | None = None
    sample_count: int = 4
    seed: int = 0
    input_range: tuple[float, float] = (-1.0, 1.0)
    color: Literal["rgb", "bgr", "gray"] | None = None
    resize: Literal["stretch", "crop", "letterbox"] = "stretch"
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    labels: Path | None = None


@dataclass(frozen=True)
class TargetOptions:
    """The options that a Target is resolved from."""

    soc: str = "SM8650"
    sdk: str = "2.51"
    converter: Converter = "snpe"
    runtime: Runtime = "htp"
    dlc: bool | None = None
    emulator_timeout: float = 900.0


@dataclass(frozen=True)
class AccuracyOptions(SampleOptions):
    """The options that set the target's pass mark, and how quantisation may reach it."""

    precision: Precision | None = None
    min_sqnr: float | None = None
    max_accuracy_drop: float | None = None
    calibration: Path | None = None
    random_calibration: bool = False
    time_limit: float = 600.0


# Fields come from the last base first, and their order is released.
@dataclass(frozen=True)
class ExportConfig(AccuracyOptions, TargetOptions, SampleOptions, GraphOptions):
    """The options of `export`, one field each. None means that the export works the value out."""

    out_dir: Path = Path("export_out")
    junit: Path | None = None
