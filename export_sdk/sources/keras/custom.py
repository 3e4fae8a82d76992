"""The classes and functions that a Keras file names, and where each comes from."""

import importlib
import importlib.util
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from export_sdk.errors import InputError, listed, one_line
from export_sdk.sources.keras.description import Entry, as_entry, entries

_NAMESPACES = ("layers", "models", "activations", "initializers", "regularizers", "constraints", "mixed_precision")
ACTIVATIONS = ("activation", "recurrent_activation")
# Keras writes these, and has no public name for them.
_UNLISTED = (
    *("Functional", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer", "InstanceProperty", "InstanceMethod"),
    *("ClassMethod", "AddLoss", "AddMetric", "TensorShape", "TypeSpec", "CompositeTensor", "silu"),
)


class Objects:
    """`given` are the user's own objects by name, and `keras` is the Keras that loads the file."""

    def __init__(self, keras: ModuleType, module: ModuleType | None) -> None:
        self.keras = keras
        public = {name: item for name, item in vars(module).items() if not name.startswith("_")} if module else {}
        # What the module imports from the other Keras must not take the place of this one's layers.
        self.given = {name: item for name, item in public.items() if _package(item) != self._other}

    @property
    def _other(self) -> str:
        return "keras" if self.keras.__name__ == "tf_keras" else "tf_keras"

    def supplied(self, key: str) -> Any:
        """What the user gave or registered under this name, with or without the package in "package>name"."""
        for name in (key, key.rpartition(">")[2]):
            if name in self.given:
                return self.given[name]
        return self.keras.utils.get_registered_object(key)

    def is_built_in(self, symbol: str) -> bool:
        return symbol in _UNLISTED or any(hasattr(getattr(self.keras, space), symbol) for space in _NAMESPACES)

    def is_own(self, entry: Entry) -> bool:
        """Whether Keras itself has the code for it."""
        if entry.foreign_module or ">" in entry.key or self.supplied(entry.key):
            return False
        return entry.fields.get("module") not in (None, "builtins") or self.is_built_in(entry.symbol)

    def bind(self, description: Any) -> None:
        """Points the entries at the supplied objects, so that Keras imports no module for them."""
        for entry in entries(description):
            if found := self.supplied(entry.key):
                self._check_keras(entry.symbol, found)
                self.given[entry.key] = found
                if entry.foreign_module:
                    entry.fields.update(module=None, registered_name=entry.key)
            if self._other == "keras":
                self._name_activations(entry)

    def _name_activations(self, layer: Entry) -> None:
        """Keras 2 writes a function into an .h5 file in a form that it cannot read."""
        for key in ACTIVATIONS:
            inner = as_entry(layer.settings.get(key))
            if inner and inner.kind == "function" and (function := self.supplied(inner.key)):
                self.given[inner.symbol], layer.settings[key] = function, inner.symbol

    def import_named(self, description: Any) -> None:
        """Takes objects from the modules that the file names. That runs them."""
        modules: dict[str, ModuleType] = {}
        for entry in entries(description):
            if (name := entry.foreign_module) and is_installed(name) and not self.supplied(entry.key):
                modules[name] = import_module(name, entry.symbol)
                if found := getattr(modules[name], entry.symbol, None):
                    self.given[entry.key] = found
        # Keras 2 does not record the module of a function.
        for symbol in self.missing(description):
            fitting = {
                getattr(module, symbol) for module in modules.values() if callable(getattr(module, symbol, None))
            }
            if len(fitting) == 1:
                self.given[symbol] = fitting.pop()

    def missing(self, description: Any) -> list[str]:
        names = (name for entry in entries(description) for name in self._missing_in(entry))
        return list(dict.fromkeys(names))

    def _missing_in(self, entry: Entry) -> Iterator[str]:
        if entry.kind.startswith("__"):
            return
        if not self.supplied(entry.key) and not self.is_own(entry):
            yield entry.symbol
        elif self.is_own(entry):
            keys = list(ACTIVATIONS)
            keys += ["function"] if entry.settings.get("function_type") == "function" else []
            named = [name for key in keys if isinstance(name := entry.settings.get(key), str)]
            yield from (name for name in named if not self.supplied(name) and not self.is_built_in(name))

    def _check_keras(self, symbol: str, found: Any) -> None:
        bases = getattr(found, "__mro__", ())
        if any(_package(base) == self._other and base.__name__ == "Layer" for base in bases):
            needed = self.keras.__name__
            cause = f"The layer {symbol!r} is built on {self._other}, but this file is loaded by {needed}."
            raise InputError(cause, f"In its code, import from {needed} in place of {self._other} or tf.keras.")


def import_module(name: str, symbol: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except Exception as error:
        cause = f"The module {name!r} cannot be imported: {type(error).__name__}: {one_line(error)}"
        raise InputError(cause, f"Mend it, or define {symbol!r} with --custom-objects.") from error


def _package(item: Any) -> str:
    return str(getattr(item, "__module__", "")).partition(".")[0]


def is_installed(module: str) -> bool:
    """Runs nothing. `__main__` was the script that trained the model, and is now another."""
    package = module.partition(".")[0]
    try:
        return package != "__main__" and importlib.util.find_spec(package) is not None
    except ValueError:
        return False


def missing_text(names: list[str]) -> str:
    return f"It uses {listed(names, len(names))}, which Keras does not have."
