"""The weightless steps between a network's last layer and a later tensor, and what kind of step each is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.discovery.outputs.traits import Traits
from export_sdk.graph.ir import Node, node_of
from export_sdk.graph.tensors import static

SQUASHES = frozenset({"Softmax", "Sigmoid"})
LOGS = frozenset({"Log", "Log1p", "LogSoftmax"})
CLIPS = frozenset({"Maximum", "Minimum", "ClipByValue"})
SELECTIONS = frozenset({"StridedSlice", "Slice", "Split", "SplitV", "Unpack", "Gather", "GatherV2", "GatherNd"})
RESIZES = frozenset({"ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"})
COMPARISONS = frozenset({"Equal", "NotEqual", "InTopK", "InTopKV2"})
DECISIONS = COMPARISONS | frozenset(
    {"ArgMax", "ArgMin", "TopKV2", "Round", "Sign", "Greater", "GreaterEqual", "Less", "LessEqual", "LogicalNot"}
)
AFFINE = ops.ADDS | ops.DIVISIONS | {"Sub", "Mul"}
_LONGEST_TAIL = 64


@dataclass(frozen=True)
class Step:
    """From `operand` to `tensor`. A formula that reads its operand several times is one step, with `inner` ops.

    `op` is that of the last node, or the op that such a formula spells out.
    """

    tensor: str
    node: Node
    op: str
    operand: str
    inner: frozenset[str] = frozenset()

    @property
    def others(self) -> list[str]:
        """The node's other inputs."""
        if self.op == "ClipByValue":
            return [*self.node.inputs[1:]]
        return [] if self.inner else [tensor for tensor in self.node.inputs if tensor != self.operand]


def steps_back(traits: Traits, tensor: str) -> list[Step]:
    """Latest first, as far as the last layer or the place where several layers join."""
    steps: list[Step] = []
    while len(steps) < _LONGEST_TAIL and (step := _step(traits, tensor)):
        steps.append(step)
        tensor = step.operand
    return steps


def _step(traits: Traits, tensor: str) -> Step | None:
    node = traits.graph[tensor]
    if node.name in traits.flow.layers or node.op in ops.EXITS:
        return None
    origin = traits.common_origin(traits.flow.activations(node))
    if origin is None:
        return None
    operand, inner = origin
    clip = traits.graph[operand]
    if node.op == "Maximum" and clip.op == "Minimum" and len(traits.flow.activations(clip)) == 1:
        return Step(tensor, node, "ClipByValue", traits.flow.activations(clip)[0])
    if node.op == "Reshape" and (logits := _logits_of_flat_softmax(traits, operand)):
        return Step(tensor, node, "Softmax", logits, frozenset({"Reshape", "Softmax"}))
    if node.op in ops.DIVISIONS and "Sum" in inner:
        if "Exp" in inner:
            return Step(tensor, node, "Softmax", operand, inner)
        if traits.graph[operand].op == "Exp":
            return Step(tensor, node, "Softmax", traits.graph[operand].inputs[0], inner)
    is_log_softmax = node.op == "Sub" and inner >= {"Exp", "Sum", "Log"}
    return Step(tensor, node, "LogSoftmax" if is_log_softmax else node.op, operand, inner)


def _logits_of_flat_softmax(traits: Traits, tensor: str) -> str | None:
    """TensorFlow 1 flattens the logits of a higher rank, and gives the softmax their shape again."""
    graph, softmax = traits.graph, traits.graph[tensor]
    flatten = graph[softmax.inputs[0]] if softmax.op == "Softmax" else None
    is_flat = flatten and flatten.op == "Reshape" and graph[flatten.inputs[1]].op in ("ConcatV2", "Concat")
    return flatten.inputs[0] if flatten and is_flat else None


def constants(traits: Traits, step: Step) -> list[np.ndarray]:
    values = (traits.graph.value(tensor) for tensor in step.others)
    return [value for value in values if value is not None and value.dtype.kind in "fiu"]


def is_scalar(traits: Traits, tensor: str) -> bool:
    """An unknown rank counts, since that is how a fed temperature is declared."""
    shape = traits.shape(tensor)
    return shape is None or all(size == 1 for size in shape)


def is_of_layer(traits: Traits, step: Step) -> bool:
    """Whether this adds a bias, or applies other weights that have a value for each channel."""
    follows_layer = node_of(step.operand) in traits.flow.layers and step.op in ops.ADDS
    has_weights = any(node_of(other) in traits.flow.stored and not is_scalar(traits, other) for other in step.others)
    return follows_layer or has_weights


def changes_units(traits: Traits, step: Step) -> bool:
    """Whether this is a fixed scale or offset. A sum or a product with data is the model's own work."""
    reads_data = bool(step.inner) or any(map(traits.flow.of, step.others))
    return step.op in AFFINE and not reads_data and not is_of_layer(traits, step)


def picks_from_resized(traits: Traits, step: Step) -> bool:
    """Whether this gives a segmenter's map of classes, which no resize of a smaller map would equal."""
    if step.op != "ArgMax":
        return False
    earlier = (one.op for one in steps_back(traits, step.operand) if one.op not in ops.COPIES | SQUASHES)
    return next(earlier, None) in RESIZES


def after_weights(traits: Traits, steps: Sequence[Step]) -> list[str]:
    """The operands of these steps, but for those that still lack their bias."""
    return [step.operand for step in takewhile(lambda step: not is_of_layer(traits, step), steps)]


def only_reshapes(traits: Traits, step: Step) -> bool:
    """Whether each sample keeps all its values, as in `y[:, 0]` of one column."""
    before, after = (sample_size(traits, tensor) for tensor in (step.operand, step.tensor))
    return step.op in ops.RESHAPES or (step.op in ("StridedSlice", "Unpack") and before == after == 1)


def sample_size(traits: Traits, tensor: str) -> int | None:
    shape = traits.shape(tensor)
    sizes = static(shape[1:]) if shape else None
    return None if sizes is None else math.prod(sizes)
