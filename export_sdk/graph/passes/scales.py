"""Batch norm and constant scales fold into the convolution or dense layer before them.

    Conv2D(x, w) -> BiasAdd -> FusedBatchNorm -> Mul   becomes   Conv2D(x, w') -> BiasAdd(b')

Every step must have one reader and one constant for each channel. A layer with only its bias is left as it is.
So is one before a FakeQuant, where a change in the last bit would move values to another step.
"""

from dataclasses import dataclass

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node
from export_sdk.graph.passes.base import Context, Readers, Rewrite

_LAYERS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "Conv3DBackpropInputV2", "MatMul")


@dataclass(frozen=True)
class _Step:
    """A node that computes x * scale + shift, by channel. One without either only moves the other axes."""

    node: Node
    scale: np.ndarray | None = None
    shift: np.ndarray | None = None

    @property
    def is_arithmetic(self) -> bool:
        return self.scale is not None or self.shift is not None


def fold_scales(graph: Graph, context: Context) -> Rewrite:
    result, readers = graph.copy(), Readers(graph, context.outputs)
    folded: list[str] = []
    varying = graph.downstream(node.name for node in graph if node.op in ops.PLACEHOLDERS)
    rounded_later = graph.upstream(name for name in varying if graph[name].op.startswith("FakeQuantWithMinMax"))
    for layer in graph:
        if layer.name in rounded_later:
            continue
        if layer.op not in _LAYERS or layer.attr("data_format", "NHWC")[-1] != "C":
            continue
        weights, shape = graph[layer.inputs[1]].value, context.shape(layer.name)
        if weights is None or weights.dtype not in (np.float32, np.float64) or not shape or layer.controls:
            continue
        steps = _steps(graph, context, readers, layer, shape[-1])
        arithmetic = [step for step in steps if step.is_arithmetic]
        is_more_than_bias = len(arithmetic) > 1 or any(step.scale is not None for step in steps)
        if is_more_than_bias and _fold(result, layer, weights, steps, shape[-1]):
            folded += [step.node.name for step in arithmetic]
    return Rewrite(result, folded)


def _steps(graph: Graph, context: Context, readers: Readers, layer: Node, channels: int) -> list[_Step]:
    steps: list[_Step] = []
    tensor = layer.name
    while (node := readers.only(tensor)) and not node.controls and not readers.side_outputs_used(node):
        shape = context.shape(node.name)
        if not shape or shape[-1] != channels:
            break
        if node.op in ops.RESHAPES:
            steps.append(_Step(node))
        elif shape == context.shape(tensor) and (step := _affine(graph, node, tensor)):
            steps.append(step)
        else:
            break
        tensor = node.name
    while steps and not steps[-1].is_arithmetic:
        steps.pop()
    return steps


def _affine(graph: Graph, node: Node, tensor: str) -> _Step | None:
    values = [graph[operand].value for operand in node.inputs if operand != tensor]
    constants = [v.astype(np.float64).ravel() for v in values if v is not None and v.size == (v.shape or (1,))[-1]]
    first = node.inputs[0] == tensor
    if not constants or len(constants) < len(values) or node.attr("data_format", "NHWC")[-1] != "C":
        return None
    if node.op in ops.FUSED_BATCH_NORMS and first and not ops.is_training_batch_norm(node):
        gamma, beta, mean, variance = constants
        scale = gamma / np.sqrt(variance + node.attr("epsilon", 1e-4))
        return _Step(node, scale, beta - mean * scale)
    if node.op in ops.ADDS or node.op in ("BiasAdd", "BiasAddV1"):
        return _Step(node, shift=constants[0])
    if node.op == "Sub":
        return _Step(node, shift=-constants[0]) if first else _Step(node, np.array([-1.0]), constants[0])
    if node.op == "Mul":
        return _Step(node, constants[0])
    return _Step(node, 1 / constants[0]) if node.op in ops.DIVISIONS and first and constants[0].all() else None


def _fold(graph: Graph, layer: Node, weights: np.ndarray, steps: list[_Step], channels: int) -> bool:
    scale: np.ndarray = np.ones(channels)
    shift: np.ndarray = np.zeros(channels)
    for step in steps:
        if step.scale is not None:
            scale, shift = scale * step.scale, shift * step.scale
        if step.shift is not None:
            shift = shift + step.shift
    if not (np.isfinite(scale).all() and np.isfinite(shift).all()):
        return False
    if layer.op == "DepthwiseConv2dNative":
        scale = scale.reshape(weights.shape[2:])
    elif "Backprop" in layer.op or layer.attr("transpose_b"):
        scale = scale[:, None]
    inputs = list(layer.inputs)
    if (scale != 1).any():
        inputs[1] = graph.add_constant(f"{layer.name}/folded_weights", weights * scale.astype(weights.dtype))
    tensor = graph.put(layer.but(name=graph.free_name(f"{layer.name}/folded"), inputs=tuple(inputs)))
    if any(step.shift is not None for step in steps):
        bias = graph.add_constant(f"{layer.name}/folded_bias", shift.astype(weights.dtype))
        tensor = graph.add(f"{layer.name}/biased", "BiasAdd", [tensor, bias], T=weights.dtype)
    for node in (step.node for step in steps if not step.is_arithmetic):
        tensor = graph.put(node.but(name=graph.free_name(f"{node.name}/folded"), inputs=(tensor, *node.inputs[1:])))
    graph.put(graph[tensor].but(name=steps[-1].node.name))
    return True
