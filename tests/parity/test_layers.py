import numpy as np
import pytest

from export_sdk.feeds.samples import Samples
from export_sdk.graph.ir import Graph, constant, make_node, placeholder
from export_sdk.parity import budget, layers
from export_sdk.parity.layers import Runnable, explain
from export_sdk.parity.verdict import FLOAT_MARK, FP16_MARK, judge
from export_sdk.records import Slice
from export_sdk.runners.tensorflow import TensorFlowRunner
from export_sdk.runners.worker_errors import WorkerTimeout

FLOAT = np.dtype("float32")
SAMPLES = Samples.of([{"x": np.linspace(1, 2, 8, dtype=FLOAT)[None]}])


def chain(*steps):
    """Each step is (name, op, operand), applied to the step before."""
    graph = Graph([placeholder("x", "float32", (1, 8))])
    last = "x"
    for name, op, operand in steps:
        weight = graph.put(constant(f"{name}/w", np.asarray(operand, FLOAT)))
        last = graph.put(make_node(name, op, [last, weight], T=FLOAT))
    return graph


def scalings(count, **factors):
    return chain(*((f"n{index}", "Mul", factors.get(f"n{index}", 1.0)) for index in range(count)))


def explained(source, graph, mark, target=None, slices=None, **options):
    output = list(graph)[-1].name
    with TensorFlowRunner(source) as reference, target or TensorFlowRunner(graph) as runner:
        expected, actual = ([side.run(SAMPLES[0], [output])] for side in (reference, runner))
        hop = judge("hop", expected, actual, mark, slices=slices)
        return explain(hop, Runnable(source, reference), Runnable(graph, runner), SAMPLES, mark, **options)


def test_a_changed_weight_names_the_layer_that_reads_it():
    hop = explained(scalings(5), scalings(5, n2=1.01), FLOAT_MARK)
    assert hop.first_divergence == "n2" and "'n2'" in hop.reason
    assert [(row.name, row.diverged) for row in hop.layers] == [(f"n{index}", index >= 2) for index in range(5)]
    assert [row.own_relative_error > 1e-4 for row in hop.layers] == [False, False, True, False, False]


def test_equal_models_have_no_divergence():
    hop = explained(scalings(3), scalings(3), FLOAT_MARK)
    assert (hop.first_divergence, hop.reason, len(hop.layers)) == (None, "", 3)


def test_in_float_the_first_of_two_faults_is_named():
    assert explained(scalings(5), scalings(5, n1=1.001, n3=2), FLOAT_MARK).first_divergence == "n1"


def test_a_layer_that_dips_and_recovers_is_not_blamed():
    source = chain(("dip", "Mul", 1), ("lift", "Add", 1000), ("gross", "Mul", 1), ("out", "Mul", 1))
    target = chain(("dip", "Mul", 1.2), ("lift", "Add", 1000), ("gross", "Mul", 2), ("out", "Mul", 1))
    hop = explained(source, target, FP16_MARK)
    assert hop.layers[0].diverged and hop.first_divergence == "gross"


def test_a_gross_fault_is_blamed_before_a_slight_earlier_one():
    assert explained(scalings(4), scalings(4, n0=1.04, n2=0.2), FP16_MARK).first_divergence == "n2"


def test_errors_that_add_up_are_blamed_where_they_pass_the_mark():
    target = scalings(6, **{f"n{index}": 1.009 for index in range(6)})
    assert explained(scalings(6), target, FP16_MARK).first_divergence == "n3"


def test_nan_is_blamed_where_it_arises():
    hop = explained(scalings(4), scalings(4, n1=np.nan), FP16_MARK)
    assert hop.first_divergence == "n1" and hop.layers[1].sqnr_db is None


class HidingRunner(TensorFlowRunner):
    """Goes wrong at n4, unless n3 is exposed: as a compiler does whose fused kernel is at fault."""

    def run(self, feed, fetch):
        return super().run(feed if "n3" in fetch else {**feed, "n4/w": np.float32(3)}, fetch)


