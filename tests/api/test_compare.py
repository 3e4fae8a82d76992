import json
import shutil

import pytest
import tensorflow as tf

from export_sdk.api.compare import compare
from export_sdk.errors import InputError
from tests.api.small_models import (
    command,
    dense_layers,
    frozen,
    reference_bundle,
    reference_checkpoint,
    with_changed_weight,
)
from tests.runners.emulator import needs_emulator
from tests.shared import model_path, needs_shared


@pytest.fixture
def model(tmp_path):
    return frozen(tmp_path / "a.pb", dense_layers)


def test_a_model_equals_itself(model):
    result = compare(model, model, layers=True)
    assert (result.status, result.first_divergence, result.random_samples) == ("passed", None, True)
    assert [row.name for row in result.layers if row.op == "MatMul"] == ["first", "middle", "out"]


def test_a_changed_weight_fails_and_is_named(capsys, model, tmp_path):
    changed = with_changed_weight(model, tmp_path / "b.pb", "w1")
    status, out = command(capsys, "compare", model, changed, "--layers", "--json")
    assert (status, json.loads(out)["first_divergence"]) == (1, "middle")
    status, out = command(capsys, "compare", model, changed, "--layers")
    assert status == 1 and "own error" in out and out.endswith("First layer that diverges: middle\n")
    assert compare(model, changed, tolerance=10).status == compare(model, changed, min_sqnr=-20).status == "passed"
    assert compare(model, changed, outputs=["first"]).status == "passed"


def test_a_difference_that_the_output_masks_fails_with_layers(tmp_path):
    masked = frozen(tmp_path / "a.pb", lambda x: tf.add(dense_layers(x), 1e7, "y"))
    changed = with_changed_weight(masked, tmp_path / "b.pb", "w1")
    assert compare(masked, changed).status == "passed"
    result = compare(masked, changed, layers=True)
    assert (result.status, result.first_divergence) == ("failed", "middle")


def test_endpoints_of_other_names_are_paired(model, tmp_path):
    renamed = frozen(tmp_path / "b.pb", lambda x: dense_layers(x, "logits"), name="features")
    assert compare(model, renamed).status == "passed"
    result = compare(model, with_changed_weight(renamed, tmp_path / "c.pb", "w2"), layers=True)
    assert result.first_divergence == result.outputs[0].name == "out"


def test_a_missing_output_fails(model, tmp_path):
    two = frozen(tmp_path / "two.pb", lambda x: tf.identity(dense_layers(x, "out"), "kept") + 0 * tf.abs(x, "lost"))
    result = compare(two, model, outputs=["out", "lost"], layers=True)
    assert result.status == "failed" and "'lost', sample 0: the output is missing" in result.reason


def test_what_lies_past_the_compared_output_is_noted(model, tmp_path):
    longer = frozen(tmp_path / "b.pb", lambda x: tf.nn.softmax(dense_layers(x), name="scores"))
    assert any("'scores', which is not compared" in note for note in compare(model, longer).notes)


def test_inputs_that_do_not_fit_are_refused(model, tmp_path):
    with pytest.raises(InputError, match="cannot be paired"):
        compare(model, frozen(tmp_path / "b.pb", tf.abs, (1, 5), "other"))


@pytest.mark.parametrize("options", [{"tolerance": -1}, {"tolerance": 1, "min_sqnr": 3}, {"consts": ["absent=1"]}])
def test_bad_options_are_refused(model, options):
    with pytest.raises(InputError):
        compare(model, model, **options)


@pytest.mark.parametrize("swapped", [False, True])
def test_a_checkpoint_against_its_bundle(tmp_path, swapped):
    bundle = shutil.copytree(reference_bundle(), tmp_path / "bundle")
    pair = [reference_checkpoint(), bundle][:: -1 if swapped else 1]
    assert compare(*pair).status == "passed"
    weight = next(
        name for name in json.loads((bundle / "manifest.json").read_text("utf-8"))["variables"] if "conv" in name
    )
    with_changed_weight(bundle / "model.pb", bundle / "model.pb", weight)
    result = compare(*pair, layers=True)
    assert (result.status, result.first_divergence, result.samples) == ("failed", "conv0", 2)


@needs_emulator
def test_a_bundles_onnx_and_its_emulation(tmp_path):
    bundle = reference_bundle()
    assert compare(bundle, bundle / "model.onnx", layers=True).status == "passed"
    emulated = compare(reference_checkpoint(), bundle / "model.dlc", layers=True)
    assert (emulated.status, emulated.mark) == ("passed", "SQNR at least 30 dB")
    assert all(40 < row.sqnr_db < 100 for row in emulated.layers) and len(emulated.layers) > 1
    with pytest.raises(InputError, match="no fp16"):
        compare(bundle, bundle / "model.dlc", soc="QCS6490")
    altered = shutil.copytree(bundle, tmp_path / "altered")
    (altered / "model.dlc").write_bytes(b"other")
    with pytest.raises(InputError, match="changed after the export"):
        compare(bundle, altered / "model.dlc")


@needs_shared
def test_one_changed_weight_in_the_middle_of_mobilenet(capsys, tmp_path):
    original = model_path("arm-mobilenet-pb")
    changed = with_changed_weight(original, tmp_path / "changed.pb", "conv_pw_6/kernel")
    status, out = command(capsys, "compare", original, changed, "--layers", "--json")
    assert (status, json.loads(out)["first_divergence"]) == (1, "conv_pw_6/convolution")


def test_an_input_that_contradicts_a_bundle_is_not_ignored():
    for first in (reference_checkpoint(), reference_bundle()):
        with pytest.raises(InputError, match="inputs"):
            compare(first, reference_bundle(), inputs=["fc0:1,108"])
