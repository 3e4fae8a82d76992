"""Runs a network on the CPU with any of its tensors rounded to a grid.

Grids and weights are inputs of one session, so trying another recipe or plan costs no preparation. The arithmetic
is float32: ONNX Runtime's integer kernels saturate on some CPUs, which the HTP does not.
"""

from collections.abc import Collection, Sequence

import numpy as np
import onnx
from onnx import NodeProto, helper

from export_sdk.quantize.encodings import Encoding, Plan, Recipe
from export_sdk.quantize.float_graph import open_session
from export_sdk.quantize.network import INTERPOLATING, Network
from export_sdk.records import Arrays

_CONTROLS = ("low", "high", "step")
# A power of two this small changes no value.
_UNROUNDED = (-np.inf, np.inf, 2.0**-70)


class Simulation:
    """Tensors have their ONNX names. `settings` say which are rounded, and how."""

    def __init__(self, network: Network) -> None:
        self.network = network
        graph = network.graph
        tuned = self._tuned = {name for layer in network.layers for name in layer.constants}
        model = graph.model(self._nodes(), {k: value for k, value in graph.constants.items() if k not in tuned})
        shapes = {name: graph.shapes[name] for name in tuned}
        shapes |= {f"{tensor}#{control}": () for tensor in network.maker for control in _CONTROLS}
        model.graph.input.extend(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()
        )
        self._inputs = {item.name for item in graph.frame.graph.input}
        inner = {self._fetched(name) for node in graph.nodes for name in node.output if name in graph.floats}
        inner |= {self._fetched(name) for name in self._inputs}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(inner - set(network.outputs)))
        self._session = open_session(model)

    def run(self, settings: Arrays, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        values = self._session.run([self._fetched(name) for name in fetch], {**settings, **feed}) if fetch else []
        return dict(zip(fetch, values, strict=True))

    def exact(self, constants: Arrays) -> Arrays:
        """The settings of the float model, in which only its FakeQuant nodes round."""
        settings = {name: constants[name] for name in self._tuned}
        for tensor in self.network.maker:
            settings |= _controls(tensor, self.network.graph.trained.get(tensor))
        return settings

    def quantized(self, recipe: Recipe, plan: Plan, only: Collection[str] | None = None) -> Arrays:
        """The settings of a plan. With `only`, just those layer outputs and constants are rounded."""
        network, settings = self.network, self.exact(recipe.floats)
        for layer in network.layers:
            level = network.level(layer, plan)
            for name in layer.constants:
                if level != "fp16" and (only is None or name in only):
                    exact = settings[name]
                    rounded = (
                        recipe.rounded[name] if layer.kernel else layer.operand_encoding(name, exact, level).snap(exact)
                    )
                    settings[name] = rounded
            for name in layer.outputs:
                coarsest = network.coarsest(name, plan)
                if only is None or name in only:
                    settings |= _controls(
                        name, None if coarsest == "fp16" else network.encoding(name, recipe, coarsest)
                    )
        return settings

    def _fetched(self, tensor: str) -> str:
        return f"{tensor}#rounded" if tensor in self._inputs and tensor in self.network.maker else tensor

    def _nodes(self) -> list[NodeProto]:
        network = self.network
        inputs = {layer.name: f"{layer.name}#rounded" for layer in network.layers if layer.node is None}
        nodes = [node for name, rounded in inputs.items() for node in _rounding(name, rounded, name)]
        for original in network.graph.nodes:
            node = NodeProto()
            node.CopyFrom(original)
            node.input[:] = [inputs.get(name, name) for name in node.input]
            nodes.append(node)
            for port, name in enumerate(original.output):
                if name in network.maker or (name in network.owner and node.op_type in INTERPOLATING):
                    node.output[port] = f"{name}#exact"
                    nodes += _rounding(node.output[port], name, network.owner[name])
        return nodes


def _controls(tensor: str, grid: Encoding | None) -> Arrays:
    values = _UNROUNDED if grid is None else (*grid.range, float(grid.step))
    return {f"{tensor}#{key}": np.array(value, np.float32) for key, value in zip(_CONTROLS, values, strict=True)}


def _rounding(source: str, result: str, owner: str) -> list[NodeProto]:
    low, high, step = (f"{owner}#{control}" for control in _CONTROLS)
    return [
        helper.make_node("Clip", [source, low, high], [f"{result}#clipped"]),
        helper.make_node("Div", [f"{result}#clipped", step], [f"{result}#steps"]),
        helper.make_node("Round", [f"{result}#steps"], [f"{result}#whole"]),
        helper.make_node("Mul", [f"{result}#whole", step], [result]),
    ]
