"""What the graph shows of an output's meaning. Only ops and edges count, never a name."""

from collections.abc import Collection, Iterable
from functools import cached_property

from export_sdk.graph import ops
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, Node, node_of, reachable, split_port

_MOVES = (
    ops.COPIES
    | ops.RESHAPES
    | {"Transpose", "StridedSlice", "Slice", "Pad", "PadV2", "MirrorPad", "DepthToSpace", "SpaceToDepth", "Cast"}
)
_FAKE_QUANTS = frozenset({"FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs"})
_SUMS = ops.ADDS | {"Sub", "AddN"}
_AFFINE = _SUMS | ops.DIVISIONS | {"Mul", "Neg", "BiasAdd"}
_CLIPS = frozenset({"Maximum", "Minimum", "ClipByValue"})
_DECIDES = frozenset(
    {"ArgMax", "ArgMin", "OneHot", "Sign", "Bucketize", "Greater", "GreaterEqual", "Less", "LessEqual", "Equal"}
    | {"NotEqual", "LogicalAnd", "LogicalOr", "LogicalNot"}
)
_ROUNDS = frozenset({"Round", "Rint", "Floor", "Ceil", "FloorDiv"})
# These give discrete values if all that they read of the input is discrete.
_KEEPS_DISCRETE = (
    _MOVES
    | _AFFINE
    | _CLIPS
    | ops.SELECTS
    | {"Gather", "GatherV2", "ConcatV2", "Pack", "Tile", "ResizeNearestNeighbor", "Max", "Min", "MaxPool", "Relu"}
)
_READS_SCORES = ("Softmax", "LogSoftmax", "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
_POOLS = frozenset({"Mean", "AvgPool"})
_RESIZES = frozenset({"ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"})
_REDUCES = frozenset({"Sum", "Mean", "Max", "Min", "EuclideanNorm"})
# These may stand between scores and the output: the best stays at one end. A norm selects around its root at 0.
_KEEPS_ORDER = _CLIPS | ops.SELECTS | {"Sqrt", "Log", "Relu"}
_KEEPS_SCORES = _MOVES | _FAKE_QUANTS | _AFFINE | _RESIZES | _POOLS | ops.FUSED_BATCH_NORMS | _KEEPS_ORDER
_ACTIVATIONS = (ops.UNARY | _CLIPS | {"Softmax", "LogSoftmax"}) - {"Neg", "Cast"}


def is_read_as_scores(graph: Graph, tensor: str) -> bool:
    """Whether a softmax or its loss reads this tensor, or a copy of it. The graph may be the training graph."""
    if tensor not in graph:
        return False
    readers = (node for node in graph if node.op in _READS_SCORES and node.inputs and node.inputs[0] in graph)
    through = ops.COPIES | ops.RESHAPES
    return graph.origin(tensor, through) in {graph.origin(node.inputs[0], through) for node in readers}


def _looks_up(graph: Graph, node: Node) -> bool:
    # Fixed positions only put the input in another order, as from RGB to BGR.
    return node.op.startswith("Gather") and graph.value(node.inputs[1]) is None


class Structure:
    """Questions about the tensors of one clean graph."""

    def __init__(self, model: InferenceGraph) -> None:
        self._graph, self._types = model.graph, model.types
        self._inputs = [end.name for end in model.own_inputs]
        self._varying = self._graph.downstream((end.name for end in model.inputs), ops.SHAPE_READERS)

    def _operands(self, node: Node) -> list[str]:
        """Those that depend on the input."""
        return [tensor for tensor in node.inputs if node_of(tensor) in self._varying]

    def behind(self, tensor: str, through: frozenset[str]) -> Node:
        """The last node before a chain of these ops, each of which reads the input only once."""
        node = self._graph[tensor]
        while node.op in through and len(operands := self._operands(node)) == 1:
            node = self._graph[operands[0]]
        return node

    def last_op(self, tensor: str) -> str:
        return self.behind(tensor, _MOVES | _FAKE_QUANTS).op

    def may_be_softmax(self, tensor: str) -> bool:
        """Also one that is spelled out. Its values must still sum to 1."""
        return any(self._graph[name].op in ("Softmax", "Exp") for name in self._graph.upstream([tensor]))

    def ends_in_linear_layer(self, tensor: str) -> bool:
        node = self.behind(tensor, _MOVES | _FAKE_QUANTS | _AFFINE | _POOLS | ops.FUSED_BATCH_NORMS)
        return node.op in ops.LINEAR

    def compares_channels(self, tensor: str) -> bool:
        """Whether its last axis is that of a layer's units or of distances, also through sums of several."""
        width = self._shape(tensor)[-1:]

        def before(name: str) -> list[str]:
            node = self._graph[name]
            return self._operands(node) if node.op in _KEEPS_SCORES else []

        def makes_scores(name: str) -> bool:
            op, shape = self._graph[name].op, self._shape(name)
            if op in _REDUCES and not self._drops_channels(name):
                # A norm keeps the axis that it reduces, with a size of 1.
                return tuple(size for size in shape if size != 1)[-1:] == width
            return op in ops.LINEAR and shape[-1:] == width

        return any(map(makes_scores, reachable([tensor], before)))

    def _drops_channels(self, tensor: str) -> bool:
        """A reduction over the colours of a picture leaves a picture, not distances."""
        shape = self._shape(self._graph[tensor].inputs[0])
        return len(shape) == 4 and shape[-1] in (1, 3, 4)

    def _shape(self, tensor: str) -> tuple[int | None, ...]:
        kind = self._types.get(tensor)
        return tuple(kind.shape or ()) if kind else ()

    def last_activation(self, tensor: str) -> Node:
        """The node whose values this tensor holds, moved, resized or scaled."""
        return self.behind(tensor, _MOVES | _FAKE_QUANTS | _AFFINE | _CLIPS | _RESIZES)

    def last_layers(self, tensors: Iterable[str]) -> list[str]:
        """The linear layers that reach these tensors through no other."""

        def before(name: str) -> list[str]:
            node = self._graph[name]
            return [] if node.op in ops.LINEAR else [node_of(one) for one in self._operands(node)]

        found = reachable(map(node_of, tensors), before) & self._varying
        return sorted(name for name in found if self._graph[name].op in ops.LINEAR)

    def has_shortcut(self, tensor: str, most_layers: int) -> bool:
        """Whether paths join on the way here, and one of them has so few layers. Those in a loop cannot be fed."""
        needed = self._graph.upstream([tensor]) & self._varying
        nodes = [node for node in self._graph.ordered() if node.name in needed]
        if any(node.op in ops.MERGES for node in nodes) or all(len(self._operands(node)) < 2 for node in nodes):
            return False
        depths: dict[str, int] = {}
        for node in nodes:
            least = min((depths[node_of(name)] for name in self._operands(node)), default=0)
            depths[node.name] = least + (node.op in ops.LINEAR)
        return depths[node_of(tensor)] <= most_layers

    def only_filters(self, tensor: str, without: Collection[str]) -> bool:
        """Whether the input still reaches this tensor, with no table and no hidden layer on the way."""
        graph = self._graph.with_nodes(
            node.but(inputs=()) if node.name in without else node for node in self._graph
        ).pruned([tensor])
        left = graph.downstream((name for name in self._inputs if name in graph), ops.SHAPE_READERS)
        layers = [name for name in left if graph[name].op in ops.LINEAR]
        activated = graph.downstream(name for name in graph.downstream(layers) if graph[name].op in _ACTIVATIONS)
        looks_up = any(_looks_up(graph, graph[name]) for name in left)
        return bool(left) and not looks_up and activated.isdisjoint(layers)

    def is_decided(self, tensor: str) -> bool:
        """Whether it holds classes or a mask, whatever its type."""
        return node_of(tensor) in self._decided

    def is_rounded(self, tensor: str) -> bool:
        return node_of(tensor) in self._rounded

    @cached_property
    def _decided(self) -> set[str]:
        def decides(node: Node) -> bool:
            ranks = any(self._graph[name].op == "TopKV2" and split_port(name)[1] for name in node.inputs)
            return node.op in _DECIDES or (ranks and node.op == "Cast")

        return self._kept_discrete({node.name for node in self._graph if decides(node)})

    @cached_property
    def _rounded(self) -> set[str]:
        def rounds(node: Node) -> bool:
            truncates = node.op == "Cast" and "float" in node.attr("SrcT") and "int" in node.attr("DstT")
            return node.op in _ROUNDS or truncates

        return self._kept_discrete({node.name for node in self._graph if rounds(node)})

    def _kept_discrete(self, found: set[str]) -> set[str]:
        for node in self._graph.ordered():
            operands = self._operands(node)
            if node.op in _KEEPS_DISCRETE and operands and all(node_of(name) in found for name in operands):
                found.add(node.name)
        return found

    def suppressions(self, tensor: str) -> list[Node]:
        """The non-maximum suppressions that this tensor comes from."""
        nodes = (self._graph[name] for name in sorted(self._graph.upstream([tensor], controls=False)))
        return [node for node in nodes if "NonMaxSuppression" in node.op]

    def added_branches(self, tensor: str) -> list[str]:
        """What the model's layers add to an input on the way to this tensor; nothing unless an input is added back."""
        learned = self._graph.downstream(name for name in self._varying if self._graph[name].op in ops.LINEAR)
        through = _MOVES | _FAKE_QUANTS | _AFFINE | _CLIPS | ops.UNARY | _ROUNDS
        branches, has_input, terms = [], False, [tensor]
        for term in terms:
            node = self.behind(term, through)
            if node.name not in learned:
                has_input = has_input or not self._is_weighted(node)
            elif node.op in _SUMS and not self._is_activated(term, node, tensor):
                terms += [name for name in self._operands(node) if name not in terms]
            else:
                branches.append(term)
        return list(dict.fromkeys(branches)) if has_input else []

    def _is_weighted(self, node: Node) -> bool:
        """Whether it looks the input up in a table, as an embedding does."""
        return any(_looks_up(self._graph, self._graph[name]) for name in self._graph.upstream([node.name]))

    def _is_activated(self, term: str, node: Node, output: str) -> bool:
        """Only the last sum may be followed by an activation; an earlier one with it is a layer among others."""
        return term != output and self.behind(term, _MOVES | _AFFINE) is not node
