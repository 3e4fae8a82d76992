"""A form from tf2onnx that is past a bound is refused with the reason, on the NPU and on the host."""

import functools

import pytest
import tensorflow as tf

from export_sdk import limits
from export_sdk.graph.extract import computed_nodes
from export_sdk.lowering import bounds
from export_sdk.lowering import lower as lowering
from export_sdk.lowering.host.lower import lower_host
from export_sdk.lowering.lower import NodesRefused, lower
from tests.lowering.cases import patches
from tests.qualcomm.tiny import unrun


def on_host(model):
    return lower_host(model, computed_nodes(model))


def reason(lowerer, function, *specs):
    with pytest.raises(NodesRefused) as refusal:
        lowerer(unrun(function, *specs))
    (only,) = refusal.value.reasons.values()
    return only


def kept(x):
    """Some of the rows: the data decides how many."""
    return tf.boolean_mask(x, tf.reduce_max(x, list(range(1, x.shape.rank))) > 0)


def loss(logits, labels):
    return tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels).loss


@pytest.mark.parametrize(
    ("lowerer", "case", "words"),
    [
        (lower, (loss, (1, 19_000), (1, "int32")), "1,377 MiB of constants"),
        (on_host, (patches((1, 9000), (1, 1), (1, 1), "VALID"), (1, 1, 9500, 1)), "308 MiB of constants"),
        (on_host, (lambda x: tf.abs(tf.signal.rfft(kept(x))), (2, 2**15)), "8,192 MiB of constants"),
        (on_host, (lambda x, at: tf.dynamic_partition(x, at, 900)[0], (4,), (4, "int32")), "2,700 nodes"),
    ],
)
def test_a_form_that_is_slow_to_build_is_not_built(lowerer, case, words):
    assert words in reason(lowerer, *case)


def in_a_row(step, count):
    return lambda x: functools.reduce(step, range(count), x)


def looping(x, bound):
    return tf.nest.flatten(tf.while_loop(lambda x: x[0, 0] < bound, lambda x: [x + 1], [x]))[0]


def branching(x, bound):
    return tf.cond(x[0, 0] > bound, lambda: tf.sin(x), lambda: tf.cos(x))


@pytest.mark.parametrize(("step", "count"), [(looping, 15), (branching, 45)])
def test_loops_and_conditions_weigh_more_than_as_many_plain_nodes(monkeypatch, step, count):
    monkeypatch.setattr(limits, "HOST_SECONDS", 0.9)
    plain = unrun(lambda x: in_a_row(lambda y, _: tf.sin(y), 500)(kept(x)), (2, 4))
    assert on_host(plain).graph.num_nodes() > 500 > len(computed_nodes(unrun(in_a_row(step, count), (2, 4))))
    assert "s to build with the rest of" in reason(on_host, in_a_row(step, count), (2, 4))


def test_forms_that_are_small_alone_are_bounded_together():
    def spectra(x):
        rows = kept(x)
        return [tf.abs(tf.signal.rfft(rows + shift)) for shift in range(9)]

    assert "1,152 MiB of constants with the rest" in reason(on_host, spectra, (2, 4096))


@pytest.fixture
def borrowed(monkeypatch):
    """Patches by tf2onnx, as an op of which nothing is foreseen."""
    monkeypatch.delitem(lowering.RULES, "ExtractImagePatches")
    monkeypatch.delitem(bounds._TABLES, "ExtractImagePatches")


@pytest.mark.usefixtures("borrowed")
@pytest.mark.parametrize(("lowerer", "rows"), [(lower, tf.identity), (on_host, kept)])
def test_a_trial_cannot_take_gigabytes(lowerer, rows):
    stereo = patches((129, 257), (1, 1), (1, 1), "VALID")
    assert "MiB of memory to try" in reason(lowerer, lambda x: stereo(rows(x)), (2, 129, 260, 1))


@pytest.mark.usefixtures("borrowed")
@pytest.mark.parametrize(
    ("limit", "words"), [("FORM_NODES", "nodes"), ("FORM_BYTES", "constants"), ("TRIAL_SECONDS", "over 0 s")]
)
def test_each_limit_holds_for_any_op(monkeypatch, limit, words):
    case = patches((32, 32), (1, 1), (1, 1), "VALID"), (1, 64, 64, 4)
    assert "Conv" in [node.op_type for node in lower(unrun(*case)).graph]
    monkeypatch.setattr(limits, limit, 0)
    assert words in reason(lower, *case)


def test_large_operands_get_room_of_their_own(monkeypatch):
    monkeypatch.setattr(limits, "TRIAL_BYTES", 2**20)
    for size in (8, 2**22):
        assert "Atan" in [node.op_type for node in lower(unrun(tf.atan, (1, size))).graph]
