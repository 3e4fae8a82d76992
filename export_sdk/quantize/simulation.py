"""Runs a network on the CPU with any of its tensors rounded to a grid.

Grids and weights are inputs of one session, so trying another recipe or plan costs no preparation. The arithmetic
is float32: ONNX Runtime's integer kernels saturate on some CPUs, which the HTP does not.
"""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from export_sdk.graph.ir import with_port
from export_sdk.lowering.onnx_graph import is_float, names
from export_sdk.quantize.encodings import Encoding, Plan, Recipe
from export_sdk.quantize.network import INTERPOLATING, Network
from export_sdk.records import Arrays
from export_sdk.runners.onnx import cpu_session

_CONTROLS = ("low", "high", "step")
# A power of two this small changes no value.
_UNROUNDED = (-np.inf, np.inf, 2.0**-70)


class Simulation:
    """A session of the network, whose tensors have their ONNX names. `settings` say which are rounded, and how."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._tuned = [name for layer in network.layers for name in layer.constants]
        model = network.model.clone()
        graph = model.graph
        graph.inputs.extend([graph.initializers.pop(name) for name in self._tuned])
        controls = {
            tensor: [ir.val(f"{tensor}#{control}", ir.DataType.FLOAT, ()) for control in _CONTROLS]
            for tensor in network.producer
        }
        of_layers = {name for layer in network.layers for name in network.results(layer)}
        inner = (value for node in graph for value in node.outputs)
        results = [*graph.outputs, *(value for value in inner if is_float(value) or value.name in of_layers)]
        interpolated = [node.outputs[0] for node in graph if node.op_type in INTERPOLATING]
        self._rounded = dict.fromkeys([*network.producer, *filter(network.owner.__contains__, names(interpolated))])
        values = ir.convenience.create_value_mapping(graph)
        results += [_insert_rounding(graph, values[name], *controls[network.owner[name]]) for name in self._rounded]
        graph.inputs.extend(value for triple in controls.values() for value in triple)
        graph.outputs[:] = [value for value in dict.fromkeys(results) if value.name not in self._rounded]
        graph.sort()
        self.model = ir.to_proto(model)
        self._session = cpu_session(self.model.SerializeToString(), optimize=False)

    def inputs(self, feed: Arrays) -> Arrays:
        inputs = {with_port(name): value for name, value in feed.items()}
        return inputs | {name: pixels.real(inputs[name]) for name, pixels in self.network.pixels.items()}

    def as_read(self, tensor: str) -> str:
        """The name that `model` has for what the tensor's readers get."""
        return f"{tensor}#rounded" if tensor in self._rounded else tensor

    def run(self, settings: Arrays, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        values = self._session.run(list(map(self.as_read, fetch)), settings | self.inputs(feed)) if fetch else []
        return dict(zip(fetch, values, strict=True))

    def exact(self, constants: Arrays) -> Arrays:
        """The settings of the float model, in which only its FakeQuant nodes round."""
        settings = {name: constants[name] for name in self._tuned}
        for tensor in self.network.producer:
            settings |= _controls(tensor, self.network.trained.get(tensor))
        return settings

    def quantized(self, recipe: Recipe, plan: Plan, only: Collection[str] | None = None) -> Arrays:
        """The settings of a plan. With `only`, just those layer outputs and constants are rounded."""
        network, settings = self.network, self.exact(recipe.floats)
        for layer in network.layers:
            level = network.level(layer, plan)
            for name in layer.constants:
                if level != "fp16" and (only is None or name in only):
                    if layer.kernel:
                        settings[name] = recipe.rounded[name]
                    else:
                        settings[name] = layer.operand_encoding(name, settings[name], level).snap(settings[name])
            for name in layer.outputs:
                coarsest = network.coarsest(name, plan)
                if only is None or name in only:
                    grid = None if coarsest == "fp16" else network.encoding(name, recipe, coarsest)
                    settings |= _controls(name, grid)
        return settings


def _controls(tensor: str, grid: Encoding | None) -> Arrays:
    values = _UNROUNDED if grid is None else (*grid.range, float(grid.step))
    return {f"{tensor}#{key}": np.array(value, np.float32) for key, value in zip(_CONTROLS, values, strict=True)}


def _insert_rounding(graph: ir.Graph, exact: ir.Value, low: ir.Value, high: ir.Value, step: ir.Value) -> ir.Value:
    """The value after rounding, which its readers get from now on."""
    rounded = ir.Value(name=f"{exact.name}#rounded")
    exact.replace_all_uses_with(rounded, replace_graph_outputs=True)
    clipped = ir.node("Clip", [exact, low, high])
    steps = ir.node("Div", [*clipped.outputs, step])
    whole = ir.node("Round", steps.outputs)
    graph.extend([clipped, steps, whole, ir.node("Mul", [*whole.outputs, step], outputs=[rounded])])
    return rounded
