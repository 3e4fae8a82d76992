"""Families of TensorFlow ops that several analyses share."""

from functools import cache

from export_sdk.graph.ir import Graph, Node

VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp"})
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
ASSIGNS = frozenset({"Assign", "AssignVariableOp"})
UPDATES = ASSIGNS | {"AssignAdd", "AssignSub", "AssignAddVariableOp", "AssignSubVariableOp"}
SWITCHES = frozenset({"Switch", "RefSwitch"})
MERGES = frozenset({"Merge", "RefMerge"})
ENTERS = frozenset({"Enter", "RefEnter"})
EXITS = frozenset({"Exit", "RefExit"})
SELECTS = frozenset({"Select", "SelectV2"})
ADDS = frozenset({"Add", "AddV2"})
DIVISIONS = frozenset({"RealDiv", "Div"})
FUSED_BATCH_NORMS = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
SHAPE_READERS = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})
RESHAPES = frozenset({"Reshape", "Squeeze", "ExpandDims"})
FAKE_QUANTS = frozenset(f"FakeQuantWithMinMax{kind}" for kind in ("Args", "Vars", "VarsPerChannel"))
SUPPRESSIONS = frozenset(
    {"CombinedNonMaxSuppression", *(f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5"))}
)

# Ops whose result is their first input.
COPIES = frozenset(
    {"Identity", "RefIdentity", "StopGradient", "PreventGradient", "Snapshot", "CheckNumerics", "CheckNumericsV2"}
    | {"EnsureShape", "Print", "DebugGradientIdentity", "DeepCopy", "GuaranteeConst"}
)
# What lies between a variable and the op that uses its value.
READS = COPIES | SWITCHES | ENTERS | {"ReadVariableOp"}

LINEAR = frozenset(
    {"Conv", "Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "Conv3DBackpropInputV2"}
    | {"MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"}
)
UNARY = frozenset(
    {"Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign", "Sigmoid", "Tanh", "Abs", "Neg", "Exp"}
    | {"Log", "Sqrt", "Rsqrt", "Square", "Erf", "Erfc", "Floor", "Ceil", "Round", "Sign", "Reciprocal", "Cast"}
)
BINARY = (
    ADDS
    | DIVISIONS
    | {"Sub", "Mul", "DivNoNan", "Maximum", "Minimum", "SquaredDifference", "Pow", "FloorDiv", "FloorMod"}
    | {"Greater", "GreaterEqual", "Less", "LessEqual", "Equal", "NotEqual", "LogicalAnd", "LogicalOr"}
)

_SAMPLERS = ("TruncatedNormal", "Multinomial", "CandidateSampler", "StatefulUniform", "StatefulStandardNormal")


@cache
def is_random(op: str) -> bool:
    return ("Random" in op and "Queue" not in op and "Dataset" not in op) or any(word in op for word in _SAMPLERS)


@cache
def is_optimizer_step(op: str) -> bool:
    return op.removeprefix("Resource").removeprefix("Sparse").startswith("Apply")


@cache
def writes_variable(op: str) -> bool:
    scatters = op.removeprefix("Resource").startswith("Scatter") and op not in ("ScatterNd", "ScatterNdNonAliasingAdd")
    return op in UPDATES or scatters or is_optimizer_step(op) or op.endswith(("StridedSliceAssign", "CountUpTo"))


def calls_python(op: str) -> bool:
    return "PyFunc" in op


@cache
def is_reader(op: str) -> bool:
    """Whether an input pipeline hands its data to the model through this op."""
    return op.startswith(("IteratorGetNext", "QueueDequeue", "Unstage", "MultiDeviceIteratorGet")) or calls_python(op)


def is_training_batch_norm(node: Node) -> bool:
    return node.op in FUSED_BATCH_NORMS and node.attr("is_training", True)


def is_channels_first(node: Node) -> bool:
    return node.attr("data_format") in ("NCHW", "NCDHW", "CHANNELS_FIRST")


def variable_behind(graph: Graph, tensor: str) -> Node | None:
    """The variable that this tensor reads or refers to."""
    node = graph[graph.origin(tensor, READS)]
    return node if node.op in VARIABLES else None


# The result of these is no larger than their input, or is bounded.
NEVER_GROW = frozenset({
    "Const", "Identity", "Reshape", "Squeeze", "ExpandDims", "Transpose", "ConcatV2", "Pack", "Unpack", "Split",
    "SplitV", "Slice", "StridedSlice", "Pad", "Tile", "Relu", "Relu6", "MaxPool", "AvgPool", "Mean", "Max", "Min",
    "Neg", "Abs", "Sigmoid", "Tanh", "Softmax", "DepthToSpace", "SpaceToDepth",
})  # fmt: skip
