"""The links from the normalised graph back to model.pb, held against TensorFlow's own values."""

import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from export_sdk.lowering.links import TENSOR, WEIGHTS
from export_sdk.lowering.lower import lower
from export_sdk.qualcomm.guards import prone_layers
from export_sdk.quantize.network import Network
from export_sdk.quantize.normalize import normalize
from export_sdk.quantize.simulation import Simulation
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.lowering.cases import CASES, EVEN, IMAGE, ROWS, SEQUENCE, per_channel
from tests.qualcomm.tiny import tiny, weights

nn = tf.nn
fake = tf.quantization.fake_quant_with_min_max_args


def to_tensorflow(source, weights, shape):
    # Counted from 1, since a step may put zeros between the weights.
    positions = source.to_onnx(np.arange(1, np.prod(shape) + 1).reshape(shape))
    restored = np.empty(positions.max() + 1, weights.dtype)
    restored[positions] = weights
    return restored[1:].reshape(shape)


def conv(x, name="conv", kernel=None):
    kernel = weights(3, 3, 4, 4) / 4 if kernel is None else kernel
    return nn.conv2d(x, kernel, 1, "SAME", name=name)


def prelu(x):
    return tf.subtract(nn.relu(x), weights(4) * nn.relu(-x), "prelu")


def scaled(x):
    """The passes cannot fold a factor into weights that a FakeQuant rounds, but ONNX Runtime does."""
    product = tf.multiply(conv(x, kernel=fake(weights(3, 3, 4, 4), -2.0, 2.0)) + weights(4), weights(4) + 3, "scale")
    return conv(tf.tanh(tf.add(product, weights(4) * 2, "shift"), "tanh"), "last")


def by_root(x):
    return conv(
        tf.multiply(tf.math.rsqrt(tf.abs(conv(x), "abs") + 1, "root"), conv(tf.sin(x, "sin"), "other"), "ratio")
    )


def twice(x):
    """ONNX Runtime drops one of the equal products, which is no fold into the convolution."""
    c = conv(x, "c")
    return [conv(c * 10.0), conv(c * 10.0), conv(c)]


def turned_reciprocal(x):
    return conv(tf.multiply(tf.transpose(1 / (tf.abs(conv(x)) + 1), (0, 2, 1, 3)), 10.0, "ratio"))


# A function, its input's shape, and tensors that must be the outputs of layers.
MODELS = {
    "bias and relu": (lambda x: conv(nn.relu6(conv(x) + weights(4), "relu")), IMAGE, {"x0", "relu", "y0"}),
    "residual": (lambda x: conv(tf.add(conv(x, "a"), tf.tanh(conv(x, "b"), "t"), "sum")), IMAGE, {"a", "t", "sum"}),
    "transposes": (lambda x: conv(tf.transpose(tf.exp(conv(x), "exp"), (0, 2, 1, 3))), IMAGE, {"conv", "exp"}),
    "prelu between layers": (lambda x: conv(prelu(conv(x))), IMAGE, {"conv", "prelu"}),
    "gelu between layers": (lambda x: conv(nn.gelu(conv(x)), "last"), IMAGE, {"conv", "y0"}),
    "hoisted": (lambda x: tf.sin(nn.relu(tf.reshape(conv(x), (8, -1)), "relu")), IMAGE, {"relu"}),
    "hoisted over a pool": (lambda x: tf.sin(nn.relu(nn.max_pool2d(conv(x), 2, 2, "VALID"))), EVEN, {"y0"}),
    "folded factor": (scaled, IMAGE, {"shift", "tanh"}),
    "folded reciprocal": (by_root, IMAGE, {"other", "ratio"}),
    "equal products": (twice, IMAGE, {"c"}),
    "reciprocal past a transpose": (turned_reciprocal, IMAGE, {"ratio"}),
    "guarded": (lambda x: conv(nn.relu(conv(x), "relu"), "wide", weights(10, 4, 4, 4)), IMAGE, {"relu"}),
    "sequence": (lambda x: tf.sin(nn.relu(x @ weights(8, 5) + weights(5), "relu")), SEQUENCE, {"relu"}),
    "trained": (lambda x: tf.sin(fake(nn.relu(conv(x)), 0.0, 6.0, name="fake")), IMAGE, {"fake"}),
    "trained and swapped": (
        lambda x: tf.matmul(x, per_channel(weights(8, 8), [-2.0] * 8, [2.0] * 8), transpose_b=True) + weights(8),
        ROWS,
        {"y0"},
    ),
    "shared kernel": (
        lambda x: conv(tf.sin(conv(x, "a", w := tf.constant(weights(1, 1, 4, 4)))), "b", w),
        IMAGE,
        {"a"},
    ),
}
WITH_KERNELS = [
    *(name for name in CASES if name.startswith(("conv", "depthwise", "transposed", "dense")) and "fed" not in name),
    *("attention", "fake quant weights"),
]
FORMS = [
    *("average pool", "batch norm", "layer norm", "instance norm", "response norm", "gelu by erf", "relu6", "roots"),
    *("softmax", "split", "value pad", "rank 5", "bicubic", "fake quant narrow", "same output twice"),
]


