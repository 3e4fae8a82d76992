"""A .tflite file through the commands."""

import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import export_sdk
from export_sdk import limits
from export_sdk.errors import ExportSdkError, InputError
from export_sdk.runners.interpreter import InterpreterRunner
from export_sdk.sources.tflite.translate import RULES
from tests.building import noise, prepared
from tests.runners.emulator import needs_emulator
from tests.tflite_files import Handmade, convert, in_integers, read, schema, write

X = noise(1, 6, 6, 2)
EXAMPLES = [noise(1, 6, 6, 2, seed=seed) for seed in range(8)]


def network(x):
    hidden = tf.nn.relu(tf.nn.conv2d(x, noise(3, 3, 2, 4), 1, "VALID") + noise(4))
    return tf.reshape(hidden, [1, 64]) @ noise(64, 20)


@pytest.fixture(scope="module")
def floats(tmp_path_factory):
    return convert(tmp_path_factory.mktemp("floats") / "m.tflite", network, X)


@pytest.fixture(scope="module")
def integers(tmp_path_factory):
    return convert(tmp_path_factory.mktemp("integers") / "m.tflite", network, X, **in_integers(EXAMPLES))


def as_released_earlier(manifest):
    return replace(manifest, source=replace(manifest.source, is_quantised=None))


def exported(path, folder, **options):
    return export_sdk.export(path, out_dir=folder / "out", **{"dlc": False} | options)


@pytest.mark.parametrize("form", ["floats", "integers"])
def test_a_wrong_translation_fails_against_the_interpreter(request, form, tmp_path, monkeypatch):
    right = RULES["CONV_2D"]
    monkeypatch.setitem(RULES, "CONV_2D", lambda op: op.w.op("ReverseV2", right(op), [1]))
    frozen = exported(request.getfixturevalue(form), tmp_path).manifest.parity[0]
    assert frozen.status == "failed"
    assert frozen.first_divergence.startswith("Relu")


@needs_emulator
def test_an_8_bit_file_ships_on_its_own_scales(integers, tmp_path):
    result = exported(integers, tmp_path, dlc=True)
    manifest, graph = result.manifest, read(integers).subgraphs[0]
    assert result.deployable and manifest.config.precision == "w8a8"
    assert manifest.quantization["samples"]["calibration"] == []
    assert [end.dtype for end in (*manifest.inputs, *manifest.outputs)] == ["int8", "int8"]
    (task,), own = manifest.tasks.values(), graph.tensors[graph.outputs[0]].quantization
    assert (task.scale, task.zero_point) == (pytest.approx(own.scale[0]), own.zeroPoint[0])
    assert export_sdk.verify(result.bundle).status == "passed"


@needs_emulator
def test_an_8_bit_l2_norm_and_an_output_of_rank_5_need_no_calibration(tmp_path):
    def build(x):
        return tf.reshape(tf.math.l2_normalize(network(x), -1), [1, 2, 1, 2, 5])

    result = exported(convert(tmp_path / "m.tflite", build, X, **in_integers(EXAMPLES)), tmp_path, dlc=True)
    assert result.deployable and result.manifest.config.precision == "w8a8"


def test_layers_that_the_file_leaves_in_float_keep_the_default_precision(tmp_path):
    settings = in_integers(EXAMPLES, tf.float32, tf.lite.OpsSet.TFLITE_BUILTINS)
    path = convert(tmp_path / "m.tflite", lambda x: tf.cos(tf.sin(network(x))), X, **settings)
    assert exported(path, tmp_path).manifest.config.precision == "float"
    assert exported(path, tmp_path, random_calibration=True).manifest.config.precision == "w8a8"


@needs_emulator
def test_a_source_that_quantises_in_each_call_sets_the_marks(tmp_path):
    path = convert(tmp_path / "m.tflite", network, X, optimizations=[tf.lite.Optimize.DEFAULT])
    result = exported(path, tmp_path, dlc=True)
    frozen, onnx, hexagon = result.manifest.parity
    assert result.deployable and frozen.outputs[0].relative_error > 1e-4 > onnx.outputs[0].relative_error
    assert "30 dB" not in hexagon.mark


