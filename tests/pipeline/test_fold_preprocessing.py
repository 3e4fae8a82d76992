import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import tensorflow.compat.v1 as tf
from PIL import Image

import export_sdk
from export_sdk.errors import InputError
from export_sdk.graph import preprocessing, protos
from export_sdk.qualcomm.native.precompiled import PrecompiledRunner
from export_sdk.runners.onnx import cpu_session, read_onnx
from tests.building import const, ops_of
from tests.pipeline.cameras import IMAGENET, convolved, hops, network, pictures, saved, sqnr_db, stored
from tests.runners.emulator import needs_emulator
from tests.shared import SHARED, model_path, needs_shared

CAFFE = {"color": "bgr", "mean": "103.939,116.779,123.68"}
NATIVE_8 = {"precision": "w8a8", "io": "native", "random_calibration": True}
BGR = {**IMAGENET, "color": "bgr"}


def doubled(x):
    return {"y": tf.tanh(x / 300) * 2}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return pictures(tmp_path_factory.mktemp("data") / "photos")


@pytest.fixture(scope="module")
def folded(tmp_path_factory, photos):
    options = saved(tmp_path_factory.mktemp("folded"))
    return export_sdk.export(**options, samples=photos, fold_preprocessing=True, resize="crop", **BGR)


@pytest.mark.parametrize(
    ("shape", "options", "steps"),
    [
        ([1, 8, 10, 3], {}, []),
        ([1, 8, 10, 3], {"scale": "1/255"}, ["Mul"]),
        ([2, 8, 10, 3], CAFFE, ["Sub", "GatherV2"]),
        ([1, 3, 8, 10], BGR, ["Sub", "Mul", "GatherV2"]),
        ([8, 10, 3], {"color": "gray", "std": "1,2,-3"}, ["Mul"]),
        ([1, 8, 10, 4], {"color": "bgr", "mean": "1,2,3,4"}, ["Sub", "GatherV2"]),
        ([1, 8, 10, 1], {"mean": 127.5, "std": 127.5}, ["Sub", "Mul"]),
        ([1, 64], {"scale": "1/255"}, ["Mul"]),
    ],
)
def test_pixels_give_what_the_export_without_the_fold_gives(tmp_path, photos, shape, options, steps):
    options = {**saved(tmp_path, doubled, x=shape), **options, "samples": photos, "dlc": False, "inputs": {"x": shape}}
    expected = stored(export_sdk.export(**options))[1]
    result = export_sdk.export(**options, fold_preprocessing=True)
    samples, actual = stored(result)
    assert hops(result)["frozen"] == "passed"
    assert (result.manifest.inputs[0].dtype, samples[0]["x"].dtype) == ("uint8", np.uint8)
    assert ops_of(protos.read(result.bundle / "model.pb"))[: len(steps) + 2] == ["Cast", *steps, "RealDiv"]
    np.testing.assert_array_equal([one["y"] for one in actual], [one["y"] for one in expected])


def test_the_manifest_says_what_is_left_for_the_app(folded, photos):
    manifest = json.loads((folded.bundle / "manifest.json").read_bytes())
    left = {"color": "rgb", "resize": "crop", "scale": 1, "mean": [0], "std": [1], "height": 8, "width": 10}
    assert left.items() <= manifest["preprocessing"]["x"].items()
    assert manifest["inputs"][0]["device"] == {"name": "x:0", "dtype": "uint8", "scale": None, "zero_point": None}
    assert manifest["inputs"][0]["folded"]["color"] == "bgr"
    assert "--input_dtype x uint8" in " ".join(manifest["commands"]["convert"])
    np.testing.assert_array_equal(stored(folded)[0][0]["x"][0], Image.open(photos / "0.png"))


@pytest.mark.parametrize("fault", [{"color": "rgb"}, {"mean": (0.406, 0.456, 0.485)}, {"scale": 1 / 256}])
def test_a_wrong_fold_fails_the_frozen_hop(tmp_path, monkeypatch, fault):
    add_steps = preprocessing._add_steps
    monkeypatch.setattr(
        preprocessing,
        "_add_steps",
        lambda graph, end, folded, axis: add_steps(graph, end, replace(folded, **fault), axis),
    )
    result = export_sdk.export(**saved(tmp_path), **BGR, fold_preprocessing=True, dlc=False)
    assert hops(result)["frozen"] == "failed"


def test_random_samples_are_pixels_of_the_whole_range(tmp_path):
    result = export_sdk.export(out_dir=tmp_path, fold_preprocessing=True, mean=127.5, dlc=False)
    pixels = stored(result)[0][0]["input0"]
    assert result.passed and (pixels.dtype, pixels.min(), pixels.max()) == (np.uint8, 0, 255)
    assert result.manifest.preprocessing["input0"]["mean"] == [0]


