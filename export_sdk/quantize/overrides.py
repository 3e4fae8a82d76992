"""The encodings for Qualcomm's own converter, under the names of the graph that a recipe was carried back into."""

from collections.abc import Iterator, Sequence
from typing import Any

from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, with_port
from export_sdk.lowering.links import TENSOR
from export_sdk.lowering.onnx_graph import name_of
from export_sdk.quantize.carrying import Carried
from export_sdk.quantize.encodings import Encoding, Plan, Recipe
from export_sdk.quantize.network import INTERPOLATING, Layer, Network
from export_sdk.quantize.trained import grid_under, trained_grid
from export_sdk.runners.overridden import WHOLE_NUMBERS

_FP16 = {"bitwidth": 16, "dtype": "float"}
_Grids = Iterator[tuple[str, Encoding | None]]


def build_overrides(
    network: Network, recipe: Recipe, plan: Plan, model: InferenceGraph, carried: Carried, left: Sequence[Layer]
) -> dict[str, Any]:
    """The layers that are `left` have the kernels of model.pb still."""
    activations: dict[str, Any] = {name: [WHOLE_NUMBERS] for name in network.ids}
    for name, grid in _activation_grids(network, recipe, plan):
        if name in carried.graph and model.types[name].dtype == "float32":
            activations.setdefault(with_port(name), _entries(grid))
    grids = dict(_stored_grids(network, plan, model.graph, left)) | carried.grids
    parameters = {name: _entries(grid) for name, grid in grids.items()}
    return {"activation_encodings": activations, "param_encodings": parameters}


def _activation_grids(network: Network, recipe: Recipe, plan: Plan) -> _Grids:
    for pixels in network.pixels.values():
        yield from pixels.absorbed.items()
    for tensor, layer in network.producer.items():
        level = network.level(layer, plan)
        grid = None if level == "fp16" else network.encoding(tensor, recipe, level)
        averaged = (name_of(node.outputs[0]) for node in layer.movers if node.op_type in INTERPOLATING)
        for name in (tensor, *(other for other in averaged if network.owner[other] == tensor)):
            if linked := network.values[name].meta.get(TENSOR):
                yield linked, grid


def _stored_grids(network: Network, plan: Plan, graph: Graph, layers: Sequence[Layer]) -> _Grids:
    for layer in layers:
        if layer.source is None or (constant := layer.source.constant(graph)).value is None:
            continue
        kernel = layer.source.to_onnx(constant.value)
        grid = trained_grid(graph, graph[graph.origin(layer.source.tensor)], layer)
        if grid is None and layer.kernel in network.trained_kernels:
            grid = grid_under(kernel, layer.channel_axis)
        grid = grid or Encoding.per_channel(kernel, layer.channel_axis)
        yield constant.name, None if plan[layer.name] == "fp16" else grid


def _entries(grid: Encoding | None) -> list[dict[str, Any]]:
    if grid is None:
        return [_FP16]
    low, high = grid.limits
    common = {"bitwidth": grid.bits, "is_symmetric": str(grid.axis is not None)}
    return [{**common, "min": low * step, "max": high * step} for step in grid.step.reshape(-1).tolist()]
