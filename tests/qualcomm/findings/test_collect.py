import numpy as np
import pytest
import tensorflow as tf

from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph, TensorType
from export_sdk.graph.ir import without_port_zero
from export_sdk.options.config import ExportConfig
from export_sdk.qualcomm.findings.collect import target_findings
from export_sdk.qualcomm.target import resolve_target
from export_sdk.records import Endpoint, Finding
from tests.building import indexed

v1 = tf.compat.v1


def model_of(build, shape=(1, 4), dtype=tf.float32):
    """The graph that `build` makes of the input x, as written."""
    had_v2 = v1.control_flow_v2_enabled()
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as built:
            x = v1.placeholder(dtype, shape, "x")
            y = build(x)
    finally:
        if had_v2:
            v1.enable_control_flow_v2()
    graph = indexed(built.as_graph_def()).pruned([y.op.name])
    types = {
        without_port_zero(t.name): TensorType(t.dtype.name, None if t.shape.rank is None else tuple(t.shape))
        for op in built.get_operations()
        for t in op.outputs
        if op.name in graph
    }
    ends = [(Endpoint(t.op.name, t.name, tuple(t.shape), t.dtype.name),) for t in (x, y)]
    return InferenceGraph(graph.with_nodes(graph.ordered()), *ends, types)


def found(build, shape=(1, 4), dtype=tf.float32, samples=None, **options):
    return target_findings(model_of(build, shape, dtype), samples, resolve_target(ExportConfig(**options)))


def verdicts(findings):
    return [(finding.severity, finding.node) for finding in findings]


def dense(x, name):
    return tf.matmul(x, np.ones((x.shape[-1], 4), "float32"), name=name)


def loop(x, name):
    steps = tf.TensorArray(tf.float32, 1, element_shape=(4,)).scatter([0], x)
    body = lambda index, state: (index + 1, tf.math.erf(dense(state, "cell") + steps.read(0)))  # noqa: E731
    return tf.while_loop(lambda index, state: index < 3, body, (0, x), name=name)[1]


def test_a_plain_model_has_no_findings():
    assert found(lambda x: tf.nn.relu(dense(x, "fc")), samples=Samples.of([{"x": np.ones((1, 4), "float32")}])) == []


def test_an_undocumented_op_is_one_warning_for_all_its_nodes():
    (finding,) = found(lambda x: tf.math.erf(tf.math.erf(x, "a"), "b"))
    assert (finding.severity, finding.nodes) == ("warning", ("a", "b"))
    assert "Erf is not documented" in finding.message and finding.fix and "manual" in finding.evidence


@pytest.mark.parametrize(
    ("options", "severities"),
    [({"runtime": "cpu"}, []), ({"runtime": "gpu"}, ["blocker"]), ({}, ["warning"])],
)
def test_an_op_is_judged_for_the_runtime(options, severities):
    assert [finding.severity for finding in found(tf.nn.softplus, **options)] == severities


def test_a_v66_chip_is_judged_by_its_dsp():
    (finding,) = found(tf.sin, soc="snapdragon 865", precision="w8a8")
    assert finding.severity == "blocker" and "DSP" in finding.message


@pytest.mark.parametrize(("sdk", "count"), [("1.25", 1), ("1.31", 0), ("2.5", 0)])
def test_an_op_is_judged_for_the_release(sdk, count):
    assert len(found(tf.nn.leaky_relu, sdk=sdk, runtime="cpu")) == count


@pytest.mark.parametrize(
    ("options", "severities"),
    [
        ({"soc": "SM8850", "sdk": "2.20"}, ["warning"]),
        ({"soc": "SM8850", "sdk": "2.40"}, []),
        ({"soc": "SM8850", "sdk": "2.20", "runtime": "cpu"}, []),
        ({"soc": "QRB5165", "precision": "w8a16"}, ["blocker"]),
        ({"soc": "QRB5165", "precision": "w8a16", "runtime": "gpu"}, []),
        ({"soc": "QRB5165", "precision": "auto"}, []),
    ],
)
def test_the_chip_is_judged_for_the_release_and_the_precision(options, severities):
    assert [finding.severity for finding in found(tf.nn.relu, **options)] == severities


def test_layers_that_auto_raised_to_16_bits_are_too_wide_for_a_dsp():
    target = resolve_target(ExportConfig(soc="865", precision="auto"))
    assert verdicts(target_findings(model_of(tf.nn.relu), None, target, precisions={"w8a16"})) == [("blocker", None)]


def test_the_converter_takes_fake_quant():
    assert found(lambda x: tf.quantization.fake_quant_with_min_max_vars(x, -1.0, 1.0)) == []


@pytest.mark.parametrize(
    ("options", "severities"),
    [
        ({"soc": "qcs6490", "precision": "float"}, ["blocker"]),
        ({"soc": "QCS6490", "precision": "w8a8"}, []),
        ({"soc": "QCS6490", "runtime": "gpu"}, []),
        ({"soc": "8+ Gen 1"}, ["warning"]),
    ],
)
def test_float_needs_a_chip_with_fp16(options, severities):
    findings = found(tf.nn.relu, **options)
    assert [finding.severity for finding in findings] == severities
    assert all("fp16" in finding.message for finding in findings)


def test_each_loop_is_one_finding_with_its_tensor_arrays():
    findings = found(lambda x: loop(loop(x, "first"), "second"))
    assert verdicts(findings) == [("blocker", "first/LoopCond"), ("blocker", "second/LoopCond")]
    assert all(any(name.startswith("TensorArray") for name in finding.nodes) for finding in findings)


