"""What is begun before model.pb is proved counts only once it is."""

import pytest
import tensorflow as tf

import export_sdk
from export_sdk.errors import BlockedError
from export_sdk.pipeline import candidates, stages
from export_sdk.qualcomm.findings import fp16
from export_sdk.qualcomm.native.client import Worker
from export_sdk.runners.gauged import GaugedRunner
from export_sdk.runners.tensorflow import GraphRunError
from tests.building import checkpoint, weight
from tests.runners.emulator import needs_emulator, workers

pytestmark = needs_emulator


def dense(x):
    return tf.matmul(x, weight("kernel", 4, 3))


def export(folder, build=dense, **options):
    return export_sdk.export(checkpoint(folder, build), out_dir=folder / "out", sample_count=2, **options)


def statuses(result):
    return [hop.status for hop in result.manifest.parity]


@pytest.fixture
def spoiled(monkeypatch):
    prepare = stages.prepare_model

    def with_wrong_kernel(*arguments):
        prepared = prepare(*arguments)
        graph = prepared.clean.graph
        kernel = graph[graph["y"].inputs[1]]
        graph.put(kernel.but(value=kernel.value + 1))
        return prepared

    monkeypatch.setattr(stages, "prepare_model", with_wrong_kernel)


def test_a_graph_is_lowered_and_compiled_once_and_before_the_frozen_hop(tmp_path, monkeypatch):
    jobs, said, ask = [], [], Worker.ask
    monkeypatch.setattr(Worker, "ask", lambda one, job, *rest, **more: jobs.append(job) or ask(one, job, *rest, **more))
    result = export(tmp_path, dlc=True, progress=said.append)
    assert statuses(result) == ["passed"] * 3
    steps = ["Lowering to ONNX", "Checking model.pb against the source"]
    assert [line for line in said if line in steps] == steps
    assert (jobs.count("compile"), workers()) == (1, [])
    assert not list(result.bundle.glob(".*"))


@pytest.mark.parametrize("lowering_breaks", [False, True])
def test_nothing_of_it_stays_where_the_frozen_hop_fails(tmp_path, monkeypatch, spoiled, lowering_breaks):
    if lowering_breaks:
        monkeypatch.setattr(candidates, "write_onnx", lambda *_: 1 / 0)
    result = export(tmp_path, dlc=True)
    assert statuses(result) == ["failed", "skipped", "skipped"]
    assert not [path for pattern in (".*", "*.onnx", "*.dlc*", "deploy") for path in result.bundle.glob(pattern)]
    assert workers() == []


def test_a_refusal_comes_out_once_the_frozen_hop_has_passed(tmp_path):
    with pytest.raises(BlockedError, match="Lgamma"):
        export(tmp_path, lambda x: tf.math.lgamma(tf.abs(dense(x)) + 1), dlc=True, split=False)
    assert workers() == []


@pytest.mark.parametrize("gauge_breaks", [False, True])
def test_the_frozen_hop_measures_the_ranges_or_else_a_run_of_their_own_does(tmp_path, monkeypatch, gauge_breaks):
    known, findings, run_gauged = [], fp16.activation_findings, GaugedRunner.run_gauged

    def breaking(runner, feed, fetch=()):
        if fetch and runner.gauged_runs:
            raise GraphRunError("A gauge broke.")
        return run_gauged(runner, feed, fetch)

    monkeypatch.setattr(fp16, "activation_findings", lambda *given: known.append(given[-1]) or findings(*given))
    if gauge_breaks:
        monkeypatch.setattr(GaugedRunner, "run_gauged", breaking)
    result = export(tmp_path, lambda x: x[:, :3] + tf.square(dense(x) * 1e-3, name="small"))
    assert statuses(result) == ["passed"] * 3
    assert [finding.node for finding in result.manifest.findings if "Activations stay" in finding.message] == ["small"]
    assert [peaks is None for peaks in known] == [gauge_breaks]
