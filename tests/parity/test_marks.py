"""Each task's mark, on made-up outputs that are right and wrong."""

from dataclasses import replace

import numpy as np
import pytest

from export_sdk.options.config import ExportConfig
from export_sdk.parity.shares import share
from export_sdk.parity.verdict import FLOAT_MARK, FP16_MARK, QUANTISED_MARK, Mark, judge, target_mark
from export_sdk.quantize.scoring import Budget
from export_sdk.records import Detections, Task

SCORES, PROBABILITIES = Task("scores", spread=1, near=0.1), Task("probabilities", spread=1, near=0.1)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)


def judged(expected, actual, task=None, mark=QUANTISED_MARK, **options):
    sides = [[{"y": np.asarray(values)} for values in side] for side in (expected, actual)]
    return judge("hop", *sides, mark, tasks={"y": task} if task else {}, **options)


def test_wilsons_interval():
    """The figures are those of Newcombe's examples (Statistics in Medicine 17, 1998)."""
    for hits, total, ends in [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))]:
        found = share(hits, total)
        assert (found.low, found.high) == pytest.approx(ends, abs=1e-4)


@pytest.mark.parametrize("kind", ["scores", "linear"])
def test_a_common_offset_cannot_hide_the_error_of_scores(kind):
    scores, task = normal(50, 1, 10) - 40, replace(SCORES, kind=kind)
    assert judged(scores, scores + normal(50, 1, 10, seed=1) / 50, task).status == "passed"
    wrong = scores + normal(50, 1, 10, seed=1)
    hop = judged(scores, wrong, task)
    assert (hop.status, "centred SQNR" in hop.reason, "--min-sqnr" in hop.reason) == ("failed", True, True)
    assert judged(scores, wrong, task, target_mark(ExportConfig(min_sqnr=20), quantised=True)).status == "passed"


def test_a_lower_mark_is_offered_for_a_narrow_miss_only():
    values = normal(4, 1, 10)
    reasons = [judged(values, values * factor, mark=FP16_MARK).reason for factor in (1.04, 1.5)]
    assert ["--min-sqnr" in reason for reason in reasons] == [True, False]


def test_only_known_scores_may_lose_their_offset():
    scores = normal(8, 1, 10) - 40
    assert judged(scores, scores + 40, SCORES).status == "passed"
    assert judged(scores, scores + 40, replace(SCORES, kind="linear")).status == "failed"


def test_one_lost_sample_of_scores_fails_among_a_thousand():
    scores = normal(1000, 1, 10)
    actual = scores.copy()
    actual[700] *= 0.3
    (output,) = judged(scores, actual, SCORES).outputs
    assert (output.passed, output.worst_sample, output.task_sqnr_db > 30) == (False, 700, True)


def test_a_sample_on_the_decision_boundary_does_not_fail_a_softmax():
    logits = np.array([[[0, 3.0]], [[3, 0]], [[0, 0.05]], [[0, 2.5]]])
    actual = softmax(logits + np.eye(4)[2].reshape(4, 1, 1) * [0.5, 0])
    (output,) = judged(softmax(logits), actual, replace(PROBABILITIES, spread=1.4)).outputs
    assert (output.passed, output.sqnr_db < 20, output.top1_agreement) == (True, True, 0.75)


@pytest.mark.parametrize(("classes", "spread"), [(10, 3), (1000, 2.5)])
def test_probabilities_in_8_bits_pass_and_scaled_ones_do_not(classes, spread):
    probabilities = softmax(spread * normal(40, 1, classes))
    assert judged(probabilities, np.round(probabilities * 256) / 256, PROBABILITIES).status == "passed"
    flat = softmax(normal(40, 1, 3) / 2)
    assert "2 times the source's" in judged(flat, 2 * flat, PROBABILITIES).reason


def test_a_sample_without_rows_has_no_say():
    scores = [np.zeros((0, 10)), normal(3, 10)]
    assert judged(scores, scores, SCORES).outputs[0].agreement.total == 3
    assert judged(scores, [scores[0], -scores[1]], SCORES).status == "failed"


