"""The encodings for Qualcomm's own converter, which starts from model.pb.

model.pb is neither equalised nor re-rounded, so its ranges come from a recipe without those methods, and those of its
weights from its own constants.
"""

from typing import Any

from export_sdk.graph.ir import Graph, with_port
from export_sdk.lowering.links import TENSOR
from export_sdk.quantize.encodings import Encoding, Plan, Recipe
from export_sdk.quantize.network import Network
from export_sdk.quantize.trained import grid_under, trained_grid

_FP16 = {"bitwidth": 16, "dtype": "float"}


def build_overrides(network: Network, recipe: Recipe, plan: Plan, graph: Graph) -> dict[str, Any]:
    absorbed = (item for pixels in network.pixels.values() for item in pixels.absorbed.items())
    activations, parameters = {with_port(name): _entries(grid) for name, grid in absorbed}, {}
    for tensor, layer in network.producer.items():
        name, level = network.values[tensor].meta.get(TENSOR), network.level(layer, plan)
        if name and with_port(name) not in activations:
            entries = [_FP16] if level == "fp16" else _entries(network.encoding(tensor, recipe, level))
            activations[with_port(name)] = entries
    for layer in network.layers:
        if layer.source is None or (constant := layer.source.constant(graph)).value is None:
            continue
        kernel = layer.source.to_onnx(constant.value)
        grid = trained_grid(graph, graph[graph.origin(layer.source.tensor)], layer)
        if grid is None and layer.kernel in network.trained_kernels:
            grid = grid_under(kernel, layer.channel_axis)
        grid = grid or Encoding.per_channel(kernel, layer.channel_axis)
        parameters[constant.name] = [_FP16] if plan[layer.name] == "fp16" else _entries(grid)
    return {"activation_encodings": activations, "param_encodings": parameters}


def _entries(grid: Encoding) -> list[dict[str, Any]]:
    low, high = grid.limits
    common = {"bitwidth": grid.bits, "is_symmetric": str(grid.axis is not None)}
    return [{**common, "min": low * step, "max": high * step} for step in grid.step.reshape(-1).tolist()]
