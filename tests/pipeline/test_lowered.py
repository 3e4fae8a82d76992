"""build_target and the validator, on the real emulator."""

import signal
from dataclasses import replace

import pytest
import tensorflow as tf

from export_sdk import limits
from export_sdk.errors import BlockedError
from export_sdk.graph.ir import constant
from export_sdk.lowering.lower import write_onnx
from export_sdk.options.config import ExportConfig
from export_sdk.pipeline import candidates, float_build
from export_sdk.qualcomm import guards, target
from export_sdk.qualcomm.native.client import Worker
from export_sdk.qualcomm.validator import all_refusals
from tests.pipeline.dlc_reader import read_dlc
from tests.qualcomm.tiny import statuses, tiny, weights
from tests.runners.emulator import needs_emulator, workers


def _network(x):
    for name, channels in (("first", 3), ("middle", 8), ("last", 8)):
        kernel = tf.constant(weights(3, 3, channels, 8) / 4, name=f"{name}_kernel")
        x = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME", name=name))
    x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), (1, 72))
    return tf.nn.softmax(x @ (weights(72, 5) / 20) + weights(5))


@pytest.fixture(scope="module")
def network():
    return tiny(_network, (1, 6, 6, 3))


@pytest.fixture(scope="module")
def loop():
    return tiny(lambda x: tf.while_loop(lambda y: tf.reduce_sum(y) < 9, lambda y: [tf.abs(y) * 2], [x]), (1, 4))


@pytest.fixture(scope="module")
def refused():
    """A node that cannot be lowered, with one that the validator refuses before it and another behind it."""
    return tiny(lambda x: tf.math.erf(tf.math.lgamma(tf.math.erf(x, "a") + 2, "b"), "c") * 2, (1, 4))


