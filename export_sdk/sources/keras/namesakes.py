"""Objects of a Keras file that share a name, with each other or with one of Keras's, and must not share their code."""

import re
from collections import defaultdict
from typing import Any

from export_sdk.errors import InputError, listed
from export_sdk.sources.keras.custom import ACTIVATIONS, Objects, import_module, is_installed
from export_sdk.sources.keras.description import Entry, entries
from export_sdk.sources.keras.stored import Stored

# Layers that people often wrote themselves, and the settings that every release of Keras stores for its own.
ALWAYS_STORED = {
    "AdditiveAttention": {"use_scale"},
    "Attention": {"use_scale"},
    "CenterCrop": {"height", "width"},
    "GroupNormalization": {"groups", "axis", "epsilon"},
    "LayerNormalization": {"axis", "epsilon", "center", "scale"},
    "MultiHeadAttention": {"num_heads", "key_dim"},
    "Normalization": {"axis"},
    "Rescaling": {"scale", "offset"},
    "Resizing": {"height", "width", "interpolation"},
    "Softmax": {"axis"},
    "UnitNormalization": {"axis"},
}
_FIRST_WITH_GELU = (2, 4)


def refuse_lookalikes(stored: Stored, objects: Objects) -> None:
    """An .h5 file names no modules, so Keras would put its own object in the place of a custom one of that name."""
    found = [entry.kind for entry in entries(stored.description) if objects.is_own(entry) and _is_custom(entry)]
    if stored.release and stored.release < _FIRST_WITH_GELU and not objects.supplied("gelu"):
        found += [name for _, _, name in _named_activations(stored.description) if name == "gelu"]
    if names := list(dict.fromkeys(found)):
        cause = f"{stored.path} uses its own {listed(names, len(names))}, which Keras has only by the same name."
        fix = f"Add --custom-objects FILE.py, with a file that defines those, built on {objects.keras.__name__}."
        raise InputError(cause, fix)


def _is_custom(entry: Entry) -> bool:
    lacks_settings = not ALWAYS_STORED.get(entry.kind, set()) <= entry.settings.keys()
    is_registered = entry.kind != "function" and entry.fields.get("registered_name")
    return not entry.fields.get("module") and bool(lacks_settings or is_registered)


def _named_activations(description: Any) -> list[tuple[Entry, str, str]]:
    named = ((layer, key, layer.settings.get(key)) for layer in entries(description) for key in ACTIVATIONS)
    return [(layer, key, name) for layer, key, name in named if isinstance(name, str)]


def prefer_given_activations(stored: Stored, objects: Objects) -> list[str]:
    """Returns notes. A function named like one of Keras's is stored as that, and Keras 3 would not look further."""
    replaced = []
    for layer, key, name in _named_activations(stored.description):
        given, own = objects.given.get(name), getattr(objects.keras.activations, name, None)
        if own and callable(given) and given is not own and objects.is_own(layer):
            replaced.append(name)
            if stored.release >= (3,):
                alias = f"given>given_{name}"
                objects.given[alias] = given
                layer.settings[key] = {"class_name": "function", "config": alias, "module": None}
    names = list(dict.fromkeys(replaced))
    return [f"--custom-objects gives the activations {listed(names)}, in place of Keras's own."] if names else []


def tell_classes_apart(stored: Stored, objects: Objects, trust_code: bool) -> None:
    """Classes of one name from several modules or packages each get a name with that in front, as `encoder_Block`."""
    by_symbol: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries(stored.description):
        if entry.kind != "function" and (entry.foreign_module or ">" in entry.key):
            by_symbol[entry.symbol].append(entry)
    absent = []
    for group in by_symbol.values():
        names = [re.sub(r"\W", "_", f"{e.foreign_module}_{e.symbol}" if e.foreign_module else e.key) for e in group]
        if len(set(names)) == 1:
            continue
        has_own_keys = len({entry.key for entry in group}) == len(set(names))
        for entry, name in zip(group, names, strict=True):
            found = objects.given.get(name) or (has_own_keys and objects.keras.utils.get_registered_object(entry.key))
            if not found and trust_code and (module := entry.foreign_module) and is_installed(module):
                found = getattr(import_module(module, entry.symbol), entry.symbol, None)
            if not found:
                absent.append(name)
                continue
            objects.given[name] = found
            is_bare = "module" not in entry.fields
            entry.fields.update({"class_name": name} if is_bare else {"module": None, "registered_name": name})
    if absent := list(dict.fromkeys(absent)):
        cause = f"{stored.path} uses several classes of one name, from different modules or packages."
        fix = f"Add --custom-objects FILE.py, with a file that imports them as {listed(absent, len(absent))}."
        raise InputError(cause, fix)
