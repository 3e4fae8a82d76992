"""Brings a Keras JSON architecture together with its file of weights."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from export_sdk.errors import InputError, listed
from export_sdk.sources.keras.description import entries
from export_sdk.sources.keras.stored import Stored, read_stored

_BY_HAND = "build the model in Python, load the weights, and pass it to export_sdk.export"


def whole_model(path: Path, graph: Path | None) -> tuple[Stored, list[str]]:
    """The file with the weights, described by the architecture where that is apart; and notes."""
    named = read_stored(path)
    if graph is None and named.description is not None and not named.is_json:
        return named, []
    other = read_stored(graph) if graph else _beside(named)
    architecture, weights = (named, other) if named.is_json else (other, named)
    if not architecture.is_json or weights.is_json or weights.is_zip:
        cause = f"{path.name} and {other.path.name} are not a Keras JSON architecture and an .h5 file of weights."
        raise InputError(cause, "Name such a pair, or leave --graph out.")
    whole = replace(
        weights,
        description=architecture.description,
        version=architecture.version,
        backend=weights.backend or architecture.backend,
        architecture=architecture.path,
    )
    note = f"Took the architecture from {architecture.path.name}, and the weights from {weights.path.name}."
    return whole, [] if graph else [note]


def _beside(named: Stored) -> Stored:
    """Keras fills in weights by their order, so those of another model would load too, if their shapes fit."""
    found = list(_partners(named))
    fitting = [other for other in found if _same_layers(named, other)]
    namesakes = [other for other in fitting if _stem(other.path) == _stem(named.path)]
    if len(chosen := namesakes or fitting) == 1:
        _require_evidence(named, chosen[0])
        return chosen[0]
    has, lacks = ("a model but no weights", ".h5 file") if named.is_json else ("weights but no model", "JSON file")
    cause = f"{named.path} holds {has}."
    if fitting:
        cause += f" Several files beside it fit: {listed([other.path.name for other in fitting])}."
    elif found:
        cause += f" The layers have other names in {listed([other.path.name for other in found])}."
    raise InputError(cause, f"Name its {lacks} with --graph; or {_BY_HAND}.")


def _require_evidence(named: Stored, other: Stored) -> None:
    architecture, weights = (named, other) if named.is_json else (other, named)
    cause = f"It is not clear that {weights.path.name} has the weights of {architecture.path.name}: "
    fix = f"If they belong together, add --graph {other.path}"
    if weights.description is not None and _config(weights) != _config(architecture):
        raise InputError(f"{cause}it holds a model of its own, which differs.", f"{fix}; or export the .h5 file.")
    if not weights.layers and _stem(named.path) != _stem(other.path):
        raise InputError(f"{cause}it does not name its layers.", f"{fix}.")


def _config(stored: Stored) -> object:
    """Without the modules and shapes that only a JSON file states."""
    return [
        (entry.kind, {key: value for key, value in entry.settings.items() if isinstance(value, str | int | float)})
        for entry in entries(stored.description)
        if entry.name
    ]


def _partners(named: Stored) -> Iterator[Stored]:
    suffixes = (".h5", ".hdf5") if named.is_json else (".json",)
    for path in sorted(named.path.parent.iterdir()):
        if path.suffix.lower() in suffixes and path.is_file():
            with suppress(InputError):
                if (other := read_stored(path)).is_json != named.is_json:
                    yield other


def _same_layers(one: Stored, other: Stored) -> bool:
    architecture, weights = (one, other) if one.is_json else (other, one)
    # A slash in a layer's name makes nested groups in the file.
    names = {entry.name for entry in entries(architecture.description)}
    return set(weights.layers) <= names | {name.partition("/")[0] for name in names}


def _stem(path: Path) -> str:
    return path.stem.removesuffix(".weights")
