"""Clamps an attention mask to what its softmax can tell apart, since -1e9 would take the whole integer range.

    Softmax(scores + masked * -1e9)   becomes   Softmax(Maximum(scores + masked * -70, -25))

Every masked score ends on the floor, so a row that is all masked stays even. The numbers follow from the scores of the
calibration samples, and the rewrite is kept only if it leaves the results of those as they were.
"""

import math
from collections.abc import Mapping

import numpy as np

from export_sdk.errors import listed
from export_sdk.feeds.samples import Samples
from export_sdk.graph import ops
from export_sdk.graph.inference import InferenceGraph, TensorType
from export_sdk.graph.ir import Graph, Node, node_of, reachable
from export_sdk.quantize.encodings import Range
from export_sdk.records import Change, Finding
from export_sdk.runners.tensorflow import TensorFlowRunner

# The least size of a constant that masks.
_HUGE = 1000.0
# All masked places of a row get e ** -14 of it together: a millionth.
_MARGIN = 14.0
_EQUAL_WITHIN = 1e-5
# A factor between the mask and the softmax, such as 1 / sqrt(depth), asks for a larger constant.
_WIDENINGS = (1, 32)
_MOVING = ops.RESHAPES | {"Identity", "Transpose", "Tile", "BroadcastTo", "StridedSlice", "Slice"}
_ON_THE_WAY = _MOVING | ops.ADDS | ops.SELECTS | ops.DIVISIONS | {"Sub", "Mul", "Neg", "Minimum", "AddN"}


def masked_softmaxes(model: InferenceGraph) -> dict[str, set[str]]:
    """Each Softmax that has a huge constant, with the nodes from that constant to its scores."""
    graph, found = model.graph, {}

    def operands(name: str) -> list[str]:
        return [node_of(tensor) for tensor in graph[name].inputs] if graph[name].op in _ON_THE_WAY else []

    for node in graph:
        if node.op == "Softmax" and model.types[node.name].dtype == "float32":
            before = reachable([node_of(node.inputs[0])], operands)
            if huge := [name for name in before if _is_huge(graph[name].value)]:
                found[node.name] = graph.downstream(huge) & before
    return found


def with_clamped_masks(model: InferenceGraph, samples: Samples) -> tuple[InferenceGraph, Change, list[Finding]] | None:
    """None if there is no such mask, or the model's results depend on its size."""
    softmaxes = masked_softmaxes(model)
    if not softmaxes:
        return None
    best_scores, never_masked = _observe(model, samples, list(softmaxes))
    floors = {name: _floor(model, name, best) for name, best in best_scores.items()}
    depth = max(2 * max(best_scores[name][1], 0) - floor for name, floor in floors.items())
    for widening in _WIDENINGS:
        clamped = _clamped(model, softmaxes, floors, widening * depth)
        if _are_equal(model, clamped, samples, [*softmaxes, *(output.name for output in model.outputs)]):
            description = (
                f"In model.onnx, model.quant.pb and the DLC, the masked scores of {listed(list(softmaxes), 4)} "
                f"end at {min(floors.values()):.0f} or above, which a softmax cannot tell from less."
            )
            return clamped, Change("clamp_masks", description, tuple(softmaxes)), _findings(never_masked)
    return None


def _is_huge(value: np.ndarray | None) -> bool:
    return value is not None and value.dtype == np.float32 and bool((np.abs(value) >= _HUGE).any())


def _observe(model: InferenceGraph, samples: Samples, softmaxes: list[str]) -> tuple[dict[str, Range], list[str]]:
    """The range of each softmax's best score in a row, and those softmaxes that had nothing masked."""
    scores = {name: model.graph[name].inputs[0] for name in softmaxes}
    best, masked = {name: [0.0] for name in softmaxes}, set()
    with TensorFlowRunner(model.graph) as runner:
        for feed in samples:
            run = runner.run(feed, list(dict.fromkeys(scores.values())))
            for name, tensor in scores.items():
                rows = run[tensor].max(-1)
                rows = rows[np.abs(rows) < _HUGE / 2]
                best[name] += [float(rows.min(initial=0)), float(rows.max(initial=0))]
                masked |= {name} if (run[tensor] <= -_HUGE / 2).any() else set()
    return {name: (min(ends), max(ends)) for name, ends in best.items()}, [n for n in softmaxes if n not in masked]


def _floor(model: InferenceGraph, softmax: str, best: Range) -> float:
    """Other inputs may have a row whose best score is lower still."""
    places = (model.types[softmax].shape or (1,))[-1] or 1
    return best[0] - (best[1] - best[0]) / 2 - math.log(places) - _MARGIN


def _clamped(
    model: InferenceGraph, softmaxes: Mapping[str, set[str]], floors: Mapping[str, float], depth: float
) -> InferenceGraph:
    """A node whose values change is added under another name, so that any other reader keeps the old one."""
    graph, types = model.graph.copy(), dict(model.types)
    changing = set().union(*softmaxes.values())
    names: dict[str, str] = {}
    for node in model.graph:
        if node.name in changing:
            names[node.name] = _clamped_node(graph, node, names, depth)
            types[names[node.name]] = types[node.name]
    for name, floor in floors.items():
        scores = names[node_of(graph[name].inputs[0])]
        bound = graph.add_constant(f"{name}/floor", np.float32(floor))
        floored = graph.add(f"{name}/floored", "Maximum", [scores, bound], T=np.dtype("float32"))
        types |= {bound: TensorType("float32", ()), floored: types[scores]}
        graph.put(graph[name].but(inputs=(floored,)))
    return model.rewritten(graph, types)


def _clamped_node(graph: Graph, node: Node, names: Mapping[str, str], depth: float) -> str:
    if node.value is not None:
        return graph.add_constant(f"{node.name}/clamped", np.clip(node.value, -depth, depth).astype(np.float32))
    inputs = tuple(names.get(tensor, tensor) for tensor in node.inputs)
    return graph.put(node.but(name=graph.free_name(f"{node.name}/clamped"), inputs=inputs))


def _are_equal(model: InferenceGraph, clamped: InferenceGraph, samples: Samples, tensors: list[str]) -> bool:
    with TensorFlowRunner(model.graph) as before, TensorFlowRunner(clamped.graph) as after:
        runs = ((before.run(feed, tensors), after.run(feed, tensors)) for feed in samples)
        return all(_is_near(old[name], new[name]) for old, new in runs for name in tensors)


def _is_near(old: np.ndarray, new: np.ndarray) -> bool:
    scale = np.abs(old.astype(float)).max(initial=0)
    return bool(np.allclose(new, old, rtol=0, atol=_EQUAL_WITHIN * scale))


def _findings(never_masked: list[str]) -> list[Finding]:
    if not never_masked:
        return []
    message = f"No calibration sample masks anything in {listed(never_masked)}, so their ranges leave a mask no room."
    fix = "If real inputs are padded, give padded samples."
    return [Finding("warning", never_masked[0], message, fix, nodes=tuple(never_masked))]
