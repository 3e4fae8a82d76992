import pytest
import tensorflow.compat.v1 as tf

from tests.building import cleaned, ops_of


def test_the_last_node_takes_the_outputs_name():
    result = cleaned(lambda x: tf.identity(tf.nn.relu(tf.identity_n([x, x])[1], name="relu"), name="copy"), (1, 3))
    assert [(node.name, node.op) for node in result.graph] == [("x", "Placeholder"), ("y", "Relu")]
    assert result.renames["relu"] == result.renames["copy"] == "y"


def test_an_output_at_another_port_keeps_its_identity():
    assert ops_of(cleaned(lambda x: tf.nn.top_k(x, 2)[1], (1, 4)).graph) == ["TopKV2", "Identity"]


@pytest.mark.parametrize(
    "piece",
    [lambda x: tf.split(x, 3, 1)[2], lambda x: tf.split(x, [1, -1, 1], -1)[1], lambda x: tf.unstack(x, axis=-2)[4]],
)
def test_a_piece_of_a_split_gets_a_slice(piece):
    assert ops_of(cleaned(piece, (1, 6, 4)).graph) == ["StridedSlice"]


def test_a_split_inside_the_model_stays():
    assert ops_of(cleaned(lambda x: tf.multiply(*tf.split(x, 2, 1)), (1, 4)).graph) == ["Split", "Mul"]
