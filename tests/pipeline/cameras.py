"""Small image models and pictures, for the tests of --io, --fold-preprocessing and --rename."""

import numpy as np
import tensorflow.compat.v1 as tf
from PIL import Image

from export_sdk.bundle.samples import read_samples
from tests.building import const

IMAGENET = {"scale": "1/255", "mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"}


def convolved(x, name="features"):
    """SAME padding, at whose borders a mean that went into the bias would show."""
    channels = int(x.shape[-1])
    return tf.nn.relu(tf.nn.conv2d(x, const(3, 3, channels, 8) / 4, 1, "SAME") + const(8), name=name)


def network(x):
    return {"y": tf.nn.conv2d(convolved(x), const(3, 3, 8, 4), 2, "SAME")}


def saved(folder, build=network, **inputs):
    """A frozen graph with these inputs, each a shape or a shape and a type, and the options that name its outputs."""
    with tf.Graph().as_default() as graph:
        specs = {name: spec if isinstance(spec, tuple) else (spec, "float32") for name, spec in inputs.items()}
        fed = [tf.placeholder(dtype, shape, name) for name, (shape, dtype) in specs.items()]
        results = build(*(fed or [tf.placeholder(tf.float32, [1, 8, 10, 3], "x")]))
        for name, tensor in results.items():
            if tensor.op.name != name:
                tf.identity(tensor, name=name)
    (folder / "source.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return {"model": folder / "source.pb", "outputs": list(results), "out_dir": folder / "out"}


def pictures(folder, count=8, brightest=255):
    folder.mkdir()
    for index in range(count):
        pixels = np.random.default_rng(index).integers(0, brightest + 1, (8, 10, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    return folder


def stored(result):
    return [list(side) for side in read_samples(result.bundle, result.manifest)]


def hops(result):
    return {hop.name: hop.status for hop in result.manifest.parity}


def sqnr_db(result):
    return min(output.sqnr_db for output in result.manifest.parity[-1].outputs)
