"""The convolutions that TensorFlow runs on a CPU only with oneDNN, which is off unless the user asks for it."""

import os

import tensorflow as tf

from export_sdk.system.importing import ONEDNN_VARIABLE

_UNDILATED = ("Conv3D", "Conv2DBackpropInput", "Conv3DBackpropInputV2")


def onednn_fix(error: Exception) -> str | None:
    """None unless oneDNN would run the op that failed."""
    op = error.op if isinstance(error, tf.errors.OpError) else None
    if op is None or os.environ.get(ONEDNN_VARIABLE) == "1" or not (_is_dilated(op) or _is_grouped_transpose(op)):
        return None
    return f"Only oneDNN has a kernel for this convolution: start again with {ONEDNN_VARIABLE}=1 in the environment."


def _is_dilated(op: tf.Operation) -> bool:
    return op.type in _UNDILATED and max(op.get_attr("dilations")) > 1


def _is_grouped_transpose(op: tf.Operation) -> bool:
    if op.type != "Conv2DBackpropInput":
        return False
    axis = op.get_attr("data_format").index(b"C")
    channels, of_a_group = op.outputs[0].shape[axis], op.inputs[1].shape[2]
    return bool(channels and of_a_group and channels > of_a_group)
