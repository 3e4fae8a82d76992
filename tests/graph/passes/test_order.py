import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk import limits
from export_sdk.errors import InputError, InternalError
from export_sdk.graph.ir import constant, make_node
from export_sdk.graph.passes import order
from export_sdk.graph.passes.base import Rewrite
from tests.building import const, graph_of, noise


def settled(graph):
    cleaner = order.Cleaner(graph, ["y"])
    cleaner.fix_batch(1, ["x"], 1)
    return cleaner


def rewired(graph, *inputs):
    return graph["product"].but(inputs=inputs)


BREAKS = {
    "shapes do not fit at 'product'": lambda graph: constant("weights", noise(5, 3)),
    r"changed 'product'.*\(1, 3\).*\(1, 2\)": lambda graph: constant("weights", noise(4, 2)),
    "lost the node 'nowhere'": lambda graph: rewired(graph, "nowhere", "weights"),
    "reads 'x:1'": lambda graph: rewired(graph, "x:1", "weights"),
    "a cycle": lambda graph: rewired(graph, "product", "weights"),
}


@pytest.mark.parametrize("symptom", BREAKS)
def test_a_pass_that_breaks_the_graph_is_named_as_our_bug(monkeypatch, symptom):
    def faulty(graph, context):
        node = BREAKS[symptom](graph)
        return Rewrite(graph.with_nodes([*graph, node]), [node.name])

    monkeypatch.setattr(order, "PASSES", (*order.PASSES, ("faulty", "Broke it.", faulty)))
    graph = graph_of(lambda x: tf.matmul(x, tf.constant(noise(4, 3), name="weights"), name="product"), (1, 4))
    cleaner = settled(graph)
    with pytest.raises(InternalError, match=f"The pass 'faulty' broke the graph.*{symptom}") as raised:
        cleaner.run_passes()
    assert "--input" not in str(raised.value)


def test_a_misfit_that_a_correct_pass_brings_to_light_is_the_models():
    """TensorFlow gives no shape for the retired op, so the dense layer seems to fit until that is respelt."""

    def build(x):
        for name in ("mean", "variance", "offset", "scale"):
            tf.constant(np.ones(2, np.float32), name=name)
        return tf.matmul(tf.reduce_sum(tf.placeholder(tf.float32, None, "norm"), (1, 2)), const(5, 3))

    graph = graph_of(build, (1, 3, 3, 2))
    operands = ["x", "mean", "variance", "offset", "scale"]
    attrs = {"T": np.dtype("float32"), "variance_epsilon": 1e-3, "scale_after_normalization": True}
    graph.put(make_node("norm", "BatchNormWithGlobalNormalization", operands, **attrs))
    cleaner = settled(graph)
    with pytest.raises(InputError, match=r"shapes do not fit at 'MatMul'.*--input"):
        cleaner.run_passes()


def test_a_tensor_that_a_pass_takes_past_the_limit_is_the_models_too(monkeypatch):
    def build(x):
        return tf.nn.conv2d(x, const(1, 1, 1, 1), 64, [(0, 0), (500, 500), (500, 500), (0, 0)])

    monkeypatch.setattr(limits, "TENSOR_BYTES", 2**20)
    cleaner = settled(graph_of(build, (1, 8, 8, 1)))
    with pytest.raises(InputError, match="past the limit"):
        cleaner.run_passes()
