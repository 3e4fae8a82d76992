"""A form from tf2onnx that is past a bound is refused with the reason, on the NPU and on the host."""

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
