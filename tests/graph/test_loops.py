import pytest
import tensorflow.compat.v1 as tf

from export_sdk.graph.inline import inline_functions
from export_sdk.graph.loops import Nesting, find_loops, find_nesting, has_loop
from tests.building import control_flow, graph_of


def repeat(step, x):
    return tf.while_loop(lambda count, _: count < 3, lambda count, value: (count + 1, step(value)), (0, x))[1]


def nested(x):
    def outer_step(value):
        value = tf.sin(repeat(tf.tanh, value))
        return tf.cond(value[0] > 0, lambda: tf.exp(value), lambda: value)

    return tf.abs(repeat(tf.sigmoid, tf.cos(repeat(outer_step, x))))


@pytest.fixture(params=[1, 2])
def graph(request):
    with control_flow(request.param):
        return inline_functions(graph_of(nested, (2,)))[0].pruned(["y"])


def only(graph, op):
    (name,) = (node.name for node in graph if node.op == op)
    return name


def test_each_node_has_its_frames_and_branches(graph):
    nesting = find_nesting(graph)
    places = {op: nesting.get(only(graph, op), Nesting()) for op in ("Tanh", "Sin", "Exp", "Cos", "Sigmoid", "Abs")}
    depths = {op: (len(place.frames), place.branches) for op, place in places.items()}
    assert depths == {"Tanh": (2, 0), "Sin": (1, 0), "Exp": (1, 1), "Cos": (0, 0), "Sigmoid": (1, 0), "Abs": (0, 0)}
    assert places["Tanh"].frames[:1] == places["Sin"].frames != places["Sigmoid"].frames


def test_a_loop_holds_its_exits_and_the_loops_within_it(graph):
    loops = {frozenset(node.op for node in loop.members): loop for loop in find_loops(graph)}
    by_work = {tuple(sorted(ops & {"Tanh", "Sin", "Cos", "Sigmoid", "Abs"})): loop for ops, loop in loops.items()}
    assert by_work.keys() == {("Tanh",), ("Sin", "Tanh"), ("Sigmoid",)}
    assert by_work["Tanh",].outer_frames == (by_work["Sin", "Tanh"].frame,) and not by_work["Sigmoid",].outer_frames
    assert has_loop(graph) and all({"Enter", "Exit", "LoopCond"} <= ops for ops in loops)


def test_a_condition_is_no_loop_and_a_fed_node_lies_in_no_branch():
    with control_flow(1):
        graph = graph_of(lambda x: tf.cond(x[0] > 0, lambda: tf.sin(tf.exp(x)), lambda: x), (2,))
    assert not has_loop(graph) and not find_loops(graph)
    assert find_nesting(graph)[only(graph, "Sin")] == Nesting(branches=1)
    assert only(graph, "Sin") not in find_nesting(graph, given=[only(graph, "Exp")])
