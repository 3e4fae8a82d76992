"""An ONNX graph as a list of nodes and NumPy constants, which is cheap to copy and to edit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from export_sdk.quantize.encodings import Encoding
from export_sdk.records import Arrays
from export_sdk.runners.onnx import import_onnxruntime


@dataclass
class FloatGraph:
    """`frame` is the model without nodes and constants. `trained` has the grids that FakeQuant gave activations."""

    frame: onnx.ModelProto
    nodes: list[NodeProto]
    constants: Arrays
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    floats: set[str] = field(default_factory=set)
    trained: dict[str, Encoding] = field(default_factory=dict)

    def model(self, nodes: list[NodeProto], constants: Arrays) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.frame)
        model.graph.node.extend(nodes)
        model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
        return model

    def prune(self) -> None:
        """Drop the nodes and constants that no output needs."""
        needed = {item.name for item in self.frame.graph.output}
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(filter(None, node.input))
        self.nodes = [node for node in self.nodes if needed.intersection(node.output)]
        self.constants = {name: value for name, value in self.constants.items() if name in needed}

    def add_constant(self, wanted: str, value: np.ndarray) -> str:
        while wanted in self.constants:
            wanted += "_"
        self.constants[wanted] = value
        return wanted


def attribute(node: NodeProto, name: str, default: object = None) -> object:
    return next((helper.get_attribute_value(item) for item in node.attribute if item.name == name), default)


def integers(node: NodeProto, name: str, default: list[int]) -> list[int]:
    return next((list(item.ints) or [item.i] for item in node.attribute if item.name == name), default)


def open_session(model: onnx.ModelProto, optimized_path: str = "") -> Any:
    """A session that runs the graph as written; or, given a path, one that saves its simplified graph there."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    levels = runtime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_BASIC if optimized_path else levels.ORT_DISABLE_ALL
    options.optimized_model_filepath = optimized_path
    options.log_severity_level = 4
    # NumPy works between the runs, and would compete with spinning threads.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A pool's own padding is not zeros, so a Pad must stay.
    return runtime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], disabled_optimizers=["Pad_Fusion"]
    )