def test_arrays_and_raw_bytes_are_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 8, 10, 3), np.uint8)
    np.save(tmp_path / "bytes.npy", pixels)
    np.save(tmp_path / "floats.npy", pixels.astype(np.float32))
    np.save(tmp_path / "scaled.npy", pixels / 255)
    pixels[0].tofile(tmp_path / "frame.raw")
    options = {**saved(tmp_path), **BGR, "fold_preprocessing": True, "dlc": False}
    for name in ("bytes.npy", "floats.npy", "frame.raw"):
        result = export_sdk.export(**options, samples=tmp_path / name)
        np.testing.assert_array_equal(stored(result)[0][0]["x"], pixels[:1])
        assert result.passed and "in RGB order" in " ".join(result.manifest.samples.notes)
    with pytest.raises(InputError, match="samples are pixels before --scale"):
        export_sdk.export(**options, samples=tmp_path / "scaled.npy")


@pytest.mark.parametrize(
    ("inputs", "options", "words"),
    [
        ({"x": [1, 5]}, {}, "needs a float32 image input"),
        ({"x": ([1, 8, 8, 3], "uint8")}, {}, "uint8"),
        ({"x": ([1, 8, 8, 3], "float16")}, {}, "needs a float32 image input"),
        ({"x": [1, 49, 10]}, {}, "whether 'x' is an image"),
        ({"a": [1, 8, 8, 3], "b": [1, 8, 8, 3]}, {}, "which of 'a', 'b'"),
        ({"x": [1, 8, 8, 3]}, {"mean": "1,2"}, "--mean has 2 values"),
        ({"x": [1, 8, 8, 3]}, {"scale": 1e38}, "past what the float32 input"),
    ],
)
def test_what_cannot_be_folded_is_refused(tmp_path, inputs, options, words):
    model = saved(tmp_path, lambda *fed: {"y": tf.add_n([tf.cast(x, tf.float32) for x in fed]) * 2}, **inputs)
    with pytest.raises(InputError, match=words):
        export_sdk.export(**model, **options, fold_preprocessing=True)


def test_the_samples_tell_which_inputs_are_images(tmp_path, photos):
    options = saved(tmp_path, lambda a, b: network(a - 2 * b), a=[1, 8, 10, 3], b=[1, 8, 10, 3])
    values = np.random.default_rng(0).integers(0, 256, (2, 8, 10, 3))
    np.savez(tmp_path / "pairs.npz", a=values / 9, b=values.astype(np.uint8))
    for samples, dtypes in ((photos, ["uint8", "uint8"]), (tmp_path / "pairs.npz", ["float32", "uint8"])):
        result = export_sdk.export(**options, **IMAGENET, samples=samples, fold_preprocessing=True, dlc=False)
        assert result.passed and [end.dtype for end in result.manifest.inputs] == dtypes


def test_the_fold_leaves_the_pass_mark_of_a_residual_model(tmp_path):
    options = saved(tmp_path, lambda x: {"y": x + tf.nn.conv2d(convolved(x), const(3, 3, 8, 3) / 99, 1, "SAME")})
    result = export_sdk.export(**options, **BGR, fold_preprocessing=True, dlc=False)
    assert result.manifest.tasks["y"].kind == "residual"


@needs_emulator
def test_every_command_takes_the_folded_bundle(folded, photos, tmp_path):
    bundle, source = folded.bundle, folded.manifest.config.model
    assert set(hops(folded).values()) == {"passed"} and folded.deployable
    assert export_sdk.verify(bundle).status == "passed"
    assert export_sdk.verify(bundle, results=bundle / "expected").status == "passed"
    ran = export_sdk.run(bundle, samples=photos, scale=2, save=tmp_path / "y.npz")
    np.testing.assert_allclose(np.load(ran.saved)["y"][0], stored(folded)[1][0]["y"], atol=1e-4)
    assert "--scale has no effect" in " ".join(ran.notes)
    for first, second in ((source, bundle), (bundle, source), (source, bundle / "model.dlc")):
        assert export_sdk.compare(first, second, layers=True).status == "passed"
    again = export_sdk.export(config=bundle / "manifest.json", out_dir=tmp_path / "again", dlc=False)
    assert (again.bundle / "model.pb").read_bytes() == (bundle / "model.pb").read_bytes()
    assert export_sdk.check(config=bundle / "manifest.json").inputs[0].dtype == "uint8"


def test_compare_fails_another_model_through_the_same_preprocessing(folded, tmp_path):
    other = saved(tmp_path, lambda x: network(x * 1.01))["model"]
    assert export_sdk.compare(other, folded.bundle).status == "failed"


