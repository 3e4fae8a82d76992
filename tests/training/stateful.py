"""A graph that keeps a sum between calls, and the results of an export's calls in a row."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from export_sdk.feeds.calls import in_a_row
from export_sdk.runners.tensorflow import TensorFlowRunner
from export_sdk.runners.untouched import UntouchedRunner
from tests.building import assert_close, noise, weight

RESOURCE = pytest.mark.parametrize("resource", [True, False])
CALLS = [noise(1, 4, seed=seed) for seed in range(4)]
STORED = noise(1, 4, seed=sum(b"total"))


def calls(result):
    """The clean graph's first output for each call, which the source gives too."""
    clean = result.clean
    feeds, name = [{"x": x} for x in CALLS], clean.outputs[0].name
    with TensorFlowRunner(clean.graph) as runner, UntouchedRunner(result.source, result.source.untouched) as source:
        values = [
            one[name] for one in in_a_row(runner.run, (f | clean.initial_state for f in feeds), [name], clean.state)
        ]
        assert_close(np.stack(values), np.stack([source.run(feed, [name])[name] for feed in feeds]))
    return np.stack(values)


def accumulate(x, linked=True):
    total = weight("total", *x.shape, trainable=False)
    y = x + total
    update = tf.assign(total, y)
    with tf.control_dependencies([update] if linked else []):
        return tf.tanh(y)
