"""Keras fills in an .h5 file's weights by their order. Their names show where that order is not the model's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import h5py

from export_sdk.errors import InputError
from export_sdk.sources.keras.stored import Stored, text_of

# Names in the file's order, and in the model's.
_Orders = Iterator[tuple[Sequence[str], Sequence[str]]]
# A weight's name starts with scopes that differ from one build to the next, and ends as in lstm/lstm_cell/kernel.
_ENDS = (1, 2, 3)
_FIX = (
    "Use the architecture and code of the model that saved it, with the same layers frozen; "
    "or build the model in Python, load the weights, and pass it to export_sdk.export."
)


def require_same_order(model: Any, stored: Stored) -> None:
    """Names that only one side has say nothing, and neither do those that repeat."""
    with h5py.File(stored.path) as file:
        orders = _of_groups(file.get("model_weights", file), model) if stored.arrays is None else _of_slots(file, model)
        for in_file, in_model in orders:
            shared = _unique(in_file) & _unique(in_model)
            sides = ([name for name in names if name in shared] for names in (in_file, in_model))
            for found, expected in zip(*sides, strict=True):
                if found != expected:
                    cause = (
                        f"{stored.path.name} has its weights in another order than the model: "
                        f"Keras would load those of {found!r} into {expected!r}."
                    )
                    raise InputError(cause, _FIX)


def _unique(names: Sequence[str]) -> set[str]:
    return {name for name, count in Counter(names).items() if count == 1}


def _of_groups(root: Any, model: Any) -> _Orders:
    """The older layout: a group for each layer, in which a nested model has its trainable weights first."""
    weights = {name: _names(root[name], "weight_names") for name in _names(root, "layer_names") if name in root}
    layers = [layer for layer in model.layers if layer.weights]
    names = [name for name in weights if weights[name]]
    yield names, [layer.name for layer in layers]
    for name, layer in zip(names, layers, strict=False):
        own = [getattr(one, "path", one.name) for one in (*layer.trainable_weights, *layer.non_trainable_weights)]
        for parts in _ENDS:
            yield [_end(path, parts) for path in weights[name]], [_end(path, parts) for path in own]


def _names(group: Any, key: str) -> list[str]:
    """A long list is stored in numbered pieces."""
    pieces = sorted((name for name in group.attrs if name.startswith(key)), key=lambda name: (len(name), name))
    return [text_of(name) for piece in pieces for name in group.attrs[piece]]


def _end(path: str, parts: int) -> str:
    return "/".join(path.removesuffix(":0").split("/")[-parts:])


def _of_slots(root: Any, model: Any) -> _Orders:
    """The layout of .weights.h5: the layers of each class are numbered, as dense and dense_1."""
    layers = {layer.name: layer for layer in getattr(model, "layers", ()) if layer.weights}
    by_class: dict[type, list[str]] = defaultdict(list)
    for _, slot in sorted(root.get("layers", {}).items(), key=lambda pair: (len(pair[0]), pair[0])):
        name = text_of(slot["vars"].attrs.get("name", "")) if "vars" in slot else ""
        if name in layers:
            by_class[type(layers[name])].append(name)
            yield from _of_slots(slot, layers[name])
    yield from ((names, list(layers)) for names in by_class.values())
