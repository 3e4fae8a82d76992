"""Runs a graph on TensorFlow's CPU kernels, in a graph and session of its own."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from export_sdk.errors import InputError, one_line
from export_sdk.graph import protos, tf_private
from export_sdk.graph.ir import Graph, placeholder, with_port
from export_sdk.records import Arrays
from export_sdk.runners.base import Runner
from export_sdk.runners.onednn import NeedsOnednn, as_conv, has_only_onednn_kernel, is_plain_convolution

# TensorFlow copies a Const about six times on its way to a kernel, so larger ones are fed instead.
_FED_BYTES = 64 * 1024


class GraphRunError(InputError):
    """A graph that TensorFlow refused to import or to run."""


def _refusal(verb: str, error: Exception) -> InputError:
    text = getattr(error, "message", str(error)).split("Original stack trace")[0].rpartition("\nNode: ")[2]
    lines = [line for line in text.splitlines() if not line.lstrip().startswith("File ")]
    cause = f"TensorFlow cannot {verb} the graph: {one_line(ValueError(' '.join(lines)), 400)}"
    if isinstance(error, tf.errors.OpError) and has_only_onednn_kernel(error.op) and not tf_private.is_onednn_on():
        return NeedsOnednn(cause)
    return GraphRunError(cause, "Check the shapes given with --input, or cut the graph with --input and --output.")


def _imported(graph: Graph) -> tf.Graph:
    try:
        with tf.Graph().as_default() as imported:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(protos.to_bytes(graph)), name="")
    except (ValueError, TypeError, tf.errors.OpError) as error:
        raise _refusal("import", error) from error
    return imported


class TensorFlowRunner(Runner):
    """A session in which any tensor outside a loop may be fed or fetched. Grappler is off."""

    def __init__(self, graph: Graph) -> None:
        self._weights: Arrays = {}
        light = graph.copy()
        for node in graph:
            if node.value is not None and node.value.nbytes > _FED_BYTES and not node.controls:
                self._weights[node.name] = node.value
                light.put(placeholder(node.name, node.attr("dtype"), node.value.shape))
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        imported = _imported(light)
        if tf_private.is_onednn_on() and (plain := list(filter(is_plain_convolution, imported.get_operations()))):
            for op in plain:
                light.put(as_conv(light[op.name]))
            imported = _imported(light)
        self._session = tf.compat.v1.Session(graph=imported, config=config)

    def run(self, feed: Arrays, fetch: Sequence[str]) -> Arrays:
        values = self.execute([with_port(name) for name in fetch], {**self._weights, **feed})
        return {name: np.asarray(value) for name, value in zip(fetch, values, strict=True)}

    def execute(self, targets: list[str], feed: Arrays) -> list[np.ndarray]:
        """Fetch the targets that have a port, and run the others for their effect."""
        try:
            return self._session.run(targets, {with_port(name): value for name, value in feed.items()})
        except (ValueError, TypeError, KeyError, tf.errors.OpError) as error:
            raise _refusal("run", error) from error

    def close(self) -> None:
        self._session.close()
        self._weights = {}
