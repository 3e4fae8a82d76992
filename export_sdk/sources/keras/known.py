"""Objects that a Keras file names and Keras does not find, though they are part of Keras, TensorFlow or tfmot."""

import importlib
from typing import Any

from export_sdk.errors import InputError, one_line
from export_sdk.graph.ir import reachable
from export_sdk.sources.keras.custom import ACTIVATIONS, Objects, is_installed
from export_sdk.sources.keras.description import as_entry, entries

_TFMOT = "tensorflow_model_optimization"
_TFMOT_WRAPPERS = {"QuantizeLayer", "QuantizeWrapper", "QuantizeWrapperV2", "PruneLowMagnitude", "ClusterWeights"}
TFMOT_FIX = "These are tfmot's: `pip install tensorflow-model-optimization`, and add --trust-code."


def give_operations(description: Any, objects: Objects) -> None:
    """Keras 3 writes `x / 2` into an .h5 file without its module, and `x - 1` under the name of the layer Subtract."""
    classes = reachable([objects.keras.Operation], type.__subclasses__)
    operations = {item.__name__: item for item in classes if item.__module__.startswith("keras.src.ops.")}
    for entry in entries(description):
        is_bare_node = "inbound_nodes" in entry.fields and "module" not in entry.fields
        is_layer = "trainable" in entry.settings or objects.supplied(entry.key)
        if is_bare_node and not is_layer and entry.kind in operations:
            name = f"ops>{entry.kind}"
            objects.given[name] = operations[entry.kind]
            entry.fields["class_name"] = name


def give_activations(description: Any, objects: Objects) -> None:
    """Those of tf.nn and tf.math only compute, so they need no trust."""
    import tensorflow as tf

    for layer in entries(description):
        for entry in filter(None, (as_entry(layer.settings.get(key)) for key in ACTIVATIONS)):
            function = getattr(tf.nn, entry.symbol, None) or getattr(tf.math, entry.symbol, None)
            if entry.kind == "function" and function and function.__module__ == entry.foreign_module:
                # Under its own name it would take the place of Keras's function, whose defaults may differ.
                name = f"tensorflow>tf_{entry.symbol}"
                objects.given[name] = function
                entry.fields.update(config=name, registered_name=name, module=None)


def is_of_tfmot(missing: list[str]) -> bool:
    return not _TFMOT_WRAPPERS.isdisjoint(missing)


def give_tfmot(description: Any, objects: Objects) -> None:
    """An .h5 file does not name the modules of its wrappers. This imports the package, if it is installed."""
    missing = objects.missing(description)
    if not is_of_tfmot(missing) or not is_installed(_TFMOT):
        return
    try:
        tfmot = importlib.import_module(_TFMOT)
    except Exception as error:
        raise InputError(f"{_TFMOT} cannot be imported: {one_line(error)}", "Install it again.") from error
    quantization, sparsity, clustering = tfmot.quantization.keras, tfmot.sparsity.keras, tfmot.clustering.keras
    with quantization.quantize_scope(), sparsity.prune_scope(), clustering.cluster_scope():
        objects.given |= {name: found for name in missing if (found := objects.supplied(name))}
