"""Imports the Python that the user names or trusts."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType

from export_sdk.errors import InputError, one_line

FILE_MODULE = "export_sdk_user_code"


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
    folder = Path(source).resolve().parent if source.endswith(".py") else Path.cwd()
    # A script may move to its own folder, and the other options' paths start at this one.
    with importable(folder), chdir(Path.cwd()):
        try:
            module = _from_file(source) if source.endswith(".py") else importlib.import_module(source)
        except Exception as error:
            cause = f"{option} cannot be imported: {type(error).__name__}: {one_line(error)}"
            raise InputError(cause, "Give a .py file, or a module that imports from the working directory.") from error
        yield module


def _from_file(source: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(FILE_MODULE, source)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
