"""model.quant.pb and its overrides: what is carried back into them, their hop, and what follows from it."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.bundle.manifest import write_manifest
from export_sdk.feeds.samples import Samples
from export_sdk.graph import protos
from export_sdk.lowering.lower import lower
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.vendor_hop import vendor_hop
from export_sdk.parity.verdict import QUANTISED_MARK, worst_sqnr_db
from export_sdk.qualcomm.chips import find_chip
from export_sdk.qualcomm.native.hexagon import HexagonRunner
from export_sdk.quantize import carrying
from export_sdk.quantize.fitting import Methods
from export_sdk.quantize.loading import load_network
from export_sdk.quantize.scoring import Budget, sqnr
from export_sdk.quantize.selection import MethodChoice
from export_sdk.quantize.simulation import Simulation
from export_sdk.quantize.trained import pin_trained_kernels
from export_sdk.quantize.tuner import Tuned, Tuner
from export_sdk.quantize.vendor_route import vendor_route
from export_sdk.quantize.writer import write_quantized
from export_sdk.records import silent
from export_sdk.runners.overridden import OverriddenRunner, Stage
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.building import graph_of
from tests.qualcomm.tiny import tiny
from tests.quantize.nets import noise
from tests.runners.emulator import needs_emulator

SHAPE = (1, 6, 6, 4)
GAINS = np.logspace(-2, 1, 4, dtype=np.float32)
ALL = Methods(equalization="full", rounding="error_feedback", bias_correction="mean_shift")
PB, OVERRIDES = "model.quant.pb", "quantization_overrides.json"
fake = tf.quantization.fake_quant_with_min_max_args


def conv(x, kernel):
    return tf.nn.conv2d(x, kernel, 1, "SAME")


def quiet(x):
    return conv(x, tf.constant(noise(1, 1, 4, 4) * GAINS / 8, name="kernel"))


def loud(x, gains=GAINS):
    return conv(x, noise(1, 1, len(gains), 8) / gains[:, None])


def uneven(x):
    return loud(tf.nn.relu6(tf.nn.bias_add(quiet(x), GAINS / 8), name="hidden"))


def depthwise(x):
    return loud(tf.nn.relu(tf.nn.depthwise_conv2d(quiet(x), noise(3, 3, 4, 2), [1] * 4, "SAME")), GAINS.repeat(2))


def dilated(x):
    return loud(tf.nn.depthwise_conv2d(quiet(x), noise(3, 3, 4, 1), [1] * 4, "SAME", dilations=(6, 5)) + GAINS)


def joined(x):
    hidden = quiet(x)
    prelu = tf.nn.relu(hidden) - np.float32([0.1, 0.2, 0.3, 0.4]) * tf.nn.relu(-hidden)
    return loud(tf.concat([prelu, conv(x, noise(3, 3, 4, 4) * GAINS / 20)], 3), np.tile(GAINS, 2))


def shared(x):
    kernel, bias = tf.constant(noise(4, 4) / 2), tf.constant(noise(4))
    state = tf.reshape(x, [-1, 4])
    for _ in range(3):
        state = tf.nn.relu(tf.nn.bias_add(tf.matmul(state, kernel, transpose_b=True), bias))
    return state


def heads(x):
    split = tf.einsum("abcd,dhk->abckh", x, noise(4, 2, 3) * GAINS[:3]) + noise(3, 2)
    return tf.tanh(tf.matmul(tf.reshape(split, [1, 36, 6]), noise(6, 5)) + noise(5)) * noise(5)


def upward(x):
    wide = tf.nn.conv2d_transpose(x, noise(2, 2, 3, 4), [1, 12, 12, 3], 2) + noise(3)
    return tf.nn.avg_pool(wide, 3, 3, "VALID")


def trained(x):
    product = conv(fake(x, -4.0, 4.0), fake(noise(3, 3, 4, 4) / 4, -1.0, 1.55))
    normal, _, _ = tf.nn.fused_batch_norm(product, GAINS + 1, GAINS, noise(4), GAINS + 2, is_training=False)
    return fake(tf.nn.relu(normal * 0.5 - 0.25), 0.0, 25.5)


class Case:
    """Every method at once, whether or not it helps."""

    def __init__(self, function, folder, level="w8a8"):
        self.model, self.folder = tiny(function, SHAPE).model, folder
        samples = Samples.of({"x0": noise(*SHAPE, seed=seed).clip(-2, 2)} for seed in range(8))
        with TensorFlowRunner(self.model.graph) as runner:
            self.examiner = Examiner(self.model, samples, Samples.of(runner.run(feed, ["y0"]) for feed in samples))
        network = load_network(lower(self.model), self.model)
        pin_trained_kernels(network, self.model.graph)
        self.tuner = Tuner(Simulation(network), samples, Budget(QUANTISED_MARK, {}), None, 0, np.inf, silent)
        self.tuned = Tuned(MethodChoice(ALL, {}), self.tuner.fit(ALL), network.uniform(level))

    def route(self):
        route = vendor_route(self.tuner, self.tuned, self.examiner, range(8), self.folder)
        self.stage = Stage(route.files[PB], route.files[OVERRIDES], self.model.inputs, self.model.outputs)
        return route

    def agreement_db(self):
        """Of the two files with the quantiser's own simulation."""
        ours = [run["y0:0"] for run in self.tuner.simulate([self.tuned.recipe], self.tuned.plan)]
        with OverriddenRunner([self.stage]) as runner:
            return sqnr(np.array(ours), np.array([runner.run(feed, ["y0"])["y0"] for feed in self.tuner.checked]))


