"""What a model's structure alone keeps off the NPU, and the split that follows from that and from further reasons."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from export_sdk import limits
from export_sdk.graph import ops
from export_sdk.graph.extract import computed_nodes
from export_sdk.graph.host_work import host_reasons
from export_sdk.graph.inference import InferenceGraph
from export_sdk.graph.ir import node_of, reachable
from export_sdk.graph.partition import Partition, control_flow_groups, partition
from export_sdk.graph.relay import in_relay
from export_sdk.lowering.cost import macs_by_node
from export_sdk.lowering.links import FAKE_QUANT
from export_sdk.lowering.lower import lower_in_part
from export_sdk.qualcomm.findings.host_ops import belongs_in_app
from export_sdk.qualcomm.target import Target
from export_sdk.records import Finding

# What the NPU does in one step with the layer before it.
_LAYER_ENDS = frozenset({"BiasAdd", "Relu", "Relu6", "Identity", *FAKE_QUANT, *ops.FUSED_BATCH_NORMS, *ops.RESHAPES})
_WOULD_BE_ROUNDED = "steps beside these, which integers would round"


def refused_nodes(findings: Iterable[Finding]) -> dict[str, str]:
    """The nodes of these blockers, each with its finding as the reason."""
    blockers = (finding for finding in findings if finding.severity == "blocker")
    return {name: finding.message.removesuffix(".") for finding in blockers for name in finding.nodes}


class Placement:
    """One model for one target. `structural` has the reason of each node that only the host can run.

    `stranded` nodes can run on neither side, so the model can only be cut.
    """

    def __init__(self, model: InferenceGraph, target: Target) -> None:
        self._model, self._target = model, target
        self.structural: dict[str, str] = {}
        self.stranded: set[str] = set()
        if not target.may_split:
            return
        self.structural = host_reasons(model)
        self.stranded = {name for name in computed_nodes(model) if belongs_in_app(model, model.graph[name])}
        self.stranded.update(*filter(self._is_recurrent, control_flow_groups(model)))
        self.strand(self.stranded)

    def strand(self, names: Iterable[str]) -> None:
        """These nodes have no form on the host either. Nor is there one for the open sizes that they cause."""
        readers = self._model.graph.consumers()

        def followers(name: str) -> list[str]:
            return [reader.name for reader in readers[name] if reader.name in self.structural]

        self.stranded = reachable([*self.stranded, *names], followers)

    @property
    def hostable(self) -> set[str]:
        """What would go to the host once the stranded nodes are cut off."""
        return self.structural.keys() - self.stranded if self.stranded else set()

    def _is_recurrent(self, group: set[str]) -> bool:
        """Layers in a loop are the model's own work, which to leave to the host would only hide."""
        kinds = {self._model.graph[name].op for name in group}
        was_kept = not self._model.why_loops_stay
        return not kinds.isdisjoint(ops.ENTERS) and (was_kept or not kinds.isdisjoint(ops.LINEAR))

    @cached_property
    def work(self) -> Mapping[str, int]:
        """Multiply-accumulates by node, where the sizes are known."""
        return macs_by_node(lower_in_part(self._model, self.structural)[0])

    @property
    def is_whole(self) -> bool:
        """Whether the graph alone gives no reason for parts."""
        return not self.structural and len(computed_nodes(self._model)) <= limits.WHOLE_NODES

    def split(self, more: Mapping[str, str]) -> Partition | None:
        """None where the model can stay whole, or nothing is left for the NPU."""
        reasons = {**self.structural, **more}
        if (self.is_whole and not more) or self.stranded or not self._target.may_split:
            return None
        found = partition(self._model, reasons, self.work)
        if found and self._target.quantised:
            found = partition(self._model, self._kept_in_float(found) | reasons, self.work) or found
        return found and in_relay(self._model.graph, found, self.work)

    def _kept_in_float(self, found: Partition) -> dict[str, str]:
        """Box decoding and features lose the most in integers, and cost the host next to nothing."""
        graph, hosted = self._model.graph, set(found.reasons) & self._model.graph.nodes.keys()
        before_host, after_host = graph.upstream(hosted), graph.downstream(hosted)
        names: set[str] = set()
        for stretch in found.stretches:
            members = set(stretch.nodes) if stretch.runs_on == "npu" else set()
            layers = {name for name in members if self.work.get(name)}
            if not layers:
                continue
            # A model that was trained in integers says itself where they begin.
            rounders = {name for name in members if graph[name].op in FAKE_QUANT}
            head = (graph.upstream(rounders or layers) - graph.downstream(rounders or layers)) & after_host
            tail = before_host - graph.upstream(self._whole_layers(layers, members))
            names |= (head | tail) & members
        return dict.fromkeys(sorted(names), _WOULD_BE_ROUNDED)

    def _whole_layers(self, layers: set[str], members: set[str]) -> set[str]:
        graph, readers = self._model.graph, self._model.graph.consumers()

        def ends(name: str) -> list[str]:
            return [
                reader.name
                for reader in readers[name]
                if reader.op in _LAYER_ENDS and reader.name in members and node_of(reader.inputs[0]) == name
            ]

        return reachable(layers, ends) | {name for name in members if graph[name].op in FAKE_QUANT}
