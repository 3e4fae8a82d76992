"""Bounds on a form from tf2onnx, some of which grow with the square of a size: as foreseen, as built, and as run."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import onnx

from export_sdk import limits
from export_sdk.errors import one_line
from export_sdk.graph import ops
from export_sdk.graph.extract import computed_nodes
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, Node
from export_sdk.lowering.builder import NotLowerable
from export_sdk.records import Arrays
from export_sdk.runners.onnx import FATAL_ONLY, import_onnxruntime
from export_sdk.system.progress import time_limit

_FLOAT_BYTES = 4
_EXTEND_AS_ASKED = 1
# Past so many classes, tf2onnx does without its identity matrix.
_MOST_TABULATED_CLASSES = 20_000
_NODES_FOR_A_PARTITION = 3
# As measured for each node. tf2onnx goes through the whole graph again for every loop and condition.
_SECONDS_A_NODE, _MORE_FOR_A_LOOP, _MORE_FOR_A_CONDITION = 1.7e-3, 1.6e-4, 1.2e-5


class TooLarge(NotLowerable):
    """A form that may well be right, but is past a bound."""

    def __init__(self, excess: str) -> None:
        super().__init__(f"its form in ONNX would take {excess}")


def _last_size(model: InferenceGraph, tensor: str) -> int:
    """0 where it is open."""
    kind = model.types.get(tensor)
    return (kind.shape[-1] or 0) if kind and kind.shape else 0


def _fourier_matrices(model: InferenceGraph, node: Node) -> int:
    length = model.graph.value(node.inputs[1])
    return 2 * max(_last_size(model, node.inputs[0]), 0 if length is None else int(length.max()) // 2) ** 2


def _identity_of_classes(model: InferenceGraph, node: Node) -> int:
    classes = _last_size(model, node.inputs[0])
    return classes**2 if classes <= _MOST_TABULATED_CLASSES else 0


# The values in the tables that tf2onnx writes out for these ops.
_TABLES: dict[str, Callable[[InferenceGraph, Node], int]] = {
    "ExtractImagePatches": lambda model, node: math.prod(node.attr("ksizes")) ** 2,
    "RFFT": _fourier_matrices,
    "Range": lambda model, node: _last_size(model, node.name),
    "SparseSoftmaxCrossEntropyWithLogits": _identity_of_classes,
}


def _require_small(nodes: int, constant_bytes: int) -> None:
    if nodes > limits.FORM_NODES:
        raise TooLarge(f"{nodes:,} nodes, and the limit is {limits.FORM_NODES:,}")
    if constant_bytes > limits.FORM_BYTES:
        raise TooLarge(f"{constant_bytes >> 20:,} MiB of constants, and the limit is {limits.FORM_BYTES >> 20:,}")


def _foreseen_nodes(node: Node) -> int:
    return _NODES_FOR_A_PARTITION * node.attr("num_partitions") if node.op == "DynamicPartition" else 1


def _foreseen_bytes(model: InferenceGraph, node: Node) -> int:
    return _FLOAT_BYTES * _TABLES[node.op](model, node) if node.op in _TABLES else 0


def check_foreseen(model: InferenceGraph, node: Node) -> None:
    """For the ops whose form is slow even to build."""
    _require_small(_foreseen_nodes(node), _foreseen_bytes(model, node))


def check_together(model: InferenceGraph) -> None:
    """For a graph that is converted whole, which cannot be stopped. Counts decide, so every machine agrees."""
    nodes = [model.graph[name] for name in computed_nodes(model)]
    loops = sum(node.op == "LoopCond" for node in nodes)
    conditions = len({node.inputs[1] for node in nodes if node.op in ops.SWITCHES}) - loops
    each = _SECONDS_A_NODE + _MORE_FOR_A_LOOP * loops + _MORE_FOR_A_CONDITION * conditions
    seconds = each * sum(map(_foreseen_nodes, nodes))
    constant_bytes = sum(_foreseen_bytes(model, node) for node in nodes)
    company = f"with the rest of {len(nodes):,} nodes for the host"
    if seconds > limits.HOST_SECONDS:
        raise TooLarge(f"about {seconds:,.0f} s to build {company}, and the limit is {limits.HOST_SECONDS:g}")
    if constant_bytes > limits.HOST_BYTES:
        excess = f"{constant_bytes >> 20:,} MiB of constants {company}"
        raise TooLarge(f"{excess}, and the limit is {limits.HOST_BYTES >> 20:,}")


def check_built(graph: Graph, form: onnx.ModelProto) -> None:
    """The constants that TensorFlow's `graph` has too do not count."""
    own = sum(node.value.nbytes for node in graph if node.value is not None)
    _require_small(len(form.graph.node), form.ByteSize() - own)


def run_bounded(form: onnx.ModelProto, feed: Arrays, own_bytes: int) -> list[np.ndarray]:
    """The form's results. `own_bytes` are those of the op's operands and results, which any form needs."""
    runtime, room = import_onnxruntime(), limits.TRIAL_BYTES + limits.TRIAL_COPIES * own_bytes
    _share_an_arena(room)
    options, run = runtime.SessionOptions(), runtime.RunOptions()
    options.log_severity_level = run.log_severity_level = FATAL_ONLY
    # The optimiser would compute constants outside the arena, and cannot be stopped.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.use_env_allocators", "1")
    run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    try:
        with time_limit(limits.TRIAL_SECONDS, lambda: setattr(run, "terminate", True)):
            session = runtime.InferenceSession(form.SerializeToString(), options, ["CPUExecutionProvider"])
            return session.run(None, {entry.name: feed[entry.name] for entry in session.get_inputs()}, run)
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        if run.terminate:
            raise TooLarge(f"over {limits.TRIAL_SECONDS:g} s to try") from error
        if "is smaller than requested bytes" in str(error):
            raise TooLarge(f"over {room >> 20:,} MiB of memory to try") from error
        raise NotLowerable(f"ONNX Runtime cannot run its ONNX form ({one_line(error, 160)})") from error


def _share_an_arena(room: int) -> None:
    """Only a shared arena can be given a limit, and only sessions that ask for it use it."""
    runtime = import_onnxruntime()
    place = runtime.OrtMemoryInfo("Cpu", runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, runtime.OrtMemType.DEFAULT)
    arena = runtime.OrtArenaCfg({"max_mem": room, "arena_extend_strategy": _EXTEND_AS_ASKED})
    # Older releases refuse to replace an arena, and keep the first limit.
    with suppress(RuntimeError):
        runtime.create_and_register_allocator(place, arena)
