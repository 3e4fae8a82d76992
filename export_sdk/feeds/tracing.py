"""Follows an input's values through the ops that only move, cast, scale or shift them, to the nodes that use them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, node_of, split_port

GATHERS = frozenset({"Gather", "GatherV2", "ResourceGather"})
# The results of these hold values of their first input, or values between those.
_MOVE_FIRST = (
    ops.READS
    | ops.RESHAPES
    | ops.EXITS
    | GATHERS
    | {"StridedSlice", "Slice", "Tile", "BroadcastTo", "Transpose", "Unpack", "SplitV", "ReverseV2", "ReverseSequence"}
    | {"Pad", "PadV2", "MirrorPad", "SpaceToDepth", "DepthToSpace", "SpaceToBatchND", "ExtractImagePatches"}
    | {"ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea", "CropAndResize"}
    | {"Max", "Min", "Mean", "MaxPool", "AvgPool", "ClipByValue", "Relu", "FloorMod", "Unique", "NextIteration"}
    | {"TensorListFromTensor", "TensorListGetItem", "TensorListStack"}
)
_MOVE_ANY = ops.MERGES | {"ConcatV2", "Concat", "Pack"}
# A TensorArray's values follow its flow.
_MOVE_AT = {
    "Split": (1,),
    "TensorArrayScatterV3": (2,),
    "TensorArrayWriteV3": (2,),
    "TensorArrayReadV3": (2,),
    "TensorArrayGatherV3": (2,),
    "TensorListSetItem": (2,),
}
_ROUNDINGS = ("Floor", "Round", "Rint")


@dataclass(frozen=True)
class Trace:
    """A tensor that holds `input * scale + offset`. `whole` says that any fraction has been cut off on the way."""

    scale: np.ndarray
    offset: np.ndarray
    whole: bool

    @property
    def is_unscaled(self) -> bool:
        return bool(np.all(self.scale == 1))

    @property
    def is_unchanged(self) -> bool:
        return self.is_unscaled and not self.offset.any()

    def inputs_for(self, low: float, high: float) -> tuple[float, float]:
        """The range of the input that keeps every value here from `low` to `high`."""
        ends = [(bound - self.offset) / self.scale for bound in (low, high)]
        return float(np.minimum(*ends).max()), float(np.maximum(*ends).min())


@dataclass(frozen=True)
class Use:
    """A node that reads the traced values at `position`. `after` is its result, where that can be traced on."""

    node: Node
    position: int
    before: Trace
    after: Trace | None


def uses_of(graph: Graph, readers: Mapping[str, Sequence[Node]], start: str, whole: bool) -> Iterator[Use]:
    """The nearest first. A node that is reached on several ways is traced on from the first."""
    pending = [(node_of(start), Trace(np.array(1.0), np.array(0.0), whole))]
    seen = {node_of(start)}
    for source, trace in pending:
        for node in dict.fromkeys(readers.get(source, ())):
            for position, tensor in enumerate(node.inputs):
                is_traced = tensor == start if source == node_of(start) else _holds_values(graph, source, tensor)
                if not is_traced or node.op in ops.SHAPE_READERS:
                    continue
                after = _step(graph, node, position, trace)
                yield Use(node, position, trace, after)
                if after and node.name not in seen:
                    seen.add(node.name)
                    pending.append((node.name, after))


def other_operand(graph: Graph, node: Node, position: int) -> np.ndarray | None:
    """The constant that a node of two inputs reads beside the one at `position`."""
    return numbers(graph, node.inputs[1 - position]) if len(node.inputs) == 2 else None


def numbers(graph: Graph, tensor: str) -> np.ndarray | None:
    """A constant's real values, also inside a loop."""
    value = graph[graph.origin(tensor, ops.READS)].value
    return value if value is not None and value.size and value.dtype.kind in "iuf" else None


def _holds_values(graph: Graph, source: str, tensor: str) -> bool:
    name, port = split_port(tensor)
    return name == source and not (port and graph[name].op in ops.MERGES | {"Unique"})


def _step(graph: Graph, node: Node, position: int, trace: Trace) -> Trace | None:
    op = node.op
    if op == "Cast":
        target = str(node.attr("DstT"))
        return None if target == "bool" else replace(trace, whole=trace.whole or "int" in target)
    if op in _ROUNDINGS:
        return replace(trace, whole=True)
    if op in _MOVE_ANY or (op in _MOVE_FIRST and position == 0) or position in _MOVE_AT.get(op, ()):
        return trace
    if op in ops.SELECTS:
        # Keras wraps negative ids around with where(x < 0, x + n, x).
        return trace if position and trace.is_unchanged else None
    operand = other_operand(graph, node, position)
    if operand is None:
        return None
    return trace if op in ("Minimum", "Maximum") else _affine(op, position, operand, trace)


def _affine(op: str, position: int, operand: np.ndarray, trace: Trace) -> Trace | None:
    if not np.isfinite(operand).all():
        return None
    scale, offset = trace.scale, trace.offset
    # Reshapes are not followed, so two constants are matched value by value only where they have one shape.
    if operand.size > 1 and any(known.size > 1 and known.shape != operand.shape for known in (scale, offset)):
        return None
    if op in ops.ADDS | {"BiasAdd"}:
        return replace(trace, offset=offset + operand)
    if op == "Sub" and position == 0:
        return replace(trace, offset=offset - operand)
    if op == "Sub":
        return replace(trace, scale=-scale, offset=operand - offset)
    if op == "Mul" and operand.all():
        return replace(trace, scale=scale * operand, offset=offset * operand)
    if op in ops.DIVISIONS | {"DivNoNan"} and position == 0 and operand.all():
        return replace(trace, scale=scale / operand, offset=offset / operand)
    return None
