"""Replaces those of tf2onnx's forms that differ from TensorFlow's ops only for some values, which samples may lack.

These work on tf2onnx's own graph, since that is where the bodies of loops and branches are.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


class _Site:
    """One TensorFlow node in tf2onnx's graph, and the means to put ONNX steps beside it."""

    def __init__(self, graph: Any, node: Any) -> None:
        self.graph, self.node = graph, node
        self.inputs: list[str] = list(node.input)
        self.kind: int = graph.get_dtype(node.output[0])

    def emit(self, op: str, *inputs: str, **attributes: Any) -> str:
        return str(self.graph.make_node(op, list(inputs), attr=attributes, op_name_scope=self.node.name).output[0])

    def constant(self, value: Any, kind: int | None = None) -> str:
        values = np.asarray(value, onnx.helper.tensor_dtype_to_np_dtype(kind or self.kind))
        return self.emit("Constant", value=onnx.numpy_helper.from_array(values))

    def become(self, op: str, *inputs: str, **attributes: Any) -> None:
        graph, node = self.graph, self.node
        same = {"name": node.name, "outputs": node.output, "shapes": node.output_shapes, "dtypes": node.output_dtypes}
        graph.remove_node(node.name)
        graph.make_node(op, list(inputs), attr=attributes, **same)


def _floor_division(site: _Site) -> None:
    """tf2onnx rounds a quotient of integers towards zero."""
    dividend, divisor = site.inputs
    if site.kind not in _FLOATS:
        site.become("Div", site.emit("Sub", dividend, site.emit("Mod", dividend, divisor)), divisor)


def _remainder(site: _Site) -> None:
    if site.kind not in _FLOATS:
        site.become("Mod", *site.inputs)


def _select(site: _Site) -> None:
    """Otherwise tf2onnx multiplies by the condition, which lets a NaN or an infinity through from the other side."""
    if site.kind in _FLOATS:
        site.node.set_attr("handles_nan", True)


def _one_hot(site: _Site) -> None:
    """To TensorFlow a negative index means no class, and ONNX counts it from the end."""
    indices, depth = (site.emit("Cast", tensor, to=TensorProto.INT64) for tensor in site.inputs[:2])
    is_negative = site.emit("Less", indices, site.constant(0, TensorProto.INT64))
    site.graph.replace_input(site.node, site.inputs[0], site.emit("Where", is_negative, depth, indices), 0)


def _scatter(site: _Site) -> None:
    """Updates of one place add up."""
    indices, shape = (site.emit("Cast", tensor, to=TensorProto.INT64) for tensor in site.inputs[::2])
    site.become("ScatterND", site.emit("Expand", site.constant(0), shape), indices, site.inputs[1], reduction="add")


def _mean(site: _Site) -> None:
    """The mean of nothing is NaN, as is 0 / 0, where ONNX Runtime gives 0."""
    if site.kind in _FLOATS:
        has_values = site.emit("Cast", site.emit("Sign", site.emit("Size", site.inputs[0])), to=site.kind)
        site.graph.insert_new_node_on_output(
            "Div", site.node.output[0], f"{site.node.name}/or_nan", [site.node.output[0], has_values]
        )


_FORMS: dict[str, Callable[[_Site], None]] = {
    "FloorDiv": _floor_division,
    "FloorMod": _remainder,
    "Mean": _mean,
    "OneHot": _one_hot,
    "ScatterNd": _scatter,
    "Select": _select,
    "SelectV2": _select,
}


def with_exact_forms(graph: Any, nodes: Sequence[Any]) -> Any:
    """A rewriter for tf2onnx."""
    for node in list(nodes):
        if node.type in _FORMS and not node.need_skip():
            _FORMS[node.type](_Site(graph, node))
    return graph.get_nodes()