def test_a_large_error_does_not_make_its_own_near_ties():
    scores = normal(200, 1, 4) + np.array([-300, 0, 0, 0])
    hop = judged(scores, scores + normal(200, 1, 4, seed=1), replace(SCORES, spread=130))
    (output,) = hop.outputs
    assert (hop.status, output.task_sqnr_db > 40, output.agreement.high < 0.8) == ("failed", True, True)
    assert "same top-1" in hop.reason and "95% interval" in hop.reason


@pytest.mark.parametrize(("dtype", "task"), [("int32", None), ("float32", Task("discrete", near=0.45))])
@pytest.mark.parametrize(("wrong", "status"), [(5, "passed"), (6, "failed")])
def test_classes_are_counted_whatever_their_sqnr(dtype, task, wrong, status):
    classes = (900 + np.arange(100) % 10).reshape(100, 1).astype(dtype)
    actual = classes + (np.arange(100) < wrong).reshape(100, 1).astype(dtype)
    for mark in QUANTISED_MARK, target_mark(ExportConfig(min_sqnr=20), quantised=True):
        hop = judged(classes, actual, task, mark)
        assert (hop.status, hop.outputs[0].agreement.hits) == (status, 100 - wrong)
    assert judged(classes, actual, task, target_mark(ExportConfig(min_agreement=90), True)).status == "passed"


def test_a_float_hop_needs_every_id_however_large():
    ids = np.arange(100_000, 100_004).reshape(4, 1)
    assert judged(ids, ids, mark=FLOAT_MARK).status == "passed"
    assert judged(ids, ids + 1, mark=FLOAT_MARK).status == "failed"


def test_a_small_object_cannot_vanish_in_its_background():
    masks = normal(8, 1, 32, 32) > 2
    hop = judged(masks, np.zeros_like(masks))
    assert (hop.outputs[0].agreement.fraction > 0.97, "beside the commonest value" in hop.reason) == (True, True)


def test_one_lost_mask_fails_among_many():
    masks = normal(100, 1, 16, 16) > 0
    actual = masks.copy()
    actual[42] = False
    (output,) = judged(masks, actual).outputs
    assert (output.passed, output.worst_sample) == (False, 42)


@pytest.mark.parametrize(("kept", "status"), [(0.9, "passed"), (0.6, "failed"), (0, "failed")])
def test_what_a_model_adds_to_its_input_must_survive(kept, status):
    images, added = normal(4, 1, 64), normal(4, 1, 64, seed=1) / 100
    hop = judged(images + added, images + kept * added, Task("residual", spread=0.01), FP16_MARK)
    assert (hop.status, hop.outputs[0].sqnr_db > 35) == (status, True)


@pytest.mark.parametrize(("allowed", "status"), [(None, "failed"), (2, "passed")])
def test_labels_alone_limit_the_drop_to_a_point(allowed, status):
    scores = np.tile([[[1.0, 1.02, -2]], [[2, -1, 0]]], (50, 1, 1))
    actual = scores.copy()
    actual[[0, 2], 0, 0] += 0.03
    mark = replace(QUANTISED_MARK, max_accuracy_drop=allowed)
    hop = judged(scores, actual, replace(SCORES, labelled=True), mark, labels=[(1,), (0,)] * 50)
    assert (hop.status, hop.accuracy.right_after.hits) == (status, 98)
    assert ("--max-accuracy-drop" in hop.reason) == (status == "failed")


def test_an_accuracy_of_nothing_excuses_nothing():
    scores = np.eye(3)[:, None]
    hop = judged(scores, -scores, mark=Mark(min_sqnr_db=20, max_accuracy_drop=100), labels=[(1,), (2,), (0,)])
    assert hop.status == "failed" and "gets no label" in hop.reason


