import io
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from export_sdk.feeds.load import load_samples, preprocessing
from export_sdk.options.config import ExportConfig
from tests.feeds.helpers import PAIR, X, firsts, load, noise, refusal, tensor, values
from tests.shared import SHARED, needs_shared

DATA = np.random.default_rng(0).normal(size=(5, 1, 4, 4, 3)).astype(np.float32)


def saved(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    return tmp_path / "a.npy"


def zipped(tmp_path, **arrays):
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    return tmp_path / "a.npz"


def header(shape, descr="<f4"):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": descr, "fortran_order": False, "shape": shape})
    return stream.getvalue()


@pytest.mark.parametrize(
    ("array", "count"),
    [
        (DATA, 5),
        (DATA[:, 0], 5),
        (DATA[0], 1),
        (DATA[0, 0], 1),
        (np.asfortranarray(DATA), 5),
        (DATA.astype(">f4"), 5),
        (DATA.astype(np.float64), 5),
    ],
)
def test_every_form_of_an_array_gives_the_same_samples(tmp_path, array, count):
    for path in (saved(tmp_path, array), zipped(tmp_path, x=array)):
        read = values(path)
        assert read.dtype == np.float32 and np.array_equal(read, DATA[:count])


@pytest.mark.parametrize(
    ("given", "shape", "count"),
    [((7, 3, 3), (1, 3, 3, 1), 7), ((7, 3, 3), (1, 9), 7), ((7, 9), (1, 3, 3, 1), 7), ((7,), (), 7), ((), (1, 1), 1)],
)
def test_reshapes_beyond_doubt_are_made(tmp_path, given, shape, count):
    array = np.arange(np.prod(given, dtype=int), dtype=np.float32).reshape(given)
    assert np.array_equal(values(saved(tmp_path, array), tensor(shape=shape)), array.reshape(count, *shape))


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.zeros((5, 3, 4, 4)), "Is it NCHW"),
        (np.zeros((5, 48)), "[N, 4, 4, 3]"),
        (np.zeros((5, 4, 5, 3)), "[5, 4, 5, 3]"),
        (np.zeros((0, 4, 4, 3)), "no samples"),
        (np.full((2, 4, 4, 3), np.nan), "NaN"),
        (np.full((2, 4, 4, 3), 1e300), "cannot take"),
        (np.full((2, 4, 4, 3), 1j), "complex"),
        (np.full((2, 4, 4, 3), "a"), "<U1"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(tmp_path, array, words):
    assert words in refusal(saved(tmp_path, array))


def test_rows_fill_a_larger_batch(tmp_path):
    rows = saved(tmp_path, DATA[:, 0])
    pairs = load(rows, tensor(shape=(2, 4, 4, 3)))
    assert np.array_equal(pairs[1]["x"], DATA[2:4, 0]) and len(pairs) == 2
    assert "last 1 row" in pairs.notes[0]
    assert np.array_equal(values(rows, tensor(shape=(7, 4, 4, 3)))[0], DATA[[0, 1, 2, 3, 4, 0, 1], 0])


def test_integers_are_exact_or_refused(tmp_path):
    ids = tensor(shape=(1, 2), dtype="int64")
    assert values(saved(tmp_path, np.array([[2**53 + 1, -5]])), ids).tolist() == [[[2**53 + 1, -5]]]
    assert values(saved(tmp_path, np.array([[3.0, 4.0]])), ids).tolist() == [[[3, 4]]]
    assert "0.5" in refusal(saved(tmp_path, np.array([[0.5, 4.0]])), ids)
    assert "256" in refusal(saved(tmp_path, np.array([[256, 4]])), tensor(shape=(1, 2), dtype="uint8"))


@pytest.mark.parametrize("key", ["net/in", "net/in:0", "split:1", "NET/IN", "net_in", "in:net/in:0", "arr_0", "x_test"])
def test_a_key_is_the_name_the_source_or_a_general_word(tmp_path, key):
    path = zipped(tmp_path, **{key: DATA, "labels": np.arange(5)})
    assert np.array_equal(values(path, tensor("net/in", source="split:1")), DATA)


def test_keys_pair_with_inputs_by_name_not_by_order(tmp_path):
    samples = load(zipped(tmp_path, right=DATA + 1, left=DATA), *PAIR)
    assert np.array_equal(samples[3]["left"], DATA[3]) and np.array_equal(samples[3]["right"], DATA[3] + 1)


@pytest.mark.parametrize(
    ("arrays", "inputs", "words"),
    [
        ({"input_7": DATA}, (X,), "no array for 'x'; its keys are 'input_7'"),
        ({"images": DATA, "data": DATA}, (X,), "a.npz:KEY"),
        ({"x": DATA, "x:0": DATA}, (X,), "two arrays"),
        ({"left": DATA}, PAIR, "no array for 'right'"),
        ({"left": DATA, "right": DATA[:2]}, PAIR, "5 for 'left', 2 for 'right'"),
    ],
)
def test_unclear_keys_are_refused(tmp_path, arrays, inputs, words):
    assert words in refusal(zipped(tmp_path, **arrays), *inputs)


def test_a_key_can_be_chosen(tmp_path):
    path = zipped(tmp_path, one=DATA, other=DATA + 1)
    assert np.array_equal(values(Path(f"{path}:other")), DATA + 1)
    assert "It has 'one', 'other'" in refusal(Path(f"{path}:third"))


def test_one_data_set_gives_samples_labels_and_calibration(tmp_path):
    path = zipped(tmp_path, x_train=DATA + 1, y_train=np.arange(5), x_test=DATA, y_test=np.arange(5)[::-1])
    config = ExportConfig(samples=path, labels=path, calibration=path)
    samples, calibration = load_samples(config, [X]), load_samples(config, [X], path)
    assert (firsts(samples), samples.labels[0]) == (list(DATA[:, 0, 0, 0, 0]), (4,))
    assert (firsts(calibration), calibration.labels) == (list(DATA[:, 0, 0, 0, 0] + 1), None)


@needs_shared
def test_the_mnist_digits_are_taken_as_they_are_published():
    path = SHARED / "data/mnist-digits/mnist.npz"
    config, digit = (
        ExportConfig(samples=path, labels=path, calibration=path, scale=1 / 255),
        tensor(shape=(1, 28, 28, 1)),
    )
    samples = load_samples(config, [digit])
    with np.load(path) as published:
        np.testing.assert_allclose(samples[77]["x"][0, ..., 0], published["images"][77] / 255, rtol=1e-6)
        assert [label for (label,) in samples.labels] == published["labels"].tolist()
    assert len(load_samples(config, [digit], path)) == 100


def test_bytes_are_pixels_and_floats_are_ready(tmp_path):
    pixels, options = noise(2, 4, 4, 3), {"scale": 0.5, "mean": (1, 2, 3), "std": (2,)}
    path = saved(tmp_path, pixels)
    assert np.array_equal(values(path, **options)[:, 0], (pixels * 0.5 - [1, 2, 3]) / 2)
    assert preprocessing(ExportConfig(samples=path, **options), [X])["x"]["scale"] == 0.5
    path = saved(tmp_path, DATA)
    assert np.array_equal(values(path, **options), DATA)
    assert "taken as it is" in load(path, **options).notes[0]
    assert preprocessing(ExportConfig(samples=path, **options), [X]) == {}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_no_pickle_is_loaded(tmp_path):
    trap = np.array([Trap(tmp_path / "sprung")])
    assert "pickled" in refusal(saved(tmp_path, trap))
    assert "pickled" in refusal(zipped(tmp_path, x=trap))
    (tmp_path / "a.npy").write_bytes(pickle.dumps(trap))
    assert "cannot be read" in refusal(tmp_path / "a.npy")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("shape", [(10**12, 4, 4, 3), (-1, -4, 4, 3), (0, 10**30)])
def test_a_header_is_not_believed(tmp_path, shape):
    (tmp_path / "a.npy").write_bytes(header(shape) + bytes(192))
    assert "cut off or damaged" in refusal(tmp_path / "a.npy")


@pytest.mark.parametrize("rows", [100, 400])
def test_a_zip_that_unpacks_to_gigabytes_is_refused_unread(tmp_path, rows):
    start = header((rows, 1024, 1024, 3))
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", start + bytes(2**16))
        archive.filelist[0].file_size = len(start) + rows * 12 * 2**20
    assert "would unpack to" in refusal(tmp_path / "a.npz", tensor(shape=(1, 1024, 1024, 3)))


@pytest.mark.parametrize("save", [saved, lambda folder, array: zipped(folder, x=array)])
def test_a_large_array_is_read_a_row_at_a_time(tmp_path, save):
    array = np.arange(100, dtype=np.float32).repeat(50_000).reshape(100, -1)
    path = save(tmp_path, array)
    tracemalloc.start()
    try:
        read = firsts(load(path, tensor(shape=(1, 50_000))).subset(range(99, -1, -1)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert read == list(range(99, -1, -1)) and peak < array.nbytes / 10
