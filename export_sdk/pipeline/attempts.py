"""Second tries at a build that failed: with its fused layers spelled out, or with finer weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from export_sdk.bundle import layout
from export_sdk.errors import BlockedError, listed
from export_sdk.lowering.lower import NodesRefused
from export_sdk.options.config import AccuracyOptions
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.verdict import target_mark, worst_sqnr_db
from export_sdk.pipeline.float_build import FloatBuild
from export_sdk.qualcomm.native.dlc import VALIDATOR
from export_sdk.records import Change, Finding, Hop, Progress
from export_sdk.runners.worker_errors import WorkerCrash, WorkerRefusal

_SAME_DB = 1.0


@dataclass(frozen=True)
class Attempt:
    """A build, and the error that stopped it, if one did."""

    build: FloatBuild
    error: BlockedError | None

    @property
    def failed(self) -> Hop | None:
        return next((hop for hop in self.build.made.hops.values() if hop.status == "failed"), None)

    @property
    def was_refused(self) -> bool:
        """By Qualcomm's libraries, or by ONNX Runtime, which then leaves no graph."""
        has_graph = layout.FLOAT_ONNX in self.build.made.files
        return isinstance(self.error, NodesRefused | WorkerRefusal | WorkerCrash) or not has_graph

    @property
    def blames_fusion(self) -> bool:
        return self.failed is not None and self.failed.first_divergence in self.build.fused


def leanest(attempt: Callable[[bool], Attempt], progress: Progress) -> Attempt:
    """The attempt to go on with. `attempt` takes whether to fuse."""
    lean = attempt(True)
    if not _is_in_doubt(lean):
        return lean
    progress("Trying again, with the fused layers spelled out")
    plain = attempt(False)
    if not _is_better(plain, lean):
        return lean
    fused = lean.build.fused
    fault = f"the {lean.failed.name} hop failed" if lean.failed else "the graph was refused"
    ops = ", ".join(dict.fromkeys(fused.values()))
    description = f"No layer is fused in model.onnx and the DLC: {fault} with {listed(list(fused), 4)} as {ops}."
    plain.build.made.changes.append(Change("spelled_out", description, tuple(fused)))
    return plain


def _is_in_doubt(lean: Attempt) -> bool:
    if not lean.build.fused:
        return False
    if lean.failed:
        # Most quantised graphs fail by their rounding, which a second run of the quantiser would only repeat.
        is_quantised = lean.failed.name == "hexagon" and lean.build.made.quantization is not None
        return lean.blames_fusion or not is_quantised
    if isinstance(lean.error, NodesRefused) and lean.error.judge == VALIDATOR:
        return not lean.build.fused.keys().isdisjoint(lean.error.reasons)
    return lean.was_refused


def _is_better(plain: Attempt, lean: Attempt) -> bool:
    if not plain.failed:
        # Where both are refused, the refusal of the plain form has only what the user must change.
        return not plain.was_refused or isinstance(lean.error, NodesRefused)
    if not lean.failed:
        return True
    # Both fail, and the plain form can name the very step.
    return lean.blames_fusion and worst_sqnr_db(plain.failed) > worst_sqnr_db(lean.failed) - _SAME_DB


def with_finer_weights(
    first: Attempt,
    examiner: Examiner,
    options: AccuracyOptions,
    attempted: Callable[[Examiner], Attempt],
    progress: Progress,
) -> Attempt:
    """Where 16-bit activations were not enough and there is no fp16, the weights are what is left to raise."""
    from export_sdk.quantize.two_terms import in_two_terms

    made = first.build.made
    assert first.failed is not None
    # A mark of accuracy can ask for more than the one in decibels.
    mark_db = max(target_mark(options, quantised=True).min_sqnr_db or 0, worst_sqnr_db(first.failed))
    if not (found := made.calibration and in_two_terms(examiner.model, made.calibration, mark_db)):
        return first
    progress("Trying again, with finer weights in the layers that need more than 8 bits")
    second = attempted(replace(examiner, model=found[0]))
    if second.error or second.failed:
        return first
    second.build.made.changes.append(found[1])
    message = "The judged samples failed the graph with plain weights, so this verdict is that of a second try."
    second.build.made.findings.append(Finding("warning", None, message, "Confirm it on fresh samples."))
    return second