@pytest.mark.parametrize("function", [uneven, depthwise, dilated, joined, shared, heads, upward, trained])
def test_the_two_files_compute_what_the_quantiser_simulates(function, tmp_path):
    case = Case(function, tmp_path)
    assert case.tuned.recipe.gains or function in (heads, upward, trained)
    assert not case.route().findings
    assert case.agreement_db() > 50


@pytest.mark.parametrize("level", ["w8a16", "fp16"])
def test_so_they_do_at_the_other_levels(level, tmp_path):
    case = Case(depthwise, tmp_path, level)
    case.route()
    assert case.agreement_db() > 55
    activations = json.loads(case.stage.overrides.read_text())["activation_encodings"]
    assert {entry["bitwidth"] for (entry,) in activations.values()} == {16}


def test_a_constant_that_the_recipe_changed_is_carried_too(tmp_path):
    case = Case(heads, tmp_path)
    (factor,) = next(layer for layer in case.tuner.network.layers if layer.op == "Mul").operands
    floats = case.tuned.recipe.floats
    case.tuned = replace(case.tuned, recipe=replace(case.tuned.recipe, floats=floats | {factor: floats[factor] / 2}))
    assert not case.route().findings
    assert case.agreement_db() > 50


def test_a_kernel_without_a_place_ends_the_equalising_and_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(carrying, "_MOST_COPIED_BYTES", 0)
    route = Case(shared, tmp_path).route()
    (finding,) = route.findings
    assert "is not equalised" in finding.message and len(finding.nodes) == 3
    assert route.hop.status == "passed"


def twins(x, share=1.0):
    """ONNX Runtime makes one layer of the two, so only one of them is equalised."""
    rows, kernel = tf.reshape(x, [-1, 4]), tf.constant(noise(4, 4) * GAINS**0.5)
    later = noise(4, 8) / GAINS[:, None] ** 0.5
    return tf.nn.relu(rows @ kernel) @ later + tf.abs(rows @ kernel) @ (share * later)


def test_a_twin_ends_the_equalising_though_the_samples_hardly_show_it(tmp_path):
    (finding,) = Case(lambda x: twins(x, 1e-4), tmp_path).route().findings
    assert "is not equalised" in finding.message and finding.nodes


def test_a_graph_that_was_carried_wrongly_gives_way_to_a_plainer_one(tmp_path, monkeypatch):
    monkeypatch.setattr(carrying.Carrier, "_has_twin", lambda *_: False)
    route = Case(twins, tmp_path).route()
    assert route.hop.status == "passed"
    assert "dB short" in route.findings[0].message


def test_the_hop_goes_by_both_files(tmp_path):
    case = Case(uneven, tmp_path)
    assert case.route().hop.status == "passed"
    right = case.stage.overrides.read_text()

    def hop_with(kind, name, change):
        overrides = json.loads(right)
        overrides[kind][name] = change(overrides[kind].get(name))
        case.stage.overrides.write_text(json.dumps(overrides))
        return vendor_hop(case.examiner, [case.stage], range(8), QUANTISED_MARK)

    def narrowed(entries):
        return [entry | {"min": entry["min"] / 4, "max": entry["max"] / 4} for entry in entries]

    assert worst_sqnr_db(hop_with("activation_encodings", "hidden:0", narrowed)) < 20
    assert worst_sqnr_db(hop_with("param_encodings", "kernel", narrowed)) < 20
    assert "one for each channel" in hop_with("param_encodings", "kernel", lambda entries: entries[:3]).reason
    assert (
        hop_with("param_encodings", "kernel", lambda old: [one | {"bitwidth": 4000} for one in old]).status == "failed"
    )
    assert "no tensor 'gone'" in hop_with("activation_encodings", "gone:0", lambda _: [{}]).reason
    assert hop_with("param_encodings", "kernel", list).status == "passed"
    protos.write(case.model.graph, case.stage.graph)
    assert hop_with("param_encodings", "kernel", list).status == "failed"


