"""Imports the Python that the user names or trusts."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from export_sdk.errors import InputError, one_line

_FILE_MODULE = "export_sdk_user_code"
_KERAS_PACKAGES = ("keras", "tf_keras")


@contextmanager
def importable(*folders: Path) -> Iterator[None]:
    names = [str(folder) for folder in folders]
    sys.path[:0] = names
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for name in names:
            sys.path.remove(name)


@contextmanager
def imported(source: str, option: str) -> Iterator[ModuleType]:
    """A module or a .py file, with its own folder importable while this lasts. `option` is what named it."""
    with importable(Path(source).resolve().parent if source.endswith(".py") else Path.cwd()):
        try:
            module = _from_file(source) if source.endswith(".py") else importlib.import_module(source)
        except Exception as error:
            cause = f"{option} cannot be imported: {type(error).__name__}: {one_line(error)}"
            raise InputError(cause, "Give a .py file, or a module that imports from the working directory.") from error
        yield module


@contextmanager
def forgotten_afterwards() -> Iterator[None]:
    """The next model gets none of this one's modules, nor what they registered with Keras: it may have namesakes."""
    modules, search_path = set(sys.modules), list(sys.path)
    registered = {package: dict(registry) for package, registry in _keras_registries().items()}
    try:
        yield
    finally:
        sys.path[:] = search_path
        libraries = {Path(folder).resolve() for folder in search_path} - {Path.cwd().resolve()}
        new = sys.modules.keys() - modules - {"export_sdk"}
        own = {name for name in new if "." not in name and _lies_outside(sys.modules[name], libraries)} | {_FILE_MODULE}
        for package, registry in _keras_registries().items():
            for key, item in list(registry.items()):
                if str(getattr(item, "__module__", "")).partition(".")[0] in own:
                    del registry[key]
            registry.update(registered.get(package, {}))
        for name in [name for name in sys.modules if name.partition(".")[0] in own]:
            del sys.modules[name]


def _keras_registries() -> dict[str, dict[str, Any]]:
    return {name: sys.modules[name].utils.get_custom_objects() for name in _KERAS_PACKAGES if name in sys.modules}


def _lies_outside(module: ModuleType | None, folders: Set[Path]) -> bool:
    """Native code cannot be imported twice, so a package that lies anywhere below these folders counts as in them."""
    spec = getattr(module, "__spec__", None)
    if spec is None:
        return False
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location else [])
    return any(folders.isdisjoint(Path(place).resolve().parents) for place in places)


def _from_file(source: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_FILE_MODULE, source)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
