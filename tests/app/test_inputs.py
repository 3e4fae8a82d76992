"""What run.py makes of files, against what the export makes of them."""

import itertools

import numpy as np
import pytest
from PIL import Image

from export_sdk.feeds.load import load_samples, preprocessing
from export_sdk.options.config import ExportConfig
from export_sdk.records import Endpoint
from export_sdk.runners.device import DeviceResults
from tests.app.apps import image_bundle, imported
from tests.runners.emulator import needs_emulator

pytestmark = needs_emulator
SHAPES = [(1, 24, 32, 3), (1, 3, 17, 9), (1, 12, 20, 4), (1, 28, 28, 1), (30, 31, 3), (1, 784), (3, 16, 16, 3)]


@pytest.fixture(scope="module")
def app():
    return imported(image_bundle() / "deploy")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    turned = Image.Exif()
    turned[0x0112] = 6
    kinds = [
        ("jpg", "RGB", (97, 61), {}),
        ("jpg", "RGB", (40, 77), {"exif": turned}),
        ("jpg", "L", (64, 48), {}),
        ("png", "RGBA", (64, 48), {}),
        ("png", "P", (7, 5), {}),
        ("png", "RGB", (32, 24), {}),
        ("png", "LA", (301, 3), {}),
        ("bmp", "RGB", (1, 1), {}),
        ("webp", "RGB", (56, 56), {}),
    ]
    for index, (suffix, mode, size, options) in enumerate(kinds):
        pixels = generator.integers(0, 256, (*size[::-1], 4), np.uint8)
        Image.fromarray(pixels).convert("RGB" if mode == "P" else "RGBA").convert(mode).save(
            folder / f"{index}.{suffix}", **options
        )
    return folder


def tensor(shape, dtype="float32", steps=None, **device):
    device = {"name": "x:0", "dtype": dtype, "scale": None, "zero_point": None} | device
    return {"name": "x", "shape": list(shape), "dtype": dtype, "device": device, "preprocessing": steps or {}}


@pytest.mark.parametrize(
    ("shape", "resize", "kind"),
    [
        *itertools.product(SHAPES, ["stretch", "crop", "letterbox"], ["bilinear"]),
        *itertools.product(SHAPES[1:2], ["crop", "letterbox"], ["tf1-bilinear", "area", "nearest", "tf1-nearest"]),
    ],
)
def test_images_become_the_very_values_of_the_export(app, photos, shape, resize, kind):
    colours = ["rgb", "bgr", "gray"] if 3 in shape[1:] or 4 in shape else ["gray"]
    for color, dtype in itertools.product(colours, ["float32", "int16"]):
        mean = (1, 2, 3) if 3 in shape[1:] else (7,)
        config = ExportConfig(
            samples=photos, resize=resize, color=color, scale=0.7, mean=mean, std=(1.5,), interpolation=kind
        )
        inputs = [Endpoint("x", "x", shape, dtype)]
        described = tensor(shape, dtype, preprocessing(config, inputs)["x"])
        ours = [app.to_device(values, described) for values in app.batches(sorted(photos.iterdir()), described)]
        np.testing.assert_array_equal(ours, [feed["x"] for feed in load_samples(config, inputs)])


def test_bytes_for_an_input_of_floats_are_pixels(app, tmp_path):
    np.save(tmp_path / "x.npy", np.full((3, 2, 2), 10, np.uint8))
    steps = {"layout": "NCHW", "scale": 2, "mean": [0, 10, 20], "std": [5]}
    [values] = app.batches([tmp_path / "x.npy"], tensor((1, 3, 2, 2), steps=steps))
    assert values[0, :, 0, 0].tolist() == [4, 2, 0]


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("x.npy", lambda path: np.save(path, np.zeros((1, 3, 8, 6))), "takes"),
        ("x.npy", lambda path: np.save(path, np.full((8, 6, 3), np.nan)), "NaN"),
        ("x.npy", lambda path: path.touch(), "Cannot read"),
        ("x.npz", lambda path: np.savez(path, a=1, b=2), "no array named"),
        ("x.npz", lambda path: path.write_bytes(b"PK\3\4cut off"), "Cannot read"),
        ("x.raw", lambda path: path.write_bytes(bytes(12)), "Cannot read"),
        ("x.png", lambda path: path.write_text("text"), "Cannot read"),
        ("x.png", lambda path: Image.fromarray(np.zeros((4, 4), np.uint16)).save(path), "more than 8 bits"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(app, tmp_path, name, write, words):
    write(tmp_path / name)
    with pytest.raises(app.Refusal, match=words):
        list(app.batches([tmp_path / name], app.INPUTS["x"]))


def test_an_image_is_not_prepared_by_guessing(app, photos):
    with pytest.raises(app.Refusal, match="export with images"):
        list(app.batches(photos.iterdir(), tensor((1, 8, 8, 3))))


def test_bytes_are_not_scaled_by_guessing(app, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((8, 8, 3), np.uint8))
    with pytest.raises(app.Refusal, match="no preprocessing"):
        list(app.batches([tmp_path / "x.npy"], tensor((1, 8, 8, 3))))


def test_the_options_for_images_are_recorded_whatever_the_samples(photos, tmp_path):
    inputs, options = [Endpoint("x", "x", (1, 8, 8, 3), "float32")], {"color": "bgr", "mean": (1, 2, 3)}
    np.save(tmp_path / "x.npy", np.zeros((8, 8, 3), np.uint8))
    wanted = preprocessing(ExportConfig(samples=photos, **options), inputs)
    assert preprocessing(ExportConfig(**options), inputs) == wanted
    assert preprocessing(ExportConfig(samples=tmp_path / "x.npy", calibration=photos, **options), inputs) == wanted
    assert preprocessing(ExportConfig(), inputs) == preprocessing(ExportConfig(mean=(1, 2)), inputs) == {}
    assert preprocessing(ExportConfig(**options), [*inputs, Endpoint("y", "y", (1, 8, 8, 3), "float32")]) == {}


def test_values_are_quantised_as_onnx_does_it(app):
    described = tensor((5,), dtype="uint8", scale=0.5, zero_point=10)
    integers = app.to_device(np.array([-99, 0.25, 0.75, 1, 999]), described)
    assert integers.dtype == np.uint8 and integers.tolist() == [0, 10, 12, 12, 255]
    assert app.from_device(integers, described).tolist() == [-5, 0, 1, 1, 122.5]
    with pytest.raises(app.Refusal, match="cannot take 256"):
        app.to_device(np.array([256]), tensor((1,), "uint8"))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_that_float32_would_round_come_back_whole(app, tmp_path, dtype):
    values = {"head/y": np.array([2**30 + 1, 2**30 + 3], dtype)}
    app.save(values, tmp_path / "Result_0", False)
    read = DeviceResults(tmp_path, 1, 1, {}, {"head/y": "head_y_0"}).outputs(0, values)
    assert read["head/y"].tolist() == values["head/y"].tolist()
