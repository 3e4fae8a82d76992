"""Everything that decides an export."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Precision = Literal["float", "w8a8", "w8a16", "auto"]


@dataclass(frozen=True)
class ExportConfig:
    """One field for each option of `export`. None means that the export works the value out."""

    # The source
    model: Path | None = None
    graph: Path | None = None
    builder: str | None = None
    signature: str | None = None
    tag: str | None = None
    trust_code: bool = False
    weights: Literal["raw", "ema"] = "raw"

    # The graph; specs are kept as typed, because only the graph can tell a port from a shape
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    consts: tuple[str, ...] = ()
    batch_norm: Literal["moving", "batch"] = "moving"

    # The samples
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

    # The target
    soc: str = "SM8650"
    sdk: str = "2.51"
    converter: Literal["snpe", "qairt", "qnn"] = "snpe"
    runtime: Literal["cpu", "gpu", "htp"] = "htp"
    dlc: bool | None = None
    emulator_timeout: float = 900.0

    # Quantisation
    precision: Precision | None = None
    min_sqnr: float | None = None
    max_accuracy_drop: float | None = None
    calibration: Path | None = None
    random_calibration: bool = False
    time_limit: float = 600.0

    # The results
    out_dir: Path = Path("export_out")
    junit: Path | None = None
