"""Dropout and noise that no switch turns off give way to their mean. This alters meaning on purpose.

A mask that no scale makes up for is a question: classic dropout scales by the keep probability at test time, a
denoising autoencoder does not, and the training graph is the same.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from export_sdk.errors import listed
from export_sdk.graph import ops
from export_sdk.graph.cut import bypass
from export_sdk.graph.ir import Graph, Node, node_of
from export_sdk.graph.loops import has_loop
from export_sdk.graph.noise import Noise, find_noise
from export_sdk.records import Change, Decision
from export_sdk.training.choices import Answer, Choice, Question
from export_sdk.training.spelling import const_option
from export_sdk.training.subgraph import Subgraph


def fixed_noise(subgraph: Subgraph) -> list[Noise]:
    """An inference function means the noise that it adds, so only its dropout goes."""
    graph = subgraph.resolved.graph
    found = find_noise(graph, subgraph.resolved.ranges)
    if subgraph.is_inference_function:
        found = [noise for noise in found if not noise.is_added]
    if all(noise.gain == 1 for noise in found):
        return found
    # A mask that has other uses, as in alpha dropout, stays random whatever the answer.
    left = bypass(graph, {noise.node: noise.clean for noise in found}).upstream(subgraph.outputs, controls=False)
    return [noise for noise in found if noise.gain == 1 or noise.draw.source not in left]


def with_means(graph: Graph, noises: Sequence[Noise], ports: dict[str, str]) -> Graph:
    """`ports` gives the tensor that each resolved Switch stands for in this graph."""
    result = bypass(graph, {noise.node: ports.get(noise.clean, noise.clean) for noise in noises})
    loops = has_loop(graph)
    for noise in (noise for noise in noises if noise.gain != 1):
        copy = result[noise.node]
        value = np.array(noise.gain, copy.attr("T"))
        gain = result.add_constant(f"{copy.name}/mean", value, (node_of(copy.inputs[0]),) if loops else ())
        result.put(Node(copy.name, "Mul", (*copy.inputs, gain), copy.attrs, copy.controls))
    return result


def noise_changes(noises: Sequence[Noise]) -> Iterator[Change]:
    for name, text, nodes in (
        ("dropout", "Removed dropout with a fixed rate.", [n.node for n in noises if n.gain == 1 and not n.is_added]),
        ("dropout_mean", "Put a scale in place of dropout that has none.", [n.node for n in noises if n.gain != 1]),
        ("noise", "Removed added noise whose mean is zero.", [n.node for n in noises if n.is_added]),
    ):
        if nodes:
            yield Change(name, text, tuple(nodes), alters_meaning=True)


def noise_choices(subgraph: Subgraph, noises: Sequence[Noise]) -> Iterator[Choice]:
    for word, is_added in (("dropout", False), ("noise", True)):
        if nodes := [noise.node for noise in noises if noise.gain == 1 and noise.is_added == is_added]:
            evidence = "its mean over all draws is the tensor that goes into it"
            yield Decision("noise", f"{word} at {listed(nodes, 2)}", "removed", ("fed",), evidence, "--input")
    graph = subgraph.resolved.graph
    # A rate that is pinned to anything but its neutral value was given, or is asked about already.
    settled = graph.downstream(
        (name for name, value in subgraph.pins.items() if name in graph and value.dtype.kind == "f"),
        not_through=ops.SHAPE_READERS | ops.LINEAR,
    )
    unscaled = [noise for noise in noises if noise.gain != 1]
    if asked := [n for n in unscaled if n.draw.threshold and node_of(n.draw.threshold.tensor) not in settled]:
        yield _unscaled_question(subgraph, asked)


def _unscaled_question(subgraph: Subgraph, noises: Sequence[Noise]) -> Question:
    graph = subgraph.resolved.graph
    thresholds = {graph.origin(t.tensor, ops.READS): t for noise in noises if (t := noise.draw.threshold)}
    scaled = [const_option(subgraph.label(tensor), one.value) for tensor, one in thresholds.items()]
    whole = [const_option(subgraph.label(tensor), round(one.all_on, 5)) for tensor, one in thresholds.items()]
    answers = (
        Answer("Scale by the share that is kept, as classic dropout does at test time", {"consts": tuple(scaled)}),
        Answer("Keep everything and do not scale, as a denoising autoencoder does", {"consts": tuple(whole)}),
    )
    reason = "No scale makes up for this random mask, and the graph does not show what stands for it at test time."
    return Question("noise", f"dropout at {listed([noise.node for noise in noises], 2)}", reason, answers)
