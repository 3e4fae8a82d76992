"""Layers that the emulator mishandles in fp16, and that have an exactly equivalent form in which it does not.

The kinds that were measured to go wrong are guarded from the start, because a fault at the border of one layer, or
behind a saturated output, can pass the hop. docs/hexagon.md lists them.
"""

from collections.abc import Sequence

from export_sdk.errors import listed
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Node
from export_sdk.graph.tensors import static
from export_sdk.lowering.pools import has_awkward_strides
from export_sdk.lowering.windows import spatial
from export_sdk.records import Change

_CLIPPED = "reads its input through a Clip that changes no value"
_FORMS = {
    **dict.fromkeys(
        ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput"), f"the convolution {_CLIPPED}"
    ),
    "AvgPool": "the average pool is a depthwise convolution",
    "MaxPool": f"the max pool {_CLIPPED}, and an awkward stride is a slice after it",
    "Sigmoid": "the sigmoid is 1 / (1 + exp(-x))",
}
# Kernels of 5 to 8 fail only on some input sizes, and most image models start with one: those wait for the hop.
_COMMON_KERNEL = 8
_SAFE_CHANNELS = 8


def _is_prone_convolution(model: InferenceGraph, node: Node) -> bool:
    if (weights := model.graph.value(node.inputs[1])) is None:
        return False
    *kernel, channels, _ = weights.shape
    is_wide_and_strided = node.attr("strides").count(2) == 2 and max(kernel) > _COMMON_KERNEL
    return channels < _SAFE_CHANNELS and (is_wide_and_strided or max(node.attr("dilations") or [1]) > 1)


def _is_prone_average(model: InferenceGraph, node: Node) -> bool:
    """Any but windows that tile the input, or one window over all of it."""
    shape = static(model.types[node.inputs[0]].shape) or ()
    sizes, kernel, strides = (spatial(node, part) for part in (shape, node.attr("ksize"), node.attr("strides")))
    is_valid = node.attr("padding") == "VALID"
    tiles = kernel == strides and (is_valid or all(size % step == 0 for size, step in zip(sizes, strides, strict=True)))
    return not tiles and not (is_valid and kernel == sizes)


def _is_prone_maximum(model: InferenceGraph, node: Node) -> bool:
    """The backend drops the zeros of a Pad before the pool, which matters unless no value is negative."""
    source = model.graph[node.inputs[0]]
    is_padded = source.op in ("Pad", "PadV2") and model.graph[source.inputs[0]].op not in ("Relu", "Relu6")
    return is_padded or has_awkward_strides(node)


_IS_PRONE = {"Conv2D": _is_prone_convolution, "AvgPool": _is_prone_average, "MaxPool": _is_prone_maximum}


def prone_layers(model: InferenceGraph) -> list[str]:
    candidates = [node for node in model.graph if node.op in _IS_PRONE and _has_forms(model, node)]
    return [node.name for node in candidates if _IS_PRONE[node.op](model, node)]


def _has_forms(model: InferenceGraph, node: Node) -> bool:
    kind = model.types.get(node.name)
    return node.op in _FORMS and kind is not None and kind.dtype.startswith("float") and bool(static(kind.shape))


def guardable_behind(model: InferenceGraph, layer: str) -> str | None:
    """The node with another form that this layer is, or is the bias or the activation of."""
    node = model.graph[model.graph.origin(layer, ("BiasAdd", "Add", "AddV2", "Relu", "Relu6", "Identity"))]
    return node.name if _has_forms(model, node) else None


def guard_changes(model: InferenceGraph, guarded: Sequence[str]) -> list[Change]:
    changes = []
    for form in dict.fromkeys(_FORMS.values()):
        if names := [name for name in guarded if _FORMS[model.graph[name].op] == form]:
            description = (
                f"In model.onnx and the DLC, {form}: {listed(names, 4)}. "
                "That is exactly equivalent, and avoids a fault of Qualcomm's emulator."
            )
            changes.append(Change("equivalent_form", description, tuple(names)))
    return changes
