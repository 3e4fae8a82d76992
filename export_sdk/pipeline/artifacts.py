"""What a stage hands back."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from export_sdk.errors import BlockedError
from export_sdk.feeds.samples import Samples
from export_sdk.qualcomm.native.precompiled import Precompiled
from export_sdk.quantize.record import QuantizationRecord
from export_sdk.records import Change, Check, Cost, DeviceTensor, Finding, Hop, Part


@dataclass
class Artifacts:
    """What a stage made and found. `files` lie in its workspace, and go by the name that each gets in the bundle.

    `obstacle` is why there is no verified DLC. `on_host` are the nodes that the NPU need not run. `vendor` is the
    hop of convert.sh's files, which has no say in the verdict.
    """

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
    obstacle: BlockedError | None = None
    parts: list[Part] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    on_host: Set[str] = frozenset()
    vendor: Hop | None = None

    @property
    def has_failed(self) -> bool:
        verdicts: list[Hop | Check] = [*self.hops.values(), *self.checks]
        return any(verdict.status == "failed" for verdict in verdicts)

    @property
    def has_passed(self) -> bool:
        return not self.has_failed and self.hops["hexagon"].status == "passed"

    @property
    def precisions(self) -> set[str]:
        """Those that quantising gave the layers."""
        return {layer["precision"] for layer in self.quantization["layers"]} if self.quantization else set()

    def findings_beside(self, known: Sequence[Finding]) -> list[Finding]:
        """Without those on nodes that are known to be blocked, or that stay on the host for being refused."""
        blocked = {name for finding in known if finding.severity == "blocker" for name in finding.nodes}
        return [
            finding
            for finding in self.findings
            if not finding.nodes
            or set(finding.nodes) - blocked - (self.on_host if finding.severity == "blocker" else set())
        ]

    @classmethod
    def skipping(cls, reason: str) -> "Artifacts":
        return cls(hops={name: Hop(name, "skipped", reason) for name in ("onnx", "hexagon")})
