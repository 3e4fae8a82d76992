"""What the lowering and Qualcomm's own validator refuse, as findings by TensorFlow node."""

from collections import defaultdict

from export_sdk.config import ExportConfig
from export_sdk.graph.inference import InferenceGraph
from export_sdk.qualcomm.chips import Chip, find_chip
from export_sdk.qualcomm.dlc import VALIDATOR, write_dlc
from export_sdk.qualcomm.findings.control_flow import branch_findings, loop_findings
from export_sdk.qualcomm.findings.grouping import grouped
from export_sdk.qualcomm.lowering.lower import NodesRefused, lower_in_part
from export_sdk.qualcomm.obstacles import QUANTISE
from export_sdk.qualcomm.self_test import try_writer
from export_sdk.records import Finding, Severity
from export_sdk.runners.hexagon import start_worker, unavailable_reason
from export_sdk.runners.worker_client import WorkerError
from export_sdk.scratch import scratch_folder

_FIX = "Build it from other ops, or leave it to the app: cut the graph there with --input or --output."


def control_flow_findings(model: InferenceGraph) -> list[Finding]:
    loops = loop_findings(model.graph)
    return loops + branch_findings(model.graph, {name for loop in loops for name in loop.nodes})


def fp16_findings(chip: Chip) -> list[Finding]:
    """Where the chip table does not know of fp16, the validator's refusal of one plain float layer settles it."""
    try:
        if chip.fp16 is None:
            try_writer(chip)
    except NodesRefused:
        message = f"The {chip.part} has no fp16, going by Qualcomm's validator: it refuses any float layer."
        return [Finding("blocker", None, message, QUANTISE, VALIDATOR)]
    return []


def constant_output_findings(model: InferenceGraph) -> list[Finding]:
    """The writer leaves these out, and says nothing."""
    computed = model.graph.downstream(entry.name for entry in model.inputs)
    fixed = [output.name for output in model.outputs if output.name not in computed]
    fix = "Keep their values in the app."
    return grouped("warning", fixed, "model.dlc lacks the outputs that are constant", fix, "Qualcomm's writer")


def refusal_findings(model: InferenceGraph, refusal: NodesRefused, config: ExportConfig) -> list[Finding]:
    """One for each op and reason. They block only the HTP: for other runtimes the vendor's converter may differ."""
    severity: Severity = "blocker" if config.runtime == "htp" else "warning"
    nodes = defaultdict(list)
    for name, reason in refusal.reasons.items():
        subject = model.graph[name].op if name in model.graph else "A node"
        nodes[f"{subject} cannot go into the DLC, because {reason}"].append(name)
    return [
        finding for reason, names in nodes.items() for finding in grouped(severity, names, reason, _FIX, refusal.judge)
    ]


def all_refusals(model: InferenceGraph, config: ExportConfig) -> list[Finding]:
    """Every refusal at once, also behind a node that cannot be lowered. Control flow has findings of its own."""
    if config.runtime != "htp":
        return []
    partial, reasons = lower_in_part(model, {name for flow in control_flow_findings(model) for name in flow.nodes})
    findings = refusal_findings(model, NodesRefused(reasons), config)
    if reason := unavailable_reason():
        return [*findings, Finding("info", None, f"Qualcomm's validator was not asked: {reason}.")]
    if not partial.graph.node:
        return findings
    # A chip without fp16 refuses every float node, which says nothing about the ops.
    chip = find_chip(config.soc)
    op_judge = chip if chip.fp16 else find_chip(ExportConfig.soc)
    with scratch_folder() as folder, start_worker(config.emulator_timeout) as worker:
        (folder / "model.onnx").write_bytes(partial.SerializeToString())
        del partial
        try:
            findings += fp16_findings(chip) if config.precision in (None, "float") else []
            write_dlc(worker, folder / "model.onnx", folder / "model.dlc", op_judge.soc_model)
        except NodesRefused as refusal:
            findings += refusal_findings(model, refusal, config)
        except WorkerError as error:
            findings.append(Finding("blocker", None, error.cause, error.fix, "a run of Qualcomm's validator"))
    return findings
