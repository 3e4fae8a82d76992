"""A fused layer that goes wrong is spelled out again. The faults are planted: none is known in the emulator."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest
import tensorflow as tf

from export_sdk.feeds.samples import Samples
from export_sdk.graph.ir import constant
from export_sdk.lowering import lower as lowering
from export_sdk.lowering.fusions.order import fuse
from export_sdk.lowering.onnx_graph import become
from export_sdk.pipeline import candidates, lowered
from export_sdk.qualcomm.native.client import Worker
from export_sdk.runners.tensorflow import TensorFlowRunner
from export_sdk.runners.worker_errors import WorkerCrash, WorkerKilled, WorkerRefusal
from tests.qualcomm.tiny import statuses, tiny, weights
from tests.runners.emulator import needs_emulator

pytestmark = needs_emulator
PASSED = {"onnx": "passed", "hexagon": "passed"}


def _network(x):
    x = tf.nn.conv2d(x, weights(1, 1, 8, 8), 1, "SAME", name="first")
    x = tf.multiply(x, tf.nn.relu6(x + 3) / 6, "swish")
    return tf.nn.conv2d(x, weights(3, 3, 8, 4), 1, "SAME", name="last") + tf.sin(x[..., :4])


@pytest.fixture(scope="module")
def network():
    one = tiny(_network, (1, 5, 5, 8))
    feeds = [{"x0": x} for x in np.random.default_rng(0).uniform(-1, 1, (12, 1, 5, 5, 8)).astype("float32")]
    with TensorFlowRunner(one.model.graph) as runner:
        return replace(one, samples=Samples.of(feeds), expected=Samples.of([runner.run(f, ["y0"]) for f in feeds]))


@pytest.fixture
def attempts(monkeypatch):
    """Whether each attempt fused."""
    seen, attempt = [], lowered._attempt
    monkeypatch.setattr(lowered, "_attempt", lambda *given: seen.append(given[-1]) or attempt(*given))
    return seen


def changes(result):
    return [(change.name, change.nodes) for change in result.changes if change.name in ("fusion", "spelled_out")]


def swap_swish(model, op):
    for node in model.graph:
        if node.op_type == "HardSwish":
            become(node, op, node.inputs)
    return model


def test_a_sound_fusion_is_kept_and_recorded(network, tmp_path, attempts):
    result = network.build(tmp_path, dlc=True)
    assert (statuses(result), changes(result), attempts) == (PASSED, [("fusion", ("swish",))], [True])


@pytest.mark.parametrize(("op", "words"), [("Tanh", "the onnx hop failed"), ("Erf", "hop failed"), ("Not", "refused")])
def test_a_fusion_that_is_wrong_or_cannot_run_is_spelled_out(network, tmp_path, monkeypatch, op, words):
    monkeypatch.setattr(lowering, "fuse", lambda model: fuse(model) or swap_swish(model, op))
    result = network.build(tmp_path, dlc=True)
    assert (statuses(result), changes(result), result.findings) == (PASSED, [("spelled_out", ("swish",))], [])
    assert words in result.changes[0].description
    assert result.precompiled and b"HardSwish" not in (tmp_path / "model.onnx").read_bytes()


def mishandle_swish(monkeypatch, jobs, fault):
    """Have these jobs of the worker raise `fault` on a HardSwish, or compute that op in its place."""
    ask = Worker.ask

    def asking(worker, job, *arrays, **arguments):
        model = ir.load(arguments["path"]) if job in jobs else None
        if model and any(node.op_type == "HardSwish" for node in model.graph):
            if not isinstance(fault, str):
                raise fault
            arguments["path"] += f".{job}.onnx"
            ir.save(swap_swish(model, fault), arguments["path"])
        return ask(worker, job, *arrays, **arguments)

    monkeypatch.setattr(Worker, "ask", asking)


@pytest.mark.parametrize("precision", ["float", "w8a16"])
@pytest.mark.parametrize(
    ("jobs", "fault"),
    [
        (["write_dlc"], "Erf"),
        (["compile", "emulate"], "Sigmoid"),
        (["compile", "emulate"], WorkerRefusal("No.")),
        (["compile"], WorkerCrash("Crashed.")),
    ],
    ids=["the validator refuses", "wrong values", "cannot be prepared", "a crash"],
)
def test_a_fusion_that_the_backend_mishandles_is_spelled_out(network, tmp_path, monkeypatch, jobs, fault, precision):
    mishandle_swish(monkeypatch, jobs, fault)
    result = network.build(tmp_path, dlc=True, samples=tmp_path, precision=precision)
    assert result.hops["hexagon"].reason == ""
    assert (statuses(result), changes(result)) == (PASSED, [("spelled_out", ("swish",))])
    assert "model.dlc" in result.files and "ElementWiseNeuron" not in result.cost.ops_by_type


@pytest.mark.parametrize(
    ("precision", "killed_in", "fault"),
    [
        ("float", "compile", None),
        ("float", "write_dlc", None),
        ("w8a16", "run_precompiled", None),
        ("float", "emulate", "Sigmoid"),
        ("float", "emulate", WorkerRefusal("No.")),
    ],
)
def test_nothing_is_blamed_for_a_killed_worker(network, tmp_path, monkeypatch, attempts, precision, killed_in, fault):
    """A fault starts a search, whose worker is the one that is killed."""
    mishandle_swish(monkeypatch, ["compile"] if fault else [], fault)
    ask, killed = Worker.ask, set()

    def asking(worker, job, *arrays, **arguments):
        if job == killed_in:
            killed.add(worker)
            worker._process.kill()
        return ask(worker, job, *arrays, **arguments)

    monkeypatch.setattr(Worker, "ask", asking)
    with pytest.raises(WorkerKilled):
        network.build(tmp_path, samples=tmp_path, precision=precision, split=True)
    assert (len(killed), attempts) == (1, [True])


def test_a_fault_behind_a_fused_layer_is_found_and_the_fusion_stays(network, tmp_path, monkeypatch):
    graph = network.model.graph.copy()
    graph.put(constant(graph["last"].inputs[1], weights(3, 3, 8, 4)[::-1].copy()))
    write = lowering.write_onnx
    monkeypatch.setattr(candidates, "write_onnx", lambda model, *rest: write(replace(model, graph=graph), *rest))
    result = network.build(tmp_path)
    assert [(hop.status, hop.first_divergence) for hop in result.hops.values()] == [("failed", "last")] * 2
    assert {layer.name: layer.diverged for layer in result.hops["hexagon"].layers}["swish"] is False
    assert changes(result) == [("fusion", ("swish",))]


def test_a_fault_inside_a_fused_layer_is_traced_to_its_step(tmp_path, monkeypatch):
    model = tiny(lambda x: tf.sin(tf.nn.relu(x) - tf.multiply(weights(8), tf.nn.relu(-x), "sloped")), (4, 8))
    graph = model.model.graph.copy()
    graph.put(constant(graph["sloped"].inputs[0], -weights(8)))
    write = lowering.write_onnx
    monkeypatch.setattr(candidates, "write_onnx", lambda model, *rest: write(replace(model, graph=graph), *rest))
    assert [hop.first_divergence for hop in model.build(tmp_path).hops.values()] == ["sloped"] * 2


def test_the_refusal_of_another_node_is_not_tried_again(tmp_path, attempts):
    result = tiny(lambda x: tf.math.erf(tf.clip_by_value(x, 0, 6), "odd") * 2, (1, 8)).build(tmp_path)
    assert ([finding.nodes for finding in result.findings], attempts) == ([("odd",)], [True])


def test_a_quantised_graph_that_fails_by_its_rounding_is_not_tried_again(network, tmp_path, attempts):
    hop = network.build(tmp_path, precision="w8a8", samples=tmp_path, min_sqnr=70).hops["hexagon"]
    assert (hop.status, attempts) == ("failed", [True])
