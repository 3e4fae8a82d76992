"""The lowerings of a model among which a float build chooses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from export_sdk.bundle import layout
from export_sdk.graph.inference import InferenceGraph
from export_sdk.lowering.lower import NodesRefused, write_onnx
from export_sdk.qualcomm import guards, validator
from export_sdk.qualcomm.target import Target
from export_sdk.qualcomm.validator import Refused
from export_sdk.records import Progress
from export_sdk.system.scratch import fresh_path


@dataclass(frozen=True)
class Candidate:
    """One lowering of the model, in a file of its own, with these layers in their equivalent form."""

    path: Path
    lowered: ir.Model
    guarded: tuple[str, ...]


def write_candidate(
    model: InferenceGraph, guarded: Sequence[str], workspace: Path, progress: Progress, fusing: bool
) -> Candidate:
    path = fresh_path(workspace, layout.FLOAT_ONNX)
    return Candidate(path, write_onnx(model, path, guarded, fusing, progress), tuple(guarded))


def first_candidate(
    model: InferenceGraph, target: Target, workspace: Path, progress: Progress, fusing: bool = True
) -> Candidate:
    """Raises Refused if the model has none."""
    if control_flow := validator.control_flow_findings(model):
        raise Refused(control_flow)
    progress("Lowering to ONNX")
    prone = guards.prone_layers(model) if target.may_use_fp16 and not target.obstacle else []
    try:
        return write_candidate(model, prone, workspace, progress, fusing)
    except NodesRefused as refusal:
        # The validator may refuse more, and the user should hear of all at once.
        findings = [] if target.obstacle else validator.all_refusals(model, target)
        raise Refused(findings or validator.refusal_findings(model, refusal, target)) from refusal
