"""The convolutions that TensorFlow runs on a CPU only with oneDNN, which is off unless the user asks for it."""

import os
from typing import TYPE_CHECKING

from export_sdk.errors import InputError
from export_sdk.system.importing import ONEDNN_VARIABLE

if TYPE_CHECKING:
    import tensorflow as tf

_UNDILATED = ("Conv3D", "Conv2DBackpropInput", "Conv3DBackpropInputV2")
_FIX = f"Only oneDNN has a kernel for this convolution: start again with {ONEDNN_VARIABLE}=1 in the environment."


class NeedsOnednn(InputError):
    """A fault of this process's setting, which says nothing of the graph or the samples."""

    def __init__(self, cause: str, fix: str = _FIX) -> None:
        super().__init__(cause, fix)


def needs_onednn(op: "tf.Operation | None") -> bool:
    """Whether oneDNN is off, and would run this op, which has failed."""
    is_off = os.environ.get(ONEDNN_VARIABLE) != "1"
    return is_off and op is not None and (_is_dilated(op) or _is_grouped_transpose(op))


def _is_dilated(op: "tf.Operation") -> bool:
    return op.type in _UNDILATED and max(op.get_attr("dilations")) > 1


def _is_grouped_transpose(op: "tf.Operation") -> bool:
    if op.type != "Conv2DBackpropInput":
        return False
    axis = op.get_attr("data_format").index(b"C")
    channels, of_a_group = op.outputs[0].shape[axis], op.inputs[1].shape[2]
    return bool(channels and of_a_group and channels > of_a_group)
