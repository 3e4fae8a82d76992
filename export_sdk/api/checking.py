"""`check`: everything that would stop a model on the target, all at once. It writes nothing."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from export_sdk.api.opening import model_or_reference, settled
from export_sdk.config import ExportConfig
from export_sdk.graph.tensors import is_numeric
from export_sdk.qualcomm.chips import find_chip
from export_sdk.qualcomm.commands import validate_target
from export_sdk.qualcomm.findings.collect import gravest_first, target_findings
from export_sdk.qualcomm.quantize.options import default_precision
from export_sdk.records import Endpoint, Finding, Progress, silent


@dataclass(frozen=True)
class CheckResult:
    """`findings` come gravest first; any blocker among them makes the status `blocked`."""

    status: Literal["passed", "blocked"]
    soc: str
    sdk: str
    runtime: str
    precision: str
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    findings: tuple[Finding, ...]


def check(
    model: Any = None, *, config: Path | str | ExportConfig | None = None, progress: Progress = silent, **options: Any
) -> CheckResult:
    """Judge the graph that `export` would write, given the same options, against the manuals and the validator."""
    settings, live = settled(model, config, options)
    validate_target(settings)
    settings = replace(settings, precision=settings.precision or default_precision(settings))
    with model_or_reference(settings, live) as settings:
        from export_sdk.pipeline import samples_for
        from export_sdk.prepare import prepare
        from export_sdk.qualcomm.target import validator_findings

        prepared = prepare(settings, live, progress)
        clean = prepared.clean
        findings, samples = list(prepared.findings), None
        if all(is_numeric(endpoint.dtype) for endpoint in clean.inputs):
            samples = samples_for(prepared, settings)
        else:
            message = "The range of the activations was not measured: there are no samples for an input of text."
            findings.append(Finding("info", None, message, "Check again from a numeric --input.", "the input's type"))
        progress("Checking the graph against the manuals and Qualcomm's validator")
        refused = validator_findings(clean, settings)
        findings += target_findings(clean, samples, settings, refused=refused, source=prepared.source.graph)
    return CheckResult(
        "blocked" if any(finding.severity == "blocker" for finding in findings) else "passed",
        find_chip(settings.soc).part,
        settings.sdk,
        settings.runtime,
        str(settings.precision),
        clean.inputs,
        clean.outputs,
        tuple(gravest_first(findings)),
    )
