"""Output shapes that TensorFlow cannot work out beforehand: after a loop, or where they depend on the data."""

from collections.abc import Iterable
from dataclasses import replace

from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.tensors import static
from export_sdk.records import Arrays, Endpoint

_SIZED_BY_DATA = ("Where", "NonMaxSuppression", "Unique", "DynamicPartition", "ListDiff", "Segment", "CTC", "Decode")


def with_observed_shapes(model: InferenceGraph, results: Iterable[Arrays]) -> InferenceGraph:
    """`results` are read only if a shape is open. A size that may depend on the data stays None."""
    seen: dict[str, set[tuple[int, ...]]] = {
        output.name: set() for output in model.outputs if static(model.types[output.name].shape) is None
    }
    for values in results if seen else ():
        for name, shapes in seen.items():
            shapes.add(values[name].shape)

    def observed(output: Endpoint) -> Endpoint:
        columns = [set(sizes) for sizes in zip(*seen[output.name], strict=False)]
        known = output.shape if len(output.shape) == len(columns) else (None,) * len(columns)
        needed = (model.graph[name].op for name in model.graph.upstream([output.name]))
        by_data = any(word in op for op in set(needed) for word in _SIZED_BY_DATA)
        found = [None if by_data or len(sizes) > 1 else min(sizes) for sizes in columns]
        return replace(output, shape=tuple(a if a is not None else b for a, b in zip(known, found, strict=True)))

    return replace(model, outputs=tuple(observed(o) if o.name in seen else o for o in model.outputs))
