"""Asks TensorFlow about one op at a time: the types of its results, or their values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from export_sdk.errors import InputError, one_line
from export_sdk.graph import protos, tf_private
from export_sdk.graph.cut import plain
from export_sdk.graph.inference import TensorType
from export_sdk.graph.ir import Graph, Node, with_port
from export_sdk.graph.signatures import output_dtypes, with_default_attrs
from export_sdk.graph.tensors import dtype_code
from export_sdk.records import Shape

# Shape functions read only small operands: sizes, axes and paddings.
_MAX_SHAPE_OPERAND = 64
_TENSORFLOW_ERRORS = (ValueError, TypeError, IndexError, KeyError, tf.errors.OpError)


class ShapeError(InputError):
    """The shapes that reach a node do not fit it."""

    def __init__(self, node: Node, detail: str) -> None:
        cause = f"The shapes do not fit at {node.name!r} ({node.op}): {detail}."
        fix = "Give --input the shapes that the model was built for, or cut the graph after this node."
        super().__init__(cause, fix)
        self.node = node.name


def _shape(tensor: Any) -> Shape | None:
    return None if tensor.shape.rank is None else tuple(tensor.shape.as_list())


class ShapeInference:
    """TensorFlow's shape functions behind a cache, because deep networks ask the same question many times."""

    def __init__(self) -> None:
        self._scratch = tf.Graph()
        self._operands: dict[Any, Any] = {}
        self._answers: dict[Any, list[TensorType]] = {}

    def infer(self, node: Node, types: Sequence[TensorType], values: Sequence[np.ndarray | None]) -> list[TensorType]:
        hints = [value if value is not None and _is_shape_operand(value) else None for value in values]
        attrs = tuple((key, attr.SerializeToString()) for key, attr in sorted(node.attrs.items()))
        question = (node.op, attrs, tuple(types), tuple(None if hint is None else hint.tobytes() for hint in hints))
        if question not in self._answers:
            self._answers[question] = self._ask(node, dict(attrs), types, hints)
        return self._answers[question]

    def _ask(
        self, node: Node, attrs: dict[str, bytes], types: Sequence[TensorType], hints: Sequence[np.ndarray | None]
    ) -> list[TensorType]:
        with self._scratch.as_default():
            try:
                inputs = [self._operand(kind, hint) for kind, hint in zip(types, hints, strict=True)]
                parsed = {key: tf.compat.v1.AttrValue.FromString(data) for key, data in attrs.items()}
                op = self._scratch.create_op(node.op, inputs, attrs=parsed)
            except (NotImplementedError, tf.errors.UnimplementedError):
                # Ops that TensorFlow has retired still run in graphs of their own time.
                return unknown_types(node)
            except _TENSORFLOW_ERRORS as error:
                shapes = ", ".join("?" if kind.shape is None else str(list(kind.shape)) for kind in types)
                detail = one_line(error).split(" for '{{node")[0].rstrip(".")
                raise ShapeError(node, f"{detail}; its inputs are {shapes}") from error
        return [TensorType(output.dtype.base_dtype.name, _shape(output)) for output in op.outputs]

    def _operand(self, kind: TensorType, hint: np.ndarray | None) -> Any:
        """Questions share their operands, which take longer to make than an answer does."""
        key = kind if hint is None else (hint.dtype, hint.shape, hint.tobytes())
        if key not in self._operands:
            self._operands[key] = _placeholder(kind) if hint is None else tf.constant(hint)
        return self._operands[key]


def _placeholder(kind: TensorType) -> Any:
    return tf.compat.v1.placeholder(tf.as_dtype(dtype_code(kind.dtype)), kind.shape)


def _is_shape_operand(value: np.ndarray) -> bool:
    if value.dtype.kind == "f":
        return value.ndim == 0
    return value.dtype.kind == "i" and value.size <= _MAX_SHAPE_OPERAND


def unknown_types(node: Node) -> list[TensorType]:
    return [TensorType(dtype, None) for _, dtype in output_dtypes(node, tf_private.op_def(node.op))]


def _eager_attr(attr: Any) -> Any:
    kind = attr.WhichOneof("value")
    if kind == "list":
        return next((list(items) for _, items in attr.list.ListFields()), [])
    return getattr(attr, kind)


def evaluate(node: Node, constants: Sequence[Node], outputs: int) -> list[np.ndarray] | None:
    """The op's results for these Const nodes, or None where TensorFlow cannot compute them here."""
    try:
        with tf_private.eager_mode(), tf.device("CPU:0"):
            inputs = [_eager_constant(constant) for constant in constants]
            attrs = {key: _eager_attr(attr) for key, attr in with_default_attrs(node).attrs.items()}
            return [np.asarray(result.numpy()) for result in tf_private.run_kernel(node.op, outputs, inputs, attrs)]
    except _TENSORFLOW_ERRORS:
        return None


def _eager_constant(node: Node) -> Any:
    if node.value is not None:
        return tf.constant(node.value)
    stored = node.attrs["value"].tensor
    return tf.io.parse_tensor(stored.SerializeToString(), tf.as_dtype(stored.dtype))


def imported_shape(graph: Graph, tensor: str) -> Shape | None:
    """What TensorFlow can tell of a tensor's shape from the nodes before it. Nothing runs."""
    part = graph.with_nodes(plain(node).but(controls=()) for node in graph).pruned([tensor])
    try:
        with tf.Graph().as_default() as imported:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(protos.to_bytes(part)), name="")
        return _shape(imported.get_tensor_by_name(with_port(tensor)))
    except _TENSORFLOW_ERRORS:
        return None
