"""Weights that 8 bits cannot hold, on a chip without fp16."""

import numpy as np
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.graph import protos
from export_sdk.quantize.two_terms import in_two_terms
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.building import assert_close, graph_of, noise
from tests.qualcomm.tiny import tiny
from tests.runners.emulator import needs_emulator


def with_outliers(x):
    """One huge weight in each channel sets its step, and reads a feature that is all but silent."""
    kernel, gains = noise(16, 8), np.ones(16, np.float32)
    kernel[0], gains[0] = 300, 1e-3
    return tf.matmul(tf.tanh(tf.matmul(tf.sin(x * gains), kernel, name="harmed") / 4), noise(8, 4), name="sound")


def test_only_a_harmed_layer_runs_twice_and_the_numbers_stay():
    case = tiny(with_outliers, (1, 16))
    model, change = in_two_terms(case.model, case.samples, 10)
    assert len(change.nodes) == 1 and sum(node.op == "MatMul" for node in model.graph) == 3
    with TensorFlowRunner(model.graph) as runner:
        assert_close(runner.run(case.samples[0], ["y0"])["y0"], case.expected[0]["y0"])
    assert in_two_terms(case.model, case.samples, -30) is None


@needs_emulator
def test_auto_passes_by_it_where_16_bit_activations_do_not(tmp_path):
    protos.write(graph_of(with_outliers, (1, 16)), tmp_path / "source.pb")
    np.save(tmp_path / "samples.npy", noise(24, 1, 16))
    options = {"outputs": "y", "samples": tmp_path / "samples.npy", "soc": "QCS6490", "out_dir": tmp_path / "out"}
    assert not export_sdk.export(tmp_path / "source.pb", precision="w8a16", **options).passed
    manifest = export_sdk.export(tmp_path / "source.pb", **options).manifest
    assert manifest.deployable and "two_terms" in [change.name for change in manifest.changes]
    assert manifest.vendor.status == "passed" and any("second try" in one.message for one in manifest.findings)

    def renamed(x):
        with tf.name_scope("again"):
            return with_outliers(x)

    protos.write(graph_of(renamed, (1, 16)), tmp_path / "source.pb")
    options |= {"recipe": tmp_path / "out", "out_dir": tmp_path / "again"}
    again = export_sdk.export(tmp_path / "source.pb", **options).manifest
    counts = [[len(change.nodes) for change in one.changes if change.name == "two_terms"] for one in (manifest, again)]
    assert again.deployable and counts[0] == counts[1]
