"""Finds where a prediction meets its target, in a loss or a metric, and which fed tensors are no targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from export_sdk.graph import ops
from export_sdk.graph.discovery.flow import data_inputs
from export_sdk.graph.discovery.outputs.steps import COMPARISONS, DECISIONS, LOGS, steps_back
from export_sdk.graph.discovery.outputs.traits import Traits
from export_sdk.graph.ir import Node, node_of, reachable

LOSS_OPS = ("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", "CTCLoss", "CTCLossV2")
_MEASURES = ("Square", "Abs", "Pow", "L2Loss")
_BEFORE_MEASURES = ops.RESHAPES | ops.DIVISIONS | {"Identity", "Mul", "StridedSlice"}
_MOVES = ops.RESHAPES | {"Identity"}
_JOINS = ops.ADDS | {"ConcatV2", "AddN"}

# What a loss takes a tensor for. Values are in the target's units, and a factor is multiplied with the target.
Use = Literal["logits", "values", "factor", "probabilities"]


@dataclass(frozen=True)
class Meeting:
    """A node that holds a prediction against `targets`, whose `labels` are the sources that the model does not read.

    It `is_error` where the ops can be nothing but a loss or a metric: a mere product may apply a mask.
    """

    node: Node
    prediction: str
    targets: Sequence[str]
    labels: frozenset[str]
    use: Use
    is_error: bool
    is_metric: bool


def find_meetings(traits: Traits, known: frozenset[str]) -> list[Meeting]:
    """`known` are the sources that a prediction may depend on."""
    graph, flow = traits.graph, traits.flow
    found = [meeting for meeting in _all_meetings(traits) if flow.of(meeting.prediction) <= known]
    found = [meeting for meeting in found if meeting.is_error or meeting.labels - known]
    # The difference from the input is the model's own work, where a loss holds it against a label.
    supervised = [one.prediction for one in found if one.is_error and one.labels - known and not one.is_metric]
    in_model = graph.upstream(supervised, controls=False)
    found = [meeting for meeting in found if meeting.labels - known or meeting.node.name not in in_model]
    errors = (reader.name for one in found if one.is_error for reader in flow.readers[one.node.name])
    after_errors = graph.downstream(errors)
    return [meeting for meeting in found if meeting.node.name not in after_errors]


def added_inputs(traits: Traits) -> frozenset[str]:
    """The sources that are only added to a prediction or joined with it, as an upscaled image is to a residual."""
    meetings = list(_all_meetings(traits, anywhere=True))
    joins = [one for one in meetings if one.node.op in _JOINS and not one.is_error]
    labels = {one.labels for one in meetings if one.node.op not in _JOINS or one.is_error}
    added = (one.labels for one in joins if one.labels not in labels and one.node.name not in traits.pooled)
    return frozenset().union(*added)


def side_inputs(traits: Traits, known: frozenset[str]) -> dict[str, Meeting]:
    """Other sources that shape a prediction before a loss holds it against a label, with that meeting."""
    errors = [meeting for meeting in _all_meetings(traits) if meeting.is_error and meeting.labels - known]
    labels = known.union(*(meeting.labels for meeting in errors if traits.flow.of(meeting.prediction) <= known))
    found: dict[str, Meeting] = {}
    for meeting in errors:
        sources = traits.flow.of(meeting.prediction)
        if sources.isdisjoint(meeting.labels - known):
            found |= dict.fromkeys(sources - labels, meeting)
    return found


def fed_targets(traits: Traits) -> frozenset[str]:
    """The sources that reach a layer, and are also the target of a prediction that does not depend on them."""
    flow = traits.flow
    meetings = list(_all_meetings(traits))
    errors = (meeting.prediction for meeting in meetings if meeting.is_error and not meeting.is_metric)
    in_model = traits.graph.upstream(errors, controls=False)
    found: set[str] = set()
    for meeting in meetings:
        is_of_loss = meeting.is_error or (meeting.node.op not in _JOINS and meeting.node.name not in in_model)
        if is_of_loss and flow.of(meeting.prediction) <= flow.features:
            found |= frozenset().union(*map(flow.of, meeting.targets)) - flow.of(meeting.prediction)
    return frozenset(found & flow.features)


def _all_meetings(traits: Traits, anywhere: bool = False) -> Iterator[Meeting]:
    graph, flow = traits.graph, traits.flow
    sums = (node.name for node in traits.forward if node.op in ("Mean", "Sum", "L2Loss"))
    reduced = graph.upstream(sums, controls=False)
    minimised = flow.in_loss if flow.trains and len(flow.in_loss) < len(graph) else ()
    fixed_on_targets = _fixed_layers_on_targets(traits)
    for node in traits.forward:
        predictions = flow.activations(node)
        if not predictions or node.name in traits.before_layers or node.name in flow.layers:
            continue
        is_measured = node.name in reduced or node.name in minimised or node.op in (*LOSS_OPS, *COMPARISONS)
        targets = [tensor for tensor in data_inputs(node) if _is_target(traits, node, tensor)]
        twin = fixed_on_targets.get(_fixed_kernel(traits, node)) if node.name in flow.not_layers else None
        if node.op in LOSS_OPS:
            predictions, targets = [tensor for tensor in predictions if tensor == node.inputs[0]], [*node.inputs[1:]]
        targets = targets or ([twin] if twin else [])
        if predictions and targets and (is_measured or anywhere):
            labels = frozenset().union(*map(flow.of, targets)) - flow.features
            use, is_error = _use(traits, node, predictions[0], bool(twin))
            is_metric = node.op in COMPARISONS or node.name not in flow.in_loss
            yield Meeting(node, predictions[0], targets, labels, use, is_error, is_metric)


def _is_target(traits: Traits, node: Node, tensor: str) -> bool:
    """Data that passed no layer, or the noise that a denoiser has to find."""
    if traits.flow.of(tensor):
        return not traits.flow.layers_before(tensor)
    return node.op in ("Sub", "SquaredDifference") and traits.flow.trains and node_of(tensor) in traits.noisy


def _fixed_layers_on_targets(traits: Traits) -> dict[int, str]:
    """What each fixed layer reads besides a prediction: a perceptual loss runs the same ones on both."""
    flow = traits.flow
    layers = [node for node in traits.forward if node.name in flow.not_layers and not flow.depth[node.name]]
    return {_fixed_kernel(traits, node): node.inputs[0] for node in layers if flow.of(node.inputs[0])}


def _fixed_kernel(traits: Traits, node: Node) -> int:
    return traits.fingerprint(node.inputs[-1])


def _use(traits: Traits, node: Node, prediction: str, has_twin: bool) -> tuple[Use, bool]:
    """What the node takes the prediction for, and whether it can only be an error."""
    if node.op in LOSS_OPS:
        return "logits", True
    if has_twin or node.op in COMPARISONS or node.op == "SquaredDifference":
        return "values", True
    if node.op in ops.ADDS | {"Sub"} and is_measured(traits, node):
        return "values", True
    if node.op in DECISIONS | {"Sub"}:
        return "values", False
    if use := _use_after_mask(traits, node):
        return use, False
    if node.op != "Mul":
        return "factor", False
    # The stable form of the sigmoid's cross entropy is max(x, 0) - x * z + log(1 + exp(-|x|)).
    siblings = {reader.op for reader in traits.flow.readers[node_of(prediction)]}
    is_subtracted = any(reader.op == "Sub" for reader in traits.flow.readers[node.name])
    if is_subtracted and not siblings.isdisjoint({"GreaterEqual", "Abs"}):
        return "logits", True
    return "factor", any(step.op in LOGS or step.inner & LOGS for step in steps_back(traits, prediction))


def _use_after_mask(traits: Traits, node: Node) -> Use | None:
    """Where the node only masks or picks from the prediction, what the loss does with the result."""
    flow = traits.flow
    moved = reachable([node.name], lambda name: (one.name for one in flow.readers[name] if one.op in _MOVES))
    for reader in (reader for name in moved for reader in flow.readers[name] if reader.name in flow.sources):
        if reader.op in LOSS_OPS:
            return "logits"
        if reader.op in ("Sub", "SquaredDifference") and any(_is_target(traits, reader, one) for one in reader.inputs):
            return "values"
    return None


def is_measured(traits: Traits, difference: Node) -> bool:
    """Whether its square or its size is taken, at once or after a mask or a reshape."""
    readers = traits.flow.readers
    near = [difference, *(reader for reader in readers[difference.name] if reader.op in _BEFORE_MEASURES)]
    return any(
        reader.op in _MEASURES or (reader.op == "Mul" and len(set(reader.inputs)) == 1)
        for node in near
        for reader in readers[node.name]
    )
