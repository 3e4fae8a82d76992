"""From a TensorFlow graph to the hop, the record and the overrides."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import tensorflow as tf

from export_sdk import limits
from export_sdk.feeds.samples import Samples
from export_sdk.lowering.lower import lower
from export_sdk.options.config import ExportConfig
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.layers import OUT_OF_TIME
from export_sdk.qualcomm.target import resolve_target
from export_sdk.quantize.stage import quantize
from export_sdk.records import silent
from export_sdk.runners.tensorflow import TensorFlowRunner
from export_sdk.runners.worker_errors import WorkerRefusal
from export_sdk.system.progress import Update
from tests.qualcomm.tiny import tiny
from tests.quantize.nets import noise
from tests.runners.emulator import emulator_of, needs_emulator

SHAPE = (1, 6, 6, 3)


def detector(x):
    features = tf.reshape(tf.nn.relu(tf.nn.conv2d(x, noise(3, 3, 3, 4), 1, "VALID")), [1, -1])
    boxes = 640 * tf.sigmoid(features @ noise(64, 4) / 40)
    return tf.concat([boxes, tf.sigmoid(features @ noise(64, 3) / 40, name="scores")], 1)


def trained(x):
    fake = tf.quantization.fake_quant_with_min_max_args
    kernel = fake(tf.constant(noise(3, 3, 3, 4) / 4, name="kernel"), -1.0, 1.55)
    return fake(tf.nn.relu(tf.nn.conv2d(fake(x, -4.0, 4.0, name="first"), kernel, 1, "VALID")), 0.0, 12.75)


def overrides_of(result):
    return json.loads(result.vendor.files["quantization_overrides.json"].read_text())


class Case:
    def __init__(self, function, folder, shape=SHAPE):
        self.model, self.folder = tiny(function, shape).model, folder
        self.lowered = lower(self.model)
        self.samples = Samples.of({"x0": noise(*shape, seed=seed).clip(-2, 2)} for seed in range(16))
        with TensorFlowRunner(self.model.graph) as runner:
            self.expected = Samples.of(runner.run(feed, ["y0"]) for feed in self.samples)

    def quantize(self, samples=None, progress=silent, **options):
        config = ExportConfig(**{"precision": "w8a8", "samples": self.folder, **options})
        target = resolve_target(config)
        emulator = emulator_of(target.chip.soc_model, config.emulator_timeout)
        examiner = Examiner(self.model, samples or self.samples, self.expected)
        given = (config, target.may_use_fp16, None if target.obstacle else emulator, self.folder, progress)
        return quantize(self.lowered, examiner, *given)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return Case(detector, tmp_path_factory.mktemp("mixed"))


@needs_emulator
def test_a_wiped_slice_fails_and_is_named_with_its_layer(mixed):
    result = mixed.quantize()
    (failed,) = [output for output in result.hop.outputs if not output.passed]
    assert (result.hop.status, failed.slice.name, result.hop.first_divergence) == ("failed", "scores", "y0")
    assert failed.worst_sample in result.record["samples"]["judged_indices"]
    assert f"'scores'), sample {failed.worst_sample}:" in result.hop.reason


@needs_emulator
def test_a_search_for_the_layer_that_has_no_time_says_so(mixed, monkeypatch):
    monkeypatch.setattr(limits, "ALL_SEARCHES_SECONDS", 0)
    hop = mixed.quantize().hop
    assert (hop.status, hop.first_divergence) == ("failed", None) and OUT_OF_TIME in hop.reason


@needs_emulator
def test_auto_raises_the_one_layer_that_matters(mixed):
    said = []
    result = mixed.quantize(precision="auto", soc="QCS6490", progress=said.append)
    raised = {layer["name"]: layer["precision"] for layer in result.record["layers"] if layer["precision"] != "w8a8"}
    assert (result.hop.status, raised) == ("passed", {"y0": "w8a16"})
    assert result.record["mac_share"] == {"w8a8": 1, "w8a16": 0, "fp16": 0}
    assert result.record["search"]["steps"][-1]["on"] == "emulator"
    assert overrides_of(result)["activation_encodings"]["y0:0"][0]["bitwidth"] == 16
    assert any("layers raised: 1" in line and isinstance(line, Update) for line in said)


@needs_emulator
def test_a_budget_out_of_reach_fails_with_the_layers_in_the_way(mixed):
    result = mixed.quantize(precision="auto", soc="QCS6490", min_sqnr=90)
    search = result.record["search"]
    assert (result.hop.status, search["met"], search["obstacles"] != []) == ("failed", False, True)
    assert f"in the way are {search['obstacles'][0]!r}" in result.hop.reason


@needs_emulator
def test_auto_aims_higher_when_the_judged_samples_fail_its_plan_and_says_so(tmp_path):
    case = Case(lambda x: tf.nn.conv2d(x, noise(1, 1, 3, 8), 1, "VALID"), tmp_path)
    judged = case.quantize(dlc=False).record["samples"]["judged_indices"]
    case.samples = Samples.of({"x0": feed["x0"] / (8 if i in judged else 1)} for i, feed in enumerate(case.samples))
    with TensorFlowRunner(case.model.graph) as runner:
        case.expected = Samples.of(runner.run(feed, ["y0"]) for feed in case.samples)
    assert case.quantize(min_sqnr=28).hop.status == "failed"
    result = case.quantize(precision="auto", min_sqnr=28)
    assert result.hop.status == "passed"
    assert any("plans were judged" in finding.message for finding in result.findings)


@needs_emulator
def test_the_labels_follow_the_judged_samples(mixed):
    labels = tuple((int(sample["y0"].argmax()),) for sample in mixed.expected)
    assert len(set(labels)) > 1
    hop = mixed.quantize(replace(mixed.samples, labels=labels), max_accuracy_drop=50).hop
    assert (hop.accuracy.before, hop.samples) == (100, 4)


@needs_emulator
def test_an_emulator_that_times_out_skips_the_hop(mixed):
    hop = mixed.quantize(emulator_timeout=0.001).hop
    assert (hop.status, "did not finish" in hop.reason) == ("skipped", True)


@needs_emulator
def test_a_layer_that_the_chip_refuses_is_named(tmp_path):
    case = Case(lambda x: tf.nn.lrn(tf.nn.conv2d(x, noise(1, 1, 3, 8), 1, "VALID"), 2), tmp_path)
    with pytest.raises(WorkerRefusal, match=r"'y0' .* at w8a16"):
        case.quantize(precision="w8a16", soc="QCS6490")


def test_the_judged_samples_change_nothing_that_is_chosen(mixed):
    first = mixed.quantize(precision="auto", dlc=False)
    graph, judged = first.path.read_bytes(), first.record["samples"]["judged_indices"]
    assert first.hop is None
    assert not set(first.record["samples"]["judged"]) & set(first.record["samples"]["calibration"])
    spoiled = Samples.of({"x0": feed["x0"] * (50 if i in judged else 1)} for i, feed in enumerate(mixed.samples))
    assert mixed.quantize(spoiled, precision="auto", dlc=False).path.read_bytes() == graph


def test_the_time_limit_ends_the_search_and_says_so(mixed):
    result = mixed.quantize(precision="auto", time_limit=1e-6, dlc=False)
    assert (result.record["search"]["timed_out"], len(result.record["search"]["steps"])) == (True, 1)
    assert any("--time-limit" in finding.fix for finding in result.findings)


@needs_emulator
def test_trained_ranges_are_kept(tmp_path):
    case = Case(trained, tmp_path)
    result = case.quantize()
    ranges = {name: (e["min"], e["max"]) for part in overrides_of(result).values() for name, (e,) in part.items()}
    assert ranges["y0:0"] == pytest.approx((0, 12.75))
    assert ranges["kernel"] == pytest.approx((-1, 1.55))
    assert ranges["first:0"] == ranges["x0:0"] == pytest.approx((-4, 4), abs=0.02)
    (output,) = result.hop.outputs
    steps = np.array([output.reference_values, output.target_values]) / 0.05
    np.testing.assert_allclose(steps, steps.round(), atol=1e-3)
    assert np.abs(steps[0] - steps[1]).max() < 1.01


def test_memory_does_not_grow_with_the_samples(tmp_path):
    shape = (1, 128, 128, 3)
    case = Case(lambda x: tf.reduce_mean(tf.nn.conv2d(x, noise(1, 1, 3, 2), 8, "VALID"), [1, 2]), tmp_path, shape)
    peaks = []
    # Reconstruction holds up to 64 at once.
    for count in (120, 250):
        samples = Samples(lambda index: {"x0": np.full(shape, index, np.float32)}, tuple(map(str, range(count))))
        case.expected = replace(samples, load=lambda index: {"y0": np.full((1, 2), index, np.float32)})
        tracemalloc.start()
        case.quantize(samples, dlc=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 10 * np.prod(shape) * 4


def test_the_overrides_name_a_dilated_kernel_and_no_constant_that_is_not_one(tmp_path):
    def function(x):
        kernel = tf.constant(noise(3, 3, 3, 2), name="kernel")
        dilated = tf.nn.depthwise_conv2d(x, kernel, (1, 1, 1, 1), "SAME", dilations=(6, 5))
        return tf.image.resize(dilated, (9, 9), "bicubic")

    parameters = overrides_of(Case(function, tmp_path).quantize(dlc=False))["param_encodings"]
    assert {name: len(entries) for name, entries in parameters.items()} == {"kernel": 6}


def test_a_calibration_sample_that_misses_the_mark_is_reported(tmp_path):
    case = Case(lambda x: tf.nn.conv2d(x, noise(1, 1, 3, 8), 1, "VALID"), tmp_path)
    plain = case.quantize(dlc=False)
    assert not any("judged alone" in finding.message for finding in plain.findings)
    origin = plain.record["samples"]["calibration"][0]
    quiet = (
        feed["x0"] / (100 if name == origin else 1)
        for name, feed in zip(case.samples.origins, case.samples, strict=True)
    )
    findings = case.quantize(Samples.of({"x0": values} for values in quiet), dlc=False).findings
    (finding,) = [finding for finding in findings if "judged alone" in finding.message]
    assert finding.severity == "warning" and "1 of 12" in finding.message and repr(origin) in finding.message


@pytest.mark.parametrize(("fraction", "compared"), [(0, "int32"), (0.5, "float32")])
def test_a_fraction_in_the_calibration_files_alone_shows_that_an_input_is_no_id(tmp_path, fraction, compared):
    def picking(x):
        return tf.gather(noise(9), tf.cast(x, tf.int32)) + tf.cast(x > 2, tf.float32)

    model, whole = tiny(picking, (1, 2)).model, Samples.of([{"x0": np.float32([[1, 5]])}])
    for index in range(4):
        np.save(tmp_path / f"{index}.npy", np.float32([[index + fraction, 8]]))
    config = ExportConfig(precision="w8a8", samples=tmp_path, calibration=tmp_path)
    with TensorFlowRunner(model.graph) as runner:
        examiner = Examiner(model, whole, Samples.of([runner.run(whole[0], ["y0"])]))
    result = quantize(lower(model), examiner, config, False, None, tmp_path, silent)
    graph = ir.from_proto(onnx.shape_inference.infer_shapes(onnx.load(result.path))).graph
    assert [node.inputs[0].dtype.numpy() for node in graph if node.op_type == "Greater"] == [compared]
