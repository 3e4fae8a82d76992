"""Dropout and noise that no switch turns off give way to their mean. This alters meaning on purpose.

A mask that no scale makes up for becomes that scale, as in classic dropout. A denoising autoencoder does not scale at
test time, so a mask that may be its corruption is a question.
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
from export_sdk.training.rates import KEEP_EVERYTHING, NO_RESCALE, SCALE_BY_SHARE
from export_sdk.training.spelling import const_option
from export_sdk.training.subgraph import Subgraph


def fixed_noise(subgraph: Subgraph) -> list[Noise]:
    graph = subgraph.resolved.graph
    found = find_noise(graph, subgraph.resolved.ranges)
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
    """An inference function means what it computes, so only its rescaled dropout goes without a question."""
    if dropouts := [noise for noise in noises if noise.gain == 1 and not noise.is_added]:
        yield _removal("dropout", dropouts)
    if added := [noise for noise in noises if noise.is_added]:
        yield _added_question(subgraph, added) if subgraph.is_built_for_inference else _removal("noise", added)
    if unscaled := _with_baked_rates(subgraph, [noise for noise in noises if noise.gain != 1]):
        doubtful = _possible_corruptions(subgraph, unscaled)
        if classic := [noise for noise in unscaled if noise.node not in doubtful]:
            yield _unscaled_decision(subgraph, classic)
        if doubtful:
            yield _unscaled_question(subgraph, [noise for noise in unscaled if noise.node in doubtful])


def _removal(word: str, noises: Sequence[Noise]) -> Decision:
    subject = f"{word} at {listed([noise.node for noise in noises], 2)}"
    evidence = "its mean over all draws is the tensor that goes into it"
    return Decision("noise", subject, "removed", ("fed as an input",), evidence, "--input")


def _added_question(subgraph: Subgraph, noises: Sequence[Noise]) -> Question:
    graph = subgraph.resolved.graph
    terms = (tensor for noise in noises for tensor in graph[noise.node].inputs if tensor != noise.clean)
    zeros = tuple(dict.fromkeys(const_option(subgraph.label(graph.origin(tensor)), 0) for tensor in terms))
    reason = "The model adds it at inference too, and an exported graph cannot draw random numbers."
    answer = Answer("Leave the noise out", {"consts": zeros})
    return Question("noise", f"noise at {listed([noise.node for noise in noises], 2)}", reason, (answer,))


def _with_baked_rates(subgraph: Subgraph, masks: Sequence[Noise]) -> list[Noise]:
    """A rate that is pinned has a choice of its own."""
    if not masks:
        return []
    graph = subgraph.resolved.graph
    rates = (name for name, value in subgraph.pins.items() if name in graph and value.dtype.kind == "f")
    pinned = graph.downstream(rates, not_through=ops.SHAPE_READERS | ops.LINEAR)
    return [mask for mask in masks if mask.draw.threshold and node_of(mask.draw.threshold.tensor) not in pinned]


def _possible_corruptions(subgraph: Subgraph, masks: Sequence[Noise]) -> set[str]:
    """The masks on what no layer has made, or on what a loss or another network also reads without the mask."""
    if subgraph.is_built_for_inference:
        return {mask.node for mask in masks}
    graph, whole = subgraph.resolved.graph, subgraph.names.graph
    hidden = graph.downstream((node.name for node in graph if node.op in ops.LINEAR), not_through=ops.SHAPE_READERS)
    others = (node for node in whole if node.name not in subgraph.graph and _is_forward_work(node))
    read_clean = {node_of(whole.origin(tensor)) for node in others for tensor in node.inputs}
    cleans = {mask.node: node_of(graph.origin(mask.clean)) for mask in masks}
    return {node for node, clean in cleans.items() if clean not in hidden or clean in read_clean}


def _is_forward_work(node: Node) -> bool:
    is_gradient = "_grad/" in node.name or node.name.startswith("gradient_tape/")
    return not is_gradient and (node.op in ops.LINEAR | {"Sub", "SquaredDifference", "Mul"})


def _threshold_options(subgraph: Subgraph, masks: Sequence[Noise], keeps_all: bool) -> tuple[str, ...]:
    graph = subgraph.resolved.graph
    thresholds = {graph.origin(one.tensor, ops.READS): one for mask in masks if (one := mask.draw.threshold)}
    values = {tensor: round(one.all_on, 5) if keeps_all else one.value for tensor, one in thresholds.items()}
    return tuple(const_option(subgraph.label(tensor), value) for tensor, value in values.items())


def _subject(masks: Sequence[Noise]) -> str:
    return f"dropout without a rescale at {listed([mask.node for mask in masks], 2)}"


def _unscaled_decision(subgraph: Subgraph, masks: Sequence[Noise]) -> Decision:
    other = f"everything kept ({', '.join(_threshold_options(subgraph, masks, keeps_all=True))})"
    evidence = "that is the mean over all draws of what the next layer was trained on"
    return Decision("noise", _subject(masks), "scaled by the share that is kept", (other,), evidence, "--const")


def _unscaled_question(subgraph: Subgraph, masks: Sequence[Noise]) -> Question:
    scaled, whole = ({"consts": _threshold_options(subgraph, masks, keeps_all)} for keeps_all in (False, True))
    answers = Answer(SCALE_BY_SHARE, scaled), Answer(KEEP_EVERYTHING, whole)
    return Question("noise", _subject(masks), NO_RESCALE, answers)
