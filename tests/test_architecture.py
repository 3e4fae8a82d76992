"""Imports go one way, and the public names stay."""

import ast
import graphlib
import inspect
import re

import pytest

import export_sdk
from export_sdk.bundle import layout
from tests.shared import ROOT

PACKAGE = ROOT / "export_sdk"
LAYERS = [
    {"version", "limits", "errors", "records", "bundle.layout"},
    {"system"},
    {"graph"},
    {"options"},
    {"sources"},
    {"training"},
    {"feeds"},
    {"runners"},
    {"parity"},
    {"lowering"},
    {"quantize"},
    {"qualcomm"},
    {"bundle"},
    {"report"},
    {"pipeline"},
    {"inspection"},
    {"api"},
    {"cli", "__init__", "__main__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")
}


def imports(source):
    """Also the modules that are named in a string, as one that is started as a child process is."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (name for alias in node.names for name in (node.module, f"{node.module}.{alias.name}"))
        elif isinstance(node, ast.Constant) and re.fullmatch(r"export_sdk(\.\w+)+", str(node.value)):
            yield node.value


def ours(source):
    return {name.removeprefix("export_sdk.") for name in imports(source) if name.startswith("export_sdk.")} & set(
        MODULES
    )


def rank(module):
    return RANK[module] if module in RANK else RANK[module.partition(".")[0]]


def upward(module, source):
    return [other for other in ours(source) if rank(other) > rank(module)]


def import_order(modules):
    return list(graphlib.TopologicalSorter({name: ours(source) for name, source in modules.items()}).static_order())


def test_imports_go_one_way():
    assert upward("graph.ir", "def late():\n    from export_sdk.bundle import manifest") == ["bundle.manifest"]
    assert upward("runners.onnx", 'run(["-m", "export_sdk.qualcomm.native.worker"])') == ["qualcomm.native.worker"]
    assert not {name: found for name, source in MODULES.items() if (found := upward(name, source))}


def test_no_module_leads_back_to_itself():
    assert set(import_order(MODULES)) == set(MODULES)
    with pytest.raises(graphlib.CycleError):
        import_order(MODULES | {"qualcomm.native.worker": "from export_sdk.qualcomm.native.client import Worker"})


def test_only_the_layout_spells_the_name_of_a_bundles_file():
    names = {value for key, value in vars(layout).items() if key.isupper() and "." in value}
    spelling = {
        module
        for module, source in MODULES.items()
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Constant) and node.value in names
    }
    assert spelling == {"bundle.layout"}


def test_private_tensorflow_stays_in_one_module():
    private = [name for name, text in MODULES.items() if any(n.startswith("tensorflow.python") for n in imports(text))]
    assert private == ["graph.tf_private"]


def test_the_public_names_load():
    calls = {name for name in export_sdk.__all__ if inspect.isfunction(getattr(export_sdk, name))}
    assert calls == {"batch", "check", "compare", "doctor", "export", "export_for_chips", "inspect", "run", "verify"}
