import numpy as np
import pytest

from export_sdk import limits
from export_sdk.feeds.random import random_samples
from export_sdk.feeds.samples import Samples
from export_sdk.parity.diagnosis import Diagnosis
from tests.feeds.helpers import tensor

SHAPE = (1, 4, 5, 3)
SAMPLES = random_samples([tensor("a", SHAPE), tensor("b", SHAPE)], 12, 0, (-1, 1))
WEIGHTS = np.random.default_rng(0).normal(size=(2, 60, 60))
MEAN, STD = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.3, 0.25])
CONTRACT = {name: {"scale": 1 / 255, "mean": list(MEAN), "std": list(STD)} for name in "ab"}


def model(feed):
    y = feed["a"].reshape(1, -1) @ WEIGHTS[0] + feed["b"].reshape(1, -1) @ WEIGHTS[1]
    return {"y": y.reshape(SHAPE), "z": np.maximum(y, 0)}


EXPECTED = Samples.of(map(model, SAMPLES))


def cause(results, contract=None):
    """The results are rounded as fp16 would."""
    rounded = [
        {name: values.astype(np.float16).reshape(EXPECTED[0][name].shape) for name, values in r.items()}
        for r in results
    ]
    diagnosis = Diagnosis(EXPECTED, Samples.of(rounded), 30, {})
    return diagnosis.from_results() or diagnosis.from_model(SAMPLES, model, contract or {})


def fed(change):
    return [model({name: change(values) for name, values in feed.items()}) for feed in SAMPLES]


@pytest.mark.parametrize(
    ("change", "contract", "words"),
    [
        (lambda x: x[..., ::-1], None, "channels are swapped: BGR for RGB, or the reverse ("),
        (lambda x: x.transpose(0, 3, 1, 2), None, "input was NCHW, not NHWC"),
        (lambda x: x * 255, None, "scale of 1/255 is missing"),
        (lambda x: x * 255, {"a": {"scale": [], "mean": "z", "std": 1}}, "scale of 1/255 is missing"),
        (lambda x: (x + 1) * 127.5, None, "0..255, not -1..1"),
        (lambda x: x + MEAN / STD, CONTRACT, "the mean is missing"),
        (lambda x: ((x * STD + MEAN) * 255 - MEAN) / STD, CONTRACT, "the scale is missing"),
        (lambda x: x * STD + MEAN, CONTRACT, "the mean and the std are missing"),
        (lambda x: x[..., ::-1].transpose(0, 3, 1, 2), None, "or the reverse, and the input was NCHW"),
    ],
)
def test_a_wrong_feed_is_named(change, contract, words):
    assert words in cause(fed(change), contract)


def test_a_mistake_in_one_of_several_inputs():
    assert "swapped in 'b'" in cause([model(feed | {"b": feed["b"][..., ::-1]}) for feed in SAMPLES])
    assert "inputs are out of order" in cause([model({"a": feed["b"], "b": feed["a"]}) for feed in SAMPLES])


@pytest.mark.parametrize(
    ("results", "words"),
    [
        (EXPECTED.subset(sorted(range(12), key=str)), "sorted as text"),
        (EXPECTED.subset([1, 0, *range(2, 12)]), "samples are out of order (result 0 is that of sample 1)"),
        (EXPECTED.subset([0] * 12), "every result is that of sample 0"),
        ([{"y": r["z"], "z": r["y"]} for r in EXPECTED], "outputs are out of order"),
        ([r | {"y": r["y"].transpose(0, 3, 1, 2)} for r in EXPECTED], "results are NCHW"),
        ([{"y": r["y"] * 0, "z": r["z"] * 0} for r in EXPECTED], "all zeros"),
    ],
)
def test_what_shows_in_the_results_alone(results, words):
    assert words in cause(results)


def test_no_cause_is_invented():
    assert cause(EXPECTED) is None
    assert cause(fed(lambda x: x * 1.04)) is None
    assert cause(fed(lambda x: np.roll(x, 1, 1))) is None


def test_mistakes_that_there_was_no_time_for_are_not_ruled_out(monkeypatch):
    monkeypatch.setattr(limits, "SEARCH_SECONDS", 0)
    assert "the time ran out" in cause(fed(lambda x: x * 255))
