"""Types, ranks and sizes that the target cannot hold."""

import math
from collections import defaultdict
from collections.abc import Collection

from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import node_of
from export_sdk.graph.tensors import static
from export_sdk.qualcomm.findings.grouping import MANUAL, REPORTS, grouped
from export_sdk.qualcomm.target import Target
from export_sdk.records import Finding

NO_SUCH_TYPE = frozenset({"string", "complex64", "complex128", "variant", "resource"})
_NARROWED = {"float64": "float32", "int64": "int32", "uint64": "uint32"}
_MAX_RANK = 5
_GPU_WIDTH = 16384
_CUT = "cut the graph there with --input or --output"


def tensor_findings(model: InferenceGraph, explained: Collection[str], target: Target) -> list[Finding]:
    """`explained` nodes have a finding already, of which their types and sizes are only a symptom."""
    graph = model.graph
    used = {tensor for node in graph for tensor in node.inputs} | {output.name for output in model.outputs}
    unsized = {name for name, kind in model.types.items() if name in used and static(kind.shape) is None}
    by_type, by_rank = defaultdict(list), defaultdict(list)
    first_unsized, too_wide = [], []
    for name, kind in model.types.items():
        if name not in used or node_of(name) in explained or graph[name].op == "Const":
            continue
        node, shape = graph[name], static(kind.shape)
        by_type[kind.dtype].append(node.name)
        by_rank[len(kind.shape or ())].append(node.name)
        if shape is None and unsized.isdisjoint(node.inputs):
            first_unsized.append(node.name)
        if target.runtime == "gpu" and shape and math.ceil(shape[-1] / 4) * math.prod(shape[-2:-1]) >= _GPU_WIDTH:
            too_wide.append(node.name)

    reason = "A DLC has static sizes, and the size of these results depends on the data"
    findings = grouped("blocker", first_unsized, reason, f"Pad them to a fixed size, or {_CUT}.", MANUAL)
    for dtype, names in by_type.items():
        if dtype in NO_SUCH_TYPE:
            fix = f"Leave them to the app: {_CUT}."
            findings += grouped("blocker", names, f"A DLC has no {dtype} tensors", fix, MANUAL)
        elif dtype in _NARROWED:
            reason = f"The target computes {dtype} in 32 bits or fewer"
            findings += grouped("warning", names, reason, f"Use {_NARROWED[dtype]} in the model.", MANUAL)
    for rank, names in by_rank.items():
        fix = "Merge axes so that no tensor has more than four."
        if rank > _MAX_RANK:
            reason = f"Tensors of rank {rank} are past the target's limit of 4 or 5, by op"
            findings += grouped("blocker", names, reason, fix, MANUAL)
        elif rank == _MAX_RANK:
            reason = "Only some ops take tensors of rank 5, and the converter has refused them"
            findings += grouped("warning", names, reason, fix, REPORTS)
    reason = f"On the GPU ceil(channels / 4) * width must be under {_GPU_WIDTH}, and is not for"
    return findings + grouped("blocker", too_wide, reason, "Use a narrower input, or another --runtime.", MANUAL)
