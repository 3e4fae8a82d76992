import shlex

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.errors import InputError
from export_sdk.graph import protos
from export_sdk.options.command import export_command
from export_sdk.options.files import make_config
from export_sdk.runners.onnx import read_onnx
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.building import checkpoint, const, noise, old_dropout, weight
from tests.pipeline.cameras import saved, stored
from tests.runners.emulator import needs_emulator

A, B = noise(1, 4, seed=1), noise(1, 4, seed=2)


def pair(a, b):
    inner = tf.tanh(a - 2 * b, name="inner")
    return {"p": tf.multiply(inner, 3, name="p"), "q": tf.add(inner, a, name="q")}


@pytest.fixture
def options(tmp_path):
    return saved(tmp_path, pair, a=[1, 4], b=[1, 4])


@pytest.mark.parametrize(
    "names",
    [
        {"a": "left", "q": "heads/sum"},
        {"a": "b", "b": "a", "p": "q", "q": "p"},
        {"a": "p", "p": "a"},
        {"p": "inner"},
        {"b": "inner", "a": "inner/inner"},
        {"a": "a"},
    ],
)
def test_each_endpoint_keeps_its_values_under_its_new_name(options, names):
    result = export_sdk.export(**options, rename=names, dlc=False)
    a, b, p, q = new = [names.get(name, name) for name in "abpq"]
    ends = (*result.manifest.inputs, *result.manifest.outputs)
    assert result.passed and [(end.name, end.source) for end in ends] == [
        *zip(new, ["a:0", "b:0", "p:0", "q:0"], strict=True)
    ]
    with TensorFlowRunner(protos.read(result.bundle / "model.pb")) as runner:
        values = runner.run({a: A, b: B}, [p, q])
    np.testing.assert_allclose([values[p], values[q]], [3 * np.tanh(A - 2 * B), np.tanh(A - 2 * B) + A], atol=1e-5)
    for sides in ((options["model"], result.bundle), (result.bundle, options["model"])):
        compared = export_sdk.compare(*sides, layers=True)
        assert compared.status == "passed" and len(compared.layers) == 5
        assert not any(layer.diverged for layer in compared.layers)
    ran = export_sdk.run(result.bundle, fetch=[p], save=result.bundle.parent / "ran.npz")
    np.testing.assert_allclose(np.load(ran.saved)[p].ravel(), stored(result)[1][0][p].ravel(), atol=1e-5)


@needs_emulator
def test_every_file_has_the_new_names(tmp_path):
    options = saved(tmp_path, lambda x: {"former_out": tf.matmul(x, const(4, 3), name="former_out")}, former_in=[1, 4])
    quantised = {"precision": "w8a8", "random_calibration": True, "io": "native"}
    result = export_sdk.export(**options, **quantised, rename=["former_in:0=image", "former_out=scores:0"])
    assert result.deployable and export_sdk.verify(result.bundle).status == "passed"
    for name in ("model.onnx", "model.quant.onnx", "deploy/model.onnx"):
        graph = read_onnx(result.bundle / name).graph
        assert [value.name for value in (*graph.input, *graph.output)] == ["image:0", "scores:0"]
    stale = [
        name for name in result.manifest.files if b"former_" in name.encode() + (result.bundle / name).read_bytes()
    ]
    assert stale == ["report.html"]


def test_samples_go_by_either_name(options, tmp_path):
    np.savez(tmp_path / "old.npz", a=A, b=B)
    np.savez(tmp_path / "new.npz", right=B, left=A)
    A.tofile(tmp_path / "1.raw"), B.tofile(tmp_path / "2.raw")
    (tmp_path / "list.txt").write_text("right:0:=2.raw a:0:=1.raw\n", "utf-8")
    for name in ("old.npz", "new.npz", "list.txt"):
        result = export_sdk.export(**options, rename=["a=left", "b=right"], samples=tmp_path / name, dlc=False)
        np.testing.assert_equal(stored(result)[0], [{"left": A, "right": B}])


def test_a_name_may_be_that_of_a_variable(tmp_path):
    model = checkpoint(tmp_path / "saved", lambda x: tf.matmul(x, weight("w", 4, 3)), shape=(8, 4))
    result = export_sdk.export(model, outputs="y", rename={"x": "w"}, out_dir=tmp_path / "out", dlc=False)
    again = export_sdk.export(config=result.bundle, out_dir=tmp_path / "again")
    assert export_sdk.compare(model, result.bundle, layers=True).status == "passed"
    assert result.passed and result.manifest.files["model.pb"] == again.manifest.files["model.pb"]


def test_a_name_may_be_that_of_a_switch(tmp_path):
    def switched(x):
        return tf.cond(tf.placeholder(tf.bool, (), "is_training"), lambda: old_dropout(x, 0.5), lambda: x) * weight(
            "w", 4
        )

    model = checkpoint(tmp_path / "saved", switched)
    result = export_sdk.export(model, outputs="y", rename="x=is_training", out_dir=tmp_path / "out", dlc=False)
    assert result.passed and export_sdk.compare(model, result.bundle, layers=True).status == "passed"


def test_a_renamed_output_keeps_its_pass_mark(tmp_path):
    def classifier(x):
        logits = tf.matmul(x, const(4, 5), name="logits")
        tf.nn.softmax(logits)
        return {"logits": logits}

    result = export_sdk.export(**saved(tmp_path, classifier, x=[1, 4]), rename="logits=out", dlc=False)
    assert result.manifest.tasks["out"].kind == "scores"


@pytest.mark.parametrize(
    ("rename", "words"),
    [
        (["a"], "is not OLD=NEW"),
        (["a="], "is not OLD=NEW"),
        (["a=my image"], "try my_image"),
        (["a=_x"], "TensorFlow refuses"),
        (["a=x:1"], "TensorFlow refuses"),
        (["inner=x"], "The endpoints are 'a', 'b', 'p', 'q'"),
        (["a=x", "a:0=y"], "two names"),
        (["a=x", "p=x"], "both 'a' and 'p'"),
        (["a=b"], "both 'a' and 'b'"),
    ],
)
def test_names_that_cannot_be_are_refused(options, rename, words):
    with pytest.raises(InputError, match=words):
        export_sdk.export(**options, rename=rename)


def test_a_config_file_has_a_table_and_a_pasted_command_the_flags(tmp_path):
    text = 'io = "native"\nfold-preprocessing = true\n[rename]\n"a:0" = "left"\nb = "right"\n'
    (tmp_path / "config.toml").write_text(text, "utf-8")
    words = shlex.split(export_command(make_config(tmp_path / "config.toml")))
    assert " ".join(words[5:]) == "--io native --fold-preprocessing --rename a:0=left --rename b=right"


def test_a_pasted_command_repeats_the_flag_for_each_pair_of_state():
    words = shlex.split(export_command(make_config(state_pair=["h=new_h", "c=new_c"])))
    assert " ".join(words[5:]) == "--state-pair h=new_h --state-pair c=new_c"
