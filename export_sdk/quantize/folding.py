"""Folds constant scales and offsets into the layer before them, whatever layouts lie between.

    Conv(x, w, b) -> Transpose -> Mul(a) -> Add(c)   becomes   Conv(x, a w, a b + c) -> Transpose

model.pb keeps a batch norm that stands before a FakeQuant. Training gave the tensors inside it no range.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from export_sdk.lowering.links import TENSOR, WEIGHTS, source_node
from export_sdk.lowering.onnx_graph import array_of, attribute, has_one_reader, name_of, operand, shape_of

_RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
_SCALING = {"Mul": np.multiply, "Div": np.divide}
_SHIFTING = {"Add": np.add, "Sub": np.subtract}


def fold_into_layers(graph: ir.Graph) -> None:
    """Every float constant must have one reader, and every layer a bias."""
    for node in list(graph):
        is_layer = node.op_type in ("Conv", "ConvTranspose") or (node.op_type == "Gemm" and attribute(node, "transB"))
        is_grouped_transpose = node.op_type == "ConvTranspose" and attribute(node, "group", 1) > 1
        has_weights = all(array_of(operand(node, position)) is not None for position in (1, 2))
        if is_layer and has_weights and not is_grouped_transpose:
            _fold_readers(graph, node)


def _fold_readers(graph: ir.Graph, layer: ir.Node) -> None:
    passed = [layer.outputs[0]]
    shape = shape_of(passed[0])
    if shape is None:
        return
    channels = np.broadcast_to(np.arange(shape[1]).reshape(-1, *[1] * (len(shape) - 2)), shape)
    while has_one_reader(value := passed[-1]):
        (reader,) = value.consumers()
        result = reader.outputs[0]
        if reader.op_type == "Transpose":
            channels = channels.transpose(attribute(reader, "perm"))
            passed.append(result)
        elif reader.op_type in _RESHAPING and (shape := shape_of(result)) is not None:
            channels = channels.reshape(shape)
            passed.append(result)
        elif (numbers := _by_channel(reader, value, channels)) is not None:
            _take_in(layer, reader, numbers)
            for changed in passed:
                changed.meta.pop(TENSOR, None)
            value.meta.update(result.meta)
            result.replace_all_uses_with(value, replace_graph_outputs=True)
            graph.remove(reader, safe=True)
            value.name = result.name
        else:
            return


def _by_channel(node: ir.Node, value: ir.Value, channels: np.ndarray) -> np.ndarray | None:
    """The node's constant operand, as one number for each channel."""
    if node.op_type not in (*_SCALING, *_SHIFTING) or shape_of(node.outputs[0]) != channels.shape or not channels.size:
        return None
    constant = array_of(node.inputs[1 if node.op_type in ("Div", "Sub") or node.inputs[0] is value else 0])
    if constant is None or not np.isfinite(constant).all() or (node.op_type == "Div" and not constant.all()):
        return None
    numbers = np.zeros(channels.max() + 1, constant.dtype)
    numbers[channels] = constant
    return numbers if (numbers[channels] == constant).all() else None


def _take_in(layer: ir.Node, step: ir.Node, numbers: np.ndarray) -> None:
    for position in (1, 2) if step.op_type in _SCALING else (2,):
        value = layer.inputs[position]
        array = array_of(value)
        assert value is not None and array is not None
        axis = int(position == 1 and layer.op_type == "ConvTranspose")
        along = numbers.reshape(-1, *[1] * (array.ndim - 1 - axis))
        value.const_value = ir.Tensor((_SCALING | _SHIFTING)[step.op_type](array, along))
        if source := value.meta.get(WEIGHTS):
            folded = dict.fromkeys([*source.folded, source_node(name_of(step))])
            value.meta[WEIGHTS] = replace(source, folded=tuple(folded))
