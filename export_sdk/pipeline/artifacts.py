"""What a stage hands back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from export_sdk.feeds.samples import Samples
from export_sdk.qualcomm.native.precompiled import Precompiled
from export_sdk.quantize.record import QuantizationRecord
from export_sdk.records import Change, Cost, DeviceTensor, Finding, Hop


@dataclass
class Artifacts:
    """What a stage made and found. `files` lie in its workspace, and go by the name that each gets in the bundle."""

    files: dict[str, Path] = field(default_factory=dict)
    hops: dict[str, Hop] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    quantization: QuantizationRecord | None = None
    calibration: Samples | None = None
    precompiled: Precompiled | None = None
    cost: Cost | None = None
    integer_edges: Mapping[str, DeviceTensor] = field(default_factory=dict)

    @classmethod
    def skipping(cls, reason: str) -> "Artifacts":
        return cls(hops={name: Hop(name, "skipped", reason) for name in ("onnx", "hexagon")})
