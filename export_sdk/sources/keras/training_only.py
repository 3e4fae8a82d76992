"""Takes out of a Keras config what matters only in training, so that it needs no code and no trust."""

from typing import Any

from export_sdk.errors import InputError
from export_sdk.sources.keras.custom import Objects
from export_sdk.sources.keras.description import Entry, as_entry, entries

_ROLES = ("regularizer", "constraint", "initializer")


class _Absent:
    """A constraint that was not given. Only the optimiser calls one, unless a custom layer does so itself."""

    def __init__(self, name: str) -> None:
        self.name = name

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "_Absent":
        return cls(**config)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name}

    def __call__(self, weight: Any) -> Any:
        raise InputError(f"A layer applies the constraint {self.name!r} itself, so --custom-objects must define it.")


def drop_training_only(description: Any, objects: Objects) -> None:
    objects.given["AbsentConstraint"] = _Absent
    for entry in entries(description):
        entry.fields.pop("compile_config", None)
        is_own = objects.is_own(entry)
        for key, value in entry.settings.items():
            role = key.rpartition("_")[2]
            if role not in _ROLES or not value:
                continue
            inner = as_entry(value)
            # A custom layer may have other uses for them, so it keeps those that can be had.
            if is_own or (inner and not objects.is_own(inner) and not objects.supplied(inner.key)):
                entry.settings[key] = _stand_in(role, None if is_own else inner)


def _stand_in(role: str, of_custom_layer: Entry | None) -> Any:
    if role == "initializer":
        # NaN shows wherever it is used for more than a weight that the file then fills.
        return {"class_name": "Constant", "config": {"value": float("nan")}} if of_custom_layer else "zeros"
    if role == "constraint" and of_custom_layer:
        name = "AbsentConstraint"
        return {"class_name": name, "registered_name": name, "config": {"name": of_custom_layer.symbol}}
    return None