@functools.cache
def linked(name):
    case = tiny(*(MODELS[name][:2] if name in MODELS else CASES[name]))
    guarded = ["wide"] if name == "guarded" else prone_layers(case.model)
    return case, Network(normalize(lower(case.model, guarded)))


def is_rearranged(ours, theirs):
    """Whether some order of the axes of one gives the other's numbers."""
    return ours.size == theirs.size and any(
        np.allclose(moved.transpose(order).ravel(), other.ravel(), rtol=1e-4, atol=1e-4)
        for moved, other in ((ours, theirs), (theirs, ours))
        for order in itertools.permutations(range(moved.ndim))
    )


def test_only_another_order_of_the_axes_counts_as_a_layout():
    values = weights(2, 3, 4)
    assert is_rearranged(values.transpose(2, 0, 1), values)
    assert not is_rearranged(values[::-1], values)


def true_links(case, network):
    links = {tensor: value.meta[TENSOR] for tensor, value in network.values.items() if TENSOR in value.meta}
    links = {tensor: link for tensor, link in links.items() if tensor in network.owner}
    simulation, feed = Simulation(network), case.samples[0]
    ours = simulation.run(simulation.exact(network.constants), feed, list(links))
    with TensorFlowRunner(case.model.graph) as runner:
        theirs = runner.run(feed, list(set(links.values())))
    # An input that only a FakeQuant reads has taken its grid.
    wrong = [t for t, link in links.items() if link not in feed and not is_rearranged(ours[t], theirs[link])]
    assert not wrong
    return links


STEPS = {
    "conv": lambda x, _: conv(x),
    "factor": lambda x, _: x * 10.0,
    "offset": lambda x, _: x + weights(4),
    "relu6": lambda x, _: nn.relu6(x),
    "reciprocal": lambda x, _: 1 / (tf.abs(x) + 1),
    "transpose": lambda x, _: tf.transpose(x, (0, 2, 1, 3)),
    "sum": tf.add,
    "product": lambda x, y: x * tf.tanh(y),
}
BACK = st.integers(1, 3)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(sorted(STEPS)), BACK, BACK, st.integers(1, 2)), min_size=3, max_size=7))
def test_the_links_of_a_random_graph_with_repeated_steps_are_true(steps):
    def build(x):
        tensors = [conv(x)] * 3
        for step, first, second, copies in steps:
            tensors += [STEPS[step](tensors[-first], tensors[-second]) for _ in range(copies)]
        return [conv(tf.sin(tensor / 100)) if at % 2 else conv(tensor / 100) for at, tensor in enumerate(tensors[-3:])]

    case = tiny(build, (1, 4, 4, 4))
    assert "x0" in true_links(case, Network(normalize(lower(case.model)))).values()


@pytest.mark.parametrize("name", [*MODELS, *WITH_KERNELS, *FORMS])
def test_a_linked_tensor_holds_tensorflows_values(name):
    case, network = linked(name)
    links = true_links(case, network)
    assert {links.get(tensor) for tensor in network.producer} >= (MODELS[name][2] if name in MODELS else {"x0"})


@pytest.mark.parametrize("name", [*MODELS, *WITH_KERNELS])
def test_every_kernel_and_bias_maps_back_to_its_constant(name):
    case, network = linked(name)
    graph = case.model.graph
    layers = [layer for layer in network.layers if layer.kernel]
    assert layers
    for layer in layers:
        assert layer.source.constant(graph).value is not None
        for ours in layer.kernel, layer.bias:
            source = network.values[ours].meta.get(WEIGHTS)
            if source and not source.folded:
                with TensorFlowRunner(graph) as runner:
                    theirs = runner.run({}, [source.tensor])[source.tensor]
                assert theirs.shape == source.constant(graph).value.shape
                np.testing.assert_allclose(source.to_onnx(theirs), network.constants[ours], atol=1e-6)
                np.testing.assert_allclose(
                    to_tensorflow(source, network.constants[ours], theirs.shape), theirs, atol=1e-6
                )


def test_weights_name_the_nodes_that_were_folded_into_them():
    case, network = linked("folded factor")
    first, last = (layer for layer in network.layers if layer.kernel)
    bias = network.values[first.bias].meta[WEIGHTS]
    assert (first.source.folded, bias.folded, last.source.folded) == (("scale",), ("scale", "shift"), ())
    with TensorFlowRunner(case.model.graph) as runner:
        theirs = runner.run({}, [first.source.tensor])[first.source.tensor]
    restored = to_tensorflow(first.source, network.constants[first.kernel], theirs.shape)
    np.testing.assert_allclose(restored, theirs * (weights(4) + 3), atol=1e-5)


def test_a_relu_that_moved_before_a_pool_has_no_tensorflow_name():
    _, network = linked("hoisted over a pool")
    assert network.layers[1].fused
    assert TENSOR not in network.values[network.layers[1].outputs[0]].meta
