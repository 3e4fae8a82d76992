"""The passes in their order, from a frozen graph to the content of model.pb."""

from collections.abc import Sequence
from dataclasses import replace

from export_sdk.errors import InputError, InternalError
from export_sdk.graph import ops
from export_sdk.graph.cut import without_side_effects
from export_sdk.graph.inference import BakedBatch, TensorType
from export_sdk.graph.ir import Graph, shape_attr
from export_sdk.graph.passes.attributes import drop_newer_attributes
from export_sdk.graph.passes.base import Context, Pass, Rewrite
from export_sdk.graph.passes.constants import Repair, SizeError, fold_constants
from export_sdk.graph.passes.dilated import merge_dilated
from export_sdk.graph.passes.identities import name_outputs, remove_identities
from export_sdk.graph.passes.last_splits import slice_last_splits
from export_sdk.graph.passes.loops.cells import spell_out_cells
from export_sdk.graph.passes.loops.hoist import hoist_products
from export_sdk.graph.passes.loops.joined import split_joined_products
from export_sdk.graph.passes.loops.schedule import NotUnrollable
from export_sdk.graph.passes.loops.unroll import unroll_loops
from export_sdk.graph.passes.neutral import remove_neutral
from export_sdk.graph.passes.nhwc import to_nhwc
from export_sdk.graph.passes.plain_norm import plain_norm
from export_sdk.graph.passes.rebatch import Rebatcher, batch_guesses
from export_sdk.graph.passes.scales import fold_scales
from export_sdk.graph.passes.spelling import respell
from export_sdk.graph.resolve import resolve
from export_sdk.graph.shapes.kernels import ShapeError, ShapeInference
from export_sdk.records import Change, Progress, silent
from export_sdk.system.progress import tracked

PASSES: tuple[tuple[str, str, Pass], ...] = (
    ("cells", "Wrote fused LSTM and GRU ops as plain cells.", spell_out_cells),
    # Early, so that no later pass meets a batch norm that trains.
    ("plain_norm", "Wrote normalisations that use their input's statistics as plain arithmetic.", plain_norm),
    # Before the passes that match ops by their plain names.
    ("spelling", "Used the older spelling of ops.", respell),
    ("nhwc", "Turned NCHW ops into NHWC.", to_nhwc),
    ("dilated", "Made one dilated convolution of SpaceToBatchND, a convolution and BatchToSpaceND.", merge_dilated),
    # After nhwc, whose Transposes may cancel those of the model.
    ("neutral", "Removed ops that change nothing.", remove_neutral),
    # After spelling and neutral, which leave each step's product next to its input.
    ("joined", "Took the products of a cell's input and of its state apart.", split_joined_products),
    ("hoist", "Took the products of all steps' inputs at once.", hoist_products),
    # After all that brings a batch norm next to its convolution.
    ("scales", "Folded batch norms and constant scales into the layers before them.", fold_scales),
    # After all that may leave an output on a Split.
    ("last_splits", "Cut the outputs that are pieces of a split out with slices.", slice_last_splits),
    ("attributes", "Dropped attributes that older TensorFlow lacks, at their defaults.", drop_newer_attributes),
)
_DESCRIPTIONS = {
    "identities": "Removed Identity and read nodes.",
    "constants": "Folded constants and shape arithmetic.",
    "branches": "Resolved conditions that became constant.",
    "loops": "Unrolled the while loops.",
    **{name: description for name, description, _ in PASSES},
}


