"""Runs a graph on several samples side by side, one stretch of nodes at a time, so that later weights can change."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from export_sdk.records import Arrays
from export_sdk.runners.onnx import cpu_session


def run_in_stretches(
    model: onnx.ModelProto, sides: Sequence[Mapping[str, np.ndarray]], feeds: Sequence[Arrays], stops: Collection[str]
) -> Iterator[tuple[str, list[list[np.ndarray]]]]:
    """Yields each of the `stops` with its values by side and feed. A side's settings are read when they are needed."""
    nodes = list(model.graph.node)
    last_read = {name: position for position, node in enumerate(nodes) for name in node.input}
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    held, start = [[dict(feed) for feed in feeds] for _ in sides], 0
    for end, stop in ((at, name) for at, node in enumerate(nodes, 1) for name in node.output if name in stops):
        stretch = nodes[start:end]
        made = [name for node in stretch for name in node.output if name]
        read = {name for node in stretch for name in node.input if name}.difference(made)
        kept = [name for name in made if name in stops or last_read.get(name, -1) >= end]
        session = None
        for settings, runs in zip(sides, held, strict=True):
            shared = {name: known[name] for known in (constants, settings) for name in read if name in known}
            for index, values in enumerate(runs if stretch else ()):
                given = shared | {name: values[name] for name in read - shared.keys()}
                session = session or cpu_session(_as_model(model, stretch, given, kept), optimize=False)
                still_needed = {name: value for name, value in values.items() if last_read.get(name, -1) >= end}
                runs[index] = still_needed | dict(zip(kept, session.run(kept, given), strict=True))
        yield stop, [[values[stop] for values in runs] for runs in held]
        start = end


def run_from(model: onnx.ModelProto, settings: Arrays, given: Arrays, fetch: Sequence[str]) -> Arrays:
    """Runs only what lies between the `given` tensors and those to fetch."""
    known = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer} | settings | given
    nodes, needed = [], set(fetch)
    for node in reversed(model.graph.node):
        if needed.intersection(node.output).difference(known):
            nodes.append(node)
            needed.update(node.input)
    made = {name for node in nodes for name in node.output}
    inputs = {name: known[name] for name in needed.intersection(known) - made}
    session = cpu_session(_as_model(model, nodes[::-1], inputs, fetch), optimize=False)
    return dict(zip(fetch, session.run(list(fetch), inputs), strict=True))


def _as_model(whole: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], inputs: Arrays, outputs: Sequence[str]) -> bytes:
    kinds = {name: helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in inputs.items()}
    taken = [helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items()]
    graph = helper.make_graph(nodes, "stretch", taken, [onnx.ValueInfoProto(name=name) for name in outputs])
    return helper.make_model(graph, opset_imports=whole.opset_import, ir_version=whole.ir_version).SerializeToString()
