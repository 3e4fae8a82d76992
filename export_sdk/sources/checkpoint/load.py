"""A checkpoint, with the graph of its .meta file or of --graph."""

from dataclasses import replace
from pathlib import Path

from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

from export_sdk.sources.checkpoint.bindings import bind_variables
from export_sdk.sources.checkpoint.reader import Checkpoint
from export_sdk.sources.graph_files import from_meta_graph, load_graph_file
from export_sdk.sources.messages import read_message
from export_sdk.sources.model import Model


def load_checkpoint(prefix: Path, graph_file: Path | None = None) -> Model:
    weights = Checkpoint(prefix)
    kind = "checkpoint_v1" if weights.is_v1 else "checkpoint"
    meta_file = graph_file or prefix.with_name(prefix.name + ".meta")
    if graph_file is None and not meta_file.exists():
        return Model(kind, prefix, None, weights, files=tuple(weights.files))
    if meta_file.suffix == ".meta":
        meta = read_message(meta_file, MetaGraphDef, "graph")
        model = from_meta_graph(meta, kind, meta_file, weights)
    else:
        model = load_graph_file(meta_file)
        model = replace(model, weights=weights, bindings=bind_variables(model.require_graph(), weights))
    return replace(model, kind=kind, path=prefix, files=(meta_file, *weights.files))
