"""Keras files: `.keras`, `.h5`, and weights with a JSON architecture. Keras gets a config that was searched first."""

import importlib
import json
import shutil
import sys
import zipfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from export_sdk.errors import InputError, listed, one_line
from export_sdk.options.config import SourceOptions
from export_sdk.sources.keras import code, known, namesakes, releases
from export_sdk.sources.keras.custom import Objects, is_installed, missing_text
from export_sdk.sources.keras.description import entries, reason_of
from export_sdk.sources.keras.order import require_same_order
from export_sdk.sources.keras.pairs import whole_model
from export_sdk.sources.keras.stored import Stored
from export_sdk.sources.keras.training_only import drop_training_only
from export_sdk.sources.mixed_precision import in_float32
from export_sdk.sources.model import Model
from export_sdk.sources.user_code import importable, imported
from export_sdk.system.scratch import scratch_folder


def load_keras_file(path: Path, config: SourceOptions) -> Model:
    stored, notes = whole_model(path, config.graph)
    releases.refuse_theano(stored)
    releases.keep_old_defaults(stored.description)
    is_mixed = releases.drop_mixed_precision(stored.description)

    from export_sdk.graph.tf_private import eager_mode
    from export_sdk.sources.keras.models import from_keras_model

    source = config.custom_objects
    with eager_mode(), imported(source, f"--custom-objects {source}") if source else nullcontext() as module:
        objects = Objects(importlib.import_module("tf_keras" if stored.release < (3,) else "keras"), module)
        notes += _make_loadable(stored, objects, config.trust_code)
        keras_model = _load(stored, objects, config.trust_code)
        try:
            model = from_keras_model(keras_model, "keras_v3" if stored.is_zip else "keras_h5", config)
        except InputError as error:
            raise InputError(error.cause, _lambda_fix(stored, objects) or error.fix) from error
    files = tuple(filter(None, (stored.path, stored.architecture)))
    model = replace(model, path=path, files=files, tensorflow_version=f"Keras {stored.version or 2}")
    return in_float32(replace(model, notes=(*model.notes, *notes)), is_mixed)


def _make_loadable(stored: Stored, objects: Objects, trust_code: bool) -> list[str]:
    """Changes the description in place, and returns notes. What is left in it is the user's, Keras's or trusted."""
    description = stored.description
    if stored.release < (3,):
        from export_sdk.sources.keras.cudnn import PLAIN_LAYERS

        objects.given = PLAIN_LAYERS | objects.given
    else:
        known.give_operations(description, objects)
        known.give_activations(description, objects)
    notes = namesakes.prefer_given_activations(stored, objects)
    code.number_lambdas(description)
    replaced = code.replace_lambdas(description, objects)
    drop_training_only(description, objects)
    if trust_code:
        known.give_tfmot(description, objects)
    with importable(Path.cwd(), stored.path.resolve().parent):
        namesakes.tell_classes_apart(stored, objects, trust_code)
        if trust_code:
            objects.import_named(description)
        objects.bind(description)
        modules = {entry.foreign_module for entry in entries(description)} - {None}
        absent = sorted(str(module) for module in modules if not is_installed(str(module)))
    if absent or code.foreign_bytecode(description) or (modules and trust_code):
        raise _needs_code(stored, objects, absent)
    if not trust_code and (found := sorted(set(code.embedded_code(description, objects)))):
        causes = [f"{stored.path} holds code that loading would run: {listed(found)}."]
        causes += [missing_text(missing)] if (missing := objects.missing(description)) else []
        fix = "If you trust where it came from, add --trust-code; or give your own code with --custom-objects."
        raise InputError(" ".join(causes), fix)
    namesakes.refuse_lookalikes(stored, objects)
    if replaced:
        notes.append(f"--custom-objects gives the code of the Lambda layers {listed(replaced)}.")
    return notes


