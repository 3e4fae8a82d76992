"""A float graph as layers, each of which runs at one precision."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from onnx import NodeProto

from export_sdk.quantize.encodings import LEVELS, Encoding, Level, Plan, Range, Recipe
from export_sdk.quantize.float_graph import FloatGraph, attribute, integers

# Their output has the grid of their first input. Those that interpolate round to it again.
INTERPOLATING = frozenset({"AveragePool", "Resize"})
_SHARING = INTERPOLATING | {
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Slice", "Split", "Pad", "Tile", "Expand"),
    *("Gather", "GatherElements", "DepthToSpace", "SpaceToDepth", "MaxPool", "TopK"),
}
_MULTIPLYING = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# The HTP prescribes the 16-bit grids of these, and ONNX Runtime the range of a Softmax.
_FIXED_RANGES: dict[str, Range] = {"Sigmoid": (0.0, 1.0), "Softmax": (0.0, 1.0), "Tanh": (-1.0, 1.0)}
_UNBOUNDED = (-math.inf, math.inf)
# 16 bits can spare one for values that calibration did not see.
_HEADROOM_16 = 2.0


@dataclass(eq=False)
class Layer:
    """A node, the activations that are `fused` into its output range, and the nodes that only move its result.

    A graph input is a layer without a node. `outputs` have grids of their own, and `inputs` are the outputs of other
    layers that it reads. `operands` are its float constants besides a kernel and bias.
    """

    name: str
    node: NodeProto | None
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    fused: list[NodeProto] = field(default_factory=list)
    movers: list[NodeProto] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)
    kernel: str = ""
    bias: str = ""
    bounds: Range = _UNBOUNDED
    macs: int = 0

    @property
    def op(self) -> str:
        return "Input" if self.node is None else self.node.op_type

    @property
    def channel_axis(self) -> int:
        """The kernel's axis of output channels."""
        return 1 if self.op == "ConvTranspose" else 0

    @property
    def constants(self) -> list[str]:
        return [self.kernel, self.bias] if self.kernel else self.operands

    def operand_encoding(self, name: str, values: np.ndarray, level: Level) -> Encoding:
        """Weights have 8 bits at every integer level; other constants are as wide as the activations they meet."""
        multiplies = self.op in (*_MULTIPLYING, "LayerNormalization") and self.node and name == self.node.input[1]
        finite = values[np.isfinite(values)]
        bits = 8 if multiplies or level == "w8a8" else 16
        return Encoding.covering(float(finite.min(initial=0)), float(finite.max(initial=0)), bits)


