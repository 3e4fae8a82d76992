import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from export_sdk.parity.metrics import EXACT, MAX_DB, MAX_RELATIVE_ERROR, Error, measure, problem, sliced
from export_sdk.records import Slice

REFERENCE = np.float32([3, -4, 0, 0])


def test_the_three_figures_by_hand():
    """The peak is 4, the signal's power 25 / 4, and the noise's (1 + 0.25) / 4."""
    error = measure(REFERENCE, np.float32([3, -4, 1, -0.5]))
    assert error.relative == 0.25
    assert error.sqnr_db == pytest.approx(10 * math.log10(20))
    assert error.psnr_db == pytest.approx(20 * math.log10(4 / math.sqrt(1.25 / 4)))


def test_psnr_agrees_with_opencv():
    import cv2

    random = np.random.default_rng(0)
    picture = random.integers(0, 256, (32, 32)).astype(np.uint8)
    noisy = np.clip(picture + random.normal(0, 5, picture.shape), 0, 255).astype(np.uint8)
    assert measure(picture, noisy).psnr_db == pytest.approx(cv2.PSNR(picture, noisy, R=float(picture.max())))


@given(st.integers(-60, 60), st.integers(0, 100))
def test_no_figure_depends_on_the_scale(exponent, seed):
    reference, noise = np.random.default_rng(seed).normal(size=(2, 16)).astype(np.float32)
    actual, scale = reference + noise / 100, np.float32(2.0**exponent)
    scaled, plain = measure(reference * scale, actual * scale), measure(reference, actual)
    assert vars(scaled) == pytest.approx(vars(plain))
    assert plain.psnr_db > plain.sqnr_db


@pytest.mark.parametrize("values", [REFERENCE, np.zeros(3), np.zeros((0, 4)), np.array([True]), np.array([b"a"])])
def test_equal_arrays_are_exact(values):
    assert (problem(values, values), measure(values, values)) == ("", EXACT)


def test_anything_against_zeros_is_the_worst_error():
    assert measure(np.zeros(2), np.array([0, 1e-20])) == Error(MAX_RELATIVE_ERROR, -MAX_DB, -MAX_DB)


@pytest.mark.parametrize(
    ("reference", "actual", "relative"),
    [
        (np.uint8([10, 200]), np.uint8([20, 200]), 0.05),
        (np.int8([-128, 0]), np.int8([127, 0]), 255 / 128),
        (np.array([True, False]), np.array([True, True]), 1),
        (np.complex64([3 + 4j]), np.complex64([3 - 4j]), 1.6),
        (np.float16([60000]), np.float16([-60000]), 2),
    ],
)
def test_no_type_wraps_overflows_or_loses_a_part(reference, actual, relative):
    assert measure(reference, actual).relative == pytest.approx(relative)


@pytest.mark.parametrize(
    ("reference", "actual", "words"),
    [
        (REFERENCE, None, "missing"),
        (REFERENCE, REFERENCE[None], "shape is [1, 4], not [4]"),
        (REFERENCE, REFERENCE + np.float32([0, 0, 0, np.nan]), "it holds NaN"),
        (REFERENCE, REFERENCE + np.float32([np.inf, 0, 0, 0]), "it holds NaN or infinity"),
        (np.float32([np.nan]), np.float32([np.nan]), "the source model itself"),
        (np.array([b"a"]), np.array([b"b"]), "text differs"),
    ],
)
def test_what_cannot_be_measured_is_named(reference, actual, words):
    assert words in problem(reference, actual)


def test_a_slice_is_taken_on_its_axis():
    values = np.arange(6).reshape(2, 3)
    assert sliced(values, Slice("part", -1, 1, 3)).tolist() == [[1, 2], [4, 5]]
    assert sliced(values, None) is values