def test_a_nested_loop_belongs_to_the_outer_one():
    outer = lambda x: tf.while_loop(lambda i, s: i < 2, lambda i, s: (i + 1, loop(s, "inner")), (0, x), name="outer")[1]  # noqa: E731
    assert verdicts(found(outer)) == [("blocker", "outer/LoopCond")]


def test_a_branch_is_one_finding():
    branch = lambda x: tf.cond(tf.greater(tf.reduce_sum(x), 0, "positive"), lambda: x * 2, lambda: x + 1)  # noqa: E731
    blockers = [f for f in found(branch, samples=Samples.of([{"x": np.ones((1, 4), "f")}])) if f.severity == "blocker"]
    assert len(blockers) == 1 and "'positive'" in blockers[0].message


@pytest.mark.parametrize(("rank", "severities"), [(4, []), (5, ["warning"]), (6, ["blocker"])])
def test_ranks(rank, severities):
    assert [finding.severity for finding in found(tf.nn.relu, (1,) * rank)] == severities


@pytest.mark.parametrize(("width", "count"), [(8191, 0), (8192, 1)])
def test_the_gpu_has_a_width_limit(width, count):
    assert len(found(tf.nn.relu, (1, 1, width, 5), runtime="gpu")) == count
    assert found(tf.nn.relu, (1, 1, width, 5)) == []


def test_wide_types_are_warnings():
    assert verdicts(found(tf.abs, dtype=tf.float64)) == [("warning", "x")]


def test_a_resize_to_a_computed_size_is_a_blocker():
    resize = lambda x: v1.image.resize_bilinear(x, tf.cast(x[0, 0, 0], tf.int32), name="up")  # noqa: E731
    assert any("computed size" in f.message and f.node == "up" for f in found(resize, (1, 2, 2, 2)))


def test_an_audio_head_is_one_finding_with_its_cut():
    def build(wav):
        audio, rate = tf.audio.decode_wav(wav, 1, 1024)
        spectrogram = tf.raw_ops.AudioSpectrogram(input=audio, window_size=256, stride=256)
        return dense(tf.raw_ops.Mfcc(spectrogram=spectrogram, sample_rate=rate, name="features"), "fc")

    blocker, cut = found(build, (), tf.string)
    assert blocker.severity == "blocker" and "DecodeWav, AudioSpectrogram, Mfcc" in blocker.message
    assert cut.node == "features" and "--input features:0:1,4,13 --output fc" in cut.fix


def detector(x):
    boxes = tf.sigmoid(dense(x, "fc"), "boxes")
    return tf.gather(boxes, tf.raw_ops.Where(condition=tf.greater(boxes, 0.5, "kept"), name="where"))


def test_a_size_that_depends_on_the_data_is_named_once_and_cut_off():
    findings = found(detector)
    assert [f.nodes for f in findings if f.severity == "blocker"] == [("where",)]
    assert "--input x:0:1,4 --output kept --output boxes" in findings[-1].fix


def test_a_cut_names_only_tensors_of_the_source():
    model = model_of(detector)
    source = model.graph.with_nodes(node for node in model.graph if node.name != "kept")
    cut = target_findings(model, None, resolve_target(ExportConfig()), source=source)[-1]
    assert cut.nodes == ("boxes",)


def test_a_blocker_in_the_middle_gets_no_cut():
    findings = found(lambda x: dense(dense(loop(dense(dense(x, "a"), "b"), "loop"), "c"), "d"))
    assert verdicts(findings) == [("blocker", "loop/LoopCond")]


def test_what_the_validator_refuses_is_cut_off_too():
    model = model_of(lambda x: tf.tanh(dense(x, "fc"), "odd"))
    findings = target_findings(
        model, None, resolve_target(ExportConfig()), refused=[Finding("blocker", "odd", "Refused.")]
    )
    assert verdicts(findings) == [("blocker", "odd"), ("info", "fc")]


@pytest.mark.parametrize("width", [4, 10_000])
def test_an_overflow_on_the_samples_is_named_where_it_arises(width):
    build = lambda x: tf.sqrt(tf.nn.relu(tf.square(x, "energy")) + 1)  # noqa: E731
    samples = Samples.of({"x": np.full((1, width), value, "float32")} for value in (1, -300, 2))
    assert [(f.severity, f.nodes) for f in found(build, (1, width), samples=samples)] == [("warning", ("energy",))]
    assert found(build, (1, width), samples=samples.subset([0, 2])) == []
    assert found(build, (1, width), samples=samples, runtime="cpu") == []
    assert found(build, (1, width)) == []


def test_activations_too_small_for_fp16_are_a_warning():
    samples = Samples.of([{"x": np.ones((1, 4), "float32")}])
    assert verdicts(found(lambda x: tf.multiply(x, 1e-7, "faint"), samples=samples)) == [("warning", "faint")]


def test_a_weight_beyond_fp16_is_a_warning():
    assert verdicts(found(lambda x: x + tf.constant(-1e9, name="mask"))) == [("warning", "mask")]


def test_samples_that_the_model_refuses_hide_no_other_finding():
    build = lambda x: tf.math.erf(tf.gather(np.ones((2, 4), "float32"), x), "odd")  # noqa: E731
    findings = found(build, (1,), tf.int32, Samples.of([{"x": np.array([7], "int32")}]))
    assert findings[0].node == "odd" and "was not measured" in findings[1].message
