"""Finds the model's tensor behind what a summary shows or a metric reads."""

from collections.abc import Callable, Collection, Sequence
from itertools import takewhile

from export_sdk.graph import ops
from export_sdk.graph.discovery.outputs import steps as kinds
from export_sdk.graph.discovery.outputs.steps import Step, steps_back
from export_sdk.graph.discovery.outputs.traits import REDUCTIONS, Traits
from export_sdk.graph.ir import Node, node_of

# ArgMin stays: without it, users would take the largest score for the class.
_FOR_DISPLAY = (
    kinds.CLIPS
    | kinds.SELECTIONS
    | kinds.DECISIONS - {"ArgMin"}
    | kinds.RESIZES
    | ops.RESHAPES
    | ops.COPIES
    | {"Cast", "ConcatV2", "Pack", "Pad", "Tile", "Transpose", "Floor"}
)
_FOR_METRICS = _FOR_DISPLAY - kinds.CLIPS - kinds.RESIZES | kinds.SQUASHES
_STATISTICS = REDUCTIONS | kinds.LOGS | {"Square", "Abs", "IsNan", "IsInf", "IsFinite"}
_CLASSES = ("ArgMax", "ArgMin", "TopKV2")


class Views:
    """Each method gives one tensor, or none where it comes to one of the `predictions`, which are outputs already."""

    def __init__(self, traits: Traits, predictions: Collection[str], is_plain: Callable[[str], bool]) -> None:
        self._traits, self._predictions, self._is_plain = traits, predictions, is_plain
        pictures = (node.name for node in traits.graph if "ImageSummary" in node.op)
        self._in_pictures = traits.graph.upstream(pictures, controls=False)

    def shown(self, node: Node, is_picture: bool) -> list[str]:
        """The tensor before it was scaled, cut and tiled for display."""
        return self._behind(node.name, _FOR_DISPLAY, is_picture)

    def measured(self, node: Node) -> list[str]:
        """The tensor before a metric or a statistic began its own work."""
        if node.name in self._in_pictures:
            return self._behind(node.name, _FOR_DISPLAY | kinds.SQUASHES, is_picture=True)
        steps = takewhile(self._may_be_statistic, steps_back(self._traits, node.name))
        operands = [step.operand for step in steps if step.op in _STATISTICS or step.inner & kinds.LOGS]
        return self._behind(operands[-1] if operands else node.name, _FOR_METRICS, is_picture=False)

    def _may_be_statistic(self, step: Step) -> bool:
        """What a class is picked from are scores, and the mean of a stack is an ensemble's."""
        is_ensemble = step.op in REDUCTIONS and self._traits.graph[step.operand].op == "Pack"
        return not (step.op in _CLASSES or is_ensemble or self._is_models(step))

    def _is_models(self, step: Step) -> bool:
        is_singled_out = bool(self._traits.mark(step.tensor)) and self._is_plain(step.tensor)
        return is_singled_out or node_of(step.tensor) in self._predictions or kinds.is_of_layer(self._traits, step)

    def _behind(self, tensor: str, dropped: Collection[str], is_picture: bool) -> list[str]:
        steps = steps_back(self._traits, tensor)
        last_cut = self._last_cut(steps)
        for at, step in enumerate(steps):
            is_scale = is_picture and step.op in kinds.AFFINE and not any(map(self._traits.flow.of, step.others))
            is_dropped = is_scale or step.op in dropped or (step.op in kinds.SQUASHES and at < last_cut)
            is_whole_result = at > last_cut and (self._restores_size(step) or self._is_class_map(step))
            if not is_dropped or is_whole_result or self._is_models(step):
                break
            tensor = step.operand
        return [] if node_of(tensor) in self._predictions else [tensor]

    def _last_cut(self, steps: Sequence[Step]) -> int:
        """`y[..., None]` is a slice too, but takes nothing away."""

        def sizes(tensor: str) -> list[int | None]:
            return [size for size in self._traits.shape(tensor) or () if size != 1]

        def only_adds_axes(step: Step) -> bool:
            return bool(step.node.attr("new_axis_mask")) and sizes(step.tensor) == sizes(step.operand)

        cuts = (at for at, step in enumerate(steps) if step.op in kinds.SELECTIONS and not only_adds_axes(step))
        return max(cuts, default=-1)

    def _is_class_map(self, step: Step) -> bool:
        return kinds.picks_from_resized(self._traits, step) and self._is_plain(step.tensor)

    def _restores_size(self, step: Step) -> bool:
        """Whether this resizes to what may be an input's height and width."""
        if step.op not in kinds.RESIZES or not self._is_plain(step.tensor):
            return False
        size = (self._traits.shape(step.tensor) or ())[1:3]
        inputs = [(self._traits.shape(source) or ())[1:3] for source in self._traits.flow.of(step.tensor)]
        return size in inputs or any(len(one) < 2 or None in one for one in (size, *inputs))
