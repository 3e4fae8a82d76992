"""The convolutions that TensorFlow runs on a CPU only with oneDNN, and those that are better off without."""

from typing import TYPE_CHECKING

from export_sdk.errors import InputError
from export_sdk.graph.ir import Node

if TYPE_CHECKING:
    import tensorflow as tf

_UNDILATED = ("Conv3D", "Conv2DBackpropInput", "Conv3DBackpropInputV2")
_FIX = "Only oneDNN has a kernel for this convolution: start again with TF_ENABLE_ONEDNN_OPTS=1 in the environment."
_CONV_ATTRS = ("T", "strides", "padding", "explicit_paddings", "dilations")


class NeedsOnednn(InputError):
    """A fault of this process's setting, which says nothing of the graph or the samples."""

    def __init__(self, cause: str, fix: str = _FIX) -> None:
        super().__init__(cause, fix)


def has_only_onednn_kernel(op: "tf.Operation | None") -> bool:
    return op is not None and (_is_dilated(op) or _is_grouped_transpose(op))


def is_plain_convolution(op: "tf.Operation") -> bool:
    """Whether `as_conv` can stand for it."""
    if op.type != "Conv2D" or op.get_attr("data_format") != b"NHWC" or op.get_attr("T") != "float32":
        return False
    image, kernel = (tensor.shape.with_rank(4) for tensor in op.inputs)
    return image[3] is not None and image[3] == kernel[2]


def as_conv(node: Node) -> Node:
    """A Conv2D as the op Conv, which has TensorFlow's own kernel for it, and which oneDNN does not take over.

    With AVX2, oneDNN's convolution of one sample is over a hundred times slower unless its kernel is a Const.
    """
    return node.but(op="Conv", attrs={key: value for key, value in node.attrs.items() if key in _CONV_ATTRS})


def _is_dilated(op: "tf.Operation") -> bool:
    return op.type in _UNDILATED and max(op.get_attr("dilations")) > 1


def _is_grouped_transpose(op: "tf.Operation") -> bool:
    if op.type != "Conv2DBackpropInput":
        return False
    axis = op.get_attr("data_format").index(b"C")
    channels, of_a_group = op.outputs[0].shape[axis], op.inputs[1].shape[2]
    return bool(channels and of_a_group and channels > of_a_group)
