"""Clamps an attention mask to what its softmax can tell apart, since -1e9 would take the whole integer range.

    Softmax(scores + masked * -1e9)   becomes   Softmax(Maximum(scores + masked * -70, -25))

Every masked score ends on the floor, so a row that is all masked stays even. Under an added -1e4, float32 keeps the
scores of such a row, so that mask gets no floor. The numbers follow from the scores of the calibration samples, and the
rewrite is kept only if it leaves their unmasked scores and their results as they were.
"""

import math
from collections.abc import Mapping, Sequence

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
# In float32, a sum with this much has lost the scores. One with -1e4 only rounds them.
_ABSORBING = 2.0**24
_ROUNDED_WITHIN = 4e-3
_SUMS = ops.ADDS | {"Sub", "AddN"}
# A factor between the mask and the softmax, such as 1 / sqrt(depth), asks for a larger constant.
_WIDENINGS = (1, 32)
_MOVING = ops.RESHAPES | {"Identity", "Transpose", "Tile", "BroadcastTo", "StridedSlice", "Slice"}
_ON_THE_WAY = _MOVING | _SUMS | ops.SELECTS | ops.DIVISIONS | {"Mul", "Neg", "Minimum"}


def masked_softmaxes(model: InferenceGraph) -> dict[str, set[str]]:
    """Each Softmax that has a huge constant, with the nodes from that constant to its scores."""
    graph, found = model.graph, {}

    def operands(name: str) -> list[str]:
        return list(map(node_of, _maskable(graph, graph[name])))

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
    floored = {name: floor for name, floor in floors.items() if not _keeps_scores(model.graph, softmaxes[name])}
    tolerance = _EQUAL_WITHIN if floored == floors else _ROUNDED_WITHIN
    for widening in _WIDENINGS:
        clamped = _clamped(model, softmaxes, floored, widening * depth)
        if _are_equal(model, clamped, samples, floors, tolerance):
            description = (
                f"In model.onnx, model.quant.pb and the DLC, the masked scores of {listed(list(softmaxes), 4)} "
                "are only as low as a softmax can tell apart."
            )
            return clamped, Change("clamp_masks", description, tuple(softmaxes)), _findings(never_masked)
    return None


def _maskable(graph: Graph, node: Node) -> Sequence[str]:
    """The inputs by which a mask may arrive. A divisor is none, nor is an upper limit."""
    if node.op in ops.DIVISIONS:
        return node.inputs[:1]
    if node.op == "Minimum":
        return [tensor for tensor in node.inputs if (value := graph.value(tensor)) is None or (value < 0).any()]
    return node.inputs if node.op in _ON_THE_WAY else ()


def _keeps_scores(graph: Graph, mask: set[str]) -> bool:
    """Whether a row that is all masked still has its scores, only lower."""
    nodes = [graph[name] for name in mask]
    sizes = [np.abs(node.value).max() for node in nodes if node.value is not None]
    return max(sizes) < _ABSORBING and any(node.op in _SUMS for node in nodes)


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
    for name in softmaxes:
        scores = names[node_of(graph[name].inputs[0])]
        if name in floors:
            bound = graph.add_constant(f"{name}/floor", np.float32(floors[name]))
            floored = graph.add(f"{name}/floored", "Maximum", [scores, bound], T=np.dtype("float32"))
            types |= {bound: TensorType("float32", ()), floored: types[scores]}
            scores = floored
        graph.put(graph[name].but(inputs=(scores,)))
    return model.rewritten(graph, types)


def _clamped_node(graph: Graph, node: Node, names: Mapping[str, str], depth: float) -> str:
    if node.value is not None:
        return graph.add_constant(f"{node.name}/clamped", np.clip(node.value, -depth, depth).astype(np.float32))
    inputs = tuple(names.get(tensor, tensor) for tensor in node.inputs)
    return graph.put(node.but(name=graph.free_name(f"{node.name}/clamped"), inputs=inputs))


def _are_equal(
    model: InferenceGraph, clamped: InferenceGraph, samples: Samples, floors: Mapping[str, float], tolerance: float
) -> bool:
    """The scores count too: a softmax that is sure of every sample would hide that a factor was no mask."""
    results = [*floors, *(output.name for output in model.outputs)]
    old_scores, new_scores = ({name: one.graph[name].inputs[0] for name in floors} for one in (model, clamped))
    with TensorFlowRunner(model.graph) as before, TensorFlowRunner(clamped.graph) as after:
        for feed in samples:
            old, new = (
                before.run(feed, [*results, *old_scores.values()]),
                after.run(feed, [*results, *new_scores.values()]),
            )
            pairs = [(old[name], new[name]) for name in results]
            for name, floor in floors.items():
                scores = old[old_scores[name]]
                unmasked = (floor < scores) & (scores < _HUGE)
                pairs.append((scores[unmasked], new[new_scores[name]][unmasked]))
            if not all(_is_near(*pair, tolerance) for pair in pairs):
                return False
    return True


def _is_near(old: np.ndarray, new: np.ndarray, tolerance: float) -> bool:
    scale = np.abs(old.astype(float)).max(initial=0)
    return bool(np.allclose(new, old, rtol=0, atol=tolerance * scale))


def _findings(never_masked: list[str]) -> list[Finding]:
    if not never_masked:
        return []
    message = f"No calibration sample masks anything in {listed(never_masked)}, so their ranges leave a mask no room."
    fix = "If real inputs are padded, give padded samples."
    return [Finding("warning", never_masked[0], message, fix, nodes=tuple(never_masked))]
