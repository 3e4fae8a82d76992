"""The search's decisions, on a chain of layers whose noises are given and add up."""

import numpy as np
import pytest

from export_sdk.parity.verdict import Mark
from export_sdk.quantize.encodings import LEVELS
from export_sdk.quantize.scoring import REFUSED, Budget, Score, decibels
from export_sdk.quantize.search import Search
from export_sdk.quantize.sensitivity import Sensitivity
from export_sdk.records import silent
from tests.quantize.nets import Net, noise


@pytest.fixture(scope="module")
def network():
    body = "a = Conv(x, w) b = Tanh(a) c = Conv(b, w) d = Sin(c) y = Conv(d, w)"
    return Net((1, 2, 4, 4), body, w=noise(2, 2, 1, 1)).network


class Chain:
    """The tensor from a to b gives 20 dB, the weights of c 30 dB, and the tensor from d to y 40 dB."""

    def __init__(self, network, mark, emulator=lambda plan, score: score):
        self.network, self.mark, self.emulator, self.emulated = network, mark, emulator, 0
        given = [("ab", "w8a16", 1e-2), ("c", "fp16", 1e-3), ("dy", "w8a16", 1e-4)]
        self.given = [
            Sensitivity(f"{n[0]}:node", tuple(f"{x}:node" for x in n), level, np.array([v])) for n, level, v in given
        ]

    def sensitivities(self):
        return self.given

    def simulate(self, plan):
        figure = decibels(1e-6 + sum(item.noise[0] for item in self.given if not item.is_removed_by(plan)))
        return Score(figure - self.mark, figure)

    def emulate(self, plan):
        self.emulated += 1
        return self.emulator(plan, self.simulate(plan))

    def faulty_layer(self, plan):
        return self.network.producer["d"]

    def search(self, levels=LEVELS, out_of_time=lambda: False):
        plan, score = Search(self.network, levels, self, 1.0, out_of_time, silent).run()
        return {name[0]: level for name, level in plan.items() if level != "w8a8"}, score.slack >= 0


@pytest.mark.parametrize(
    ("mark", "raised"),
    [(15, {}), (25, {"a": "w8a16", "b": "w8a16"}), (35, {"a": "w8a16", "b": "w8a16", "c": "fp16"})],
)
def test_only_the_layers_that_the_budget_needs_are_raised(network, mark, raised):
    chain = Chain(network, mark)
    assert chain.search() == (raised, True)
    assert chain.emulated == 1


def test_a_chip_without_fp16_gets_none_and_the_best_that_it_can(network):
    raised, met = Chain(network, 35).search(LEVELS[:2])
    assert not met
    assert raised == dict.fromkeys("abdy", "w8a16")


def test_an_emulator_that_is_worse_than_the_simulation_raises_more(network):
    raised, met = Chain(network, 27, lambda plan, score: Score(score.slack - 4, score.sqnr_db - 4)).search()
    assert met
    assert raised["c"] == "fp16"


def test_a_layer_that_the_emulator_refuses_moves_to_a_level_that_it_takes(network):
    chain = Chain(network, 15, lambda plan, score: score if plan["d:node"] == "fp16" else REFUSED)
    assert chain.search() == ({"d": "fp16"}, True)
    assert not chain.search(LEVELS[:2])[1]


def test_without_time_nothing_more_is_tried(network):
    chain = Chain(network, 35)
    assert chain.search(out_of_time=lambda: True) == ({}, False)
    assert chain.emulated == 0


def test_an_accuracy_budget_counts_changed_answers_and_not_decibels():
    budget = Budget(Mark(min_sqnr_db=20, max_accuracy_drop=30), {})
    expected = [{"y": np.float32([[1, 0]])}] * 4
    noisy, wrong = {"y": np.float32([[3, 2]])}, {"y": np.float32([[0, 1]])}
    assert budget.score(expected, [noisy, noisy, noisy, wrong]).slack > 0
    assert budget.score(expected, [noisy, noisy, wrong, wrong]).slack == -20
