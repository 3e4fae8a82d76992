"""--recipe: an earlier export's choices for retrained weights."""

import json

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.errors import InputError
from export_sdk.graph import protos
from tests.building import graph_of, noise
from tests.runners.emulator import needs_emulator

pytestmark = needs_emulator


def detector(seed, width=8):
    def weights(*shape):
        return noise(*shape, seed=1) + 0.1 * noise(*shape, seed=10 + seed)

    def build(x):
        with tf.name_scope(f"run_{seed}"):
            features = tf.nn.relu(x @ weights(6, width))
            boxes = 640 * tf.sigmoid(features @ weights(width, 4) / 4)
            return tf.concat([boxes, tf.sigmoid(features @ weights(width, 3) / 4)], 1)

    return build


def export(folder, name, build, **options):
    protos.write(graph_of(build, (1, 6)), folder / f"{name}.pb")
    np.save(folder / "samples.npy", noise(32, 1, 6))
    options = {"samples": folder / "samples.npy", "soc": "QCS6490", "out_dir": folder / name, **options}
    return export_sdk.export(folder / f"{name}.pb", outputs="y", **options)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return export(tmp_path_factory.mktemp("recipe"), "first", detector(1))


def test_retrained_weights_under_other_names_get_the_same_choices_with_no_search(first, tmp_path):
    again = export(tmp_path, "again", detector(2), recipe=first.bundle / "manifest.json")
    old, new = first.manifest.quantization, again.manifest.quantization
    assert again.passed and new["search"] is None and new["precision"] == "auto"
    assert [layer["precision"] for layer in new["layers"]] == [layer["precision"] for layer in old["layers"]]
    assert {layer["precision"] for layer in new["layers"]} == {"w8a8", "w8a16"}
    assert [method["choice"] for method in new["methods"]] == [method["choice"] for method in old["methods"]]


def edited(first, folder, old, new):
    text = json.dumps(json.loads((first.bundle / "manifest.json").read_text("utf-8")))
    assert old in text
    (folder / "edited.json").write_text(text.replace(old, new), "utf-8-sig")
    return folder / "edited.json"


def test_a_recipe_that_is_too_coarse_fails_and_offers_a_search(first, tmp_path):
    recipe = edited(first, tmp_path, '"precision": "w8a16"', '"precision": "w8a8"')
    result = export(tmp_path, "coarse", detector(1), recipe=recipe)
    assert not result.passed and any("without --recipe" in hop.reason for hop in result.manifest.parity)
    fixes = [finding.fix for finding in result.manifest.findings if "--precision auto" in (finding.fix or "")]
    assert fixes and all("without --recipe" in fix for fix in fixes)


def test_random_calibration_fits_no_weights_whatever_the_recipe_says(first, tmp_path):
    choice = first.manifest.quantization["methods"][-1]["choice"]
    recipe = edited(first, tmp_path, f'"reconstruction", "choice": "{choice}"', '"reconstruction", "choice": "weights"')
    result = export(tmp_path, "random", detector(1), recipe=recipe, random_calibration=True, dlc=False)
    assert result.manifest.quantization["methods"][-1]["choice"] == "biases"


def test_each_part_of_a_split_model_gets_its_own_methods(tmp_path):
    def halves(x):
        gains = np.logspace(-2, 1, 8, dtype=np.float32)
        hidden = tf.nn.relu(x @ (noise(6, 8) * gains)) @ (noise(8, 8) / gains[:, None])
        return tf.abs(tf.signal.rfft(hidden)) @ noise(5, 4)

    old = export(tmp_path, "old", halves, precision="w8a16", dlc=False)
    new = export(tmp_path, "new", halves, recipe=old.bundle, dlc=False)
    before, after = ([method["choice"] for method in one.manifest.quantization["methods"]] for one in (old, new))
    assert before[:6] != before[6:] and after == before


@pytest.mark.parametrize(
    ("old", "new", "options", "words"),
    [
        ('"precision": "w8a16"', '"precision": "fp16"', {}, "this chip lacks"),
        ('"name": "ranges"', '"name": "magic"', {}, "does not have"),
        ('"quantization"', '"other"', {}, "not the manifest of a quantised export"),
        ('"precision": "auto"', '"precision": "float"', {}, "gives the precision float"),
        ("{", "{", {"precision": "w8a8"}, "made with --precision auto"),
    ],
)
def test_a_recipe_that_cannot_apply_is_refused(first, tmp_path, old, new, options, words):
    recipe = edited(first, tmp_path, old, new)
    recipe.write_text(recipe.read_text("utf-8-sig").replace('"magic", "choice": "none"', '"magic", "choice": "x"'))
    with pytest.raises(InputError, match=words):
        export(tmp_path, "refused", detector(1), recipe=recipe, **options)
    assert not (tmp_path / "refused").exists()


def test_another_architecture_is_refused(first, tmp_path):
    with pytest.raises(InputError, match="another architecture"):
        export(tmp_path, "wider", detector(1, width=9), recipe=first.bundle)
