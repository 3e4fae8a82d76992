"""The export's stage for Qualcomm's chips: model.onnx, model.dlc and their hops, or the reason why not."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from export_sdk.config import ExportConfig
from export_sdk.errors import BlockedError
from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.parity.verdict import skipped
from export_sdk.qualcomm import obstacles
from export_sdk.records import Change, Finding, Hop, Progress, silent

_HOPS = ("onnx", "hexagon")


@dataclass(frozen=True)
class TargetResult:
    hops: list[Hop]
    findings: list[Finding] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    quantization: dict[str, Any] | None = None
    calibration: Samples | None = None


def _unmet(error: BlockedError) -> BlockedError:
    return BlockedError(f"--dlc cannot be met. {error.cause}", error.fix)


def require_target(config: ExportConfig) -> None:
    """Under --dlc, refuse a chip, release or host that rules out a DLC. Needs no model, so it can come first."""
    if config.dlc and (obstacle := obstacles.obstacle(config)):
        raise _unmet(obstacle)


def build_target(
    model: InferenceGraph,
    samples: Samples,
    expected: Samples,
    config: ExportConfig,
    folder: Path,
    findings: Sequence[Finding] = (),
    progress: Progress = silent,
) -> TargetResult:
    """The `onnx` and `hexagon` hops, with their files in `folder`. `findings` are known already, and not repeated.

    Without a verified DLC, the hops that did not run are skipped; under --dlc that is a BlockedError.
    """
    require_target(config)
    if (left_out := obstacles.left_out(config)) and config.precision in (None, "float"):
        return TargetResult([skipped(name, left_out.cause) for name in _HOPS])

    from export_sdk.qualcomm.build import Build
    from export_sdk.qualcomm.hops import Examiner

    build = Build(Examiner(model, samples, expected), config, folder, progress)
    obstacle = build.run()
    # A failed hop outranks a missing DLC: its bundle is the evidence.
    if obstacle and config.dlc and all(hop.status != "failed" for hop in build.hops.values()):
        raise _unmet(obstacle)
    blocked = {name for finding in findings if finding.severity == "blocker" for name in finding.nodes}
    return TargetResult(
        [build.hops.get(name) or skipped(name, obstacle.cause if obstacle else "") for name in _HOPS],
        [finding for finding in build.findings if not finding.nodes or set(finding.nodes) - blocked],
        build.changes,
        build.versions,
        build.quantization,
        build.calibration,
    )


def validator_findings(model: InferenceGraph, config: ExportConfig) -> list[Finding]:
    """What the lowering and Qualcomm's own validator refuse, by TensorFlow node, all at once."""
    from export_sdk.qualcomm.validator import all_refusals

    return all_refusals(model, config)
