"""What an input holds, where the graph's structure shows it. No name counts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from export_sdk.feeds.columns import Column, Index, columns_of
from export_sdk.feeds.contract import frame_of
from export_sdk.feeds.tracing import GATHERS, Use, numbers, other_operand, uses_of
from export_sdk.graph import ops
from export_sdk.graph.inference import TensorType
from export_sdk.graph.ir import Graph
from export_sdk.graph.shapes.sketch import sketch_shapes
from export_sdk.records import Endpoint

Kind = Literal["ids", "lengths", "mask", "pixels", "bytes", "values"]

_ORDERINGS = frozenset({"Less", "LessEqual", "Greater", "GreaterEqual"})
_COMPARISONS = _ORDERINGS | {"Equal", "NotEqual"}
_PIXEL_DIVISORS = (255.0, 127.5)
# These have other uses too, so they count only for an input that is shaped like a picture.
_ROUND_DIVISORS = (256.0, 128.0)
# The mean of a data set's pictures, as a share of white.
_DARKEST_MEAN, _BRIGHTEST_MEAN = 0.25, 0.75
# A score that is lowered by this much has no weight after a softmax.
_MASKING_OFFSET = 1000.0


@dataclass(frozen=True)
class Content:
    """The kind of an input's values and their range, both ends included.

    `padding` is the value that fills the unused end of a sequence, where the graph looks for one. `index` is the part
    of the input that is meant.
    """

    kind: Kind
    low: float
    high: float
    whole: bool
    evidence: str
    padding: int | None = None
    index: Index = ()


Contents = Mapping[str, Sequence[Content]]


def find_contents(graph: Graph, inputs: Sequence[Endpoint], types: Mapping[str, TensorType] | None = None) -> Contents:
    """Only the inputs about which the graph shows something. Without `types`, sizes come from the graph alone."""

    def size_of(tensor: str, axis: int) -> int | None:
        stored = graph.origin(tensor, ops.READS)
        shape = types[tensor].shape if types and tensor in types else None
        shape = shape or sketch_shapes(graph, [stored])[stored]
        return shape[axis] if shape and -len(shape) <= axis < len(shape) else None

    def content_of(endpoint: Endpoint, column: Column) -> list[Content]:
        clues = _Clues(graph, endpoint, list(uses_of(graph, readers, column.tensor, column.whole)), size_of)
        content = clues.positions() or clues.mask() or clues.pixels() or clues.bytes() or clues.trained_range()
        content = content and _within_type(content, np.dtype(endpoint.dtype))
        return [replace(content, index=column.index)] if content else []

    def contents_of(endpoint: Endpoint) -> list[Content]:
        if endpoint.folded:
            return [Content("pixels", 0, 255, True, "its preprocessing is in the graph")]
        entire = content_of(endpoint, Column(endpoint.name, (), "int" in endpoint.dtype))
        parts = [part for column in columns_of(graph, readers, endpoint) for part in content_of(endpoint, column)]
        # Each column of ids has a table of its own, while the channels of a picture belong together.
        return parts if any(part.kind in ("ids", "lengths") for part in parts) else entire

    readers = graph.consumers()
    numeric = [endpoint for endpoint in inputs if endpoint.dtype.startswith(("float", "int", "uint"))]
    return {endpoint.name: found for endpoint in numeric if (found := contents_of(endpoint))}


def _within_type(content: Content, dtype: np.dtype) -> Content | None:
    """Nothing where that leaves no range."""
    low, high, whole = content.low, content.high, content.whole or dtype.kind != "f"
    if dtype.kind != "f":
        low, high = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
    elif whole:
        high = min(high, 2 ** (np.finfo(dtype).nmant + 1))
    elif max(-low, high) > np.finfo(dtype).max:
        return None
    if whole:
        low, high = int(np.ceil(low)), int(np.floor(high))
    return replace(content, low=low, high=high, whole=whole) if low < high else None


class _Clues:
    """The uses of one input, read for each kind of content."""

    def __init__(
        self, graph: Graph, endpoint: Endpoint, uses: Sequence[Use], size_of: Callable[[str, int], int | None]
    ) -> None:
        self._graph, self._endpoint, self._uses, self._size_of = graph, endpoint, uses, size_of
        self._ends = [use for use in uses if use.after is None]

    def positions(self) -> Content | None:
        """Ids or lengths, in the range that every table and sequence accepts."""
        found = [(use, content) for use in self._uses if (content := self._id(use) or self._length(use))]
        if not found:
            return None
        ranges = [use.before.inputs_for(content.low, content.high) for use, content in found]
        low, high = max(low for low, _ in ranges), min(high for _, high in ranges)
        narrowest = min(found, key=lambda pair: pair[1].high)[1]
        if not all(use.before.is_unscaled for use, _ in found):
            return replace(narrowest, low=low, high=high, whole=False)
        # Where the fraction is used too, as in an interpolated table, whole numbers would leave that untried.
        whole = all(use.before.whole or use.node.op in _COMPARISONS or self._tests_zero(use) for use in self._ends)
        is_padded = narrowest.kind == "ids" and low <= 0 and any(map(self._tests_zero, self._ends))
        return replace(narrowest, low=max(low, 0), high=high, whole=whole, padding=0 if is_padded else None)

    def _id(self, use: Use) -> Content | None:
        node, size = use.node, None
        if node.op in GATHERS and use.position == 1:
            axis = numbers(self._graph, node.inputs[2]) if node.op == "GatherV2" else node.attr("batch_dims", 0)
            size = None if axis is None else self._size_of(node.inputs[0], int(np.ravel(axis)[0]))
        elif node.op == "OneHot" and use.position == 0:
            depth = numbers(self._graph, node.inputs[1])
            size = None if depth is None else int(depth.item())
        elif node.op == "Equal":
            size = self._counted(use)
        evidence = f"it picks one of {size} entries in the {node.op} {node.name!r}"
        return Content("ids", 0, size - 1, True, evidence) if size else None

    def _length(self, use: Use) -> Content | None:
        node, size = use.node, None
        if node.op in _ORDERINGS:
            size = self._counted(use)
        elif node.op == "ReverseSequence" and use.position == 1:
            size = self._size_of(node.inputs[0], node.attr("seq_dim"))
        elif node.op == "Minimum" and self._limits_a_loop(use):
            limit = other_operand(self._graph, node, use.position)
            size = int(limit.item()) if limit is not None and limit.size == 1 else None
        evidence = f"it says how many of {size} steps count in the {node.op} {node.name!r}"
        return Content("lengths", 1, size, True, evidence) if size and use.before.whole else None

    def _counted(self, use: Use) -> int | None:
        """N, where the other operand is 0, 1, ... N - 1."""
        steps = other_operand(self._graph, use.node, use.position)
        counts = steps is not None and steps.size > 1 and np.array_equal(steps.ravel(), np.arange(steps.size))
        return steps.size if steps is not None and counts else None

    def _limits_a_loop(self, use: Use) -> bool:
        """dynamic_rnn loops while the step is under min(steps, max(lengths)). Unrolled, it asks that in each step."""
        tests = [end.node for end in self._ends if end.node.op in _ORDERINGS]
        if sum(use.node.name in node.inputs for node in tests) > 1:
            return True
        entering = (self._graph[tensor] for node in tests for tensor in node.inputs)
        return any(node.op in ops.ENTERS and node.inputs[0] == use.node.name for node in entering)

    def _tests_zero(self, use: Use) -> bool:
        if not use.before.is_unchanged:
            return False
        if use.node.op == "Cast":
            return use.node.attr("DstT") == "bool"
        operand = other_operand(self._graph, use.node, use.position)
        is_test = use.node.op in ("Equal", "NotEqual") or (use.node.op == "Greater" and use.before.whole)
        return is_test and operand is not None and not operand.any()

    def mask(self) -> Content | None:
        if all(size == 1 for size in self._endpoint.shape[1:] or self._endpoint.shape):
            return None
        for use in self._ends:
            scale, offset = use.before.scale, use.before.offset
            if use.node.op in ops.ADDS | {"Sub"} and scale.size == 1 and abs(scale.item()) >= _MASKING_OFFSET:
                lowers = (offset + scale / 2 < 0).all() != (use.node.op == "Sub" and use.position == 1)
                hidden = 1 if not offset.any() else 0 if np.all(offset == -scale) else None
                if lowers and hidden is not None:
                    evidence = f"each {hidden} in it lowers a score by {abs(scale.item()):g} in {use.node.name!r}"
                    return Content("mask", 0, 1, True, evidence, padding=hidden)
        if self._ends and all(map(self._tests_zero, self._ends)):
            evidence = f"it is only tested for zero, in {self._ends[0].node.name!r}"
            return Content("mask", 0, 1, True, evidence, padding=0)
        return None

    def pixels(self) -> Content | None:
        return next((content for use in self._uses for content in self._pixel_clues(use)), None)

    def _pixel_clues(self, use: Use) -> Iterator[Content]:
        node, before, after = use.node, use.before, use.after
        if after and not np.array_equal(after.scale, before.scale):
            divisors = (*_PIXEL_DIVISORS, *_ROUND_DIVISORS) if self._is_picture else _PIXEL_DIVISORS
            for divisor in divisors:
                if np.allclose(after.scale * divisor, 1, rtol=1e-3, atol=0):
                    yield self._levels(0, 255, f"{node.name!r} divides it by {divisor:g}")
        if node.op == "Cast" and node.attr("DstT") == "uint8":
            yield self._levels(*before.inputs_for(0, 255), f"{node.name!r} casts it to uint8")
        if self._is_picture and not before.offset.any() and (mean := self._subtracted(use)) is not None:
            for white in (255, 1):
                is_mean = mean.min() > 0 and _DARKEST_MEAN <= mean.mean() / white <= _BRIGHTEST_MEAN
                if is_mean and (before.is_unscaled or np.allclose(before.scale, white)):
                    yield self._levels(*before.inputs_for(0, white), f"{node.name!r} subtracts a mean pixel from it")

    def _subtracted(self, use: Use) -> np.ndarray | None:
        if use.node.op in ops.FUSED_BATCH_NORMS and use.position == 0:
            mean = numbers(self._graph, use.node.inputs[3])
            # Any data may have a mean near a half.
            return mean if mean is not None and mean.min() > 1 else None
        return -use.after.offset if use.after and np.array_equal(use.after.scale, use.before.scale) else None

    def _levels(self, low: float, high: float, evidence: str) -> Content:
        return Content("pixels" if self._is_picture else "bytes", low, high, (low, high) == (0, 255), evidence)

    @property
    def _is_picture(self) -> bool:
        frame = frame_of(self._endpoint.shape[-4:])
        return frame is not None and "C" in frame.layout

    def bytes(self) -> Content | None:
        if self._endpoint.dtype not in ("uint8", "int8"):
            return None
        for node in (use.node for use in self._uses):
            if node.op == "Dequantize" or node.op.startswith("Resize") or "float" in str(node.attr("DstT")):
                limits = np.iinfo(self._endpoint.dtype)
                evidence = f"it is {self._endpoint.dtype}, and {node.name!r} takes it for a quantity"
                return replace(self._levels(limits.min, limits.max, evidence), whole=True)
        return None

    def trained_range(self) -> Content | None:
        """A FakeQuant node on the input has the range of the data that the model was quantised for."""
        for use in self._uses:
            if use.node.op == "FakeQuantWithMinMaxVars" and use.position == 0:
                low, high = (numbers(self._graph, tensor) for tensor in use.node.inputs[1:])
                if low is not None and high is not None:
                    ends = use.before.inputs_for(low.item(), high.item())
                    kind: Kind = "pixels" if self._is_picture else "values"
                    return Content(kind, *ends, False, f"{use.node.name!r} rounds it within that range")
        return None
