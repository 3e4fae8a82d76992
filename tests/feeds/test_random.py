import numpy as np
import pytest

from export_sdk.errors import InputError
from export_sdk.feeds.random import random_samples
from tests.feeds.helpers import X, load, refusal, tensor


def test_the_default_is_four_random_samples_in_the_unit_range():
    samples = load(None)
    drawn = np.stack([sample["x"] for sample in samples])
    assert (len(samples), samples.random, drawn.dtype) == (4, True, np.float32)
    assert -1 <= drawn.min() < -0.9 and 0.9 < drawn.max() <= 1


def test_a_sample_depends_on_the_seed_and_its_place_alone():
    few, many, other = (random_samples([X], count, seed, (0, 255)) for count, seed in ((2, 7), (9, 7), (2, 8)))
    assert np.array_equal(few[1]["x"], many[1]["x"])
    assert not np.array_equal(few[1]["x"], few[0]["x"])
    assert not np.array_equal(few[1]["x"], other[1]["x"])


@pytest.mark.parametrize(("dtype", "drawn"), [("int64", {0, 1, 2}), ("uint8", {0, 1, 2}), ("bool", {False, True})])
def test_integers_stay_small(dtype, drawn):
    sample = random_samples([tensor(dtype=dtype)], 1, 0, (-9, 9))[0]["x"]
    assert (sample.dtype, set(sample.flat)) == (dtype, drawn)


def test_a_scalar_input_is_an_array_too():
    assert random_samples([tensor(shape=())], 1, 0, (0, 1))[0]["x"].shape == ()


@pytest.mark.parametrize(
    ("endpoint", "options", "words"),
    [
        (tensor(dtype="string"), {}, "of type string"),
        (tensor(shape=(1, None)), {}, "open shape"),
        (tensor(shape=(10**6, 10**6)), {}, "past the limit"),
        (tensor(dtype="float16"), {"input_range": (0, 1e6)}, "does not fit"),
        (X, {"sample_count": 0}, "no samples"),
        (X, {"sample_count": 10**9}, "past the limit"),
    ],
)
def test_what_cannot_be_drawn_is_refused(endpoint, options, words):
    assert words in refusal(None, endpoint, **options)


def test_random_samples_take_no_labels(tmp_path):
    with pytest.raises(InputError, match="needs --samples"):
        load(None, labels=tmp_path)