class Network:
    """`owner` leads from each tensor that is quantised to the layer output whose grid it has."""

    def __init__(self, graph: FloatGraph) -> None:
        self.graph = graph
        self.outputs = [item.name for item in graph.frame.graph.output]
        self.layers: list[Layer] = []
        self.owner: dict[str, str] = {}
        self.maker: dict[str, Layer] = {}
        self.readers: dict[str, list[Layer]] = defaultdict(list)
        self.trained_kernels: dict[str, Encoding] = {}
        self._consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.nodes:
            for name in node.input:
                self._consumers[name].append(node)
        for item in graph.frame.graph.input:
            if item.name in graph.floats:
                self._add(Layer(item.name, None, outputs=[item.name]))
        fused: set[str] = set()
        for node in graph.nodes:
            if self._only_moves(node):
                self.maker[self.owner[node.input[0]]].movers.append(node)
                self.owner |= {name: self.owner[node.input[0]] for name in node.output if name in graph.floats}
            elif node.name not in fused and graph.floats.intersection([*node.input, *node.output]):
                self._add(self._layer(node))
                fused |= {activation.name for activation in self.layers[-1].fused}
        self._share_trained_grids()

    def uniform(self, level: Level) -> dict[str, Level]:
        return dict.fromkeys((layer.name for layer in self.layers), level)

    def results(self, layer: Layer) -> list[str]:
        """The layer's tensors that leave it, after the nodes that move them."""
        own = {node.name for node in layer.movers}
        made = [*layer.outputs, *(name for node in layer.movers for name in node.output)]
        made += layer.node.output if layer.node and not layer.outputs else []
        return [n for n in made if n in self.outputs or any(node.name not in own for node in self._consumers[n])]

    def is_tunable(self, layer: Layer) -> bool:
        """Whether the layer's kernel may be rescaled and rounded with care. A trained grid is left as it is."""
        return bool(layer.kernel) and layer.op != "ConvTranspose" and layer.kernel not in self.trained_kernels

    def level(self, layer: Layer, plan: Plan) -> Level:
        """A graph input is at least as exact as its most exact reader."""
        readers = self.readers[layer.name] if layer.node is None else []
        return max((plan[other.name] for other in (layer, *readers)), key=LEVELS.index)

    def coarsest(self, tensor: str, plan: Plan) -> Level:
        """The lowest level at which a layer's output is written or read."""
        return min((self.level(layer, plan) for layer in (self.maker[tensor], *self.readers[tensor])), key=LEVELS.index)

    def encoding(self, tensor: str, recipe: Recipe, level: Level) -> Encoding:
        """The grid of a layer's output at an integer level."""
        bits = 8 if level == "w8a8" else 16
        layer = self.maker[tensor]
        if trained := self.graph.trained.get(tensor):
            return trained if bits == 8 else Encoding.covering(*trained.range, bits)
        if bits == 16 and layer.op in ("Sigmoid", "Tanh"):
            low, high = _FIXED_RANGES[layer.op]
            return Encoding(np.array((high - low) / 2**16, np.float32), round(-low * 2**15), bits)
        if layer.op == "Softmax":
            return Encoding.covering(*layer.bounds, bits)
        low, high = recipe.ranges[tensor] if bits == 8 else (_HEADROOM_16 * end for end in recipe.extremes[tensor])
        return Encoding.covering(max(low, layer.bounds[0]), min(high, layer.bounds[1]), bits)

    def clip_bounds(self, node: NodeProto) -> Range | None:
        """The bounds of a Relu, or of a Clip between constants."""
        if node.op_type == "Relu":
            return (0.0, math.inf)
        if node.op_type != "Clip" or any(name and name not in self.graph.constants for name in node.input[1:]):
            return None
        low, high = (*node.input[1:], "", "")[:2]
        constants = self.graph.constants
        return (constants[low].item() if low else -math.inf, constants[high].item() if high else math.inf)

    def _add(self, layer: Layer) -> None:
        self.layers.append(layer)
        for name in layer.inputs:
            self.readers[name].append(layer)
        for name in layer.outputs:
            self.owner[name], self.maker[name] = name, layer

    def _share_trained_grids(self) -> None:
        """A tensor that only a FakeQuant reads, such as an input, takes its grid, so that it is rounded once."""
        for name, layer in self.maker.items():
            readers = self.readers[name]
            if len(readers) == 1 and readers[0].op == "Clip" and layer.bounds == _UNBOUNDED:
                trained = self.graph.trained.get(readers[0].outputs[0])
                if trained and not set(self.results(layer)) & set(self.outputs):
                    self.graph.trained.setdefault(name, trained)

    def _only_moves(self, node: NodeProto) -> bool:
        if node.op_type not in _SHARING or node.input[0] not in self.owner:
            return False
        if node.op_type == "Pad" and any(node.input[2:3]) and attribute(node, "mode", b"constant") == b"constant":
            return not np.any(self.graph.constants.get(node.input[2], 1))
        return True

    def _layer(self, node: NodeProto) -> Layer:
        graph = self.graph
        layer = Layer(node.name, node, list(dict.fromkeys(self.owner[n] for n in node.input if n in self.owner)))
        layer.outputs = [name for name in node.output if name in graph.floats]
        constants = [name for name in node.input if name in graph.constants and name in graph.floats]
        if self._has_kernel(node, constants):
            layer.kernel, layer.bias = constants
        elif node.op_type != "Clip":
            layer.operands = constants
        layer.macs = self._count_macs(node)
        layer.bounds = _FIXED_RANGES.get(node.op_type) or self.clip_bounds(node) or _UNBOUNDED
        if len(layer.outputs) == 1 and node.op_type not in {*_FIXED_RANGES, *_SHARING, "Cast"}:
            self._fuse_activations(layer)
        return layer

    def _has_kernel(self, node: NodeProto, constants: list[str]) -> bool:
        if len(node.input) != 3 or constants != node.input[1:] or self.graph.constants[constants[1]].ndim != 1:
            return False
        if node.op_type == "Gemm":
            return bool(attribute(node, "transB")) and not attribute(node, "transA")
        return node.op_type == "Conv" or (node.op_type == "ConvTranspose" and integers(node, "group", [1]) == [1])

    def _fuse_activations(self, layer: Layer) -> None:
        """Saturating at the ends of a range does the work of a Relu or Clip, if 0 lies within its bounds."""
        while len(consumers := self._consumers[layer.outputs[0]]) == 1 and layer.outputs[0] not in self.outputs:
            bounds = self.clip_bounds(consumers[0])
            if bounds is None or not bounds[0] <= 0 <= bounds[1] or layer.outputs[0] in self.graph.trained:
                return
            merged = (max(layer.bounds[0], bounds[0]), min(layer.bounds[1], bounds[1]))
            trained = self.graph.trained.get(consumers[0].output[0])
            # A trained range stays as it is, so it must do all of the clipping, but for narrow_range's one step.
            if trained and not np.allclose(merged, trained.range, rtol=0, atol=1.01 * float(trained.step)):
                return
            layer.fused.append(consumers[0])
            layer.outputs, layer.bounds = [consumers[0].output[0]], merged

    def _count_macs(self, node: NodeProto) -> int:
        if node.op_type not in _MULTIPLYING:
            return 0
        first, second, result = (self.graph.shapes.get(name, (0,)) for name in (*node.input[:2], node.output[0]))
        if node.op_type in ("Gemm", "MatMul"):
            return math.prod(result) * first[0 if attribute(node, "transA") else -1]
        return math.prod(result if node.op_type == "Conv" else first) * math.prod(second[1:])
