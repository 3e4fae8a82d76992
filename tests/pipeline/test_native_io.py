import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import tensorflow.compat.v1 as tf

import export_sdk
from export_sdk.errors import InputError
from export_sdk.parity.metrics import measure
from export_sdk.qualcomm.native.precompiled import PrecompiledRunner
from export_sdk.quantize import native as native_edges
from export_sdk.quantize.network import Network
from export_sdk.records import DeviceTensor, Endpoint
from export_sdk.runners.base import Runner
from export_sdk.runners.converting import NativeRunner
from export_sdk.runners.onnx import read_onnx
from tests.building import const
from tests.bundle.made_up import edit_manifest
from tests.pipeline.cameras import convolved, network, pictures, saved, sqnr_db, stored
from tests.runners.emulator import needs_emulator

NATIVE = {"io": "native", "random_calibration": True}


def several(x, ids):
    """`features` is read by a later layer, and `again` holds the same values."""
    features = convolved(x)
    y = tf.nn.conv2d(features + tf.gather(const(3, 8), ids), const(1, 1, 8, 4), 1, "SAME")
    return {"features": features, "again": features, "y": y, "best": tf.argmax(y * 1, -1, output_type=tf.int32)}


def shipped_types(result):
    graph = read_onnx(result.bundle / "deploy/model.onnx").graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    return {name: str(onnx.helper.tensor_dtype_to_np_dtype(kind)) for name, kind in types.items()}


def recorded_types(result):
    return {end.device.name: end.device.dtype for end in (*result.manifest.inputs, *result.manifest.outputs)}


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return export_sdk.export(**saved(tmp_path_factory.mktemp("native")), **NATIVE, precision="w8a8")


@needs_emulator
def test_an_app_gets_the_sources_numbers_by_the_manifest_alone(native):
    assert shipped_types(native) == recorded_types(native) == {"x:0": "uint8", "y:0": "uint8"}
    (x,), (y,) = ([end.device for end in side] for side in (native.manifest.inputs, native.manifest.outputs))
    sample, expected = (side[0] for side in stored(native))
    integers = np.clip(np.rint(sample["x"] / x.scale) + x.zero_point, 0, 255).astype(np.uint8)
    with PrecompiledRunner(native.bundle / "deploy/model.onnx", native.manifest.deploy.soc_model, 60) as runner:
        actual = (runner.run({"x": integers}, ["y"])["y"].astype(int) - y.zero_point) * y.scale
    assert measure(expected["y"], actual).sqnr_db > sqnr_db(native) - 0.01 > 20


@needs_emulator
def test_native_edges_cost_nothing(native, tmp_path):
    plain = export_sdk.export(config=native.bundle / "manifest.json", io="float", out_dir=tmp_path)
    assert shipped_types(plain) == recorded_types(plain) == {"x:0": "float32", "y:0": "float32"}
    assert sqnr_db(native) > sqnr_db(plain) - 0.5
    assert export_sdk.compare(plain.bundle / "model.dlc", native.bundle / "deploy/model.onnx").status == "passed"


@needs_emulator
@pytest.mark.parametrize(
    ("side", "key", "value"), [("inputs", "zero_point", 9), ("outputs", "scale", 1.0), ("inputs", "dtype", "bytes")]
)
def test_verify_converts_by_the_manifests_numbers(native, tmp_path, side, key, value):
    bundle = shutil.copytree(native.bundle, tmp_path / "copy")
    assert export_sdk.verify(bundle).status == "passed"
    edit_manifest(bundle, lambda document: document[side][0]["device"].update({key: value}))
    assert export_sdk.verify(bundle).status == "failed"


@needs_emulator
@pytest.mark.parametrize(("precision", "dtype"), [("w8a8", "uint8"), ("w8a16", "uint16")])
def test_several_endpoints_of_every_kind(tmp_path, precision, dtype):
    options = saved(tmp_path, several, x=[1, 8, 10, 3], ids=([1], "int32"))
    result = export_sdk.export(**options, **NATIVE, precision=precision, min_agreement=90)
    wanted = dict.fromkeys(["x:0", "features:0", "again:0", "y:0"], dtype) | {"ids:0": "int32", "best:0": "int32"}
    assert result.deployable and shipped_types(result) == recorded_types(result) == wanted
    assert result.manifest.outputs[-1].device.scale is None


@needs_emulator
@pytest.mark.parametrize(("fold", "dtype"), [(False, "float32"), (True, "uint8")])
def test_an_edge_in_fp16_stays_float_and_says_so(tmp_path, monkeypatch, fold, dtype):
    monkeypatch.setattr(Network, "least", lambda _, layer, level: "fp16" if layer.name.startswith("Conv2D:") else level)
    samples = pictures(tmp_path / "photos")
    options = {"precision": "auto", "io": "native", "samples": samples, "scale": "1/255", "fold_preprocessing": fold}
    result = export_sdk.export(**saved(tmp_path, network), **options)
    assert result.deployable and shipped_types(result) == recorded_types(result) == {"x:0": dtype, "y:0": "uint8"}
    assert any("has floats for 'x'" in finding.message for finding in result.manifest.findings) != fold


def hard_sigmoid(x):
    return tf.nn.relu6(x + 3) / 6


@needs_emulator
@pytest.mark.parametrize("input_range", [(-3, -0.1), (-4, 4)])
def test_a_hard_sigmoid_has_the_scale_that_the_backend_prescribes(tmp_path, input_range):
    options = saved(tmp_path, lambda x: {"y": hard_sigmoid(x)})
    result = export_sdk.export(**options, **NATIVE, precision="w8a16", input_range=input_range)
    assert result.manifest.outputs[0].device.scale == 2**-16 and sqnr_db(result) > 70


@needs_emulator
def test_a_scale_that_the_compiled_graph_does_not_have_is_never_shipped(tmp_path, monkeypatch):
    write = native_edges.write_native

    def misstated(*paths):
        edges = write(*paths)
        return edges | {"y:0": replace(edges["y:0"], scale=edges["y:0"].scale * 1.03)}

    monkeypatch.setattr(native_edges, "write_native", misstated)
    result = export_sdk.export(**saved(tmp_path), **NATIVE, precision="w8a16")
    assert not result.deployable and not (result.bundle / "deploy").exists()
    assert any("gave 'y:0' the scale" in one.message and "--io float" in one.fix for one in result.manifest.findings)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"io": "native"}, "needs a quantised model"), ({**NATIVE, "precision": "w8a8", "dlc": False}, "will be neither")],
)
def test_native_without_integers_to_ship_is_refused(tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        export_sdk.export(out_dir=tmp_path, **options)


def test_values_out_of_range_saturate_and_nothing_wraps():
    class Echo(Runner):
        def run(self, feed, fetch):
            return {"y": feed["x"]}

        def close(self):
            pass

    ends = [Endpoint(name, name, (4,), "float32", DeviceTensor(f"{name}:0", "uint8", 0.5, 10)) for name in "xy"]
    result = NativeRunner(Echo(), ends).run({"x": np.array([-3e38, -1.1, 0.25, 999], np.float32)}, ["y"])
    assert result["y"].tolist() == [-5, -1, 0, 122.5]
