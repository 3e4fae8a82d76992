import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.graph import protos
from export_sdk.lowering.lower import write_onnx
from export_sdk.pipeline import candidates
from tests.building import const, graph_of, noise
from tests.shared import SHARED, needs_shared

fake_quant = tf.quantization.fake_quant_with_min_max_args


def network(depth, channels, bits=8):
    def build(x):
        x = fake_quant(x, -1, 127 / 128)
        for at in range(depth):
            weights = const(3, 3, x.shape[-1], channels, seed=at) * (1.5 / np.sqrt(3 * x.shape[-1]))
            x = tf.nn.conv2d(x, fake_quant(weights, -0.6, 0.5, narrow_range=True), 1, "SAME")
            x = tf.nn.bias_add(x, tf.constant(np.full(channels, 0.05, np.float32), name=f"bias{at}"), name=f"layer{at}")
            x = fake_quant(tf.nn.relu6(x), 0, 6, bits, name=f"rounded{at}")
        return x

    return build


def onnx_hop(folder, source, ties=True, **options):
    """A chip without fp16 stops the export after this hop."""
    if callable(source):
        protos.write(graph_of(source, (1, 32, 32, 3)), folder / "source.pb")
        # With `ties`, half of the values lie exactly between two steps of the first FakeQuant.
        np.save(folder / "x.npy", np.round(noise(4, 32, 32, 3) * 256) / 256 if ties else noise(4, 32, 32, 3))
        source, options = folder / "source.pb", {"samples": folder / "x.npy"}
    return export_sdk.export(source, out_dir=folder / "out", soc="QCS6490", **options).manifest.parity[1]


def test_the_weights_are_not_quantised_again(tmp_path):
    assert onnx_hop(tmp_path, network(1, 4), ties=False).status == "passed"


@needs_shared
def test_a_model_from_tfmot_passes(tmp_path):
    assert (
        onnx_hop(tmp_path, SHARED / "field-models/field-tfmot-qat-sm/saved_model", sample_count=16).status == "passed"
    )


@pytest.mark.parametrize("bits", [8, 10])
def test_values_on_the_edge_of_a_step_fail_no_right_graph(tmp_path, bits):
    hop = onnx_hop(tmp_path, network(6, 32, bits))
    assert hop.status == "passed" and "edge of a step" in hop.reason


def test_no_fold_moves_a_value_to_another_step_in_model_pb(tmp_path):
    def build(x):
        for at in range(4):
            x = tf.nn.conv2d(x, const(3, 3, x.shape[-1], 32, seed=at) / 8, 1, "SAME")
            x = fake_quant(x * (const(32) + 2), -3, 3)
        return tf.nn.conv2d(x, const(1, 1, 32, 4), 1, "SAME") * const(4)

    protos.write(graph_of(build, (1, 32, 32, 3)), tmp_path / "source.pb")
    result = export_sdk.export(tmp_path / "source.pb", out_dir=tmp_path / "out", dlc=False)
    assert result.passed and [change.nodes for change in result.manifest.changes if change.name == "scales"] == [
        ("mul_4",)
    ]


def moved_bias(graph):
    bias = graph["bias3"].value.copy()
    bias[5] += 0.004
    return graph["bias3"].but(value=bias)


@pytest.mark.parametrize(
    "damage",
    [
        moved_bias,
        lambda graph: graph["rounded3"].with_attrs(max=6.01),
        lambda graph: graph["rounded3"].with_attrs(num_bits=16),
    ],
)
def test_a_fault_smaller_than_one_step_still_fails(tmp_path, monkeypatch, damage):
    def write_damaged(model, *rest):
        graph = model.graph.copy()
        graph.put(damage(graph))
        return write_onnx(type(model)(**vars(model) | {"graph": graph}), *rest)

    monkeypatch.setattr(candidates, "write_onnx", write_damaged)
    hop = onnx_hop(tmp_path, network(6, 32))
    assert hop.status == "failed" and hop.reason.startswith("'rounded3', sample 0")
    assert hop.first_divergence in ("layer3", "rounded3") and "--tolerance" not in hop.reason


def test_a_fault_after_the_last_fake_quant_fails(tmp_path, monkeypatch):
    def write_damaged(model, *rest):
        graph = model.graph.copy()
        graph.put(graph["gain"].but(value=np.array(2.002, np.float32)))
        return write_onnx(type(model)(**vars(model) | {"graph": graph}), *rest)

    monkeypatch.setattr(candidates, "write_onnx", write_damaged)
    hop = onnx_hop(tmp_path, lambda x: network(6, 32)(x) * tf.constant(2.0, name="gain"))
    assert (hop.status, hop.first_divergence) == ("failed", "y")
