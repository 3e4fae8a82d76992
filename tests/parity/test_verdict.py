import numpy as np
import pytest

from export_sdk.options.config import ExportConfig
from export_sdk.parity.metrics import MAX_DB, measure
from export_sdk.parity.verdict import (
    FLOAT_MARK,
    FP16_MARK,
    Mark,
    class_scores,
    judge,
    target_mark,
    worst_output,
    worst_sqnr_db,
)
from export_sdk.records import Accuracy, Slice

ONES = np.ones((1, 4))


def judged(expected, actual, mark=FLOAT_MARK, **options):
    return judge("hop", ({"y": values} for values in expected), ({"y": values} for values in actual), mark, **options)


@pytest.mark.parametrize(
    ("mark", "error", "status"),
    [
        (FLOAT_MARK, 0.99e-4, "passed"),
        (FLOAT_MARK, 1.01e-4, "failed"),
        (FP16_MARK, 10 ** (-30.1 / 20), "passed"),
        (FP16_MARK, 10 ** (-29.9 / 20), "failed"),
    ],
)
@pytest.mark.parametrize("scale", [1e-11, 1, 1e9])
def test_a_mark_divides_at_its_value_whatever_the_scale(mark, error, status, scale):
    hop = judged([ONES * scale], [ONES * scale * (1 + error)], mark)
    assert (hop.status, bool(hop.reason), hop.mark) == (status, status == "failed", str(mark))


def test_one_bad_sample_among_many_fails_and_is_the_one_shown():
    actual = [ONES * (1.5 if index == 37 else 1) for index in range(100)]
    hop = judged([ONES] * 100, actual, FP16_MARK)
    (output,) = hop.outputs
    assert (hop.status, hop.samples, output.worst_sample) == ("failed", 100, 37)
    assert (output.reference_values, output.target_values) == ((1,) * 4, (1.5,) * 4)
    assert hop.reason == "'y', sample 37: error 0.5, SQNR 6.0 dB"


def test_each_figure_is_its_own_worst_and_the_mark_chooses_the_sample():
    reference = np.ones((1, 100))
    spike, hiss = reference + np.eye(100)[0] / 2, reference + 0.1
    for mark, sample in ((FLOAT_MARK, 0), (FP16_MARK, 1)):
        (output,) = judged([reference] * 2, [spike, hiss], mark).outputs
        assert (output.worst_sample, output.relative_error) == (sample, 0.5)
        assert (output.sqnr_db, output.psnr_db) == pytest.approx((20, measure(reference, hiss).psnr_db))


@pytest.mark.parametrize(
    ("actual", "words"),
    [
        ([{"y": ONES}], "sample 1: the output is missing"),
        ([{"y": ONES}, {"other": ONES}], "sample 1: the output is missing"),
        ([{"y": ONES * np.nan}, {"y": ONES}], "sample 0: it holds NaN"),
        ([{"y": ONES}, {"y": ONES.T}], "sample 1: its shape"),
    ],
)
def test_what_cannot_be_measured_fails(actual, words):
    hop = judge("hop", [{"y": ONES}] * 2, actual, FP16_MARK)
    assert (hop.status, hop.outputs[0].sqnr_db, worst_sqnr_db(hop)) == ("failed", None, -MAX_DB)
    assert words in hop.reason


def test_no_samples_is_no_pass():
    hop = judged([], [])
    assert (hop.status, hop.reason) == ("failed", "there are no samples to judge")


def test_a_quiet_slice_cannot_hide_behind_a_loud_one():
    reference, actual = np.array([[640.0, 640, 0.9, 0.1]]), np.array([[640.0, 640, 0, 0]])
    assert judged([reference], [actual], FP16_MARK).status == "passed"
    hop = judged([reference], [actual], FP16_MARK, slices={"y": [Slice("boxes", 1, 0, 2), Slice("scores", 1, 2, 4)]})
    assert [output.passed for output in hop.outputs] == [True, True, False]
    assert worst_output(hop).slice.name == "scores" and "[2:4] on axis 1 (the slice 'scores')" in hop.reason


def classes(*best):
    return [np.eye(3)[[index]] for index in best]


@pytest.mark.parametrize(("allowed", "status"), [(25, "passed"), (24.9, "failed")])
def test_the_drop_in_accuracy_replaces_the_sqnr_mark(allowed, status):
    mark = Mark(min_sqnr_db=20, max_accuracy_drop=allowed)
    hop = judged(classes(0, 1, 2, 0), classes(0, 1, 0, 0), mark, labels=[(0,), (1,), (2,), (1,)])
    assert (hop.status, hop.accuracy, hop.outputs[0].top1_agreement) == (status, Accuracy(75, 50), 0.75)
    assert ("accuracy fell from 75.00% to 50.00%" in hop.reason) == (status == "failed")


def test_accuracy_excuses_neither_another_output_nor_nan():
    mark, (scores,) = Mark(min_sqnr_db=20, max_accuracy_drop=100), classes(0)
    hop = judge("hop", [{"y": scores, "z": ONES}], [{"y": scores, "z": -ONES}], mark, labels=[(0,)])
    assert [output.passed for output in hop.outputs] == [True, False]
    assert judged([scores] * 2, [scores, scores * np.nan], mark, labels=[(0,)] * 2).status == "failed"


def test_a_limit_on_accuracy_fails_without_labels():
    hop = judged(classes(0), classes(0), Mark(min_sqnr_db=20, max_accuracy_drop=1))
    assert hop.status == "failed" and "needs labels" in hop.reason


@pytest.mark.parametrize(
    ("shape", "dtype", "rows"),
    [((2, 5), "f", 2), ((1, 1, 1, 5), "f", 1), ((5,), "f", 1), ((2, 1), "f", 0), ((1, 4, 5), "f", 0), ((2, 5), "i", 0)],
)
def test_what_is_shaped_like_class_scores(shape, dtype, rows):
    scores = class_scores(np.ones(shape, dtype))
    assert (0 if scores is None else len(scores)) == rows


@pytest.mark.parametrize(
    ("options", "quantised", "text"),
    [
        ({}, False, "SQNR at least 30 dB"),
        ({}, True, "SQNR at least 20 dB"),
        ({"min_sqnr": 0}, True, "SQNR at least 0 dB"),
        ({"max_accuracy_drop": 0.5}, True, "accuracy drop at most 0.5 points"),
    ],
)
def test_the_targets_mark(options, quantised, text):
    assert str(target_mark(ExportConfig(**options), quantised)) == text