@needs_emulator
def test_a_quantised_file_that_passed_by_accuracy_is_verified_and_compared(integers, tmp_path):
    codes = np.random.default_rng(0).integers(-128, 128, (12, *X.shape[1:]), np.int8)
    np.save(tmp_path / "x.npy", codes)
    answers = export_sdk.run(integers, samples=tmp_path / "x.npy").samples
    np.save(tmp_path / "y.npy", [scores.values.argmax() for one in answers for scores in one.tensors.values()])
    options = {"samples": tmp_path / "x.npy", "labels": tmp_path / "y.npy", "max_accuracy_drop": 10}
    result = exported(integers, tmp_path, **options, dlc=True)
    assert result.deployable and result.manifest.parity[-1].accuracy.after > 90
    verified = export_sdk.verify(result.bundle)
    assert (verified.status, verified.parity[0].accuracy) == ("passed", result.manifest.parity[0].accuracy)
    assert export_sdk.compare(result.bundle, integers).status == "passed"


def test_a_source_that_quantises_in_each_call_is_verified_by_its_accuracy(tmp_path):
    path = convert(tmp_path / "m.tflite", network, X, optimizations=[tf.lite.Optimize.DEFAULT])
    np.save(tmp_path / "x.npy", noise(12, *X.shape[1:]))
    answers = export_sdk.run(path, samples=tmp_path / "x.npy").samples
    np.save(tmp_path / "y.npy", [scores.values.argmax() for one in answers for scores in one.tensors.values()])
    result = exported(path, tmp_path, samples=tmp_path / "x.npy", labels=tmp_path / "y.npy", max_accuracy_drop=10)
    assert result.passed and result.manifest.parity[0].outputs[0].relative_error > 1e-4
    assert export_sdk.verify(result.bundle).status == export_sdk.compare(result.bundle, path).status == "passed"
    assert result.manifest.source.is_quantised and as_released_earlier(result.manifest).has_quantised_source


def test_rows_of_a_quantised_table_are_exact(tmp_path):
    ids, settings = np.int32([[3, 70]]), {"optimizations": [tf.lite.Optimize.DEFAULT]}
    path = convert(tmp_path / "m.tflite", lambda x: tf.tanh(tf.gather(noise(100, 16), x)), ids, **settings)
    assert path.stat().st_size < 100 * 16 * 4
    result = exported(path, tmp_path)
    assert result.passed and "relative error" in result.manifest.parity[0].mark


def test_random_samples_fill_the_range_that_the_file_was_quantised_for(tmp_path):
    settings = in_integers([40 * one for one in EXAMPLES], tf.float32)
    result = exported(convert(tmp_path / "m.tflite", network, X, **settings), tmp_path)
    drawn = np.fromfile(min((result.bundle / "samples").glob("*.raw")), np.float32)
    assert -41 < drawn.min() < -30 and 30 < drawn.max() < 41


@pytest.fixture
def with_custom_ops(tmp_path):
    file = Handmade()
    x = file.op("TANH", [file.input((1, 4))], (1, 4))
    for name in ("Mystery", "FlexErf", "Mystery", "LOGISTIC"):
        x = file.op(name, x, (1, 4))
    return file.save(tmp_path / "m.tflite", x)


def test_ops_that_are_left_are_all_named_and_both_cuts_work(with_custom_ops, tmp_path):
    with pytest.raises(InputError, match=r"'Mystery' \(2 times\), 'FlexErf'.*--output 't1'.*--input 't4'"):
        prepared(with_custom_ops)
    assert exported(with_custom_ops, tmp_path, outputs=["t1"]).passed
    assert exported(with_custom_ops, tmp_path, inputs=["t4"]).passed
    assert "'FlexErf'" in " ".join(export_sdk.inspect(with_custom_ops).notes)


