"""Everything that decides an export, in groups: a stage asks for the one group that it needs."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal, cast

from export_sdk.options import values

Precision = Literal["float", "w8a8", "w8a16", "auto"]
Converter = Literal["snpe", "qairt", "qnn"]
Runtime = Literal["cpu", "gpu", "htp"]
Interpolation = Literal["bilinear", "tf1-bilinear", "area", "nearest", "tf1-nearest"]
Io = Literal["float", "native"]
PATHS = ("model", "graph", "samples", "labels", "calibration", "recipe", "out_dir", "junit")


class Unset(StrEnum):
    """Defaults that equal their text, for options that mean something else when they are given."""

    MOVING = "moving"

    __repr__ = str.__repr__


def is_quantised(precision: Precision | None) -> bool:
    return precision not in (None, "float")


@dataclass(frozen=True)
class SourceOptions:
    """The options that say what to load. `inputs` size a model that has no graph yet."""

    model: values.File | None = None
    graph: values.File | None = None
    builder: values.Text | None = None
    signature: values.Text | None = None
    tag: values.Text | None = None
    trust_code: values.Switch = False
    weights: values.Choice[Literal["raw", "ema"]] = "raw"
    inputs: values.Inputs = ()
    # By keyword only, so that the released fields keep their places.
    stream: values.Switch = field(default=False, kw_only=True)
    custom_objects: values.Text | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class GraphOptions(SourceOptions):
    """The options that say which part of a model runs. Specs stay as typed: only the graph tells port from shape."""

    outputs: values.Outputs = ()
    consts: values.Consts = ()
    batch_norm: values.Choice[Literal["moving", "batch"]] = cast(Literal["moving"], Unset.MOVING)  # noqa: RUF009
    loops: values.Choice[Literal["unroll", "keep"]] = field(default="unroll", kw_only=True)
    state: values.Choice[Literal["carry", "reset"]] | None = field(default=None, kw_only=True)
    state_pair: values.Pairs = field(default=(), kw_only=True)


@dataclass(frozen=True)
class SampleOptions:
    """The options that say where samples come from, and how pictures become numbers."""

    samples: values.File | None = None
    sample_count: Annotated[int, values.integer(ge=1, le=1_000_000)] = 4
    seed: Annotated[int, values.integer(ge=0)] = 0
    input_range: values.Range = (-1.0, 1.0)
    color: values.Choice[Literal["rgb", "bgr", "gray"]] | None = None
    resize: values.Choice[Literal["stretch", "crop", "letterbox"]] = "stretch"
    scale: values.Factor = 1.0
    mean: values.Numbers = (0.0,)
    std: values.Factors = (1.0,)
    labels: values.File | None = None
    interpolation: values.Choice[Interpolation] = field(default="bilinear", kw_only=True)


@dataclass(frozen=True)
class TargetOptions:
    """The options that a Target is resolved from."""

    soc: values.Chips = "SM8650"
    sdk: values.Text = "2.51"
    converter: values.Choice[Converter] = "snpe"
    runtime: values.Choice[Runtime] = "htp"
    dlc: values.Switch | None = None
    emulator_timeout: Annotated[float, values.number(gt=0)] = 900.0
    split: values.Switch = field(default=True, kw_only=True)


@dataclass(frozen=True)
class AccuracyOptions(SampleOptions):
    """The options that set the pass marks, and how quantisation may reach them."""

    precision: values.Choice[Precision] | None = None
    min_sqnr: values.Number | None = None
    max_accuracy_drop: Annotated[float, values.number(ge=0, le=100)] | None = None
    calibration: values.File | None = None
    random_calibration: values.Switch = False
    time_limit: Annotated[float, values.number(ge=0)] = 600.0
    tolerance: Annotated[float, values.number(ge=0)] | None = field(default=None, kw_only=True)
    min_agreement: Annotated[float, values.number(ge=0, le=100)] | None = field(default=None, kw_only=True)
    recipe: values.File | None = field(default=None, kw_only=True)


# Fields come from the last base first, and their order is released.
@dataclass(frozen=True)
class ExportConfig(AccuracyOptions, TargetOptions, SampleOptions, GraphOptions):
    """The options of `export`, one field each. None means that the export works the value out."""

    out_dir: values.File = Path("export_out")
    junit: values.File | None = None
    io: values.Choice[Io] = "float"
    fold_preprocessing: values.Switch = False
    rename: values.Renames = ()
