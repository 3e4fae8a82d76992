"""Finds the stretches of a model that fp16 cannot hold, by rounding the others in TensorFlow.

Everything starts on the host. The NPU then gets the heaviest layer that it can have, with as much on both sides of it
as the mark allows, and so on.
"""

import bisect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from export_sdk import limits
from export_sdk.graph.extract import computed_nodes
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import Graph, node_of
from export_sdk.parity.budget import Search
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.verdict import Mark, worst_output
from export_sdk.qualcomm.findings.fp16 import LARGEST
from export_sdk.records import Hop

# The emulator's arithmetic is less exact than one rounding of each result.
_MARGIN_DB = 6.0
_MOST_SEEDS = 12
_MOST_STRETCHES = 3
# So little work is not worth another part, right beside values that fp16 cannot hold.
_LEAST_SHARE = 0.1
_MOST_SAMPLES = 4


def rounded(model: InferenceGraph, on_npu: Collection[str]) -> Graph:
    """The graph in which these nodes read and give fp16's values. An overflow is finite, as on the NPU."""
    graph, single, half = model.graph.copy(), np.dtype("float32"), np.dtype("float16")
    bounds = [graph.add_constant("fp16/bound", np.float32(sign * LARGEST)) for sign in (-1, 1)]
    copies: dict[str, str] = {}

    def in_fp16(tensor: str) -> str:
        kind = model.types.get(tensor)
        if tensor not in copies and kind and kind.dtype == "float32":
            name = f"{node_of(tensor)}/fp16"
            raised = graph.add(name, "Maximum", [tensor, bounds[0]], T=single)
            bounded = graph.add(name, "Minimum", [raised, bounds[1]], T=single)
            narrow = graph.add(name, "Cast", [bounded], SrcT=single, DstT=half)
            copies[tensor] = graph.add(name, "Cast", [narrow], SrcT=half, DstT=single)
        return copies.get(tensor, tensor)

    for node in model.graph:
        inputs = (in_fp16(t) if node.name in on_npu or node_of(t) in on_npu else t for t in node.inputs)
        graph.put(node.but(inputs=tuple(inputs)))
    for output in model.outputs:
        if output.name in on_npu and output.dtype == "float32":
            exact = graph.put(graph[output.name].but(name=graph.free_name(f"{output.name}/exact")))
            graph.rewire({output.name: exact})
            bounded = graph.add(exact, "ClipByValue", [exact, *bounds], T=single)
            graph.nodes.pop(output.name)
            graph.add(output.name, "Identity", [bounded], T=single)
    return graph


def beyond_fp16(
    examiner: Examiner, failed: Hop, mark: Mark, work: Mapping[str, int], on_host: Collection[str]
) -> dict[str, str]:
    """The nodes to leave to the host, with the reason. None of them, if rounding does not explain the failed hop."""
    trial = _Trial(examiner, failed, mark)
    nodes = [name for name in _by_depth(examiner.model) if name not in on_host]
    if trial.passes(nodes, margin_db=0):
        return {}
    weights = [work.get(name, 0) for name in nodes]
    seeds = sorted(range(len(nodes)), key=lambda position: -weights[position])[:_MOST_SEEDS]
    stretches: list[range] = []
    for seed in seeds:
        taken = [position for stretch in stretches for position in stretch]
        if len(stretches) < _MOST_STRETCHES and seed not in taken and (weights[seed] or not any(weights)):
            stretches += filter(None, [_grown(trial, nodes, taken, seed)])
    large = (one for one in stretches if sum(weights[one.start : one.stop]) >= _LEAST_SHARE * sum(weights))
    on_npu = {position for stretch in large for position in stretch}
    hosted = [name for position, name in enumerate(nodes) if position not in on_npu]
    where = f", as at {failed.first_divergence!r}" if failed.first_divergence in hosted else ""
    return dict.fromkeys(hosted, f"values that fp16 cannot hold{where}")


def _by_depth(model: InferenceGraph) -> list[str]:
    """A running order in which branches advance together."""
    depths: dict[str, int] = {}
    for name in computed_nodes(model):
        depths[name] = 1 + max((depths.get(other, 0) for other in model.graph[name].predecessors), default=0)
    return sorted(depths, key=depths.__getitem__)


def _grown(trial: "_Trial", nodes: Sequence[str], taken: list[int], seed: int) -> range:
    def fails(start: int, stop: int) -> bool:
        return not trial.passes([nodes[position] for position in (*taken, *range(start, stop))])

    if fails(seed, seed + 1):
        return range(0)
    after = range(seed + 2, len(nodes) + 1)
    stop = seed + 1 + bisect.bisect_left(after, True, key=lambda stop: fails(seed, stop))
    before = range(seed - 1, -1, -1)
    return range(seed - bisect.bisect_left(before, True, key=lambda start: fails(start, stop)), stop)


class _Trial:
    """Judges the model with some nodes rounded, on its worst sample and a few others. Out of time, all fail."""

    def __init__(self, examiner: Examiner, failed: Hop, mark: Mark) -> None:
        count = len(examiner.samples)
        chosen = list(dict.fromkeys([worst_output(failed).worst_sample, *range(count)]))[:_MOST_SAMPLES]
        # Each sample has its own state, and without labels the other marks decide.
        model, samples = replace(examiner.model, state={}), replace(examiner.samples, labels=None)
        self._examiner = replace(examiner, model=model, samples=samples).subset(chosen)
        self._mark = replace(mark, max_accuracy_drop=None)
        # It runs once and may save the export, so it has time of its own.
        self._search = Search("the stretch that fp16 cannot hold", limits.SEARCH_SECONDS)

    def passes(self, on_npu: Collection[str], margin_db: float = _MARGIN_DB) -> bool:
        from export_sdk.runners.tensorflow import TensorFlowRunner

        if not self._search.seconds_left:
            self._search.give_up()
            return False
        self._search.report(f"Trying {len(on_npu)} nodes in fp16")
        mark = replace(self._mark, min_sqnr_db=(self._mark.min_sqnr_db or 0) + margin_db)
        with TensorFlowRunner(rounded(self._examiner.model, set(on_npu))) as runner:
            return self._examiner.hop("hexagon", runner, mark).status != "failed"