def test_a_fault_that_exposure_hides_is_found_by_cutting():
    graph = scalings(9)
    hop = explained(graph, graph, FP16_MARK, HidingRunner(graph))
    assert hop.first_divergence == "n4"


def test_renames_are_followed_and_new_tensors_skipped():
    source = chain(("conv", "Mul", 2), ("norm", "Mul", 3), ("out", "Add", 1))
    target = chain(("made", "Mul", 5), ("folded", "Mul", 1.3), ("out", "Add", 1))
    hop = explained(source, target, FLOAT_MARK, renames={"norm": "folded"})
    assert [row.name for row in hop.layers] == ["norm", "out"] and hop.first_divergence == "norm"


def test_a_tensor_that_another_tool_rescaled_is_not_blamed():
    source = chain(("conv", "Mul", 2), ("norm", "Mul", 3), ("out", "Add", 1))
    target = chain(("conv", "Mul", 6), ("norm", "Mul", 1), ("out", "Add", 1.01))
    assert explained(source, target, FLOAT_MARK).first_divergence == "out"


def test_a_failed_slice_is_explained():
    scale = np.array([1000] * 4 + [1] * 4)
    source = chain(("a", "Mul", 1), ("out", "Mul", scale))
    target = chain(("a", "Mul", 1), ("out", "Mul", scale * (scale > 1)))
    hop = explained(source, target, FP16_MARK, slices={"out": [Slice("scores", 1, 4, 8)]})
    assert hop.first_divergence == "out"


@pytest.mark.parametrize("window_bytes", [64, 2**20])
def test_windows_do_not_change_the_answer(monkeypatch, window_bytes):
    monkeypatch.setattr(layers, "_WINDOW_BYTES", window_bytes)
    hop = explained(scalings(80), scalings(80, n70=1.5), FLOAT_MARK)
    assert hop.first_divergence == "n70" and len(hop.layers) == 80


def test_nothing_is_blamed_once_the_time_is_up():
    hop = explained(scalings(5), scalings(5, n2=2), FLOAT_MARK, seconds=0)
    assert (hop.status, hop.layers, hop.first_divergence) == ("failed", (), None)
    assert hop.reason.endswith("ran out of time with 0 of 5 layers compared")


class ExpiringRunner(TensorFlowRunner):
    """Like an emulator whose time ends after so many runs."""

    def __init__(self, graph, runs):
        super().__init__(graph)
        self.runs = runs

    def run(self, feed, fetch):
        self.runs -= 1
        if self.runs < 0:
            raise WorkerTimeout("No answer.")
        return super().run(feed, fetch)


def test_a_search_that_is_cut_short_says_what_is_known_and_blames_nothing():
    target = scalings(80, **{f"n{index}": 1.01 for index in range(80)})
    hop = explained(scalings(80), target, FP16_MARK, ExpiringRunner(target, 3))
    assert (hop.status, len(hop.layers), hop.first_divergence) == ("failed", 64, None)
    assert hop.reason.endswith("with 64 of 80 layers compared, of which 'n3' is the first past the mark")


def test_searches_share_one_budget(monkeypatch):
    now, said = [0.0], []
    monkeypatch.setattr(budget, "time", type("Clock", (), {"monotonic": lambda: now[0]}))

    class SlowRunner(TensorFlowRunner):
        def run(self, feed, fetch):
            now[0] += 100
            return super().run(feed, fetch)

    target = scalings(5, n2=2)
    with budget.shared_budget(said.append) as shared:
        hops = [explained(scalings(5), target, FLOAT_MARK, SlowRunner(target)) for _ in range(4)]
    assert [hop.first_divergence for hop in hops] == ["n2", "n2", None, None]
    assert shared.cut_short == [layers.FAULTY_LAYER]
    assert said[0] == "Comparing layers: 5 of 5, about 0 s left"
    assert explained(scalings(5), target, FLOAT_MARK).first_divergence == "n2"
