"""Small ONNX graphs, written in ONNX's text form, with what the quantiser makes of them."""

import numpy as np
import onnx
import onnx_ir as ir

from export_sdk.feeds.samples import Samples
from export_sdk.quantize.equalization import Equalizer
from export_sdk.quantize.fitting import Fitter, Methods
from export_sdk.quantize.network import Network
from export_sdk.quantize.normalize import normalize
from export_sdk.quantize.scoring import sqnr
from export_sdk.quantize.simulation import Simulation
from export_sdk.runners.onnx import cpu_session


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def uneven(*shape):
    """Weights whose output channels span four decades."""
    return noise(*shape) * np.logspace(-2, 2, shape[0], dtype=np.float32).reshape(-1, *[1] * (len(shape) - 1))


class Net:
    """The input is "x:0" and the output "y:0"; in `body` they are x and y. Each node is named after its result."""

    def __init__(self, shape, body, **constants):
        header = '<ir_version: 8, opset_import: ["" : 17]>'
        self.model = onnx.parser.parse_model(f"{header} net (float{list(shape)} x) => (float y) {{ {body} }}")
        graph, ports = self.model.graph, {"x": "x:0", "y": "y:0"}
        graph.input[0].name, graph.output[0].name = ports.values()
        graph.output[0].type.tensor_type.ClearField("shape")
        for node in graph.node:
            node.name = node.output[0] + ":node"
            node.input[:], node.output[:] = ([ports.get(n, n) for n in side] for side in (node.input, node.output))
        for name, value in constants.items():
            array = np.asarray(value)
            array = array.astype(np.float32) if array.dtype.kind == "f" else array
            graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        self.model = onnx.shape_inference.infer_shapes(self.model)
        self.network = Network(normalize(ir.from_proto(self.model)))
        self.simulation = Simulation(self.network)
        self.samples = Samples.of({"x:0": noise(*shape, seed=seed)} for seed in range(1, 17))
        self.feed = {"x:0": noise(*shape, seed=99) * np.float32(0.7)}
        self.expected = cpu_session(self.model.SerializeToString(), optimize=False).run(None, self.feed)[0]

    @property
    def ops(self):
        return [layer.op for layer in self.network.layers]

    def fit(self, **methods):
        return Fitter(self.simulation, Equalizer(self.network), self.samples).fit(Methods(**methods))

    def run(self, settings):
        return self.simulation.run(settings, self.feed, ["y:0"])["y:0"]

    def exact_db(self, constants=None):
        return sqnr(self.expected, self.run(self.simulation.exact(constants or self.network.constants)))

    def quantized_db(self, recipe, level="w8a8"):
        return sqnr(self.expected, self.run(self.simulation.quantized(recipe, self.network.uniform(level))))
