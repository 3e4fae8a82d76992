"""A depthwise convolution with `dilations`, against the same one with zeros between its taps."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk.lowering.lower import lower
from tests.building import assert_close, exported_result, graph_of, noise, prepared, run

KERNEL, IMAGE = noise(3, 2, 3, 2), noise(1, 23, 20, 3)
PADDINGS = {"SAME": [], "VALID": [], "EXPLICIT": [0, 0, 3, 1, 0, 2, 0, 0]}


def depthwise(x, kernel=KERNEL, stride=1, padding="SAME", rates=(1, 1)):
    settings = {"strides": [1, stride, stride, 1], "padding": padding, "explicit_paddings": PADDINGS[padding]}
    return tf.raw_ops.DepthwiseConv2dNative(input=x, filter=kernel, dilations=[1, *rates, 1], **settings)


def spread(kernel, rates):
    height, width, *depths = kernel.shape
    result = np.zeros(((height - 1) * rates[0] + 1, (width - 1) * rates[1] + 1, *depths), kernel.dtype)
    result[:: rates[0], :: rates[1]] = kernel
    return result


def written(folder, build, shape=(None, None, None, 3)):
    with tf.Graph().as_default() as graph:
        tf.identity(build(tf.placeholder(tf.float32, shape, "x")), "y")
    (folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder / "model.pb"


def exported(folder, build, equivalent):
    result = prepared(written(folder, build), inputs=["x:1,23,20,3"], outputs=["y"])
    assert_close(exported_result(result, IMAGE), run(graph_of(equivalent, IMAGE.shape), IMAGE))
    for graph in (result.source.graph, result.clean.graph):
        assert {rate for node in graph for rate in node.attr("dilations", [1])} == {1}
    return result


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(("stride", "rates"), [(1, (2, 3)), (2, (2, 3)), (3, (6, 1))])
def test_it_needs_no_dilations_and_is_one_layer_on_the_npu(tmp_path, padding, stride, rates):
    result = exported(
        tmp_path,
        lambda x: depthwise(x, KERNEL, stride, padding, rates),
        lambda x: depthwise(x, spread(KERNEL, rates), stride, padding),
    )
    assert {node.op_type for node in lower(result.clean).graph} <= {"Conv", "Pad", "Slice", "Transpose"}


def test_channels_first(tmp_path):
    def build(x):
        settings = {"strides": [1, 1, 2, 2], "dilations": [1, 1, 2, 3], "padding": "SAME", "data_format": "NCHW"}
        y = tf.raw_ops.DepthwiseConv2dNative(input=tf.transpose(x, [0, 3, 1, 2]), filter=KERNEL, **settings)
        return tf.transpose(y, [0, 2, 3, 1])

    exported(tmp_path, build, lambda x: depthwise(x, spread(KERNEL, (2, 3)), 2))


def test_in_a_loop(tmp_path):
    def twice(kernel, rates):
        return lambda x: tf.while_loop(
            lambda step, _: step < 2, lambda step, y: (step + 1, depthwise(y, kernel, rates=rates)), (0, x)
        )[1]

    kernel = noise(3, 3, 3, 1)
    exported(tmp_path, twice(kernel, (2, 2)), twice(spread(kernel, (2, 2)), (1, 1)))


def test_an_export_without_onednn(tmp_path):
    model = written(tmp_path, lambda x: depthwise(x, rates=(2, 3)), IMAGE.shape)
    command = [sys.executable, "-m", "export_sdk", "export", model, "--no-dlc", "--out-dir", tmp_path / "out"]
    done = subprocess.run(command, env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
