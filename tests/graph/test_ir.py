import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

from export_sdk.errors import InputError
from export_sdk.graph import tensors
from export_sdk.graph.inline import UNUSUAL_OPS, USUAL_PORTS, inline_functions
from export_sdk.graph.ir import Graph, make_node
from export_sdk.graph.shapes.slices import output_slices
from export_sdk.graph.signatures import registered_op
from tests.building import assert_close, cleaned, graph_of, indexed, noise, run

DTYPES = arrays.from_dtype(np.dtype("uint8")).map(
    lambda n: ["float16", "float32", "float64", "int8", "int32", "int64", "uint8", "bool", "complex64"][n % 9]
)


@settings(max_examples=80)
@given(arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)))
def test_tensors_are_read_and_written_as_tensorflow_does(value):
    np.testing.assert_array_equal(
        tensors.decode(tf.make_tensor_proto(value), "c"), tf.make_ndarray(tf.make_tensor_proto(value)), strict=True
    )
    np.testing.assert_array_equal(tf.make_ndarray(tensors.encode(value)), value, strict=True)


def test_left_out_values_repeat_the_last():
    assert tensors.decode(tf.make_tensor_proto([1, 2], shape=[4]), "c").tolist() == [1, 2, 2, 2]


def test_a_tiny_constant_that_declares_a_huge_shape_is_refused():
    proto = tf.make_tensor_proto(1.0)
    proto.tensor_shape.dim.add(size=10**12)
    with pytest.raises(InputError, match="past the limit"):
        tensors.decode(proto, "c")


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([("a", []), ("a", [])], "two nodes named"),
        ([("a", ["b"])], "not in the graph"),
        ([("a", ["b"]), ("b", ["a"])], "cycle"),
    ],
)
def test_a_broken_graph_is_refused(nodes, words):
    graph_def = tf.GraphDef(node=[{"name": name, "op": "Relu", "input": inputs} for name, inputs in nodes])
    with pytest.raises(InputError, match=words):
        indexed(graph_def).ordered()


def test_a_deep_chain_is_walked_without_recursion():
    graph = Graph(make_node(f"n{at}", "Relu", [f"n{at - 1}"] * bool(at)) for at in reversed(range(20_000)))
    assert (
        graph.ordered()[0].name == "n0" and len(graph.upstream(["n19999"])) == len(graph.downstream(["n0"])) == 20_000
    )


def test_nested_functions_are_inlined():
    halves = tf.function(lambda x: tf.nn.top_k(x, 2)[::-1], autograph=False)
    outer = tf.function(lambda x: tf.cast(halves(x)[0], tf.float32) + halves(-x)[1], autograph=False)
    graph = graph_of(outer, (2, 4))
    flat, _ = inline_functions(graph)
    assert not flat.functions and not any("Call" in node.op for node in flat)
    assert_close(run(flat, noise(2, 4)), run(graph, noise(2, 4)))


def test_a_function_that_calls_itself_is_refused():
    graph = graph_of(tf.function(lambda x: tf.function(lambda x: -x)(x)), (1,))
    for name, function in graph.functions.items():
        for node in function.node_def:
            if "f" in node.attr:
                node.attr["f"].func.name = name
    with pytest.raises(InputError, match="calls itself"):
        inline_functions(graph)


def test_the_usual_ports_hold_for_every_op():
    definitions = [registered_op(op) for op in dir(tf.raw_ops) if op not in UNUSUAL_OPS]
    ports = [(a.name, port) for d in definitions if d for port, a in enumerate(d.output_arg) if a.name in USUAL_PORTS]
    assert len(ports) > 500 and all(USUAL_PORTS[name] == port for name, port in ports)


def test_the_slices_of_stacked_heads():
    def head(x):
        return tf.concat([x[..., :4] * 640, tf.sigmoid(x[..., 4:])], -1)

    result = cleaned(lambda x: tf.concat([head(x), head(-x)], 1), (1, 3, 6))
    parts = [(part.axis, part.start, part.stop) for part in output_slices(result.graph, result.types, "y")]
    assert parts == [(1, 0, 3), (1, 3, 6), (2, 0, 4), (2, 4, 6)]
