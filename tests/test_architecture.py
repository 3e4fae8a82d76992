"""Imports go one way, and the public names stay."""

import ast
import inspect

import export_sdk
from tests.shared import ROOT

PACKAGE = ROOT / "export_sdk"
LAYERS = [
    {
        "version",
        "limits",
        "errors",
        "records",
        "config",
        "jsonable",
        "scratch",
        "chatter",
        "config_values",
        "config_file",
    },
    {"graph"},
    {"specs"},
    {"sources", "feeds"},
    {"reference", "runners"},
    {"parity"},
    {"qualcomm"},
    {"bundle"},
    {"report"},
    {"prepare"},
    {"frozen"},
    {"pipeline"},
    {"api"},
    {"cli", "__init__", "__main__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def upward(part, source):
    ours = [name.split(".")[1] for name in imports(source) if name.startswith("export_sdk.")]
    return [other for other in ours if RANK[other] > RANK[part]]


def modules():
    return {path.relative_to(PACKAGE): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}


def test_imports_go_one_way():
    assert upward("graph", "def late():\n    from export_sdk.bundle import manifest") == ["bundle"]
    found = {str(path): upward(path.parts[0].removesuffix(".py"), source) for path, source in modules().items()}
    assert not {path: names for path, names in found.items() if names}


def test_private_tensorflow_stays_in_one_module():
    private = [p.name for p, text in modules().items() if any(n.startswith("tensorflow.python") for n in imports(text))]
    assert private == ["tf_private.py"]


def test_the_public_names_load():
    calls = {name for name in export_sdk.__all__ if inspect.isfunction(getattr(export_sdk, name))}
    assert calls == {"check", "compare", "doctor", "export", "inspect", "run", "verify"}
