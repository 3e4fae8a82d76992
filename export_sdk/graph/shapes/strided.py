"""What a StridedSlice keeps of its operand, read from its bounds and masks."""

from collections.abc import Sequence

from export_sdk.graph.ir import Node


def strided_index(
    node: Node, rank: int, begin: Sequence[int], end: Sequence[int], strides: Sequence[int]
) -> tuple[slice, ...]:
    """A slice for each leading axis of the operand. A dropped axis keeps one element, and no axis is added."""

    def is_set(mask: str, position: int) -> bool:
        return bool(node.attr(f"{mask}_mask", 0) >> position & 1)

    named_axes = sum(not is_set("ellipsis", at) and not is_set("new_axis", at) for at in range(len(begin)))
    index: list[slice] = []
    for at, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        if is_set("ellipsis", at):
            index += [slice(None)] * (rank - named_axes)
        elif is_set("new_axis", at):
            continue
        elif is_set("shrink_axis", at):
            index.append(slice(start, start + 1 or None))
        else:
            first = None if is_set("begin", at) else start
            last = None if is_set("end", at) else stop
            index.append(slice(first, last, None if step == 1 else step))
    return tuple(index)