@needs_emulator
@pytest.mark.parametrize(
    ("options", "precision", "first_layer"),
    [
        ({"scale": "1/255"}, "w8a8", "w8a8"),
        ({"color": "bgr", "mean": 128, "std": 128}, "w8a8", "w8a8"),
        ({"mean": 127.5, "std": 127.5}, "w8a8", "w8a16"),
        (BGR, "w8a8", "w8a16"),
        (CAFFE, "auto", "w8a16"),
        ({"scale": "1/255"}, "w8a16", "w8a16"),
    ],
)
def test_quantised_pixels_lose_nothing(tmp_path, photos, options, precision, first_layer):
    """Also those that are brighter than any in calibration."""
    dark = pictures(tmp_path / "dark", brightest=100)
    settings = {**saved(tmp_path), **options, "precision": precision, "soc": "QCS6490", "fold_preprocessing": True}
    result = export_sdk.export(**settings, samples=dark)
    assert result.deployable
    layers = [layer["precision"] for layer in result.manifest.quantization["layers"] if layer["macs"]]
    assert layers == [first_layer, "w8a16" if precision == "w8a16" else "w8a8"]

    levels = (np.arange(240) * 255 // 239).astype(np.uint8).reshape(1, 8, 10, 3)
    read = []
    for name in ("model.onnx", "model.quant.onnx"):
        graph = read_onnx(result.bundle / name)
        tensor = next(node.input[0] for node in graph.graph.node if node.op_type == "Conv")
        graph.graph.output.add().name = tensor
        (tmp_path / name).write_bytes(graph.SerializeToString())
        read.append(cpu_session(str(tmp_path / name), optimize=False).run([tensor], {"x:0": levels})[0])
    assert np.abs(read[1] - read[0]).max() < np.ptp(read[0]) / 255 / 50


@needs_emulator
@pytest.mark.parametrize("options", [{"scale": "1/255"}, {"mean": 103, "std": 58.395}])
def test_on_the_emulator_every_level_of_a_pixel_survives(tmp_path, options):
    """The input is encoded as the plain pixel, since the vendor's tools go by that when they read the samples."""
    model = saved(tmp_path, lambda x: {"y": tf.reshape(x, [1, -1])}, x=[1, 16, 16, 3])
    result = export_sdk.export(**model, **options, fold_preprocessing=True, **NATIVE_8)
    levels = (np.arange(768) % 256).astype(np.uint8)
    with PrecompiledRunner(result.bundle / "deploy/model.onnx", result.manifest.deploy.soc_model, 60) as runner:
        np.testing.assert_array_equal(runner.run({"x": levels.reshape(1, 16, 16, 3)}, ["y"])["y"][0], levels)
    graph = read_onnx(result.bundle / "model.quant.onnx").graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    assert [[constants[name] for name in node.input[1:]] for node in graph.node if "x:0" in node.input] == [[1, 0]]
    assert result.deployable


@pytest.mark.parametrize("options", [{"mean": 127.5, "std": 127.5}, {"scale": "1/127.5", "mean": 1}])
@pytest.mark.parametrize(
    "rounded", [lambda x: tf.fake_quant_with_min_max_args(x, -1, 1), lambda x: tf.round(x * 127.5)]
)
def test_pixels_on_the_ties_of_a_rounding_pass(tmp_path, options, rounded):
    model = saved(tmp_path, lambda x: network(rounded(x)))
    assert export_sdk.export(**model, **options, fold_preprocessing=True, dlc=False).passed


@needs_emulator
def test_calibration_and_labels_take_pixels_too(tmp_path, photos):
    options = saved(tmp_path, lambda x: {"y": tf.nn.softmax(tf.reduce_mean(network(x)["y"], [1, 2]))})
    pixels = np.random.default_rng(99).integers(0, 256, (8, 8, 10, 3), np.uint8)
    np.save(tmp_path / "calibration.npy", pixels)
    classes = [
        int(one["y"].argmax()) for one in stored(export_sdk.export(**options, **BGR, samples=photos, dlc=False))[1]
    ]
    np.save(tmp_path / "labels.npy", classes)
    data = {"samples": photos, "calibration": tmp_path / "calibration.npy", "labels": tmp_path / "labels.npy"}
    result = export_sdk.export(**options, **BGR, **data, precision="w8a8", io="native", fold_preprocessing=True)
    assert result.deployable and result.manifest.parity[-1].accuracy.after == 100
    np.testing.assert_array_equal(np.load(result.bundle / "calibration/0000_x.npy"), pixels[:1])
    assert export_sdk.verify(result.bundle).status == "passed"


@needs_emulator
@needs_shared
def test_a_public_model_takes_pixels_at_no_cost(tmp_path):
    options = {"samples": SHARED / "data/photos", "scale": "1/255", "precision": "w8a8", "min_sqnr": 10}
    # On four photos, the softmax and the choice of methods would decide more than the input does.
    options |= {"outputs": "global_average_pooling2d", "time_limit": 0.001}
    model = model_path("tinymaix-vww-h5")
    plain = export_sdk.export(model, **options, out_dir=tmp_path / "plain")
    result = export_sdk.export(model, **options, out_dir=tmp_path / "pixels", io="native", fold_preprocessing=True)
    shipped = read_onnx(result.bundle / "deploy/model.onnx").graph
    assert result.deployable and shipped.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8
    assert sqnr_db(result) > sqnr_db(plain) - 1
