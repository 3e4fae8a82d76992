"""SavedModels of TensorFlow 1 and 2, read as data: nothing in them is imported or run."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorboard.compat.proto import meta_graph_pb2

from export_sdk.errors import InputError, listed
from export_sdk.graph.ir import without_port_zero
from export_sdk.graph.tensors import dtype_name
from export_sdk.sources.checkpoint.bindings import OBJECT_KEY_SUFFIX
from export_sdk.sources.checkpoint.reader import Checkpoint
from export_sdk.sources.examples import with_numeric_signature
from export_sdk.sources.graph_files import from_meta_graph
from export_sdk.sources.locate import SAVED_MODEL_FILES
from export_sdk.sources.messages import is_text, message_type, not_a, read_message
from export_sdk.sources.mixed_precision import in_float32
from export_sdk.sources.model import Model, Signature

_SavedModel = message_type(
    "SavedModel",
    'name: "meta_graphs" number: 2 type: TYPE_MESSAGE type_name: ".tensorboard.MetaGraphDef" label: LABEL_REPEATED',
    imports=meta_graph_pb2,
)


def load_saved_model(folder: Path, tag: str | None, signature: str | None) -> Model:
    file = next(folder / name for name in SAVED_MODEL_FILES if (folder / name).is_file())
    meta = _choose_graph(_meta_graphs(file), tag, file)
    has_weights = (folder / "variables" / "variables.index").is_file()
    weights = Checkpoint(folder / "variables" / "variables") if has_weights else None
    is_tf2 = bool(meta.object_graph_def.nodes)
    model = from_meta_graph(meta, "saved_model_tf2" if is_tf2 else "saved_model_tf1", file, weights)
    if is_tf2:
        trainable = (name for name, bound in model.bindings.items() if _is_trainable(meta.object_graph_def, bound.key))
        model = replace(model, trainable=frozenset(trainable))
    files = (file, *(weights.files if weights else ()))
    return _with_signature(in_float32(replace(model, path=folder, files=files)), meta, signature, is_tf2)


def _meta_graphs(file: Path) -> Sequence[Any]:
    if is_text(file):
        # Text spells out the types of its assets, and only TensorFlow has those.
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        saved = _SavedModel.FromString(read_message(file, SavedModel, "SavedModel").SerializeToString())
    else:
        saved = read_message(file, _SavedModel, "SavedModel")
    if not saved.meta_graphs:
        raise not_a("SavedModel", file, "it holds no graph")
    return saved.meta_graphs


def _choose_graph(metas: Sequence[Any], tag: str | None, file: Path) -> Any:
    if tag is None and len(metas) == 1:
        return metas[0]
    wanted = set(re.split(r"[,，\s]+", (tag or "serve").strip()))
    for meta in metas:
        if set(meta.meta_info_def.tags) == wanted:
            return meta
    known = [",".join(meta.meta_info_def.tags) for meta in metas]
    raise InputError(f"{file} has no graph tagged {tag or 'serve'!r}.", f"Give --tag with one of {listed(known)}.")


def _with_signature(model: Model, meta: Any, name: str | None, keyed: bool) -> Model:
    known = sorted(key for key in meta.signature_def if not key.startswith("__saved_model"))
    if name is None and keyed and not known:
        cause = "This SavedModel has no signature, so it does not say what to run."
        raise InputError(cause, "Save it with `signatures=`, or pass the loaded function to export_sdk.export.")
    if name is None:
        name = known[0] if len(known) == 1 else "serving_default"
        if name not in known and not keyed:
            return model
    if name not in known:
        cause = f"This SavedModel has no signature {name!r}."
        raise InputError(cause, f"Give --signature with one of {listed(known, 30)}.")

    def tensors(infos: Any) -> dict[str, str]:
        found = {key: without_port_zero(infos[key].name) for key in sorted(infos)}
        found = {key: model.aliases.get(tensor, tensor) for key, tensor in found.items()}
        if absent := [key for key, tensor in found.items() if tensor not in model.require_graph()]:
            cause = f"In the signature {name!r}, {listed(absent)} is sparse, ragged or not in the graph."
            raise InputError(cause, "Save the model with a signature of dense tensors.")
        return found

    definition = meta.signature_def[name]
    signature = Signature(f"the signature {name!r}", tensors(definition.inputs), tensors(definition.outputs), keyed)
    strings = [key for key in signature.outputs if dtype_name(definition.outputs[key].dtype) == "string"]
    return with_numeric_signature(replace(model, signature=signature), strings)


def _is_trainable(objects: Any, key: str) -> bool:
    """A key is the path to its variable through the saved objects."""
    node = objects.nodes[0]
    for escaped in key.removesuffix(OBJECT_KEY_SUFFIX).split("/"):
        step = re.sub(r"\.([.S])", lambda match: "/" if match[1] == "S" else ".", escaped)
        index = next((child.node_id for child in node.children if child.local_name == step), None)
        if index is None or not 0 <= index < len(objects.nodes):
            return False
        node = objects.nodes[index]
    return bool(node.variable.trainable)
