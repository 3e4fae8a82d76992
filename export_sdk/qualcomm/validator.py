"""What the lowering and Qualcomm's own validator refuse, as findings by TensorFlow node."""

from collections import defaultdict
from collections.abc import Sequence

from export_sdk.bundle import layout
from export_sdk.errors import BlockedError
from export_sdk.graph.inference import InferenceGraph
from export_sdk.lowering.lower import NodesRefused, lower_in_part
from export_sdk.lowering.onnx_graph import to_bytes
from export_sdk.qualcomm import one_layer
from export_sdk.qualcomm.chips import DEFAULT_CHIP, Chip
from export_sdk.qualcomm.findings.control_flow import branch_findings, loop_findings
from export_sdk.qualcomm.findings.grouping import grouped
from export_sdk.qualcomm.native.dlc import VALIDATOR, write_dlc
from export_sdk.qualcomm.native.hexagon import start_worker, unavailable_reason
from export_sdk.qualcomm.target import QUANTISE, Target
from export_sdk.records import Finding, Severity
from export_sdk.runners.worker_errors import WorkerError
from export_sdk.system.scratch import scratch_folder

_FIX = "Build it from other ops, or leave it to the app: cut the graph there with --input or --output."


class Refused(BlockedError):
    """An obstacle to the DLC that these findings describe."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        fixes = dict.fromkeys(finding.fix for finding in findings)
        super().__init__(" ".join(finding.message for finding in findings), " ".join(fixes))
        self.findings = findings


def control_flow_findings(model: InferenceGraph) -> list[Finding]:
    loops = loop_findings(model)
    return loops + branch_findings(model.graph, {name for loop in loops for name in loop.nodes})


def fp16_findings(chip: Chip) -> list[Finding]:
    """Where the chip table does not know of fp16, the validator's refusal of one plain float layer settles it."""
    try:
        if chip.fp16 is None:
            one_layer.dlc_bytes(chip)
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


def refusal_findings(model: InferenceGraph, refusal: NodesRefused, target: Target) -> list[Finding]:
    """One for each op and reason. They block only the HTP: for other runtimes the vendor's converter may differ."""
    severity: Severity = "blocker" if target.runtime == "htp" else "warning"
    nodes = defaultdict(list)
    for name, reason in refusal.reasons.items():
        subject = model.graph[name].op if name in model.graph else "A node"
        nodes[f"{subject} cannot go into the DLC, because {reason}"].append(name)
    return [
        finding for reason, names in nodes.items() for finding in grouped(severity, names, reason, _FIX, refusal.judge)
    ]


def all_refusals(model: InferenceGraph, target: Target) -> list[Finding]:
    """Every refusal at once, also behind a node that cannot be lowered. Control flow has findings of its own."""
    if target.runtime != "htp":
        return []
    partial, reasons = lower_in_part(model, {name for flow in control_flow_findings(model) for name in flow.nodes})
    findings = refusal_findings(model, NodesRefused(reasons), target)
    if reason := unavailable_reason():
        return [*findings, Finding("info", None, f"Qualcomm's validator was not asked: {reason}.")]
    if not partial.graph.num_nodes():
        return findings
    # A chip without fp16 refuses every float node, which says nothing about the ops.
    op_judge = target.chip if target.chip.fp16 else DEFAULT_CHIP
    with scratch_folder() as folder, start_worker(target.emulator_timeout) as worker:
        graph = folder / layout.FLOAT_ONNX
        graph.write_bytes(to_bytes(partial))
        try:
            findings += [] if target.quantised else fp16_findings(target.chip)
            write_dlc(worker, graph, folder / layout.DLC, op_judge.soc_model)
        except NodesRefused as refusal:
            findings += refusal_findings(model, refusal, target)
        except WorkerError as error:
            findings.append(Finding("blocker", None, error.cause, error.fix, "a run of Qualcomm's validator"))
    return findings
