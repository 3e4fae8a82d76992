"""The one known fault of the emulator that an exactly equivalent form avoids.

In fp16 it computes some strided convolutions wrongly when no arithmetic comes before them. They are right behind a
Clip to the whole range of their type, which changes no value.
"""

from collections.abc import Collection

from export_sdk.errors import listed
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Node
from export_sdk.qualcomm.lowering.layers import CONVOLUTIONS
from export_sdk.records import Change

# Measured: stride 2, a kernel of 9 or more on either axis, and up to 4 channels; 8 channels are right.
_SAFE_KERNEL = 8
_SAFE_CHANNELS = 8


def _is_prone(model: InferenceGraph, node: Node) -> bool:
    if node.op != "Conv2D" or (weights := model.graph.value(node.inputs[1])) is None:
        return False
    *kernel, channels, _ = weights.shape
    return node.attr("strides").count(2) == 2 and max(kernel) > _SAFE_KERNEL and channels < _SAFE_CHANNELS


def prone_convolutions(model: InferenceGraph) -> list[str]:
    """Those of the kind that is known to go wrong. They are guarded at once: saturated outputs could hide the fault."""
    return [node.name for node in model.graph if _is_prone(model, node)]


def convolution_behind(model: InferenceGraph, layer: str) -> str | None:
    """The convolution that this layer is, or is the bias or the activation of."""
    node = model.graph[model.graph.origin(layer, ("BiasAdd", "Add", "AddV2", "Relu", "Relu6", "Identity"))]
    return node.name if node.op in CONVOLUTIONS else None


def guard_changes(guarded: Collection[str]) -> list[Change]:
    description = (
        f"In model.onnx and the DLC, a Clip that changes no value comes before {listed(list(guarded))}: "
        "without it, Qualcomm's emulator computes such a convolution wrongly. model.pb has no such Clip."
    )
    return [Change("guard_convolutions", description, tuple(guarded))] if guarded else []
