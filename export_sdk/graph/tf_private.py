"""The only uses of TensorFlow's private API."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_def_registry, ops
from tensorflow.python.trackable import autotrackable
from tensorflow.python.util import _pywrap_util_port

# The OpDef, or None for an op that this TensorFlow does not have.
op_def = op_def_registry.get
# Eager execution for one block, even where the caller has switched it off.
eager_mode = context.eager_mode
# The base of Keras layers and of `tf.Module`.
AutoTrackable = autotrackable.AutoTrackable
# Settled as TensorFlow loads, by the processor or by TF_ENABLE_ONEDNN_OPTS.
is_onednn_on = _pywrap_util_port.IsMklEnabled


def run_kernel(op: str, outputs: int, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[Any]:
    """Run one op eagerly by its name."""
    flat_attrs = tuple(item for pair in attrs.items() for item in pair)
    return execute.execute(op.encode(), outputs, inputs=list(inputs), attrs=flat_attrs, ctx=context.context())


def registered_gradients() -> dict[str, dict[str, Any]]:
    """The registry itself, by name. An entry has its function under "type"."""
    return ops.gradient_registry._registry
