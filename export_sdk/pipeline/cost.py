"""What a run of the model costs on the chip, as far as the graph and the compiler show it."""

from pathlib import Path

import onnx_ir as ir

from export_sdk.lowering.cost import macs_by_node, weight_bytes
from export_sdk.qualcomm.native.precompiled import Precompiled
from export_sdk.qualcomm.target import Target
from export_sdk.records import Cost, Finding
from export_sdk.report.wording import bytes_text
from export_sdk.runners.onnx import read_onnx


def measure_cost(lowered: ir.Model, quantised: Path | None, precompiled: Precompiled | None) -> Cost:
    macs = macs_by_node(lowered).total()
    weights = weight_bytes(ir.from_proto(read_onnx(quantised)) if quantised else lowered)
    if precompiled is None:
        return Cost(macs, weights)
    return Cost(macs, weights, sum(precompiled.ops.values()) or None, precompiled.ops, precompiled.traffic)


def spill_findings(cost: Cost, target: Target, precision: str | None) -> list[Finding]:
    traffic = cost.memory_traffic
    if traffic is None or not traffic.spill_bytes:
        return []
    message = (
        f"The activations do not fit the NPU's own memory on the {target.chip.part}: each run spills "
        f"{bytes_text(traffic.spill_bytes)} to DDR and reads {bytes_text(traffic.fill_bytes)} back."
    )
    ways = ["a smaller batch or input size in --input, where the model takes one"]
    if precision in ("float", "w8a16"):
        ways.append("--precision w8a8 with --samples")
    fix = f"The results are the same. If the device is too slow, try {', or '.join(ways)}."
    return [Finding("warning", None, message, fix, "the DDR bandwidth summary of Qualcomm's compiler")]