def test_an_endpoint_inside_an_op_is_refused(floats):
    step = next(node.name for node in export_sdk.inspect(floats, nodes=True).nodes if node.op == "Conv2D")
    with pytest.raises(InputError, match=r"a step inside a TFLite op.*the nearest are"):
        prepared(floats, outputs=[step])


def test_streaming_is_refused(floats):
    with pytest.raises(InputError, match="starts its loops anew"):
        prepared(floats, stream=True)


def test_signatures_and_their_keys(tmp_path):
    owner, spec = tf.Module(), tf.TensorSpec((1, 4), name="x")
    owner.encode = tf.function(lambda x: {"code": tf.tanh(x)}, input_signature=[spec])
    owner.decode = tf.function(lambda x: {"image": tf.concat([x, -x], 1)}, input_signature=[spec])
    tf.saved_model.save(owner, tmp_path / "saved", {"encode": owner.encode, "decode": owner.decode})
    path = tmp_path / "m.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved")).convert())
    with pytest.raises(InputError, match="several signatures"):
        prepared(path)
    for signature, key, shape in ("encode", "code", (1, 4)), ("decode", "image", (1, 8)):
        result = exported(path, tmp_path, signature=signature, inputs=["x"], outputs=[key])
        assert result.passed and result.manifest.outputs[0].shape == shape


@pytest.mark.parametrize("state", [None, "reset"])
def test_variable_tensors_become_state(tmp_path, state):
    file = Handmade()
    operands = [file.input((1, 4)), noise(3, 4), noise(3, 3), noise(3), file.tensor((1, 3), isVariable=True)]
    outputs = file.op("RNN", operands, (1, 3), options=schema.RNNOptionsT(schema.ActivationFunctionType.TANH))
    result = exported(file.save(tmp_path / "m.tflite", outputs), tmp_path, state=state)
    assert result.manifest.parity[0].status == "passed"
    assert len(result.manifest.state) == (state is None)


def test_run_and_compare_use_the_interpreter(floats, integers):
    assert "interpreter" in export_sdk.run(integers).engine
    assert export_sdk.compare(floats, floats).status == "passed"


def test_inspect_needs_no_tensorflow(integers):
    code = "import sys, export_sdk; found = export_sdk.inspect(sys.argv[1]); print(found.format, found.notes)"
    code += "; assert 'tensorflow' not in sys.modules"
    said = subprocess.run([sys.executable, "-c", code, integers], capture_output=True, text=True, check=True).stdout
    assert said.startswith("tflite") and "zero point" in said


def test_a_file_that_the_interpreter_refuses(floats, tmp_path):
    model = read(floats)
    model.operatorCodes[0].version = 99
    with pytest.raises(InputError, match="interpreter cannot run"):
        exported(write(model, tmp_path / "m.tflite"), tmp_path)
    assert not (tmp_path / "out").exists()


def test_an_interpreter_that_gives_no_answer(floats, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "INTERPRETER_SECONDS", 0.001)
    with pytest.raises(InputError, match="gave no answer"):
        exported(floats, tmp_path)


@pytest.mark.parametrize(
    ("number", "words"), [(signal.SIGSEGV, "crashed.*damaged"), (signal.SIGKILL, "killed from outside.*free memory")]
)
def test_a_killed_interpreter_is_not_blamed_on_the_file(floats, tmp_path, monkeypatch, number, words):
    run = InterpreterRunner.run

    def dying(runner, feed, fetch):
        runner._process.send_signal(number)
        return run(runner, feed, fetch)

    monkeypatch.setattr(InterpreterRunner, "run", dying)
    with pytest.raises(ExportSdkError, match=words) as raised:
        exported(floats, tmp_path)
    assert raised.value.exit_code == 2 and not (tmp_path / "out").exists()
