"""Finds where the model ends and the loss begins, on the way from the last layer to a meeting.

Each step is the loss's, the model's, or may be either's. Where it may be either's, both its sides are outputs.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from export_sdk.graph import ops
from export_sdk.graph.discovery.flow import LAYERS
from export_sdk.graph.discovery.outputs import steps as kinds
from export_sdk.graph.discovery.outputs.marks import Mark
from export_sdk.graph.discovery.outputs.meetings import Meeting, Use
from export_sdk.graph.discovery.outputs.steps import (
    Step,
    after_weights,
    constants,
    is_of_layer,
    is_scalar,
    sample_size,
    steps_back,
)
from export_sdk.graph.discovery.outputs.traits import Traits
from export_sdk.graph.ir import node_of, reachable

Owner = Literal["loss", "either", "probably model", "model"]

_FORMULA = kinds.AFFINE | kinds.CLIPS | {"Neg", "Pow", "Square", "Sqrt", "Exp", "Abs"}
_BEFORE_A_FORK = _FORMULA | ops.COPIES | {"Cast", "Relu", "Softplus"}
_RESAMPLERS = kinds.RESIZES | {"AvgPool", "MaxPool", "Pad"}
_LARGEST_EPSILON = 0.01


@dataclass
class Boundary:
    """The tensors at which the model may end, likeliest first, and the others on the way."""

    likely: list[str] = field(default_factory=list)
    unlikely: list[str] = field(default_factory=list)


def find_boundary(traits: Traits, meeting: Meeting, wholes: Collection[str] = ()) -> Boundary:
    """`wholes` are tensors that the loss takes apart, as a detector's does."""
    steps = steps_back(traits, meeting.prediction)
    walk = _Walk(traits, meeting, steps)
    cuts = [at + 1 for at, step in enumerate(steps) if step.op in kinds.SELECTIONS and step.operand in wholes]
    of_the_loss = max([walk.skip_formula(), *cuts])
    likely: list[str] = []
    sure = 0
    for at, step in enumerate(steps):
        owner = walk.owner(step)
        owner = "loss" if at < of_the_loss else owner
        if owner != "loss":
            likely.insert(sure, step.tensor)
        sure += owner == "probably model"
        if owner == "model":
            break
        walk.enter(step)
    else:
        likely.insert(sure, steps[-1].operand if steps else meeting.prediction)
    on_the_way = [meeting.prediction, *after_weights(traits, steps)]
    return Boundary(likely, [tensor for tensor in on_the_way if tensor not in likely])


