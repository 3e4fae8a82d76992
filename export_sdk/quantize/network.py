"""A float graph as layers, each of which runs at one precision."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from export_sdk.lowering.cost import MULTIPLYING, count_macs
from export_sdk.lowering.links import WEIGHTS, WeightSource
from export_sdk.lowering.onnx_graph import attribute, is_float, name_of, names, number_of, operand, shape_of
from export_sdk.quantize.encodings import LEVELS, Encoding, Level, Plan, Range, Recipe
from export_sdk.quantize.ids import is_cast_to_integers
from export_sdk.quantize.optimizer import REARRANGING
from export_sdk.quantize.pixels import PixelInput, range_after
from export_sdk.quantize.rewrites import TRAINED, clip_bounds

# Their output has the grid of their first input. Those that interpolate round to it again.
INTERPOLATING = frozenset({"AveragePool", "Resize"})
_SELECTING = ("Slice", "Split", "Pad", "Tile", "Expand", "Gather", "GatherElements", "MaxPool", "TopK")
_SHARING = frozenset({*INTERPOLATING, *REARRANGING, *_SELECTING})
# The HTP prescribes the 16-bit grids of these, and ONNX Runtime the range of a Softmax.
FIXED_RANGES: dict[str, Range] = {
    "HardSigmoid": (0.0, 1.0),
    "Sigmoid": (0.0, 1.0),
    "Softmax": (0.0, 1.0),
    "Tanh": (-1.0, 1.0),
}
_UNBOUNDED = (-math.inf, math.inf)
# 16 bits can spare one for values that calibration did not see.
_HEADROOM_16 = 2.0
# Factors this far apart show that the features of an input differ in size.
UNLIKE_FACTORS = 8


@dataclass(eq=False)
class Layer:
    """A node, the activations that are `fused` into its output range, and the nodes that only move its result.

    A graph input is a layer without a node. `outputs` have grids of their own, and `inputs` are the outputs of other
    layers that it reads. `operands` are its float constants besides a kernel and bias. `source` is the kernel's link.
    """

    name: str
    node: ir.Node | None
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    fused: list[ir.Node] = field(default_factory=list)
    movers: list[ir.Node] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)
    kernel: str = ""
    bias: str = ""
    source: WeightSource | None = None
    bounds: Range = _UNBOUNDED
    macs: int = 0
    trained_operands: dict[str, Encoding] = field(default_factory=dict)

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
        has_weights = self.op in (*MULTIPLYING, "LayerNormalization")
        is_weights = has_weights and self.node and name == name_of(self.node.inputs[1])
        finite = values[np.isfinite(values)]
        bits = 8 if is_weights or level == "w8a8" else 16
        if bits == 8 and name in self.trained_operands:
            return self.trained_operands[name]
        return Encoding.covering(float(finite.min(initial=0)), float(finite.max(initial=0)), bits)


class Network:
    """A normalised model and its layers. Tensors go by name, as in a session, and `values` has each one's value.

    `owner` leads from each tensor that is quantised to the layer output whose grid it has. `trained` has the grids
    that FakeQuant gave activations, and `inherited` those that their neighbours get from them. `bounded` has the ranges
    that follow from those of the `pixels` inputs. `ids` are the float inputs that are only cast to integers.
    """

    def __init__(self, model: ir.Model, pixels: Mapping[str, PixelInput] | None = None) -> None:
        self.model, self.pixels = model, pixels or {}
        graph = model.graph
        self.values = ir.convenience.create_value_mapping(graph)
        self.constants = {name: tensor.numpy() for name, tensor in graph.initializers.tensor_items()}
        self.shapes = {name: shape for name, value in self.values.items() if (shape := shape_of(value)) is not None}
        self.outputs = names(graph.outputs)
        clips = [node for node in graph if TRAINED in node.meta]
        self.trained: dict[str, Encoding] = {name_of(clip.outputs[0]): clip.meta[TRAINED] for clip in clips}
        self.inherited: dict[str, Encoding] = {}
        self.trained_kernels: dict[str, Encoding] = {}
        self.layers: list[Layer] = []
        self.owner: dict[str, str] = {}
        self.producer: dict[str, Layer] = {}
        self.readers: dict[str, list[Layer]] = defaultdict(list)
        floats = [value for value in graph.inputs if is_float(value)]
        self.ids = names(value for value in floats if value.uses() and all(map(is_cast_to_integers, value.consumers())))
        for name in names(floats):
            if name not in self.ids:
                self._add(Layer(name, None, outputs=[name]))
        fused: set[ir.Node] = set()
        for node in graph:
            if self._only_moves(node):
                owner = self.owner[name_of(node.inputs[0])]
                self.producer[owner].movers.append(node)
                self.owner |= dict.fromkeys(names(filter(is_float, node.outputs)), owner)
            elif node not in fused and any(map(is_float, [*node.inputs, *node.outputs])):
                self._add(self._layer(node))
                fused.update(self.layers[-1].fused)
        self.bounded = self._pixel_ranges()
        computed = [name for name in self.bounded if name not in self.pixels]
        self.for_pixels = {layer.name for name in computed for layer in (self.producer[name], *self.readers[name])}
        self.for_features = {name for layer in self.layers for name in self._scaling_features(layer)}
        self.wide = self.for_pixels | self.for_features

    def least(self, layer: Layer, level: Level) -> Level:
        """This level, unless the layer is among the `wide` ones, where 8 bits would lose pixels, features or state."""
        return "w8a16" if level == "w8a8" and layer.name in self.wide else level

    def uniform(self, level: Level) -> dict[str, Level]:
        return {layer.name: self.least(layer, level) for layer in self.layers}

    def results(self, layer: Layer) -> list[str]:
        """The layer's tensors that leave it, after the nodes that move them."""
        own = set(layer.movers)
        made = [self.values[name] for name in layer.outputs] + [
            value for node in layer.movers for value in node.outputs
        ]
        made += layer.node.outputs if layer.node and not layer.outputs else []
        return names(value for value in made if value.is_graph_output() or not own.issuperset(value.consumers()))

    def is_tunable(self, layer: Layer) -> bool:
        """Whether the layer's kernel may be rescaled and rounded with care. A trained grid is left as it is."""
        return bool(layer.kernel) and layer.op != "ConvTranspose" and layer.kernel not in self.trained_kernels

    def level(self, layer: Layer, plan: Plan) -> Level:
        """A graph input is at least as exact as its most exact reader. Pixels are integers for any reader."""
        readers = self.readers[layer.name] if layer.node is None else []
        level = max((plan[other.name] for other in (layer, *readers)), key=LEVELS.index)
        return "w8a16" if level == "fp16" and layer.name in self.pixels else level

    def coarsest(self, tensor: str, plan: Plan) -> Level:
        """The lowest level at which a layer's output is written or read."""
        return min(
            (self.level(layer, plan) for layer in (self.producer[tensor], *self.readers[tensor])), key=LEVELS.index
        )

    def given_grid(self, tensor: str) -> Encoding | None:
        """The 8-bit grid that leaves calibration no choice."""
        return self.trained.get(tensor) or self.inherited.get(tensor)

    def encoding(self, tensor: str, recipe: Recipe, level: Level) -> Encoding:
        """The grid of a layer's output at an integer level."""
        bits = 8 if level == "w8a8" else 16
        layer = self.producer[tensor]
        if tensor in self.bounded:
            return Encoding.covering(*self.bounded[tensor], bits)
        given = self.given_grid(tensor)
        if given and bits == 8:
            return given
        if bits == 16 and layer.op in ("HardSigmoid", "Sigmoid", "Tanh"):
            low, high = FIXED_RANGES[layer.op]
            return Encoding(np.array((high - low) / 2**16, np.float32), round(-low * 2**15), bits)
        if layer.op == "Softmax":
            return Encoding.covering(*layer.bounds, bits)
        if given:
            return Encoding.covering(max(given.range[0], layer.bounds[0]), min(given.range[1], layer.bounds[1]), bits)
        low, high = recipe.ranges[tensor] if bits == 8 else (_HEADROOM_16 * end for end in recipe.extremes[tensor])
        return Encoding.covering(max(low, layer.bounds[0]), min(high, layer.bounds[1]), bits)

    def _add(self, layer: Layer) -> None:
        self.layers.append(layer)
        for name in layer.inputs:
            self.readers[name].append(layer)
        for name in layer.outputs:
            self.owner[name], self.producer[name] = name, layer

    def _pixel_ranges(self) -> dict[str, Range]:
        """Calibration need not have seen black and white."""
        ranges = {name: pixels.grid.range for name, pixels in self.pixels.items()}
        for layer in self.layers:
            owner = self.owner.get(name_of(layer.node.inputs[0])) if layer.node and layer.node.inputs else None
            ends = range_after(layer.node, ranges[owner]) if layer.node and owner in ranges else None
            if ends and layer.outputs[0] not in self.trained:
                ranges[layer.outputs[0]] = (max(ends[0], layer.bounds[0]), min(ends[1], layer.bounds[1]))
        return ranges

    def _scaling_features(self, layer: Layer) -> list[str]:
        """The layers from an input to this one, if it brings features of unlike size together."""
        if layer.op not in ("Mul", "Div") or len(layer.operands) != 1 or len(layer.inputs) != 1 or self.trained:
            return []
        factors = np.abs(self.constants[layer.operands[0]])
        if factors.max(initial=0) < UNLIKE_FACTORS * factors[factors > 0].min(initial=np.inf):
            return []
        chain = [layer, self.producer[layer.inputs[0]]]
        while chain[-1].op in ("Add", "Sub") and chain[-1].operands and chain[-1].inputs:
            chain.append(self.producer[chain[-1].inputs[0]])
        return [one.name for one in chain] if chain[-1].node is None and chain[-1].name not in self.pixels else []

    def _only_moves(self, node: ir.Node) -> bool:
        if node.op_type not in _SHARING or name_of(node.inputs[0]) not in self.owner:
            return False
        if node.op_type == "Pad" and operand(node, 2) and attribute(node, "mode", "constant") == "constant":
            return number_of(node.inputs[2]) == 0
        return True

    def _layer(self, node: ir.Node) -> Layer:
        inputs = dict.fromkeys(self.owner[name] for name in names(node.inputs) if name in self.owner)
        layer = Layer(name_of(node), node, list(inputs), names(filter(is_float, node.outputs)))
        constants = [name for name in names(filter(is_float, node.inputs)) if name in self.constants]
        if self._has_kernel(node, constants):
            layer.kernel, layer.bias = constants
            layer.source = self.values[layer.kernel].meta.get(WEIGHTS)
        elif node.op_type not in ("Clip", "QuantizeLinear"):
            layer.operands = constants
        layer.macs = count_macs(node)
        layer.bounds = FIXED_RANGES.get(node.op_type) or clip_bounds(node) or _UNBOUNDED
        if len(layer.outputs) == 1 and node.op_type not in {*FIXED_RANGES, *_SHARING, "Cast"}:
            self._fuse_activations(layer)
        return layer

    def _has_kernel(self, node: ir.Node, constants: list[str]) -> bool:
        if len(node.inputs) != 3 or constants != names(node.inputs[1:]) or self.constants[constants[1]].ndim != 1:
            return False
        if node.op_type == "Gemm":
            return bool(attribute(node, "transB")) and not attribute(node, "transA")
        return node.op_type == "Conv" or (node.op_type == "ConvTranspose" and attribute(node, "group", 1) == 1)

    def _fuse_activations(self, layer: Layer) -> None:
        """Saturating at the ends of a range does the work of a Relu or Clip, if 0 lies within its bounds."""
        while len((result := self.values[layer.outputs[0]]).uses()) == 1 and not result.is_graph_output():
            (activation,) = result.consumers()
            bounds, activated = clip_bounds(activation), name_of(activation.outputs[0])
            if bounds is None or not bounds[0] <= 0 <= bounds[1] or layer.outputs[0] in self.trained:
                return
            merged = (max(layer.bounds[0], bounds[0]), min(layer.bounds[1], bounds[1]))
            trained = self.trained.get(activated)
            # A trained range stays as it is, so it must do all of the clipping, but for narrow_range's one step.
            if trained and not np.allclose(merged, trained.range, rtol=0, atol=1.01 * float(trained.step)):
                return
            layer.fused.append(activation)
            layer.outputs, layer.bounds = [activated], merged