@needs_emulator
@pytest.mark.parametrize("soc", ["SM8450", "SM8550"])
def test_the_hop_rounds_before_a_prelu_only_where_the_chip_does(soc, tmp_path):
    def mostly_negative(x):
        hidden = tf.nn.bias_add(conv(x, noise(3, 3, 4, 4)), np.float32([-8] * 4))
        return tf.nn.relu(hidden) - np.float32([0.02, 0.03, 0.01, -0.04]) * tf.nn.relu(-hidden)

    case, chip = Case(mostly_negative, tmp_path), find_chip(soc)
    write_quantized(case.tuner.network, case.tuned.recipe, case.tuned.plan, tmp_path / "ours.onnx")
    case.route()

    def overall_db(runner):
        with runner:
            actual = [runner.run(feed, ["y0"])["y0"] for feed in case.examiner.samples]
        return sqnr(np.array([one["y0"] for one in case.examiner.expected]), np.array(actual))

    emulated = overall_db(HexagonRunner(tmp_path / "ours.onnx", chip.soc_model, 60))
    rounded, joined = (overall_db(OverriddenRunner([replace(case.stage, joins_prelu=on)])) for on in (False, True))
    assert (abs(joined - emulated) < abs(rounded - emulated)) == chip.joins_prelu


def exported(folder, function=uneven, **options):
    protos.write(graph_of(function, SHAPE), folder / "source.pb")
    np.save(folder / "samples.npy", noise(16, *SHAPE).clip(-2, 2))
    given = {"outputs": "y", "samples": folder / "samples.npy", "precision": "w8a8", "out_dir": folder / "out"}
    return export_sdk.export(folder / "source.pb", **given | options).manifest


def convert(bundle, *flags):
    return subprocess.run(["sh", bundle / "convert.sh", *flags], capture_output=True, text=True)


def test_convert_takes_both_files_and_verify_runs_them_again(tmp_path):
    manifest, bundle = exported(tmp_path, dlc=False), tmp_path / "out"
    assert manifest.vendor.status == "passed"
    assert {PB, OVERRIDES} <= {*manifest.commands["convert"]} & {*manifest.files}
    assert "is not on PATH" in convert(bundle).stderr
    assert export_sdk.verify(bundle).checks[-1].status == "passed"
    (bundle / PB).write_bytes((bundle / "model.pb").read_bytes())
    assert PB in export_sdk.verify(bundle).checks[1].reason
    write_manifest(bundle, manifest)
    result = export_sdk.verify(bundle)
    assert (result.status, result.checks[-1].name, result.checks[-1].status) == ("failed", "vendor", "failed")


@needs_emulator
def test_a_miss_stops_convert_and_leaves_a_right_dlc_passed(tmp_path, monkeypatch):
    monkeypatch.setattr(carrying._Site, "from_onnx", lambda site, kernel: kernel.reshape(site.shape))
    manifest, bundle = exported(tmp_path, junit=tmp_path / "junit.xml"), tmp_path / "out"
    assert (manifest.deployable, manifest.vendor.status) == (True, "failed")
    assert any("needs --force" in finding.message for finding in manifest.findings)
    assert 'failures="0"' in (tmp_path / "junit.xml").read_text()
    assert convert(bundle).returncode == 1 and "is not on PATH" in convert(bundle, "--force").stderr
    result = export_sdk.verify(bundle)
    assert result.status == "passed" and "needs --force" in result.verdict


def test_each_part_has_both_files_and_the_hop_runs_them_in_a_row(tmp_path):
    def halves(x):
        spectrum = tf.abs(tf.signal.rfft(uneven(x)))
        return conv(spectrum, noise(3, 3, 5, 8))

    manifest = exported(tmp_path, halves, dlc=False, precision="w8a16")
    tuned = [part.quantised_pb for part in manifest.parts if part.runs_on == "npu"]
    assert len(tuned) == 2 and manifest.vendor.status == "passed"
    assert [argv[2] for name, argv in manifest.commands.items() if name.startswith("convert")] == tuned
    assert export_sdk.verify(tmp_path / "out").checks[-1].status == "passed"


def test_a_release_that_reads_no_overrides_gets_model_pb(tmp_path):
    assert "model.pb" in exported(tmp_path, dlc=False, sdk="1.42", soc="SM8250").commands["convert"]


@pytest.mark.parametrize(("rows", "status"), [(2**16, "passed"), (2**16 + 1, "failed")])
def test_float_ids_that_the_overrides_would_cut_fail_though_no_sample_has_one(tmp_path, rows, status):
    np.save(tmp_path / "ids.npy", np.abs(9 * noise(8, *SHAPE)).round())

    def embedding(x):
        return tf.tanh(tf.gather(noise(rows, 2), tf.cast(x, tf.int32)))

    hop = exported(tmp_path, embedding, samples=tmp_path / "ids.npy", dlc=False).vendor
    assert hop.status == status and ("int32" in hop.reason) == (status == "failed")
