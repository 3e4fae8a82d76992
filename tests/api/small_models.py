"""Small models for the tests of inspect, run, compare and check."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from export_sdk.api.export import export
from export_sdk.cli.main import main
from export_sdk.graph import protos
from export_sdk.sources.reference import save_reference

v1 = tf.compat.v1
_FOLDER = tempfile.TemporaryDirectory()


def frozen(path, build, shape=(None, 4), name="x"):
    with tf.Graph().as_default() as graph:
        build(v1.placeholder(tf.float32, shape, name))
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def dense_layers(x, last="out"):
    for index, name in enumerate(("first", "middle", last)):
        weights = np.random.default_rng(index).normal(size=(4, 4)).astype("float32")
        x = tf.matmul(tf.tanh(x), tf.constant(weights, name=f"w{index}"), name=name)
    return x


def with_changed_weight(original, copy, name, change=0.5):
    graph = protos.read(original)
    value = graph[name].value.copy()
    value.flat[value.size // 2] += change
    graph.put(graph[name].but(value=value))
    protos.write(graph, copy)
    return copy


@functools.cache
def reference_checkpoint():
    return save_reference(Path(_FOLDER.name, "reference"))


@functools.cache
def reference_bundle():
    return export(reference_checkpoint(), out_dir=Path(_FOLDER.name, "bundle"), sample_count=2).bundle


def command(capsys, *arguments):
    """The exit status and stdout."""
    status = main([str(argument) for argument in arguments])
    return status, capsys.readouterr().out
