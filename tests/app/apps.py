"""Exported bundles, and ways to run the programs in their deploy/."""

import functools
import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import export_sdk
from export_sdk.bundle.app import write_app
from export_sdk.bundle.manifest import read_manifest, write_manifest
from export_sdk.graph import protos
from export_sdk.graph.ir import Graph, constant, make_node, placeholder
from export_sdk.records import StatePair
from tests.feeds.helpers import noise, picture

FLOAT = np.dtype("float32")
INITIAL = np.array([[0.5, -0.25, 0.25, -0.5]], FLOAT)
NATIVE = {"precision": "w8a8", "io": "native"}
_FOLDER = tempfile.TemporaryDirectory()
# The packages that a board lacks cannot be imported. `setup` may change the script's module, which is `app`.
_LAUNCHER = """
import importlib.util, sys
from pathlib import Path
sys.modules.update(dict.fromkeys({absent!r}))
sys.dont_write_bytecode = True
spec = importlib.util.spec_from_file_location("run", sys.argv.pop(1))
app = importlib.util.module_from_spec(spec)
spec.loader.exec_module(app)
{setup}
sys.exit(app.main())
"""


def _export(graph, outputs, folder, **options):
    protos.write(graph, folder / "model.pb")
    result = export_sdk.export(folder / "model.pb", outputs=outputs, dlc=True, out_dir=folder / "bundle", **options)
    assert result.manifest.deploy, result.manifest.parity
    return result.bundle


@functools.cache
def image_bundle(**options):
    """Its samples are the pictures in ../photos."""
    folder = Path(tempfile.mkdtemp(dir=_FOLDER.name))
    weights = np.random.default_rng(0).normal(size=(3, 3, 3, 4)).astype(FLOAT)
    convolution = make_node("head/y", "Conv2D", ["x", "w"], T=FLOAT, strides=[1] * 4, padding="SAME")
    graph = Graph([placeholder("x", "float32", (1, 8, 6, 3)), constant("w", weights), convolution])
    for index in range(4):
        picture(folder / f"photos/{index}.png", noise(11, 17, 3, seed=index))
    steps = {"scale": 1 / 255, "mean": (0.4, 0.5, 0.6), "std": 0.25, "color": "bgr", "resize": "crop"}
    if "precision" in options:
        options["calibration"] = folder / "calibration"
        for index in range(24):
            picture(folder / f"calibration/{index}.png", noise(11, 17, 3, seed=10 + index))
    return _export(graph, ["head/y"], folder, samples=folder / "photos", **steps, **options)


@functools.cache
def pair_bundle(**options):
    """a/b is tanh(x + h) and a_b is x - h: two names that give the same name of a file."""
    nodes = [placeholder(name, "float32", (1, 4)) for name in ("x", "h")]
    nodes += [make_node("sum", "Add", ["x", "h"], T=FLOAT), make_node("a/b", "Tanh", ["sum"], T=FLOAT)]
    nodes.append(make_node("a_b", "Sub", ["x", "h"], T=FLOAT))
    folder = Path(tempfile.mkdtemp(dir=_FOLDER.name))
    options |= {"random_calibration": True} if "precision" in options else {}
    return _export(Graph(nodes), ["a/b", "a_b"], folder, inputs=["x", "h"], input_range=(-1, 1), **options)


def copied(bundle, parent):
    return shutil.copytree(bundle, parent / "my $bundle's é")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def rewrite(bundle, **changes):
    """As if the export had found these."""
    manifest = replace(read_manifest(bundle), **changes)
    write_app(bundle, manifest, manifest.deploy)
    write_manifest(bundle, manifest)


def stateful(parent, **options):
    """The pair's bundle with a/b fed back to h, and the expected outputs of calls in a row."""
    bundle, state = copied(pair_bundle(**options), parent), INITIAL
    np.save(bundle / "initial.npy", INITIAL)
    for index, file in enumerate(sorted(bundle.glob("samples/*_x.raw"))):
        x = np.fromfile(file, FLOAT)
        (x - state).tofile(bundle / f"expected/Result_{index}/a_b_0-2.raw")
        state = np.tanh(x + state)
        state.tofile(bundle / f"expected/Result_{index}/a_b_0.raw")
    rewrite(bundle, state=(StatePair("h", "a/b", "initial.npy"),))
    return bundle


def run_py(deploy, cwd, *arguments, setup="", absent=("PIL",)):
    code = _LAUNCHER.format(absent=["export_sdk", "tensorflow", "cv2", "onnx", *absent], setup=setup)
    argv = [sys.executable, "-c", code, deploy / "run.py", *arguments]
    return subprocess.run(argv, cwd=cwd, capture_output=True, encoding="utf-8", timeout=120)


def as_board(folder, chip):
    """The setup in which run.py takes this machine for a board, whose Linux gives this name for its chip."""
    (folder / "machine").write_text(chip + "\n")
    return f"app.ON_EMULATOR, app.CHIP_FILE = False, Path({str(folder / 'machine')!r})"


def imported(deploy):
    """For the functions that do not load Qualcomm's libraries."""
    spec = importlib.util.spec_from_file_location("run", deploy / "run.py")
    module = importlib.util.module_from_spec(spec)
    exec(compile((deploy / "run.py").read_bytes(), "run.py", "exec"), vars(module))
    return module


def raw_files(results):
    return {path.relative_to(results): path.read_bytes() for path in results.glob("Result_*/*.raw")}


def edit_record(results, **changes):
    (results / "run.json").write_text(json.dumps(json.loads((results / "run.json").read_text()) | changes))
