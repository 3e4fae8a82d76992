"""GraphDef and MetaGraphDef files, and the checkpoints that go with them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import graph_pb2, meta_graph_pb2, variable_pb2

from export_sdk.errors import InputError, listed
from export_sdk.graph import protos
from export_sdk.graph.inline import inline_functions
from export_sdk.graph.ir import node_of, without_port_zero
from export_sdk.graph.signatures import registered_op
from export_sdk.graph.soundness import refuse_incomplete
from export_sdk.sources.checkpoint.bindings import bind_variables, unknown_keys
from export_sdk.sources.checkpoint.reader import Checkpoint
from export_sdk.sources.locate import meta_file_of
from export_sdk.sources.messages import not_a, read_message
from export_sdk.sources.model import Model, Weights

_MOST_COLLECTED = 4
_OF_LAYERS = ("activations", "losses", "regularization_losses", "summaries", "update_ops")


def from_graph_def(graph_def: Any, kind: str, path: Path | None, op_list: Any = ()) -> Model:
    """`op_list` holds the definitions that a MetaGraphDef carries, which spare the import of TensorFlow."""
    graph = protos.from_proto(graph_def)
    carried = {definition.name: definition for definition in op_list}
    flat, moved = inline_functions(graph, lambda op: carried.get(op) or registered_op(op))
    refuse_incomplete(flat)
    return Model(kind, path, flat, aliases=moved, original=graph if graph.functions else None)


def from_meta_graph(meta: Any, kind: str, path: Path, weights: Weights | None) -> Model:
    if not meta.graph_def.node:
        raise not_a("graph", path, "it holds no nodes")
    model = from_graph_def(meta.graph_def, kind, path, meta.meta_info_def.stripped_op_list.op)
    restore_op = node_of(meta.saver_def.restore_op_name)
    return replace(
        model,
        weights=weights,
        bindings=bind_variables(model.require_graph(), weights, restore_op) if weights else {},
        trainable=_trainable(meta, path),
        collected=_collected(meta),
        tensorflow_version=meta.meta_info_def.tensorflow_version or None,
    )


def _trainable(meta: Any, path: Path) -> frozenset[str] | None:
    if "trainable_variables" not in meta.collection_def:
        return None
    serialised = meta.collection_def["trainable_variables"].bytes_list.value
    try:
        return frozenset(node_of(variable_pb2.VariableDef.FromString(item).variable_name) for item in serialised)
    except DecodeError as error:
        raise not_a("graph", path, "its list of variables cannot be read") from error


def _collected(meta: Any) -> tuple[str, ...]:
    """A long collection holds every layer, and singles out none."""
    lists = [meta.collection_def[key].node_list.value for key in sorted(meta.collection_def) if key not in _OF_LAYERS]
    return tuple(without_port_zero(name) for names in lists if len(names) <= _MOST_COLLECTED for name in names)


def load_graph_file(path: Path) -> Model:
    graph_def = read_message(path, graph_pb2.GraphDef, "graph")
    if not graph_def.node or not all(node.name and node.op for node in graph_def.node):
        raise not_a("graph", path, "it holds no nodes")
    return replace(from_graph_def(graph_def, "frozen_graph", path), files=(path,))


def load_checkpoint(prefix: Path, graph_file: Path | None = None) -> Model:
    """A checkpoint, with the graph of its .meta file or of --graph."""
    weights = Checkpoint(prefix)
    kind = "checkpoint_v1" if weights.is_v1 else "checkpoint"
    meta_file = graph_file or meta_file_of(prefix)
    if meta_file is None:
        return Model(kind, prefix, None, weights, files=tuple(weights.files))
    if meta_file.suffix == ".meta":
        meta = read_message(meta_file, meta_graph_pb2.MetaGraphDef, "graph")
        model = from_meta_graph(meta, kind, meta_file, weights)
    else:
        model = load_graph_file(meta_file)
        model = replace(model, weights=weights, bindings=bind_variables(model.require_graph(), weights))
    if graph_file is None and meta_file.stem != prefix.name:
        # A later run in the same folder may have trained another model.
        if unknown := unknown_keys(model.require_graph(), weights, model.bindings):
            cause = f"{prefix.name} has no .meta file, and holds {listed(unknown)}, which {meta_file.name} lacks."
            fix = f"Give its graph with --graph or --builder. If the model is the same, add --graph {meta_file}."
            raise InputError(cause, fix)
        model = replace(model, notes=(f"{prefix.name} has no .meta file, so the graph is that of {meta_file.name}.",))
    return replace(model, kind=kind, path=prefix, files=(meta_file, *weights.files))
