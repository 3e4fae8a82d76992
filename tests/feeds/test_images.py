import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from export_sdk.feeds.load import preprocessing
from export_sdk.options.config import ExportConfig
from tests.feeds.helpers import X, flat, load, noise, picture, refusal, tensor, values

PIXELS = noise(4, 4, 3)


@pytest.mark.parametrize("name", ["a.png", "A.PNG", "写真 ü.bmp", "a.tiff", "a.ppm", "a.webp"])
def test_pixels_arrive_as_rgb(tmp_path, name):
    assert np.array_equal(values(picture(tmp_path / name, PIXELS, lossless=True))[0, 0], PIXELS)


def test_the_formula_applies_in_the_models_order_of_channels(tmp_path):
    options = {"color": "bgr", "scale": 1 / 255, "mean": (0.1, 0.2, 0.3), "std": (1, 2, 4)}
    read = values(picture(tmp_path / "a.png", PIXELS), **options)[0, 0]
    np.testing.assert_allclose(read, (PIXELS[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4], atol=1e-7)
    assert preprocessing(ExportConfig(samples=tmp_path, resize="crop", **options), [X]) == {
        "x": {
            **{"color": "bgr", "resize": "crop", "scale": 1 / 255, "mean": [0.1, 0.2, 0.3], "std": [1, 2, 4]},
            **{"layout": "NHWC", "height": 4, "width": 4, "channels": 3, "interpolation": "bilinear"},
        }
    }


@pytest.mark.parametrize(
    ("shape", "options"),
    [((1, 8, 8, 1), {}), ((1, 8, 8), {}), ((1, 64), {}), ((1, 1, 8, 8), {}), ((1, 8, 8, 3), {"color": "gray"})],
)
def test_grey_is_the_luma(tmp_path, shape, options):
    read = values(picture(tmp_path / "a.png", flat((200, 100, 50))), tensor(shape=shape), **options)
    assert read.shape == (1, *shape) and set(read.flat) == {round(0.299 * 200 + 0.587 * 100 + 0.114 * 50)}


def test_a_channels_first_input_gets_planes(tmp_path):
    pixels = noise(5, 6, 3)
    read = values(picture(tmp_path / "a.png", pixels), tensor(shape=(1, 3, 5, 6)), mean=(1, 2, 3))
    assert np.array_equal(read[0, 0], (pixels - np.array([1, 2, 3])).transpose(2, 0, 1))


def test_grey_alpha_palette_and_16_bits_become_the_same_colour(tmp_path):
    picture(tmp_path / "grey.png", flat([90])[..., 0])
    picture(tmp_path / "grey_alpha.png", flat((90, 7)))
    picture(tmp_path / "alpha.png", flat((90, 90, 90, 7), 9, 3))
    picture(tmp_path / "deep.png", np.full((2, 2), 90 * 257, np.uint16))
    Image.fromarray(flat((90, 90, 90))).quantize().save(tmp_path / "palette.png")
    Image.fromarray(flat((90, 90, 90))).convert("CMYK").save(tmp_path / "print.tiff")
    read = values(tmp_path)
    assert len(read) == 6 and set(read.flat) == {90}


def test_an_input_of_four_channels_keeps_alpha(tmp_path):
    picture(tmp_path / "1.png", flat((1, 2, 3, 4)))
    picture(tmp_path / "2.png", flat((1, 2, 3)))
    assert values(tmp_path, tensor(shape=(1, 4, 4, 4)))[:, 0, 0, 0].tolist() == [[1, 2, 3, 4], [1, 2, 3, 255]]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tiff", ".webp"])
@pytest.mark.parametrize("orientation", [2, 3, 6, 8])
def test_exif_rotation_is_undone(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = picture(tmp_path / f"a{suffix}", noise(8, 16, 3), exif=exif, subsampling=0, lossless=True)
    with Image.open(path) as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_allclose(values(path, tensor(shape=(1, *upright.shape)))[0, 0], upright, atol=3)


@pytest.mark.parametrize(
    ("resize", "rows"),
    [
        ("stretch", [[10, 20, 30, 40]] * 4),
        ("crop", [[20, 20, 30, 30]] * 4),
        ("letterbox", [[0] * 4, [10, 20, 30, 40], [10, 20, 30, 40], [0] * 4]),
    ],
)
def test_resizing(tmp_path, resize, rows):
    stripes = np.tile(np.repeat(np.uint8([10, 20, 30, 40]), 2), (4, 1))
    assert values(picture(tmp_path / "a.png", stripes), resize=resize)[0, 0, ..., 1].tolist() == rows


@pytest.mark.parametrize("resize", ["crop", "letterbox"])
def test_a_sliver_still_fills_the_input(tmp_path, resize):
    assert values(picture(tmp_path / "a.png", flat((9, 9, 9), 1, 5000)), resize=resize).max() == 9


@pytest.mark.parametrize(
    ("kind", "resize"),
    [
        ("tf1-bilinear", tf.compat.v1.image.resize_bilinear),
        ("tf1-nearest", tf.compat.v1.image.resize_nearest_neighbor),
        ("area", tf.compat.v1.image.resize_area),
        ("nearest", lambda pixels, size: tf.image.resize(pixels, size, "nearest")),
    ],
)
def test_an_interpolation_gives_tensorflows_values(tmp_path, kind, resize):
    for old, new in [((97, 61), (24, 33)), ((5, 7), (23, 14)), ((1, 300), (9, 7)), ((375, 26), (224, 22))]:
        pixels, picked = noise(*old, 3), tensor(shape=(1, *new, 3))
        read = values(picture(tmp_path / "a.png", pixels), picked, interpolation=kind)[0]
        np.testing.assert_allclose(read, resize(pixels[None], new), atol=0.01)
    assert preprocessing(ExportConfig(interpolation=kind), [X])["x"]["interpolation"] == kind


def test_an_input_of_bytes_gets_rounded_pixels_in_range(tmp_path):
    path = picture(tmp_path / "a.png", flat((0, 100, 255)))
    assert values(path, tensor(dtype="int8"), mean=(128,))[0, 0, 0, 0].tolist() == [-128, -28, 127]
    assert "255.0, which the int8 input" in refusal(path, tensor(dtype="int8"))


@pytest.mark.parametrize(
    ("endpoint", "options", "words"),
    [
        (tensor(shape=(1, 42)), {}, "takes none"),
        (X, {"mean": (1, 2)}, "--mean has 2 values"),
        (tensor(shape=(1, 4, 4, 1)), {"std": (1, 2, 3)}, "--std has 3 values"),
        (X, {"std": (0,)}, "--std is 0"),
        (tensor(shape=(1, 4, 4, 1)), {"color": "bgr"}, "needs three channels"),
    ],
)
def test_a_contract_that_cannot_hold_is_refused(tmp_path, endpoint, options, words):
    assert words in refusal(picture(tmp_path / "a.png", PIXELS), endpoint, **options)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.bmp"])
def test_a_cut_off_image_is_refused(tmp_path, name):
    path = picture(tmp_path / name, noise(64, 64, 3))
    path.write_bytes(path.read_bytes()[:1500])
    assert "cut off" in refusal(tmp_path)


def test_floating_point_pixels_are_refused(tmp_path):
    assert "range is unknown" in refusal(picture(tmp_path / "a.tiff", np.ones((4, 4), np.float32)))


@pytest.mark.parametrize("side", [17_000, 60_000])
def test_an_image_that_unpacks_to_gigabytes_is_refused_unread(tmp_path, side):
    path = picture(tmp_path / "a.png", PIXELS)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    assert "past the limit" in refusal(path) and "past the limit" in refusal(tmp_path)


def test_images_fill_a_batch(tmp_path):
    for index in range(4):
        picture(tmp_path / f"{index}.png", flat([index] * 3))
    samples = load(tmp_path, tensor(shape=(2, 4, 4, 3)))
    assert samples.origins == ("0.png, 1.png", "2.png, 3.png") and samples[1]["x"][:, 0, 0, 0].tolist() == [2, 3]


def test_transparent_pixels_keep_their_colour(tmp_path):
    assert values(picture(tmp_path / "a.png", flat((200, 100, 50, 128))))[0, 0, 0, 0].tolist() == [200, 100, 50]