def test_samples_that_all_give_one_output_prove_nothing_but_a_mismatch():
    same = np.ones((4, 1, 3))
    hop = judged(same, same, random_samples=True)
    assert (hop.status, hop.samples, "give real inputs with --samples" in hop.reason) == ("skipped", 4, True)
    assert judged(same, -same).status == "failed"
    assert judged(same[:1], same[:1]).status == "passed"
    both = [{"y": same[0], "z": same[0] * size} for size in (1, 2)]
    assert judge("hop", both, both, FLOAT_MARK).status == "passed"


def listed(**layout):
    return Task("detections", detections=Detections("list", 0, threshold=0.3, limit=5, **layout))


DETECTOR = {"rows": listed(box=0, score=4, classes=(5,)), "count": Task("count", detections=Detections("list", 0))}
CAT, DOG, FAINT = [0.1, 0.1, 0.4, 0.4, 0.9, 1], [0.5, 0.5, 0.9, 0.8, 0.89, 2], [0.6, 0.1, 0.8, 0.3, 0.31, 1]


def detected(rows, count=None, padded=True):
    table = np.array([*rows, *[[0] * 6] * (5 - len(rows)) * padded], np.float32).reshape(-1, 6)
    return {"rows": table, "count": np.array(len(rows) if count is None else count)}


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize(
    ("rows", "status"),
    [
        ([DOG, CAT, FAINT], "passed"),
        ([CAT, DOG], "passed"),
        ([CAT, FAINT], "failed"),
        ([], "failed"),
        ([CAT, DOG, FAINT, [0.1, 0.6, 0.3, 0.9, 0.8, 1]], "failed"),
        ([CAT, CAT, DOG, FAINT], "failed"),
        ([[*CAT[:5], 2], DOG, FAINT], "failed"),
        ([[*CAT[:4], 0.7, 1], DOG, FAINT], "failed"),
        ([[0.2, 0.1, 0.5, 0.4, 0.9, 1], DOG, FAINT], "failed"),
    ],
)
def test_detections_are_matched_by_overlap_class_and_score(rows, status, padded):
    expected, actual = detected([CAT, DOG, FAINT], padded=padded), detected(rows, padded=padded)
    assert judge("hop", [expected], [actual], QUANTISED_MARK, tasks=DETECTOR).status == status


@pytest.mark.parametrize("count", [1, 4])
def test_a_wrong_count_loses_or_makes_up_detections(count):
    hop = judge("hop", [detected([CAT, DOG])], [detected([CAT, DOG], count)], FP16_MARK, tasks=DETECTOR)
    assert hop.status == "failed"


def test_a_full_list_of_equal_scores_cannot_excuse_all_its_boxes():
    rows = [[0.1 * at, 0, 0.1 * at + 0.1, 0.1, 0.9, 1] for at in range(10)]
    for actual, status in ([*rows[:4], rows[5]], "passed"), (rows[5:], "failed"):
        assert judge("hop", [detected(rows[:5])], [detected(actual)], FP16_MARK, tasks=DETECTOR).status == status


def test_a_float_hop_takes_detections_in_any_order_but_exactly():
    for rows, status in ([DOG, CAT], "passed"), ([DOG, [0.101, *CAT[1:]]], "failed"):
        assert judge("hop", [detected([CAT, DOG])], [detected(rows)], FLOAT_MARK, tasks=DETECTOR).status == status


@pytest.mark.parametrize("error", [0.01, 1])
def test_the_search_aims_at_the_marks_that_judge_it(error):
    scores = normal(50, 1, 10) - 40
    noisy = scores + error * normal(50, 1, 10, seed=1)
    for expected, actual, task in (scores, noisy, SCORES), (scores.argmax(2), noisy.argmax(2), Task("discrete")):
        sides = [[{"y": values} for values in side] for side in (expected, actual)]
        is_met = Budget(QUANTISED_MARK, {}, {"y": task}).score(*sides).slack >= 0
        assert is_met == (judged(expected, actual, task).status == "passed") == (error < 1)
