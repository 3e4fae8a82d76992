"""The manifest's cost, against sums by hand and against Netron's reading of the DLC."""

import logging
from dataclasses import replace

import pytest
import tensorflow as tf

import export_sdk
from export_sdk.feeds.samples import Samples
from export_sdk.lowering.cost import macs_by_node
from export_sdk.lowering.lower import lower, lower_in_part
from export_sdk.qualcomm import target
from export_sdk.qualcomm.native import compiler_notes
from export_sdk.records import Cost, MemoryTraffic
from tests.pipeline.dlc_reader import read_dlc
from tests.qualcomm.tiny import tiny, weights
from tests.runners.emulator import needs_emulator
from tests.shared import model_index, model_path, needs_shared

MACS = {"conv": 6 * 6 * 8 * 27, "depthwise": 3 * 3 * 8 * 9, "up": 3 * 3 * 8 * 4 * 2, "dense": 72 * 5}
WEIGHTS = 27 * 8 + 9 * 8 + 4 * 2 * 8 + 72 * 5


def _network(x):
    x = tf.clip_by_value(tf.nn.conv2d(x, weights(3, 3, 3, 8), 1, "SAME", name="conv"), 0, 6)
    x = tf.nn.depthwise_conv2d(x, weights(3, 3, 8, 1), [1, 2, 2, 1], "SAME", name="depthwise")
    x = tf.nn.conv2d_transpose(x, weights(2, 2, 2, 8), (1, 6, 6, 2), 2, name="up")
    return tf.matmul(tf.reshape(x, (1, 72)), weights(72, 5), name="dense")


@pytest.fixture(scope="module")
def network():
    return tiny(lambda x: _network(x) + tf.sin(x[0, 0, :5, 0]), (1, 6, 6, 3))


def test_multiply_accumulates_go_by_tensorflow_node(network):
    assert macs_by_node(lower(network.model)) == MACS
    rest = {name: count for name, count in MACS.items() if name != "up"}
    assert macs_by_node(lower_in_part(network.model, {"up"})[0]) == rest


def test_products_of_two_activations_count_too():
    attention = tiny(lambda q, k: tf.einsum("bqhd,bkhd->bhqk", q, k), (1, 5, 2, 4), (1, 7, 2, 4))
    assert macs_by_node(lower(attention.model)).total() == 2 * 5 * 7 * 4


def test_the_graph_alone_gives_the_arithmetic_and_the_weights(network, tmp_path, monkeypatch):
    monkeypatch.setattr(target, "unavailable_reason", lambda: "this host is Darwin on arm64")
    assert network.build(tmp_path).cost == Cost(sum(MACS.values()), 4 * WEIGHTS)
    quantised = network.build(tmp_path, precision="w8a8", random_calibration=True).cost
    assert quantised == Cost(sum(MACS.values()), WEIGHTS + 4 * (8 + 8 + 2 + 5)), "each layer gets a bias of 32 bits"
    assert network.build(tmp_path, dlc=False).cost is None


@needs_emulator
@pytest.mark.parametrize("options", [{}, {"precision": "w8a16", "random_calibration": True}])
def test_the_ops_are_those_of_the_dlc_and_the_log_stays_short(network, tmp_path, caplog, options):
    with caplog.at_level(logging.INFO, "export_sdk"):
        result = network.build(tmp_path, **options)
    assert result.cost.memory_traffic.read_bytes > WEIGHTS and not result.cost.memory_traffic.spill_bytes
    assert not any("spills" in finding.message for finding in result.findings)
    assert "compiler said" in caplog.text and len(caplog.text) < 20_000
    assert result.cost.ops == len(read_dlc(tmp_path / "model.dlc", tmp_path)["ops"])


def _gated(x):
    """The whole of `wide` must wait for its mean."""
    wide = tf.nn.relu(tf.nn.conv2d(x, weights(1, 1, 3, 32), 1, "SAME"))
    return tf.nn.conv2d(wide * tf.reduce_mean(wide, [1, 2], keepdims=True), weights(1, 1, 32, 2), 1, "SAME")


@needs_emulator
def test_a_spill_is_a_warning_whose_fixes_lower_it(tmp_path):
    large = tiny(_gated, (1, 448, 448, 3))
    result = large.build(tmp_path)
    (warning,) = result.findings
    assert warning.severity == "warning" and "--input" in warning.fix and "--precision w8a8" in warning.fix
    assert tiny(_gated, (1, 64, 64, 3)).build(tmp_path).cost.memory_traffic.spill_bytes == 0
    feed, answer = large.samples[0], large.expected[0]
    both = [
        {name: value[:, ::step].copy() for name, value in one.items()} for one in (feed, answer) for step in (1, -1)
    ]
    quantised = replace(large, samples=Samples.of(both[:2]), expected=Samples.of(both[2:]))
    after = quantised.build(tmp_path, precision="w8a8", samples=tmp_path, time_limit=1)
    assert after.cost.memory_traffic.spill_bytes < result.cost.memory_traffic.spill_bytes
    assert not any("--precision w8a8" in finding.fix for finding in after.findings if "spills" in finding.message)


def test_the_traffic_of_several_graphs_adds_up_and_a_torn_summary_is_none(tmp_path):
    assert compiler_notes.read_traffic(tmp_path) is None
    lines = [f"[V] {name}_bytes={n}\n" for n, name in enumerate(("spill", "fill", "write_total", "read_total"), 1)]
    (tmp_path / compiler_notes.LOG).write_text("".join(lines * 2), "utf-8")
    assert compiler_notes.read_traffic(tmp_path) == MemoryTraffic(8, 6, 2, 4)
    (tmp_path / compiler_notes.LOG).write_text("".join(lines[:3]), "utf-8")
    assert compiler_notes.read_traffic(tmp_path) is None


def test_the_compilers_last_words_are_logged_only_if_it_failed(tmp_path, caplog):
    (tmp_path / compiler_notes.LOG).write_text("<E> no kernel\n" + "chatter\n" * 9999 + "terminate called\n", "utf-8")
    with caplog.at_level(logging.INFO, "export_sdk"):
        compiler_notes.log_complaints(tmp_path, failed=False)
        assert "no kernel" in caplog.text and "chatter" not in caplog.text
        compiler_notes.log_complaints(tmp_path, failed=True)
    assert "terminate called" in caplog.text and len(caplog.text) < 2000


@needs_shared
@needs_emulator
@pytest.mark.parametrize(("name", "most"), [("arm-mobilenet-pb", 56), ("fsrcnn-x2-ckpt", 20)])
def test_a_public_model_has_a_lean_dlc(name, most, tmp_path):
    entry = model_index()[name]
    inputs = [f"{one['name']}:{','.join(map(str, one['shape']))}" for one in entry["inputs"]]
    result = export_sdk.export(
        model_path(name), inputs=inputs, outputs=entry["outputs"], out_dir=tmp_path / "out", dlc=True
    )
    assert result.manifest.deployable and result.manifest.cost.ops <= most
    assert len(read_dlc(tmp_path / "out" / "model.dlc", tmp_path)["ops"]) == result.manifest.cost.ops
