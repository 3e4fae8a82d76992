"""The arithmetic and the weights of an ONNX graph."""

import math
from collections import Counter

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from export_sdk.lowering.links import source_node
from export_sdk.lowering.onnx_graph import attribute, name_of, shape_of

MULTIPLYING = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_QUANTISERS = ("QuantizeLinear", "DequantizeLinear")


def count_macs(node: ir.Node) -> int:
    """The multiply-accumulates of a convolution or a matrix product whose values have their shapes; else 0."""
    if node.op_type not in MULTIPLYING:
        return 0
    shapes = map(shape_of, (*node.inputs[:2], node.outputs[0]))
    first, second, result = ((0,) if shape is None else shape for shape in shapes)
    if node.op_type in ("Gemm", "MatMul"):
        return math.prod(result) * first[0 if attribute(node, "transA") else -1]
    return math.prod(result if node.op_type == "Conv" else first) * math.prod(second[1:])


def macs_by_node(lowered: ir.Model) -> Counter[str]:
    """The multiply-accumulates of one run, by TensorFlow node. It takes a graph that is lowered in part, too."""
    model = lowered.clone()
    for value in model.graph.initializers.values():
        assert value.const_value is not None
        value.dtype, value.shape = value.const_value.dtype, ir.Shape(value.const_value.shape.numpy())
    ShapeInferencePass(check_type=False, strict_mode=False)(model)
    macs: Counter[str] = Counter()
    for node in model.graph:
        macs[source_node(name_of(node))] += count_macs(node)
    return +macs


def weight_bytes(model: ir.Model) -> int:
    """The size of the float and the quantised constants, as stored. Single numbers and encodings do not count."""
    weights = (value.const_value for value in model.graph.initializers.values() if _is_weight(value))
    return sum(tensor.nbytes for tensor in weights if tensor is not None and tensor.size > 1)


def _is_weight(constant: ir.Value) -> bool:
    is_real = constant.const_value is not None and constant.const_value.dtype.is_floating_point()
    return any(position == 0 if node.op_type in _QUANTISERS else is_real for node, position in constant.uses())
