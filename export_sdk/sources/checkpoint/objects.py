"""Matches the models that a builder made to an object-based checkpoint, by structure, as TensorFlow itself does.

Names will not do for Keras: it numbers its layers in the order in which a process happens to make them.
"""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from export_sdk.errors import InputError, listed
from export_sdk.graph.tf_private import AutoTrackable
from export_sdk.sources.checkpoint.reader import Checkpoint
from export_sdk.sources.model import Binding


@contextmanager
def new_trackables() -> Iterator[list[Any]]:
    """Yields a list that ends up with the layers and models made in the block: a builder returns only tensors."""
    found: list[Any] = []
    was_enabled = gc.isenabled()
    gc.disable()
    gc.collect(0)
    try:
        yield found
    finally:
        found += [item for item in gc.get_objects(0) if issubclass(type(item), AutoTrackable)]
        if was_enabled:
            gc.enable()


def restore_keras_classes(made: Sequence[Any]) -> None:
    """In a graph, Keras 2 swaps its classes' bases for those of TensorFlow 1. Each `__new__` sets them for its mode."""
    kinds: set[Any] = {type(item) for item in made}
    for kind in kinds:
        if any(base.__name__ == "LayerVersionSelector" for base in kind.__mro__):
            kind.__new__(kind)


def _variable_node(item: Any) -> str | None:
    handle: Any = getattr(item, "handle", None)
    return handle.op.name if tf.is_symbolic_tensor(handle) else None


def _matched(root: Any, start: int, checkpoint: Checkpoint) -> dict[str, str]:
    """The key of each variable node that lies at the same path under the object and under the stored one."""
    keys: dict[str, str] = {}
    seen, pending = {id(root)}, [(root, start)]
    for item, index in pending:
        stored = checkpoint.objects[index]
        key = next((value.checkpoint_key for value in stored.attributes if value.name == "VARIABLE_VALUE"), None)
        if key and key in checkpoint.entries and (node := _variable_node(item)):
            keys[node] = key
        places = {
            child.local_name: child.node_id for child in stored.children if child.node_id < len(checkpoint.objects)
        }
        for name, child in tf.train.TrackableView.children(item).items() if places else ():
            if name in places and id(child) not in seen:
                seen.add(id(child))
                pending.append((child, places[name]))
    return keys


def _variables(root: Any) -> set[str]:
    return set(filter(None, map(_variable_node, tf.train.TrackableView(root).descendants())))


def bind_objects(made: Sequence[Any], checkpoint: Checkpoint, needed: dict[str, Any]) -> dict[str, Binding]:
    """`needed` has the shape of each variable node that the outputs use. Only whole models and modules are matched."""
    if not checkpoint.objects:
        return {}
    roots = [item for item in made if hasattr(item, "layers") or isinstance(item, tf.train.Checkpoint)]
    owned = [(root, _variables(root) & needed.keys()) for root in roots]
    bindings: dict[str, Binding] = {}
    for root, names in sorted(owned, key=lambda pair: (-len(pair[1]), not isinstance(pair[0], tf.train.Checkpoint))):
        if names <= bindings.keys():
            continue
        children = set(tf.train.TrackableView.children(root))
        starts = [
            at for at, node in enumerate(checkpoint.objects) if any(c.local_name in children for c in node.children)
        ]
        fits = {
            tuple(keys[name] for name in sorted(names))
            for keys in (_matched(root, start, checkpoint) for start in starts)
            if all(name in keys and checkpoint.entries[keys[name]].shape == needed[name] for name in names)
        }
        if len(fits) > 1:
            places = sorted({keys[0].partition("/")[0] for keys in fits})
            cause = f"The checkpoint holds several networks that fit the builder's model, under {listed(places)}."
            fix = f"Say which in the builder: keep tf.train.Checkpoint({places[0]}=model) in a global variable."
            raise InputError(cause, fix)
        for keys in fits:
            bindings.update(zip(sorted(names), map(Binding, keys), strict=True))
    return bindings
