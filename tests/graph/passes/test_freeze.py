import pytest
import tensorflow.compat.v1 as tf

from tests.building import (
    assert_close,
    checkpoint,
    control_flow,
    exported_result,
    inference_result,
    noise,
    ops_of,
    prepared,
    weight,
)


@pytest.mark.parametrize("resource", [True, False])
def test_the_trained_values_are_frozen_and_traced_to_their_keys(tmp_path, resource):
    def build(x):
        with tf.device("/device:CPU:0"):
            return tf.gather(weight("table", 5, 4), tf.argmax(x, 1)) @ weight("w", 4, 2)

    result = prepared(checkpoint(tmp_path, build, resource=resource))
    value = exported_result(result, noise(1, 4))
    assert value.any() and result.variables == {"table": "table", "w": "w"}
    assert_close(value, inference_result(build, noise(1, 4)))
    assert ops_of(result.clean.graph) == ["ArgMax", "GatherV2", "MatMul"]
    assert not any(node.device for node in result.clean.graph)


@pytest.mark.parametrize("version", [1, 2])
def test_variables_that_a_loop_reads(tmp_path, version):
    def build(x):
        kernel, table = weight("w", 4, 4), weight("table", 3, 4)
        return tf.while_loop(
            lambda i, y: i < 3, lambda i, y: (i + 1, tf.tanh(y @ kernel) + tf.gather(table, i)), (0, x)
        )[1]

    with control_flow(version):
        result = prepared(checkpoint(tmp_path, build, resource=True), outputs="y", loops="keep")
        assert_close(exported_result(result, noise(1, 4)), inference_result(build, noise(1, 4)))
    assert "Exit" in ops_of(result.clean.graph) and not result.clean.graph.functions