def _needs_code(stored: Stored, objects: Objects, absent_modules: list[str]) -> InputError:
    causes, wanted = [f"{stored.path} needs code that is not here."], []
    if missing := objects.missing(stored.description):
        causes.append(missing_text(missing))
        wanted.append(f"defines or imports those, built on {objects.keras.__name__}")
    if absent_modules:
        causes.append(f"They were in {listed(absent_modules)}, which cannot be imported.")
    if foreign := code.foreign_bytecode(stored.description):
        here = f"Python {sys.version_info.major}.{sys.version_info.minor}"
        causes.append(f"Its Lambda layers hold bytecode of {min(foreign.values())}, which {here} cannot run.")
        wanted.append(f"has a function that does the same for each, named {listed(list(foreign), len(foreign))}")
    fix = f"Add --custom-objects FILE.py, with a file that {', and '.join(wanted)}."
    return InputError(" ".join(causes), known.TFMOT_FIX if known.is_of_tfmot(missing) else fix)


def _load(stored: Stored, objects: Objects, trust_code: bool) -> Any:
    try:
        if trust_code and stored.release >= (3,):
            code.give_lambdas_their_globals(stored.description, objects)
        with scratch_folder() as folder, objects.keras.utils.custom_object_scope(objects.given):
            if stored.architecture:
                return _from_architecture(stored, objects, trust_code, folder)
            copy = _rewritten(stored, folder)
            model = objects.keras.models.load_model(str(copy), objects.given, compile=False, safe_mode=not trust_code)
            if not stored.is_zip:
                require_same_order(model, stored)
            return model
    except InputError:
        raise
    except Exception as error:
        if objects.missing(stored.description):
            raise _needs_code(stored, objects, []) from error
        cause = f"Keras cannot load {stored.path.name}, written by Keras {stored.version or 2}: "
        raise InputError(cause + reason_of(error), _fix(stored, objects)) from error


def _from_architecture(stored: Stored, objects: Objects, trust_code: bool, folder: Path) -> Any:
    keras = objects.keras
    if stored.release < (3,):
        model = keras.models.model_from_json(json.dumps(stored.description), objects.given)
    else:
        model = keras.saving.deserialize_keras_object(stored.description, objects.given, safe_mode=not trust_code)
    require_same_order(model, stored)
    # Keras chooses its reader by the extension.
    name = "weights.h5" if stored.arrays is None else "model.weights.h5"
    try:
        model.load_weights(str(shutil.copyfile(stored.path, folder / name)))
        if (stored.arrays or 0) > len(model.variables):
            raise ValueError(f"it has {stored.arrays} weights, and the model {len(model.variables)}")
    except Exception as error:
        cause = f"{stored.path.name} does not fit the architecture: {one_line(error)}"
        raise InputError(cause, "Name the two files of one model, the second with --graph.") from error
    return model


def _lambda_fix(stored: Stored, objects: Objects) -> str | None:
    layers = code.lambdas(stored.description)
    if names := [name for layer in layers if (name := code.function_name(layer)) not in objects.given]:
        return (
            f"If a Lambda fails, give --custom-objects FILE.py the names that it uses, or a function: {listed(names)}."
        )
    return None


def _fix(stored: Stored, objects: Objects) -> str:
    if stored.release[:1] == (1,):
        return releases.RESAVE
    if fix := _lambda_fix(stored, objects):
        return fix
    if any(objects.supplied(entry.key) for entry in entries(stored.description)):
        return "Check that the custom objects take the stored arguments, and make the stored weights."
    return "If the Keras that wrote it loads it, save it as a SavedModel there; if not, copy it again."


def _rewritten(stored: Stored, folder: Path) -> Path:
    """A copy with the description as it is now, and with the extension by which Keras chooses its reader."""
    text = json.dumps(stored.description)
    if not stored.is_zip:
        copy = Path(shutil.copyfile(stored.path, folder / "model.h5"))
        with h5py.File(copy, "r+") as file:
            file.attrs["model_config"] = text
        return copy
    with zipfile.ZipFile(stored.path) as archive, zipfile.ZipFile(folder / "model.keras", "w") as other:
        for name in archive.namelist():
            other.writestr(name, text if name == "config.json" else archive.read(name))
    return folder / "model.keras"
