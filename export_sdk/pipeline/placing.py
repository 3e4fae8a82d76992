"""Finds the form in which a model reaches the NPU: whole if it can be, or else split around what stands in the way."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from export_sdk.graph.partition import Partition
from export_sdk.lowering.lower import NodesRefused
from export_sdk.options.config import AccuracyOptions
from export_sdk.parity.budget import shared_budget
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.verdict import target_mark
from export_sdk.pipeline.artifacts import Artifacts
from export_sdk.pipeline.compiler import float_edge_findings
from export_sdk.pipeline.head_start import Begun
from export_sdk.pipeline.lowered import build_graph, note_stop
from export_sdk.pipeline.split_build import SplitBuild
from export_sdk.qualcomm.findings.splits import MOST_OF_THE_WORK, split_findings
from export_sdk.qualcomm.fp16_search import beyond_fp16
from export_sdk.qualcomm.placement import Placement, refused_nodes
from export_sdk.qualcomm.rescaling import rescaled
from export_sdk.qualcomm.target import Target
from export_sdk.qualcomm.validator import Refused
from export_sdk.records import Finding, Progress, silent

# The validator names all that it refuses at once; the emulator names one layer a run.
_MOST_REFUSALS = 4
_MOST_BLAMED = 3
_CUT_SHORT = "The search for {} ran out of time, so a better form of the model may have been missed."
_RESCALED = "The DLC and deploy/ are rescaled into fp16's range. What is said of that range holds for convert.sh alone."


def build_target(
    examiner: Examiner,
    target: Target,
    options: AccuracyOptions,
    workspace: Path,
    progress: Progress = silent,
    begun: Begun | None = None,
) -> Artifacts:
    """Does all that can be done.

    Without a verified DLC, the hops that did not run are skipped; under --dlc that is a BlockedError.
    """
    with shared_budget(progress) as budget:
        made = _Search(examiner, target, options, workspace, progress).best(begun)
    made.findings += [Finding("warning", None, _CUT_SHORT.format(what)) for what in budget.cut_short]
    # A failed hop outranks a missing DLC: its bundle is the evidence.
    if not made.has_failed:
        target.refuse_if_required(made.obstacle)
    made.findings += float_edge_findings(examiner.model, made.integer_edges, target) if made.precompiled else []
    return made


class _Search:
    """The builds of one model. One that follows a failure is kept only if it passes."""

    def __init__(
        self, examiner: Examiner, target: Target, options: AccuracyOptions, workspace: Path, progress: Progress
    ) -> None:
        self._examiner, self._target, self._options = examiner, target, options
        self._workspace, self._progress = workspace, progress
        self._placement = Placement(examiner.model, target)
        self._refused: dict[str, str] = {}

    def best(self, begun: Begun | None) -> Artifacts:
        made = self._build(self._placement.split({}), begun)
        for _ in range(_MOST_REFUSALS):
            refused = refused_nodes(made.obstacle.findings) if isinstance(made.obstacle, Refused) else {}
            split = self._placement.split(self._refused | refused) if refused.keys() - self._refused.keys() else None
            if split is None:
                break
            self._progress("Leaving to the host what the NPU refuses")
            self._refused |= refused
            again = self._build(split)
            made = made if self._placement.stranded else again
        is_inexact = made.hops["hexagon"].status == "failed" and made.hops["onnx"].status != "failed"
        return (self._more_exact(made) if is_inexact and not self._target.quantised else None) or made

    def _build(self, split: Partition | None, begun: Begun | None = None) -> Artifacts:
        examiner, target, placement = self._examiner, self._target, self._placement
        if split is None and target.left_out and not target.quantised:
            made = Artifacts.skipping(target.left_out.cause)
        elif split is None:
            made = build_graph(examiner, target, self._options, self._workspace, self._progress, begun=begun)
        else:
            try:
                build = SplitBuild(
                    examiner, split, target, self._workspace, self._progress, sum(placement.work.values())
                )
            except NodesRefused as refusal:
                return self._stranded(refusal)
            made = build.build(self._options)
            made.findings += split_findings(examiner.model, split)
        made.on_host |= placement.hostable
        return made

    def _stranded(self, refusal: NodesRefused) -> Artifacts:
        self._placement.strand(refusal.reasons)
        made = Artifacts(on_host=self._placement.hostable)
        made.obstacle = note_stop(refusal, made, self._examiner.model, self._target)
        return replace(made, hops=Artifacts.skipping(made.obstacle.cause).hops)

    def _more_exact(self, failed: Artifacts) -> Artifacts | None:
        """First a rewrite that leaves the model as whole as it is, then the host for what fp16 cannot hold."""
        original = self._examiner
        if found := rescaled(original.model, original.samples, failed.on_host):
            self._progress("Trying again, with the values that leave fp16's range rescaled")
            model, change = found
            search = _Search(
                replace(original, model=model), self._target, self._options, self._workspace, self._progress
            )
            made = search._build(search._placement.split(self._refused))
            if made.has_passed:
                made.changes.append(change)
                made.findings.append(Finding("info", None, _RESCALED))
                return made
        if not self._target.may_split:
            return None
        self._progress("Looking for the stretch that fp16 cannot hold")
        mark = target_mark(self._options, quantised=False)
        measured = beyond_fp16(original, failed.hops["hexagon"], mark, self._placement.work, failed.on_host)
        return self._with_host(measured, failed)

    def _with_host(self, measured: Mapping[str, str], failed: Artifacts) -> Artifacts | None:
        """Where rounding alone does not explain the failure, the layer that the emulator gets wrong goes too."""
        reasons = self._refused | dict(measured)
        for attempt in range(_MOST_BLAMED):
            if attempt or not measured:
                layer = failed.hops["hexagon"].first_divergence
                if layer is None or layer in reasons:
                    return None
                reasons[layer] = f"the emulator computes {layer!r} too inexactly"
            split = self._placement.split(reasons)
            if split is None or split.npu_share < MOST_OF_THE_WORK:
                return None
            failed = self._build(split)
            if failed.has_passed:
                return failed
        return None
