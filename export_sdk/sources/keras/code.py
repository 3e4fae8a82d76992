"""The code in a Keras config: finds it, and puts the user's functions in the place of Lambda layers'."""

import base64
import inspect
import keyword
import marshal
import re
import types
from collections.abc import Iterator
from typing import Any

from export_sdk.sources.keras.bytecode import other_python
from export_sdk.sources.keras.custom import Objects
from export_sdk.sources.keras.description import Entry, as_entry, entries

_CODE_CLASSES = ("__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
_PURE_FUNCTIONS = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|image|signal|dtypes|bitwise|quantization|__operators__)\.)?\w+"
)
_IMPURE_WORDS = re.compile(r"py_func|numpy_function|file|load|print|save|restore|Session", re.IGNORECASE)
_PARTS = ("function", "mask", "output_shape")
_NUMBERED = "numbered_name"


def lambdas(description: Any) -> list[Entry]:
    return [entry for entry in entries(description) if entry.kind == "Lambda"]


def function_name(layer: Entry, part: str = "function") -> str:
    """The layer's name as Python can spell it: the first Lambda of a model is called `lambda`."""
    own = layer.fields.get(_NUMBERED, layer.name)
    name = re.sub(r"\W|^(?=\d)", "_", str(own) if part == "function" else f"{own}_{part}")
    return name + "_" if keyword.iskeyword(name) else name


def number_lambdas(description: Any) -> None:
    """Nested models may each have a Lambda of one name. A later one with other code becomes `NAME_no2`, and so on."""
    seen: dict[str, list[Any]] = {}
    for layer in lambdas(description):
        functions, function = seen.setdefault(function_name(layer), []), layer.settings.get("function")
        if function not in functions:
            functions.append(function)
        if position := functions.index(function):
            layer.fields[_NUMBERED] = f"{layer.name}_no{position + 1}"


def replace_lambdas(description: Any, objects: Objects) -> list[str]:
    """Returns the names of the layers whose code was replaced."""
    replaced = []
    for layer in lambdas(description):
        settings = layer.settings
        for part in ("function", "mask"):
            name = function_name(layer, part)
            if callable(function := objects.given.get(name)):
                if "function_type" in settings:
                    settings.update({part: name, f"{part}_type": "function"})
                else:
                    settings[part] = _reference(name)
                if part == "function":
                    settings["arguments"] = _taken_by(function, settings.get("arguments") or {})
                    replaced.append(layer.name)
        # Tracing finds the shape, so the function for it is not needed.
        is_function = settings.get("output_shape_type") in ("lambda", "function") or _bytecode(layer, "output_shape")
        if is_function and (layer.name in replaced or "function_type" in settings):
            settings.pop("output_shape", None)
            settings.update({"output_shape": None, "output_shape_type": "raw"} if "function_type" in settings else {})
    return replaced


def give_lambdas_their_globals(description: Any, objects: Objects) -> None:
    """For trusted bytecode of this Python. Keras 3 would run it without `tf`, `keras` or the custom objects."""
    import numpy as np
    import tensorflow as tf

    known = {"tf": tf, "np": np, "keras": objects.keras, "ops": objects.keras.ops} | objects.given
    for layer in lambdas(description):
        stored = as_entry(layer.settings.get("function"))
        if stored and (encoded := _bytecode(layer, "function")):
            defaults, closure = (
                objects.keras.saving.deserialize_keras_object(stored.settings.get(key), safe_mode=False) or ()
                for key in ("defaults", "closure")
            )
            compiled, cells = marshal.loads(base64.b64decode(encoded)), tuple(map(types.CellType, closure))
            function = types.FunctionType(compiled, known, None, tuple(defaults), cells)
            # Two nested models may each have a layer of this name.
            name = f"lambda>{len(objects.given)}"
            objects.given[name], layer.settings["function"] = function, _reference(name)


def _reference(name: str) -> dict[str, Any]:
    return {"class_name": "function", "config": name, "registered_name": name, "module": None}


def _taken_by(function: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in arguments.items() if takes_any or name in parameters}


def _bytecode(layer: Entry, part: str) -> str | None:
    stored = layer.settings.get(part)
    if entry := as_entry(stored):
        if entry.kind == "__lambda__":
            stored = entry.settings.get("code") or entry.settings.get("value")
        elif entry.kind == "__tuple__":
            stored = entry.fields.get("items") or entry.settings.get("value")
        else:
            return None
    elif not isinstance(stored, list) and layer.settings.get(f"{part}_type") != "lambda":
        return None
    code = stored[0] if isinstance(stored, list) and stored else stored
    return code if isinstance(code, str) else None


def foreign_bytecode(description: Any) -> dict[str, str]:
    """The Python that wrote each piece that this one cannot run, by the name of the function that would replace it."""
    return {
        function_name(layer, "mask" if part == "mask" else "function"): python
        for layer in lambdas(description)
        for part in _PARTS
        if (code := _bytecode(layer, part)) and (python := other_python(code))
    }


def embedded_code(description: Any, objects: Objects) -> Iterator[str]:
    """The layers that carry bytecode, import a foreign module or call a TensorFlow function with side effects."""
    for entry in entries(description):
        if _is_code(entry, objects):
            yield f"{entry.kind} layer {entry.fields.get(_NUMBERED, entry.name)}".strip()
        elif entry.foreign_module:
            yield f"{entry.symbol} from the module {entry.foreign_module}"


def _is_code(entry: Entry, objects: Objects) -> bool:
    function = str(entry.settings.get("function"))
    if entry.kind == "Lambda":
        named = inner.key if (inner := as_entry(entry.settings.get("function"))) else function
        is_marked = any(entry.settings.get(f"{part}_type") == "lambda" for part in _PARTS)
        return is_marked or not objects.supplied(named) or any(_bytecode(entry, part) for part in _PARTS)
    if entry.kind == "TensorFlowOpLayer":
        return bool(re.search("PyFunc|File|Save|Restore|Debug|Print", str(entry.settings.get("node_def"))))
    if entry.kind in ("TFOpLambda", "SlicingOpLambda"):
        return not _PURE_FUNCTIONS.fullmatch(function) or bool(_IMPURE_WORDS.search(function))
    return entry.kind in _CODE_CLASSES
