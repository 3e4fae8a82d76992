"""`check`: everything that would stop a model on the target, all at once. It writes nothing."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from export_sdk.errors import InputError
from export_sdk.graph.tensors import is_numeric
from export_sdk.options.config import ExportConfig
from export_sdk.pipeline.hazards import describe_hazards
from export_sdk.pipeline.opening import model_or_reference, settled
from export_sdk.pipeline.own_precision import load_for_precision, with_own_precision
from export_sdk.qualcomm.findings.collect import target_findings
from export_sdk.qualcomm.findings.cuts import Cut
from export_sdk.qualcomm.findings.grouping import STRUCTURE
from export_sdk.qualcomm.target import Target, resolve_target
from export_sdk.records import Decision, Endpoint, Finding, Part, Progress, gravest_first, silent
from export_sdk.sources.load import load_model
from export_sdk.sources.model import Model
from export_sdk.system.memory import memory_explained
from export_sdk.training.obstacles import find_obstacles
from export_sdk.training.state_ends import untrain_with_state
from export_sdk.training.subgraph import find_subgraph
from export_sdk.training.untrain import Untrained

_OF_THE_GRAPH = ("state", "random")


@dataclass(frozen=True)
class _Examined:
    """What `check` found in a model."""

    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    findings: list[Finding]
    decisions: tuple[Decision, ...]
    parts: tuple[Part, ...] = ()


@dataclass(frozen=True)
class CheckResult:
    """The verdict on a model for a target. `findings` come gravest first; any blocker makes the status `blocked`.

    `parts` is the split that `export` starts from, and is empty for a model that stays whole.
    """

    status: Literal["passed", "blocked"]
    soc: str
    sdk: str
    runtime: str
    precision: str
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    findings: tuple[Finding, ...]
    decisions: tuple[Decision, ...] = ()
    parts: tuple[Part, ...] = ()


@memory_explained()
def check(
    model: Any = None, *, config: Path | str | ExportConfig | None = None, progress: Progress = silent, **options: Any
) -> CheckResult:
    """Judge the graph that `export` would write, given the same options, against the manuals and the validator."""
    settings, live = settled(model, config, options)
    loaded = load_for_precision(settings)
    target = resolve_target(with_own_precision(settings, loaded))
    with model_or_reference(settings, live) as settings:
        progress("Reading the model")
        found = _examined(loaded or load_model(settings, live), settings, target, progress)
    return CheckResult(
        "blocked" if any(finding.severity == "blocker" for finding in found.findings) else "passed",
        target.chip.part,
        target.sdk,
        target.runtime,
        target.precision,
        found.inputs,
        found.outputs,
        tuple(gravest_first(found.findings)),
        found.decisions,
        found.parts,
    )


def _examined(model: Model, config: ExportConfig, target: Target, progress: Progress) -> _Examined:
    """What the export would refuse in the graph is a blocker, and the rest is judged as far as it can be."""
    untrained = untrain_with_state(find_subgraph(model, config), config)
    obstacles = [obstacle for obstacle in find_obstacles(untrained) if obstacle.kind in _OF_THE_GRAPH]
    if not obstacles and not untrained.unsafe:
        return _exportable(untrained, config, target, progress)
    findings = [Finding("blocker", None, obstacle.cause, obstacle.fix, STRUCTURE) for obstacle in obstacles]
    hazards = describe_hazards(untrained)
    if untrained.unsafe:
        findings += hazards.findings + _past_cut(model, config, target, hazards.cut, progress)
    else:
        findings += _despite_obstacles(untrained, config, target, progress)
    decisions = tuple(choice for choice in untrained.choices if isinstance(choice, Decision))
    return _Examined(hazards.inputs, hazards.outputs, findings, decisions)


def _unchecked(reason: str, fix: str) -> Finding:
    return Finding("info", None, f"The other layers were not checked. {reason}", fix, STRUCTURE)


def _despite_obstacles(untrained: Untrained, config: ExportConfig, target: Target, progress: Progress) -> list[Finding]:
    """The ops are the same with the state frozen and the random numbers left in."""
    try:
        found = _exportable(replace(untrained, state=(), random=()), config, target, progress).findings
    except InputError as error:
        # What is asked of a graph with random numbers in it may be a mere symptom of those.
        fix = "Clear the blockers above, and check again." if untrained.random else error.fix
        return [_unchecked(error.cause, fix)]
    return [finding for finding in found if not finding.nodes or set(finding.nodes) - set(untrained.random)]


def _past_cut(model: Model, config: ExportConfig, target: Target, cut: Cut | None, progress: Progress) -> list[Finding]:
    if cut is None:
        return [_unchecked("No cut leaves half of the model.", "Check again without these ops, or each side of them.")]
    if not cut.has_sizes:
        fix = "Put them in place of the capitals."
        return [cut.finding(False), _unchecked("The graph lacks sizes at the cut.", fix)]
    # The user's samples, names and preprocessing are those of the old inputs.
    kept = replace(config, inputs=cut.inputs, outputs=cut.outputs, samples=None, labels=None)
    kept = replace(kept, rename=(), state_pair=(), fold_preprocessing=False)
    try:
        findings = _exportable(untrain_with_state(find_subgraph(model, kept), kept), kept, target, progress).findings
    except InputError as error:
        return [cut.finding(False), _unchecked(error.cause, error.fix)]
    return [cut.finding(all(finding.severity != "blocker" for finding in findings)), *findings]


def _exportable(untrained: Untrained, config: ExportConfig, target: Target, progress: Progress) -> _Examined:
    from export_sdk.pipeline.interface import with_interface
    from export_sdk.pipeline.outlook import foresee
    from export_sdk.pipeline.prepare import prepare_untrained
    from export_sdk.pipeline.stages import samples_for

    prepared = with_interface(prepare_untrained(untrained, config, progress), config)
    clean = prepared.clean
    findings, samples = list(prepared.findings), None
    if all(is_numeric(endpoint.dtype) for endpoint in clean.inputs):
        samples = samples_for(prepared, config)
    else:
        message = "The range of the activations was not measured: there are no samples for an input of text."
        findings.append(Finding("info", None, message, "Check again from a numeric --input.", "the input's type"))
    progress("Checking the graph against the manuals and Qualcomm's validator")
    outlook = foresee(clean, target)
    source, on_host = prepared.source.graph, outlook.on_host
    findings += target_findings(clean, samples, target, refused=outlook.findings, source=source, on_host=on_host)
    return _Examined(clean.inputs, clean.outputs, [*findings, *outlook.warnings], prepared.decisions, outlook.parts)
