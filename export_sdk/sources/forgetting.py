"""Undoes what one model's code did to the process, so that the next is built as it would be alone."""

import json
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from export_sdk.sources.user_code import FILE_MODULE

_KERAS_PACKAGES = ("keras", "tf_keras")
# Each has a getter of this name in `keras.backend`, and a setter with `set_` before it.
_KERAS_DEFAULTS = {"floatx": "float32", "epsilon": 1e-7, "image_data_format": "channels_last"}
_POLICY = "policy"
_LAYER_COUNTS = "object_name_uids"


@contextmanager
def forgotten_afterwards() -> Iterator[None]:
    """The next model gets none of this one's modules, flags or Keras objects, for it may have namesakes."""
    modules, search_path, environment = set(sys.modules), list(sys.path), dict(os.environ)
    registered = {name: dict(keras.utils.get_custom_objects()) for name, keras in _keras_packages().items()}
    settings = {name: _keras_settings(keras) for name, keras in _keras_packages().items()}
    try:
        with _layers_numbered_afresh():
            yield
    finally:
        sys.path[:] = search_path
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        own = _own_packages(sys.modules.keys() - modules) | {FILE_MODULE}
        for name, keras in _keras_packages().items():
            _forget_objects(keras.utils.get_custom_objects(), own, registered.get(name, {}))
            _restore_settings(keras, settings.get(name) or _settings_at_import())
        _forget_flags(own)
        _forget_gradients(own)
        for name in [name for name in sys.modules if _package_of(name) in own]:
            del sys.modules[name]


@contextmanager
def _layers_numbered_afresh() -> Iterator[None]:
    """Keras 3 counts its layers by the process, and their numbers enter the names of a builder's outputs."""

    def swap(counts: Any) -> Any:
        if (state := sys.modules.get("keras.src.backend.common.global_state")) is None:
            return None
        earlier = state.get_global_attribute(_LAYER_COUNTS)
        state.set_global_attribute(_LAYER_COUNTS, counts)
        return earlier

    earlier = swap(None)
    try:
        yield
    finally:
        swap(earlier)


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _own_packages(new_modules: Set[str]) -> set[str]:
    """Those that are not installed. Native code cannot be imported twice, so a package with any stays."""
    folders = _installation_folders()
    specs = {name: spec for name in new_modules if (spec := getattr(sys.modules[name], "__spec__", None))}
    native = {_package_of(name) for name, spec in specs.items() if isinstance(spec.loader, ExtensionFileLoader)}

    def lies_outside(spec: Any) -> bool:
        places = spec.submodule_search_locations or ([spec.origin] if spec.has_location else [])
        return any(folders.isdisjoint(Path(place).resolve().parents) for place in places)

    return {name for name, spec in specs.items() if "." not in name and lies_outside(spec)} - native - {"export_sdk"}


def _installation_folders() -> set[Path]:
    """Not all of sys.path, which also has the user's project, with the models' folders below it."""
    with_wheels = [folder for folder in sys.path if any(Path(folder).glob("*.dist-info"))]
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), *with_wheels]
    return {Path(folder).resolve() for folder in folders} - {Path.cwd().resolve()}


def _forget_flags(own: Set[str]) -> None:
    """absl ignores a second definition from a module of the same name, and keeps the first one's default."""
    if flags := getattr(sys.modules.get("absl.flags"), "FLAGS", None):
        defined = [
            one for module, some in flags.flags_by_module_dict().items() if _package_of(module) in own for one in some
        ]
        flags.remove_flag_values([name for name in flags if flags[name] in defined])


def _forget_gradients(own: Set[str]) -> None:
    """TensorFlow refuses a second gradient of one name, even when the same file is imported for another checkpoint."""
    if "tensorflow" in sys.modules:
        from export_sdk.graph.tf_private import registered_gradients

        registry = registered_gradients()
        for name, entry in list(registry.items()):
            if _is_of(entry["type"], own):
                del registry[name]


def _is_of(item: object, own: Set[str]) -> bool:
    return _package_of(str(getattr(item, "__module__", ""))) in own


def _keras_packages() -> dict[str, ModuleType]:
    return {name: sys.modules[name] for name in _KERAS_PACKAGES if name in sys.modules}


def _forget_objects(registry: dict[str, Any], own: Set[str], earlier: dict[str, Any]) -> None:
    for key, item in list(registry.items()):
        if _is_of(item, own):
            del registry[key]
    registry.update(earlier)


def _keras_settings(keras: ModuleType) -> dict[str, Any]:
    settings = {name: getattr(keras.backend, name)() for name in _KERAS_DEFAULTS}
    return settings | {_POLICY: keras.mixed_precision.global_policy().name}


def _settings_at_import() -> dict[str, Any]:
    """For a Keras that the model's code was the first to import."""
    settings = dict(_KERAS_DEFAULTS)
    with suppress(OSError, ValueError, TypeError, RuntimeError):
        folder = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
        settings |= json.loads((folder / "keras.json").read_bytes())
    return settings | {_POLICY: settings["floatx"]}


def _restore_settings(keras: ModuleType, settings: dict[str, Any]) -> None:
    for name in _KERAS_DEFAULTS:
        getattr(keras.backend, f"set_{name}")(settings[name])
    if keras.mixed_precision.global_policy().name != settings[_POLICY]:
        # After disable_v2_behavior(), Keras 2 has no policy and takes none.
        with suppress(ValueError):
            keras.mixed_precision.set_global_policy(settings[_POLICY])
