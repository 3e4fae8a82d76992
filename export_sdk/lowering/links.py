"""What leads from an ONNX graph back to model.pb. The links are kept in the `meta` of its values."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node

# The name of the TensorFlow tensor that holds the same numbers, perhaps in another layout.
TENSOR = "tensorflow_tensor"
# A WeightSource.
WEIGHTS = "weight_source"
# In the `meta` of a node: the op that does the work of several TensorFlow nodes there.
FUSED = "fused_op"

FAKE_QUANT = ops.FAKE_QUANTS
Rearrangement = Callable[[np.ndarray], np.ndarray]


def source_node(onnx_name: str) -> str:
    """The TensorFlow node that an ONNX node or tensor was made for."""
    return onnx_name.partition(":")[0]


@dataclass(frozen=True)
class WeightSource:
    """The TensorFlow tensor that a layer reads as weights, and the steps from its layout to that of ONNX.

    `folded` are the TensorFlow nodes behind the layer whose factors or offsets the ONNX weights have taken in.
    """

    tensor: str
    layout: tuple[Rearrangement, ...] = ()
    folded: tuple[str, ...] = ()

    def constant(self, graph: Graph) -> Node:
        """The node that stores the weights, before any FakeQuant. It has no value if they are computed."""
        return graph[graph.origin(self.tensor, ("Identity", *FAKE_QUANT))]

    def then(self, step: Rearrangement) -> "WeightSource":
        return replace(self, layout=(*self.layout, step))

    def to_onnx(self, weights: np.ndarray) -> np.ndarray:
        for step in self.layout:
            weights = step(weights)
        return weights
