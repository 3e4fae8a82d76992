"""The ops that move, cut and join tensors, where their operands or options differ from TensorFlow's."""

from functools import partial

from export_sdk.graph.ir import type_attr
from export_sdk.sources.tflite.file import numbers, schema
from export_sdk.sources.tflite.op import Op, Rule
from export_sdk.sources.tflite.writer import Tensor

_MASKS = {"begin": "begin", "end": "end", "ellipsis": "ellipsis", "new_axis": "newAxis", "shrink_axis": "shrinkAxis"}


def _reshape(op: Op) -> Tensor:
    """Old files have the shape as an option, in which [0] is a scalar's."""
    if op.has(1) and (len(op.shape(1)) == 1 or not op.constant(1)):
        return op.w.op("Reshape", op[0], op[1])
    shape = numbers(op.option("newShape", None))
    return op.w.op("Reshape", op[0], [] if shape == [0] else shape)


def _strided_slice(op: Op) -> Tensor:
    end = op.w.op("AddV2", op[1], op[2]) if op.option("offset") else op[2]
    masks = {f"{attr}_mask": op.option(f"{option}Mask") for attr, option in _MASKS.items()}
    return op.w.op("StridedSlice", op[0], op[1], end, op[3], **masks)


def _ports(op: Op, first: Tensor) -> list[Tensor]:
    return [first.port(port) for port in range(len(op.outputs))]


def _split_v(op: Op) -> list[Tensor]:
    return _ports(op, op.w.op("SplitV", op[0], op[1], op.scalar(2), num_split=len(op.outputs)))


def _unpack(op: Op) -> list[Tensor]:
    return _ports(op, op.w.op("Unpack", op[0], num=len(op.outputs), axis=op.option("axis")))


def _gather(op: Op) -> Tensor:
    indices = op[1] if op[1].dtype == "int64" else op.w.cast(op[1], "int32")
    attrs = {"batch_dims": op.option("batchDims"), "Taxis": type_attr("int32")}
    table = op.scope.weights(op.index(0), keeps_grid=False) if op.only_looks_up else op[0]
    return op.w.op("GatherV2", table, indices, op.option("axis"), **attrs)


def _embedding_lookup(op: Op) -> Tensor:
    table = op.scope.weights(op.index(1), keeps_grid=op.scope.grid(op.outputs[0]) is not None)
    return op.w.op("GatherV2", table, op[0], 0, Taxis=type_attr("int32"))


def _mirror_pad(op: Op) -> Tensor:
    mode = "REFLECT" if op.option("mode") == schema.MirrorPadMode.REFLECT else "SYMMETRIC"
    return op.w.op("MirrorPad", op[0], op[1], mode=mode)


def _pad_with(op: Op) -> Tensor:
    return op.w.op("PadV2", op[0], op[1], op.scalar(2)) if op.has(2) else op.w.op("Pad", op[0], op[1])


def _one_hot(op: Op) -> Tensor:
    return op.w.op("OneHot", op[0], *map(op.scalar, (1, 2, 3)), gives="", axis=op.option("axis"))


def _top_k(op: Op) -> list[Tensor]:
    values = op.w.op("TopKV2", op[0], op.w.cast(op.scalar(1), "int32"))
    return [values, values.port(1, "int32")]


def _unique(op: Op) -> list[Tensor]:
    values = op.w.op("Unique", op[0], out_idx=type_attr(op.result_dtype(1)))
    return [values, values.port(1, op.result_dtype(1))]


def _sparse_to_dense(op: Op) -> Tensor:
    return op.w.op("SparseToDense", op[0], op.w.cast(op[1], op[0].dtype), op[2], op.scalar(3), validate_indices=False)


def _segments(target: str, op: Op) -> Tensor:
    return op.w.op(target, op[0], op[1], op.scalar(2))


def _dynamic_update_slice(op: Op) -> Tensor:
    """A start is moved so that the update fits. An update of whole rows is a step's write to a loop's list."""
    w, whole, update = op.w, op[0], op[1]
    room = w.op("Sub", w.op("Shape", whole, gives="int32"), w.op("Shape", update, gives="int32"))
    before = w.op("Maximum", w.op("Minimum", w.cast(op[2], "int32"), room), 0)
    if op.shape(0)[1:] == op.shape(1)[1:]:
        others = len(op.shape(0)) - 1
        first = w.op("Slice", before, [0], [1])
        following = w.op("AddV2", first, w.shape(update, 0, 1))
        head = w.op("Slice", whole, [0] * (others + 1), w.concat([first, [-1] * others], 0))
        tail = w.op("Slice", whole, w.concat([following, [0] * others], 0), [-1] * (others + 1))
        return w.concat([head, update, tail], 0)
    margins = w.op("Pack", before, w.op("Sub", room, before), N=2, axis=1)
    inside = w.op("Pad", w.op("Fill", w.op("Shape", update, gives="int32"), 1), margins)
    return w.op("SelectV2", w.cast(inside, "bool"), w.op("Pad", update, margins), whole)


RULES: dict[str, Rule] = {
    **{
        f"UNSORTED_SEGMENT_{k.upper()}": partial(_segments, f"UnsortedSegment{k}")
        for k in ("Sum", "Prod", "Max", "Min")
    },
    "CONCATENATION": lambda op: op.activated(op.w.concat(op.operands, op.option("axis"))),
    "DYNAMIC_UPDATE_SLICE": _dynamic_update_slice,
    "EMBEDDING_LOOKUP": _embedding_lookup,
    "EXPAND_DIMS": lambda op: op.w.op("ExpandDims", op[0], op.scalar(1)),
    "GATHER": _gather,
    "MIRROR_PAD": _mirror_pad,
    "ONE_HOT": _one_hot,
    "PACK": lambda op: op.w.op("Pack", *op.operands, N=len(op.inputs), axis=op.option("axis")),
    "PADV2": _pad_with,
    "RANGE": lambda op: op.w.op("Range", *map(op.scalar, range(3))),
    "RESHAPE": _reshape,
    "SPARSE_TO_DENSE": _sparse_to_dense,
    "SPLIT": lambda op: op.w.split(op[1], len(op.outputs), op.scalar(0)),
    "SPLIT_V": _split_v,
    "SQUEEZE": lambda op: op.w.op("Squeeze", op[0], squeeze_dims=numbers(op.option("squeezeDims", None))),
    "STRIDED_SLICE": _strided_slice,
    "TOPK_V2": _top_k,
    "UNIQUE": _unique,
    "UNPACK": _unpack,
}