class _Walk:
    """The state of a walk back from a meeting: what the tensor is used as, and what is done to the target."""

    def __init__(self, traits: Traits, meeting: Meeting, steps: Sequence[Step]) -> None:
        self._traits, self._meeting, self._steps = traits, meeting, steps
        self._use: Use = meeting.use
        self._is_decided = meeting.node.op in kinds.DECISIONS
        self._on_target = _work_on_targets(traits, meeting)

    def skip_formula(self) -> int:
        """How many steps are surely a formula that the target multiplies: up to its logarithm, or to its variable."""
        if self._use != "factor":
            return 0
        for at, step in enumerate(self._steps):
            if step.op in kinds.LOGS or step.inner & kinds.LOGS:
                return at + 1
            if step.op not in _BEFORE_A_FORK | ops.RESHAPES | kinds.SELECTIONS or is_of_layer(self._traits, step):
                break
        for at, step in enumerate(self._steps):
            if self._forks(step.tensor):
                self._use = "logits"
                return at
            if step.op not in _BEFORE_A_FORK or step.inner or is_of_layer(self._traits, step):
                return 0
        return len(self._steps) if self._steps and self._forks(self._steps[-1].operand) else 0

    def _forks(self, tensor: str) -> bool:
        """Whether the loss reads this tensor in several places."""
        flow = self._traits.flow
        readers = {node.name for node in flow.readers[node_of(tensor)] if node.name in flow.sources}
        return sum(name in flow.in_loss for name in readers) > 1

    def enter(self, step: Step) -> None:
        if step.op in kinds.SQUASHES | {"LogSoftmax"} or "Exp" in step.inner:
            self._use = "logits"
        elif step.op in kinds.LOGS or step.inner & kinds.LOGS:
            self._use = "probabilities"
        self._is_decided |= step.op in kinds.DECISIONS

    def owner(self, step: Step) -> Owner:
        traits = self._traits
        if step.op == "Cast":
            return "model" if step.node.attr("SrcT") in ("float16", "bfloat16") else "loss"
        # Without it, users would take the largest score for the class.
        if step.op == "ArgMin":
            return "either"
        if kinds.picks_from_resized(traits, step):
            return "model"
        if step.op in ops.COPIES | kinds.DECISIONS or (self._is_decided and step.op in ("Tile", "Transpose")):
            return "loss"
        if is_of_layer(traits, step):
            return "model"
        is_mirrored = self._is_mirrored(step)
        if kinds.only_reshapes(traits, step):
            return self._reshape_owner(step, is_mirrored)
        if step.op in kinds.SELECTIONS:
            return "loss" if is_mirrored or self._meeting.is_metric else "either"
        if step.op in kinds.SQUASHES:
            return self._squash_owner(step, is_mirrored)
        if self._use == "probabilities" and self._guards_logarithm(step):
            return "loss"
        if step.op in kinds.LOGS:
            return self._logarithm_owner(step, is_mirrored)
        if self._use == "logits":
            return "loss" if is_mirrored and self._softens_or_masks(step) else self._logits_owner(step)
        if is_mirrored:
            return "either" if self._may_be_output(step) else "loss"
        if self._use == "factor" and step.op in _FORMULA and not step.inner:
            return "either"
        return self._last_touch_owner(step)

    def _last_touch_owner(self, step: Step) -> Owner:
        """A curve, a scale or a resize gives the target's units. Unless a name says no, the loss may have added it."""
        is_curve = step.op in _FORMULA - {"Neg"} and not step.inner and not any(map(self._traits.flow.of, step.others))
        is_touch = is_curve or step.op in _RESAMPLERS or step.inner >= {"Rsqrt", "Sum"}
        is_open = self._use != "probabilities" and not self._meeting.is_metric and not self._stands_out(step)
        return "probably model" if is_touch and is_open else "model"

    def _earlier(self, step: Step) -> list[Step]:
        return [one for one in self._steps[self._steps.index(step) + 1 :] if one.op not in ops.COPIES]

    def _logarithm_owner(self, step: Step, is_mirrored: bool) -> Owner:
        """It is the loss's where it takes probabilities or has an epsilon."""
        earlier = self._earlier(step)
        if self._use == "logits" and any(one.op in kinds.SQUASHES for one in earlier):
            return "loss"
        is_guarded = step.op == "Log1p" or any(self._guards_logarithm(one) for one in earlier[:1])
        is_of_error = self._meeting.is_error and not self._meeting.is_metric
        return "loss" if is_mirrored and (is_guarded or not is_of_error) else "either"

    def _softens_or_masks(self, step: Step) -> bool:
        """Whether this is a temperature or a mask, and not the scale of a cosine that a teacher has too."""
        values = [value for value in constants(self._traits, step) if value.size == 1]
        if step.op in ops.DIVISIONS:
            return all(value > 1 for value in values)
        return step.op in ops.SELECTS | {"Transpose"} or (step.op == "Mul" and all(0 < value < 1 for value in values))

    def _stands_out(self, step: Step) -> bool:
        """Whether its result is marked better than every tensor before it."""
        earlier = after_weights(self._traits, self._steps[self._steps.index(step) :])
        return self._mark(step.tensor) > max(map(self._traits.mark, earlier), default=Mark.NONE)

    def _mark(self, tensor: str) -> Mark:
        copies = [step.tensor for step in self._steps if step.operand == tensor and step.op == "Identity"]
        return max(map(self._traits.mark, [tensor, *copies]))

    def _is_mirrored(self, step: Step) -> bool:
        """Whether the same is done to the target. Each of the target's steps mirrors one step only."""
        work = (step.node.op, None if step.inner else tuple(map(self._traits.fingerprint, step.others)))
        self._on_target[work] -= 1
        return self._on_target[work] >= 0

    def _may_be_output(self, step: Step) -> bool:
        """Whether a model might end with a step that the target takes too: a curve or a unit, but no mask or filter."""
        prepares_for_fixed_layer = self._meeting.node.op in ops.LINEAR
        if self._meeting.is_metric or prepares_for_fixed_layer:
            return False
        if step.inner:
            return step.inner.isdisjoint(kinds.SELECTIONS)
        return step.op in ops.UNARY | _FORMULA and all(is_scalar(self._traits, other) for other in step.others)

    def _reshape_owner(self, step: Step, is_mirrored: bool) -> Owner:
        traits = self._traits
        before, after = traits.shape(step.operand), traits.shape(step.tensor)
        squeezer: Owner = "loss" if is_mirrored and not self._mark(step.tensor) else "model"
        if step.op == "ExpandDims" and self._meeting.use == "factor":
            return "loss"
        if step.op != "Reshape":
            return squeezer
        # TensorFlow's own losses and boolean_mask work out their shapes in this way.
        is_computed = traits.graph[step.node.inputs[1]].op in ("ConcatV2", "Concat")
        if is_computed and (after is None or len(after) == 2 or before == after):
            return "loss"
        if not before or not after:
            return "either"
        if len(after) > len(before):
            return "model"
        sizes = sample_size(traits, step.operand), sample_size(traits, step.tensor)
        if len(after) <= 2 and sizes[1] is not None and sizes[0] != sizes[1]:
            return "loss"
        if [size for size in before[1:] if size != 1] == [size for size in after[1:] if size != 1]:
            return squeezer
        return "loss" if len(after) <= 2 and self._on_target["Reshape", None] else "either"

    def _squash_owner(self, step: Step, is_mirrored: bool) -> Owner:
        """A softmax that only a logarithm reads may be half of a cross entropy."""
        flow = self._traits.flow
        if self._is_decided:
            return "loss"
        readers = [node.name for node in flow.readers[step.node.name] if node.name in flow.sources]
        is_shown = self._mark(step.tensor) or any(name not in flow.in_loss for name in readers)
        is_tempered = step.op == "Softmax" and any(one.op in ops.DIVISIONS | {"Mul"} for one in self._earlier(step)[:1])
        if is_mirrored or (self._use == "probabilities" and not is_shown):
            return "either"
        return "probably model" if is_tempered and not is_shown else "model"

    def _guards_logarithm(self, step: Step) -> bool:
        """An epsilon, a clip short of 0 and 1, `1 - p`, or Keras's division by the sum."""
        if step.inner:
            return step.op in ops.DIVISIONS and step.inner <= {"Sum", "Sub"}
        values = constants(self._traits, step)
        if step.op in kinds.CLIPS:
            return step.op == "Minimum" or all(value.all() for value in values)
        if step.op == "Sub":
            return step.node.inputs[1] == step.operand
        return (
            step.op in ops.ADDS
            and not is_of_layer(self._traits, step)
            and all(abs(value).max(initial=0) <= _LARGEST_EPSILON for value in values)
        )

    def _logits_owner(self, step: Step) -> Owner:
        """A temperature or an offset may be the loss's. A change of sign never is: it turns the classes round."""
        if step.op == "Sub" and "Max" in step.inner:
            return "loss"
        if step.op == "Transpose" or step.op in kinds.CLIPS:
            return "either"
        if step.op not in kinds.AFFINE or step.inner:
            return self._last_touch_owner(step) if step.op in _RESAMPLERS else "model"
        is_scale = step.op in ops.DIVISIONS | {"Mul"}
        is_inverted = step.op in ops.DIVISIONS | {"Sub"} and step.node.inputs[0] != step.operand
        if is_inverted or (is_scale and any((value < 0).any() for value in constants(self._traits, step))):
            return "model"
        is_data = any(self._traits.flow.of(other) and not is_scalar(self._traits, other) for other in step.others)
        return "model" if is_data else "either"


def _work_on_targets(traits: Traits, meeting: Meeting) -> Counter[tuple[str, tuple[int, ...] | None]]:
    """The ops on the way to the targets since any layer: each by itself, and with the fingerprints of its operands."""
    graph, flow = traits.graph, traits.flow

    def earlier(name: str) -> list[str]:
        inputs = () if graph[name].op in LAYERS else graph[name].inputs
        return [node_of(tensor) for tensor in inputs if node_of(tensor) in flow.sources]

    work: Counter[tuple[str, tuple[int, ...] | None]] = Counter()
    for name in reachable(map(node_of, meeting.targets), earlier):
        node = graph[name]
        work[node.op, None] += 1
        for operand in filter(flow.of, node.inputs):
            work[node.op, tuple(traits.fingerprint(other) for other in node.inputs if other != operand)] += 1
    return work