@pytest.fixture(scope="module")
def built(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("模型 a")
    return folder, network.build(folder, dlc=True, sdk="2.25")


def files(folder):
    return sorted(path.name for path in folder.iterdir())


@needs_emulator
def test_both_hops_pass_and_only_the_two_files_are_left(built):
    folder, result = built
    assert statuses(result) == {"onnx": "passed", "hexagon": "passed"}
    assert 40 < result.hops["hexagon"].outputs[0].sqnr_db < 100, "fp16 is not as exact as float32"
    assert files(folder) == ["model.dlc", "model.onnx"]
    assert (folder / "model.dlc").stat().st_mode == (folder / "model.onnx").stat().st_mode
    assert result.changes == []


@needs_emulator
def test_an_older_release_gets_a_warning_that_names_the_writer(built):
    (warning,) = built[1].findings
    assert warning.severity == "warning"
    assert f"QAIRT {built[1].versions['qairt']}: the older release 2.25" in warning.message


@needs_emulator
def test_netron_finds_the_expected_ops_in_the_dlc(built, tmp_path):
    graph = read_dlc(built[0] / "model.dlc", tmp_path)
    layers = [op for op in graph["ops"] if op != "Reshape"]
    assert layers == ["Conv2d", "Neuron"] * 3 + ["Pool", "FullyConnected", "Softmax"]
    assert (graph["read"][0], graph["made"][-1]) == ("x0:0", "y0:0")


@needs_emulator
def test_a_corrupted_weight_fails_both_hops_at_its_layer(network, tmp_path, monkeypatch):
    graph = network.model.graph.copy()
    name = graph["middle"].inputs[1]
    corrupted = graph.value(name).copy()
    corrupted[1, 1, :, 2] += 3
    graph.put(constant(name, corrupted))
    monkeypatch.setattr(candidates, "write_onnx", lambda model, *rest: write_onnx(replace(model, graph=graph), *rest))
    result = network.build(tmp_path, dlc=True)
    assert [(hop.status, hop.first_divergence) for hop in result.hops.values()] == [("failed", "middle")] * 2
    assert result.changes == [], "a form that does not help is not kept"


@needs_emulator
def test_an_overflow_fails_only_on_the_emulator_and_is_named(tmp_path):
    model = tiny(lambda x: tf.sqrt(tf.square(tf.nn.relu(x + 2) * 300, name="energy") + 1), (1, 16))
    result = model.build(tmp_path)
    assert statuses(result) == {"onnx": "passed", "hexagon": "failed"}
    assert result.hops["hexagon"].first_divergence == "energy"


@needs_emulator
def test_the_verdict_is_given_when_the_searches_run_out_of_time(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SEARCH_SECONDS", 0)
    model = tiny(lambda x: tf.math.log(tf.exp(tf.nn.relu(x + 2) * 20) + 1), (1, 16))
    result = model.build(tmp_path, split=True)
    hop = result.hops["hexagon"]
    assert (hop.status, hop.first_divergence) == ("failed", None)
    assert "ran out of time with 0 of" in hop.reason
    for sought in ("the layer that diverges", "the stretch that fp16 cannot hold"):
        assert any(f"{sought} ran out of time" in finding.message for finding in result.findings)


@needs_emulator
@pytest.mark.parametrize(
    ("kernel", "stride", "rate", "foreseen"), [((10, 4), 2, 1, True), ((5, 5), 2, 1, False), ((3, 3), 1, 2, False)]
)
def test_a_convolution_that_the_emulator_mishandles_is_guarded(tmp_path, monkeypatch, kernel, stride, rate, foreseen):
    def layer(x):
        return tf.nn.relu(tf.nn.conv2d(x, weights(*kernel, 3, 16), stride, "VALID", dilations=rate, name="wide"))

    model = tiny(layer, (1, 16, 22, 3))
    if not foreseen:
        monkeypatch.setattr(guards, "prone_layers", lambda model: [])
    result = model.build(tmp_path, dlc=True)
    assert statuses(result) == {"onnx": "passed", "hexagon": "passed"}
    assert [(change.nodes, change.alters_meaning) for change in result.changes] == [(("wide",), False)]
    assert all(b"wide:Clip" in (tmp_path / name).read_bytes() for name in ("model.onnx", "model.dlc"))


@pytest.mark.parametrize(
    ("options", "words", "left"),
    [
        ({"sdk": "1.42"}, "cannot load a DLC of 2.x", []),
        ({"soc": "QCS6490"}, "has no fp16", ["model.onnx"]),
        ({"soc": "SM8350"}, "has no fp16", ["model.onnx"]),
        ({"soc": "SM8250"}, "no HTP", ["model.onnx"]),
        pytest.param({"soc": "SM8635"}, "has no fp16", ["model.onnx"], marks=needs_emulator),
        pytest.param({"emulator_timeout": 0.01}, "did not finish in 0.01 s", ["model.onnx"], marks=needs_emulator),
    ],
)
def test_an_obstacle_skips_the_hop_or_blocks_a_required_dlc(network, tmp_path, options, words, left):
    result = network.build(tmp_path, **options)
    assert statuses(result) == {"onnx": "passed" if left else "skipped", "hexagon": "skipped"}
    assert words in result.hops["hexagon"].reason
    assert files(tmp_path) == left
    with pytest.raises(BlockedError, match=words):
        network.build(tmp_path, dlc=True, **options)


def test_no_dlc_writes_nothing(network, tmp_path):
    assert statuses(network.build(tmp_path, dlc=False)) == {"onnx": "skipped", "hexagon": "skipped"}
    assert files(tmp_path) == []


def test_a_host_without_the_wheel_still_gets_the_onnx_hop(network, tmp_path, monkeypatch):
    monkeypatch.setattr(target, "unavailable_reason", lambda: "this host is Darwin on arm64")
    result = network.build(tmp_path)
    assert statuses(result) == {"onnx": "passed", "hexagon": "skipped"}
    assert "Darwin" in result.hops["hexagon"].reason


def signal_the_worker(monkeypatch, at_job, number):
    ask = Worker.ask

    def asking(worker, job, *arrays, **arguments):
        if job == at_job:
            worker._process.send_signal(number)
        return ask(worker, job, *arrays, **arguments)

    monkeypatch.setattr(Worker, "ask", asking)


@needs_emulator
@pytest.mark.parametrize("job", ["run_precompiled", "write_dlc"])
def test_a_crash_is_a_finding_and_leaves_no_dlc(network, tmp_path, monkeypatch, job):
    signal_the_worker(monkeypatch, job, signal.SIGABRT)
    result = network.build(tmp_path)
    assert statuses(result) == {"onnx": "passed", "hexagon": "skipped"}
    assert [(finding.severity, "crashed" in finding.message) for finding in result.findings] == [("blocker", True)]
    assert files(tmp_path) == ["model.onnx"]


@needs_emulator
def test_an_interrupt_does_not_wait_for_a_hung_emulator(network, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    signal_the_worker(monkeypatch, "run_precompiled", signal.SIGSTOP)
    monkeypatch.setattr(float_build, "write_dlc", interrupt)
    with pytest.raises(KeyboardInterrupt):
        network.build(tmp_path)
    assert workers() == []


@needs_emulator
def test_a_loop_is_one_finding_that_is_not_repeated(loop, tmp_path):
    result = loop.build(tmp_path)
    assert statuses(result) == {"onnx": "skipped", "hexagon": "skipped"}
    assert "while loop" in result.hops["hexagon"].reason
    assert len(result.findings) == 1
    assert loop.build(tmp_path, result.findings).findings == []
    assert all_refusals(loop.model, target.resolve_target(ExportConfig())) == []
    with pytest.raises(BlockedError, match="while loop"):
        loop.build(tmp_path, dlc=True)


@needs_emulator
def test_every_refusal_is_listed_at_once(refused, tmp_path):
    for findings in (
        all_refusals(refused.model, target.resolve_target(ExportConfig())),
        refused.build(tmp_path).findings,
    ):
        assert {tuple(sorted(finding.nodes)): finding.evidence for finding in findings} == {
            ("b",): "the lowering to ONNX",
            ("a", "c"): "Qualcomm's validator",
        }


@needs_emulator
def test_a_chip_without_fp16_does_not_make_every_op_a_finding(network):
    assert all_refusals(network.model, target.resolve_target(ExportConfig(soc="QCS6490"))) == []


@needs_emulator
def test_a_constant_output_which_the_dlc_lacks_is_named(tmp_path):
    result = tiny(lambda x: [x + 1, tf.constant(weights(2))], (1, 4)).build(tmp_path)
    assert [finding.nodes for finding in result.findings] == [("y1",)]
