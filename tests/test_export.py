import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.graph import protos
from export_sdk.graph.passes import order
from export_sdk.graph.passes.base import Rewrite
from export_sdk.parity import proofs
from export_sdk.sources.reference import reference_sample
from tests.building import (
    checkpoint,
    graph_of,
    old_dropout,
    weight,
)
from tests.shared import ROOT


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return export_sdk.export(
        inputs=["input0:6,6,3"], outputs=["add"], out_dir=tmp_path_factory.mktemp("out"), dlc=False
    )


def test_the_reference_model_gives_its_number_in_plain_tensorflow(reference):
    graph_def = tf.GraphDef.FromString((reference.bundle / "model.pb").read_bytes())
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(graph_def, name="")
        np.testing.assert_allclose(
            session.run("add:0", {"input0:0": reference_sample()}), np.full((1, 10), 13562.22), 1e-6
        )
    assert sorted(node.op for node in graph_def.node) == [
        "Add",
        *["Const"] * 4,
        "Conv2D",
        "MatMul",
        "Placeholder",
        "Reshape",
    ]


def test_the_reference_bundle(reference):
    info = "[input tensor]: input0:0\n[input shape]: (1, 6, 6, 3)\n[output tensor]: add:0\n[output shape]: (1, 10)\n"
    assert (reference.bundle / "model.pb.info").read_text() == info
    saved = [file.name for file in (reference.bundle / "checkpoint").iterdir()]
    assert "model.ckpt-200.meta" in saved and any("tfevents" in name for name in saved)
    assert [(hop.name, hop.status) for hop in reference.manifest.parity] == [
        ("frozen", "passed"),
        ("onnx", "skipped"),
        ("hexagon", "skipped"),
    ]


def test_the_frozen_hop_judges_the_file_and_names_the_corrupted_layer(reference, tmp_path, monkeypatch):
    write = protos.write

    def corrupting(graph, path):
        graph = graph.copy()
        graph.put(graph["fc_weight"].but(value=graph["fc_weight"].value * np.float32(1.001)))
        write(graph, path)

    monkeypatch.setattr(protos, "write", corrupting)
    result = export_sdk.export(reference.bundle / "checkpoint", out_dir=tmp_path)
    hop = result.manifest.parity[0]
    assert (result.passed, hop.status, hop.first_divergence) == (False, "failed", "MatMul")
    assert not (tmp_path / "model.dlc").exists()


def test_a_wrong_pass_cannot_hide_in_the_reference(reference, tmp_path, monkeypatch):
    def wrong(graph, context):
        graph = graph.copy()
        return Rewrite(graph, [graph.put(graph["add"].but(op="Mul"))])

    monkeypatch.setattr(order, "PASSES", (("scales", "", wrong),))
    assert not export_sdk.export(reference.bundle / "checkpoint", out_dir=tmp_path, dlc=False).passed


def checks_of(tmp_path, build, batch, **options):
    path = checkpoint(tmp_path / "model", lambda x: build(old_dropout(x * weight("w", 4), 0.5)), (batch, 4))
    manifest = export_sdk.export(path, out_dir=tmp_path / "out", dlc=False, **options).manifest
    return manifest.status, [check.status for check in manifest.checks]


@pytest.mark.parametrize("batch", [None, 3])
def test_samples_that_mix_fail_the_proof_after_a_change_of_meaning(tmp_path, batch):
    assert checks_of(tmp_path, tf.tanh, batch) == ("passed", ["passed", "passed"])
    mixed = checks_of(tmp_path, lambda y: y - tf.reduce_mean(y, 0) / 2, batch, inputs="x:1,4")
    assert mixed == ("failed", ["passed", "failed"])


def test_a_result_that_varies_is_not_deterministic():
    results = iter([{"y": np.array([1.0])}, {"y": np.array([1.1])}])
    assert proofs.deterministic(lambda: next(results)).status == "failed"


def test_constant_and_saturated_outputs_get_a_warning():
    samples = [
        {"flat": np.array([3.0]), "hard": np.eye(2)[at], "fine": np.array([1e-11 * (at + 1)])} for at in range(2)
    ]
    constant, saturated = proofs.weak_outputs(samples)
    assert "'flat' is constant" in constant.message and "'hard' is saturated" in saturated.message


def test_a_size_that_depends_on_the_data_is_null(tmp_path):
    protos.write(graph_of(lambda x: tf.where(x > 0), (1, 9)), tmp_path / "model.pb")
    result = export_sdk.export(tmp_path / "model.pb", out_dir=tmp_path / "out")
    assert result.passed and json.loads((result.bundle / "manifest.json").read_bytes())["outputs"][0]["shape"] == [
        None,
        2,
    ]


CALLER = """
import logging, os, sys, keras, tensorflow.compat.v1 as tf, export_sdk
keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]).save("model.keras")
tf.disable_eager_execution()
def state():
    graph = tf.get_default_graph()
    logs = list(logging.root.handlers), logging.root.level
    return tf.executing_eagerly(), graph, len(graph.get_operations()), dict(os.environ), logs, list(sys.path)
before = state()
assert export_sdk.export().passed and export_sdk.export("model.keras", out_dir="keras").passed
assert state() == before
"""


def test_the_callers_state_is_left_as_it_was(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", CALLER],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
