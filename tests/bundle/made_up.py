"""Bundles with made-up verdicts, for the tests of what stores and shows them; no model is run."""

import json
from dataclasses import replace

import numpy as np

from export_sdk.bundle.manifest import Manifest, SampleRecord, SourceRecord, write_manifest
from export_sdk.bundle.samples import write_samples
from export_sdk.feeds.samples import Samples
from export_sdk.parity.verdict import FLOAT_MARK, FP16_MARK, judge, skipped
from export_sdk.records import Change, Check, Decision, Endpoint, Finding, LayerParity, Slice

HOSTILE = "../<script>document.title='run'</script>\"$(x)\x1b[2J\n卷积"


def hop(name, error=0.0, mark=FLOAT_MARK, output="scores"):
    reference = np.sin(np.arange(40, dtype=np.float32))[None]
    return judge(name, [{output: reference}], [{output: reference * (1 + error)}], mark)


def manifest(**fields):
    defaults = {
        "status": "passed",
        "inputs": (Endpoint("image", "image:0", (1, 8, 8, 3), "float32"),),
        "outputs": (Endpoint("scores", "head:1", (1, 40), "float32"),),
        "parity": (hop("frozen"), hop("onnx", 1e-6), skipped("hexagon", "there is no emulator here")),
        "commands": {"convert": ["snpe-tensorflow-to-dlc", "--input_network", "model.pb"]},
        "samples": SampleRecord(2, True, ("#0", "#1")),
        "source": SourceRecord(kind="checkpoint", sha256="ab" * 32),
    }
    return Manifest(**defaults | fields)


def failed_manifest(name="block_300/conv", depth=500):
    """Has every part that a manifest can have."""
    layers = tuple(
        LayerParity(
            name if index == depth * 3 // 5 else f"block_{index}/conv",
            "Conv2D",
            index >= depth * 3 // 5,
            0.3 if index >= depth * 3 // 5 else 1e-4 * (1 + index / 20),
            40.0,
            0.3 if index == depth * 3 // 5 else 1e-4 * (1 + index % 7),
        )
        for index in range(depth)
    )
    quantization = {
        "precision": "auto",
        "samples": {
            "source": "split",
            "seed": 0,
            "calibration": ["a", "b", "c"],
            "held_out": ["a"],
            "judged": ["d"],
            "judged_indices": [1],
        },
        "methods": [{"name": "ranges", "choice": "minmax", "kept": True, "gain_db": None}],
        "layers": [
            {"name": layer.name, "op": layer.op, "precision": "w8a8" if index % 10 else "w8a16", "macs": 10**6}
            | {"sqnr_db": None, "harm_db": None}
            for index, layer in enumerate(layers)
        ],
        "mac_share": {"w8a8": 0.9, "w8a16": 0.1, "fp16": 0.0},
        "search": {"met": False, "timed_out": True, "steps": [], "obstacles": [name]},
        "rescaled": [],
        "overrides_sqnr_db": 20.0,
        "seconds": 1.0,
    }
    failed = replace(hop("hexagon", 0.3, FP16_MARK, name), first_divergence=name, layers=layers)
    return manifest(
        status="failed",
        outputs=(Endpoint(name, name, (1, None), "float32"),),
        parity=(hop("frozen"), skipped("onnx", "it was left out"), failed),
        findings=(
            Finding("info", None, "A remark."),
            Finding("blocker", name, "Too wide.", "Cut it.", "manual", (name,)),
        ),
        changes=(Change("batch_norm", "Batch norm uses its moving statistics.", (name,), True),),
        decisions=(Decision("outputs", name, name, (name,), f"only {name} meets the loss", f"--output {name}"),),
        checks=(Check("deterministic", "passed"),),
        pins={f"{name}:0": False, "keep:0": 1.0},
        preprocessing={"image": {"color": "bgr", "scale": 0.5, "mean": [1.0, 2.0, 3.0], "std": [1.0]}},
        slices={name: (Slice(name, 1, 0, 4),)},
        commands={"convert": ["snpe-tensorflow-to-dlc", "--out_node", name]},
        notes=(f"The output is {name}.",),
        quantization=quantization,
    )


def write_bundle(folder, record=None):
    record = record or manifest()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.pb").write_bytes(b"graph")
    pixels = np.random.default_rng(0).uniform(0, 100, (2, 1, 8, 8, 3)).astype(np.float32)
    samples = Samples.of({"image": image} for image in pixels)
    outputs = {endpoint.name: np.zeros((1, 40), np.float32) for endpoint in record.outputs}
    write_samples(folder, record.inputs, record.outputs, samples, lambda _: outputs)
    return write_manifest(folder, record)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")


def read_files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_manifest(bundle, change):
    document = json.loads((bundle / "manifest.json").read_bytes())
    change(document)
    (bundle / "manifest.json").write_text(json.dumps(document))
