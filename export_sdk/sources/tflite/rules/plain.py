"""The ops that are one TensorFlow op, with the same operands in the same order."""

from collections.abc import Mapping
from functools import partial

from export_sdk.graph.ir import type_attr
from export_sdk.sources.tflite.op import Op, Rule
from export_sdk.sources.tflite.writer import Tensor

# These have TensorFlow's name, in capitals.
_SAME_NAME = """
    ABS ATAN2 BITWISE_XOR BROADCAST_ARGS BROADCAST_TO CEIL COS DEPTH_TO_SPACE ELU EQUAL EXP FILL FLOOR FLOOR_DIV
    FLOOR_MOD GATHER_ND GREATER GREATER_EQUAL LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR
    LOG_SOFTMAX MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MEAN MINIMUM MUL NEG NOT_EQUAL PAD POW RANK RELU RELU6
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 RIGHT_SHIFT ROUND RSQRT SCATTER_ND SEGMENT_SUM
    SELECT SELECT_V2 SIGN SIN SLICE SPACE_TO_DEPTH SQRT SQUARE SQUARED_DIFFERENCE SUB SUM TANH TILE TRANSPOSE WHERE
    ZEROS_LIKE SHAPE BITCAST REAL IMAG RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL
"""
_OPS = {
    **{name: name.title().replace("_", "") for name in _SAME_NAME.split()},
    **{f"REDUCE_{kind.upper()}": kind for kind in ("All", "Any", "Max", "Min", "Prod")},
    "ADD": "AddV2",
    "BATCH_TO_SPACE_ND": "BatchToSpaceND",
    "LOCAL_RESPONSE_NORMALIZATION": "LRN",
    "LOGISTIC": "Sigmoid",
    "SPACE_TO_BATCH_ND": "SpaceToBatchND",
}
# The option behind each attribute.
_ATTRS: Mapping[str, Mapping[str, str]] = {
    **{op: {"keep_dims": "keepDims"} for op in ("All", "Any", "Max", "Mean", "Min", "Prod", "Sum")},
    **{op: {"block_size": "blockSize"} for op in ("DepthToSpace", "SpaceToDepth")},
    **{
        op: {"align_corners": "alignCorners", "half_pixel_centers": "halfPixelCenters"}
        for op in ("ResizeBilinear", "ResizeNearestNeighbor")
    },
    "LRN": {"depth_radius": "radius", "bias": "bias", "alpha": "alpha", "beta": "beta"},
    "LeakyRelu": {"alpha": "alpha"},
    "ReverseSequence": {"seq_dim": "seqDim", "batch_dim": "batchDim"},
}
# The attribute that holds the type of the result.
_RESULT_ATTRS = {
    **dict.fromkeys(["Real", "Imag"], "Tout"),
    **dict.fromkeys(["RandomUniform", "RandomStandardNormal"], "dtype"),
    "Bitcast": "type",
    "Multinomial": "output_dtype",
    "Shape": "out_type",
}


def _plain(target: str, op: Op) -> Tensor:
    attrs = {attr: op.option(option, None) for attr, option in _ATTRS.get(target, {}).items()}
    if target in _RESULT_ATTRS:
        attrs[_RESULT_ATTRS[target]] = type_attr(op.result_dtype())
    operands = op.operands
    # An op that only moves quantised values may leave the grid off its result.
    keeps_type = op.scope.stored_dtype(op.outputs[0]) == op.scope.stored_dtype(op.inputs[0])
    gives = operands[0].dtype if keeps_type else op.result_dtype()
    return op.activated(op.w.op(target, *operands, gives=gives, **attrs))


RULES: dict[str, Rule] = {name: partial(_plain, target) for name, target in _OPS.items()}