class Cleaner:
    """A graph on its way through the passes, kept typed, folded and free of Identity nodes between them."""

    def __init__(self, graph: Graph, outputs: Sequence[str]) -> None:
        self.graph, self._outputs = graph, list(outputs)
        self.types: dict[str, TensorType] = {}
        self.renames: dict[str, str] = {}
        self.why_loops_stay = ""
        self._touched: dict[str, list[str]] = {}
        self._descriptions = dict(_DESCRIPTIONS)
        self._inference = ShapeInference()

    @property
    def changes(self) -> list[Change]:
        return [Change(name, self._descriptions[name], tuple(nodes)) for name, nodes in self._touched.items()]

    @property
    def context(self) -> Context:
        return Context(self._outputs, self.types)

    def fix_batch(self, wanted: int, inputs: Sequence[str], declared: int | None) -> BakedBatch | None:
        """Make shapes static. `inputs` have the batch on axis 0; `declared` is their batch in the source."""
        self._take("identities", remove_identities(self.graph, self._outputs))
        start, failures = self.graph, []
        if declared is not None:
            sizes = [declared]
        else:
            sizes = [wanted, *(size for size in batch_guesses(start) if size != wanted and inputs)]
        for size in sizes:
            self.graph = start
            try:
                if size != wanted:
                    return self._rebatch(BakedBatch(size, wanted), inputs)
                self._settle()
                return None
            except ShapeError as error:
                failures.append(error)
        raise failures[0]

    def _rebatch(self, batch: BakedBatch, inputs: Sequence[str]) -> BakedBatch:
        old = self.graph.copy()
        for name in inputs:
            old.put(old[name].with_attrs(shape=shape_attr((batch.size, *old[name].attr("shape")[1:]))))
        old_types = fold_constants(old, self._outputs, self._inference)[1]
        rebatcher = Rebatcher(Context(self._outputs, old_types), batch.size, batch.wanted)
        self._settle(rebatcher)
        axes = {tensor: axis for tensor in self.types if (axis := rebatcher.axis(tensor, self.types)) is not None}
        axes.update({old: axes[new] for old, new in self.renames.items() if new in axes})
        self._descriptions["batch"] = f"Changed the batch from {batch.size}, baked in by training, to {batch.wanted}."
        self._touched["batch"] = [*inputs, *rebatcher.nodes]
        return BakedBatch(batch.size, batch.wanted, axes)

    def run_passes(self, keep_loops: bool = False, progress: Progress = silent) -> None:
        # First, since shapes are known in a loop only once it is unrolled. It counts its own steps.
        if not keep_loops:
            try:
                self._run_pass("loops", unroll_loops, progress)
            except NotUnrollable as reason:
                self.why_loops_stay = str(reason)
        for name, _, rewrite in tracked(PASSES, len(PASSES), "Passes", progress):
            self._run_pass(name, rewrite, progress)
        named = name_outputs(self.graph, self._outputs)
        self._take("identities", named)
        self.types.update({new: self.types[old] for old, new in named.renames.items()})
        self.graph = self.graph.with_nodes(self.graph.ordered())

    def _run_pass(self, name: str, rewrite: Pass, progress: Progress) -> None:
        before, context = self.graph, replace(self.context, progress=progress)
        if self._take(name, rewrite(before, context)) and (fault := self._fault_after_pass(before, context)):
            raise InternalError(f"The pass {name!r} broke the graph: {fault}")

    def _fault_after_pass(self, before: Graph, known: Context) -> str | None:
        """Settles the rewritten graph. A fault of the model that only the rewrite brings to light is raised."""
        rewritten = self.graph
        try:
            self._settle()
        except SizeError:
            raise
        except ShapeError as error:
            # Where a size was open before the pass, nothing had shown that the shapes fit.
            leading_there = rewritten.upstream([error.node]) & before.nodes.keys()
            if any(known.shape(name) is None for name in leading_there):
                raise
            return error.cause
        except InputError as error:
            return error.cause
        except KeyError as error:
            return f"It lost the node {error}."
        for name in sorted(before.nodes.keys() & self.graph.nodes.keys()):
            old, new = known.shape(name), self.context.shape(name)
            if None not in (old, new) and self.types[name] != known.types[name]:
                return f"It changed {name!r} from {known.types[name]} to {self.types[name]}."
        return None

    def _take(self, name: str, rewrite: Rewrite) -> bool:
        self.graph = rewrite.graph
        self.renames = {old: rewrite.renames.get(new, new) for old, new in self.renames.items()}
        self.renames.update(rewrite.renames)
        if rewrite.nodes:
            self._touched.setdefault(name, []).extend(rewrite.nodes)
        return bool(rewrite.nodes)

    def _settle(self, repair: Repair | None = None) -> None:
        """Each round resolves a condition, which may make the shapes after it known."""
        while True:
            self._take("identities", remove_identities(self.graph, self._outputs))
            folded, self.types = fold_constants(self.graph, self._outputs, self._inference, repair)
            self._take("constants", folded)
            if not any(node.op in ops.SWITCHES | ops.SELECTS for node in self.graph):
                return
            resolved = resolve(self.graph, {}, self._outputs)
            if not resolved.decided or any(self._broadcasts(name, resolved.graph) for name in resolved.decided):
                return
            self._take("branches", Rewrite(without_side_effects(resolved.graph, self._outputs), resolved.decided))

    def _broadcasts(self, name: str, resolved: Graph) -> bool:
        """Whether a Select is larger than the operand that it chose."""
        return self.graph[name].op == "SelectV2" and self.types[name] != self.types.get(resolved[name].inputs[0])
