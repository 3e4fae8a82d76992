import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tf_keras

from export_sdk.errors import InputError
from tests.building import assert_close, exported_result, prepared
from tests.sources.keras_models import FORMS, X, make


@pytest.mark.parametrize(("library", "name"), FORMS)
def test_files_of_keras_2_and_3_keep_their_layer_names(tmp_path, library, name):
    layers = library.layers
    model = make(library, lambda y: layers.LSTM(3)(layers.LayerNormalization()(layers.BatchNormalization()(y))))
    model.save(tmp_path / name)
    result = prepared((tmp_path / name).rename(tmp_path / name.upper()))
    assert [(e.name, e.source) for e in (*result.clean.inputs, *result.clean.outputs)] == [
        ("steps",) * 2,
        ("scores",) * 2,
    ]
    assert_close(exported_result(result, X), np.asarray(model(X, training=False)))


@pytest.mark.parametrize("library", [tf_keras, keras])
def test_a_live_model_is_cut_at_its_layers(library):
    model = make(library, library.layers.ReLU())
    inner = exported_result(prepared(None, model, outputs="first"), X)
    assert_close(inner, np.asarray(model.get_layer("first")(X)))
    assert_close(exported_result(prepared(None, model, inputs="first"), inner), np.asarray(model(X)))
    assert "call" not in vars(model.get_layer("first"))


@pytest.mark.parametrize(("library", "name"), FORMS)
def test_embedded_code_runs_only_when_trusted(tmp_path, library, name):
    model = make(library, library.layers.Lambda(lambda y: y * 2, output_shape=(4, 4)))
    model.save(tmp_path / name)
    with pytest.raises(InputError, match=r"Lambda.*--trust-code"):
        prepared(tmp_path / name)
    assert_close(exported_result(prepared(tmp_path / name, trust_code=True), X), np.asarray(model(X)))


def archive(path, config, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("metadata.json", '{"keras_version": "3.4.0"}')
        file.writestr("config.json", config if isinstance(config, bytes) else json.dumps(config))
        for suffix, content in members.items():
            file.writestr(f"model.weights.{suffix}", content)
    return path


@pytest.mark.parametrize(
    ("config", "members", "words"),
    [
        ({"class_name": "function", "module": "os", "config": "getcwd"}, {}, "--trust-code"),
        ({"class_name": "TFOpLambda", "config": {"function": "io.write_file"}}, {}, "--trust-code"),
        ({}, {"npz": b""}, "pickle"),
        (b" " * 70_000_000, {}, "past the limit"),
        (b"[" * 200 + b"]" * 200, {}, "nests"),
    ],
    ids=["module", "op", "pickle", "bomb", "nesting"],
)
def test_an_unsafe_archive_is_refused_before_keras_sees_it(tmp_path, config, members, words):
    with pytest.raises(InputError, match=words):
        prepared(archive(tmp_path / "model.keras", config, **members))


def test_weights_alone_and_links_out_of_the_file_are_refused(tmp_path):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file["kernel"] = X
    with pytest.raises(InputError, match="weights but no model"):
        prepared(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "a") as file:
        file["weights"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
    with pytest.raises(InputError, match="points outside"):
        prepared(tmp_path / "model.h5")
