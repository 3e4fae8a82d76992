"""A graph without its weights, as a file or as a TensorBoard log."""

import struct
import time
from collections.abc import Iterable
from pathlib import Path

from google.protobuf import text_format
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef

from export_sdk.graph import ops, protos
from export_sdk.graph.ir import Graph, shape_attr
from export_sdk.inspection.weights import is_weight
from export_sdk.sources.checkpoint.table import masked_crc
from export_sdk.system.saving import replacing

_TEXT_SUFFIXES = (".pbtxt", ".prototxt", ".txt", ".textproto", ".txtpb")


def without_weights(graph: Graph) -> Graph:
    """Weights become variables, not zeros, so that nobody can export the result by mistake.

    In a graph that has variables only their initial values are weights: it stays fit for --graph.
    """
    has_variables, readers = any(node.op in ops.VARIABLES for node in graph), graph.consumers()
    stripped = graph.copy()
    for node in graph:
        if node.value is None or not is_weight(graph, node):
            continue
        if not has_variables or all(reader.op in ops.ASSIGNS for reader in readers[node.name]):
            attrs = {"dtype": node.attrs["dtype"], "shape": shape_attr(node.value.shape)}
            stripped.put(node.but(op="VariableV2", attrs=attrs, value=None))
    return stripped


def write_structure(graph: Graph, path: Path, protected: Iterable[Path]) -> None:
    content = protos.to_bytes(without_weights(graph))
    if path.suffix.lower() in _TEXT_SUFFIXES:
        content = text_format.MessageToString(GraphDef.FromString(content)).encode()
    with replacing(path, protected) as file:
        file.write(content)


def write_tensorboard_log(graph: Graph, folder: Path) -> None:
    """TensorBoard's own writer would import TensorFlow for these two records."""
    now = time.time()
    events = (
        Event(wall_time=now, file_version="brain.Event:2"),
        Event(wall_time=now, graph_def=protos.to_bytes(without_weights(graph))),
    )
    with replacing(folder / f"events.out.tfevents.{int(now)}.export_sdk", ()) as file:
        for event in events:
            record = event.SerializeToString()
            for part in (struct.pack("<Q", len(record)), record):
                file.write(part + struct.pack("<I", masked_crc(part)))
