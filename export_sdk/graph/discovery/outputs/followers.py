"""Finds the outputs that no loss reads: what follows from a prediction and is unread, shown or singled out."""

import re
from collections.abc import Collection, Sequence

from export_sdk.graph import ops
from export_sdk.graph.discovery.flow import Flow
from export_sdk.graph.discovery.outputs import steps as kinds
from export_sdk.graph.discovery.outputs.heads import Head
from export_sdk.graph.discovery.outputs.marks import Mark, is_call_port, mark_of
from export_sdk.graph.discovery.outputs.meetings import Meeting
from export_sdk.graph.discovery.outputs.traits import Traits
from export_sdk.graph.discovery.outputs.views import Views
from export_sdk.graph.ir import Node, node_of
from export_sdk.graph.loops import find_nesting

_HOST_WORDS = ("PyFunc", "Lookup", "String", "Encode", "CTC", "Sparse", "Optional")
_VARYING_SIZE = ("Where", "NonMaxSuppression", "Unique")


def is_end(flow: Flow, node: Node) -> bool:
    """Whether nothing but a summary reads it, and it is no leftover of control flow."""
    return (
        all("Summary" in reader.op for reader in flow.readers[node.name])
        and not (node.op == "Identity" and flow.graph[node.inputs[0]].op in ops.SWITCHES)
        and node.op not in ops.SWITCHES | {"Exit", "NextIteration"}
        and node.attr("T") not in ("string", "variant")
        and not _is_spare_loop_result(flow, node)
    )


def _is_spare_loop_result(flow: Flow, node: Node) -> bool:
    """TensorFlow 2 copies each variable of a loop, even its counter. The model is in those that it goes on with."""
    copy = re.fullmatch(r"(.+)/Identity(_\d+)?", node.name)
    if not copy or copy[1] not in flow.graph or flow.graph[flow.graph.origin(copy[1])].op not in ops.EXITS:
        return False
    ports = {copy[1], *(name for name in flow.graph.nodes if name.startswith(f"{copy[1]}/output_"))}
    copies = [reader for port in ports for reader in flow.readers[port]]
    return node in copies and any(flow.readers[other.name] for other in copies)


class Followers:
    """Adds followers to their heads. Those that need another input or have no fixed size are kept `apart`."""

    def __init__(self, traits: Traits, meetings: Sequence[Meeting], known: frozenset[str]) -> None:
        self._traits, self._flow, self._known = traits, traits.flow, known
        self._labels = {meeting.labels - known for meeting in meetings} - {frozenset()}
        self._is_autoencoder = bool(meetings) and all(self._is_reconstruction(meeting) for meeting in meetings)
        self._errors = traits.graph.downstream(meeting.node.name for meeting in meetings)
        self._before_meetings = traits.graph.upstream((one.prediction for one in meetings), controls=False)
        losses = (meeting.prediction for meeting in meetings if not meeting.is_metric)
        self._before_losses = traits.graph.upstream(losses, controls=False)
        self._on_host = traits.following(self._is_host_work)
        self._varying = traits.following(self._varies_in_size)
        self._after_pooling = traits.following(lambda node: node.name in traits.pooled and self._is_after_network(node))
        self._views = Views(traits, self._before_meetings, self._is_plain)
        self.apart: dict[str, str] = {}

    def add_to(self, heads: dict[str, Head], critics: Collection[str]) -> None:
        traits = self._traits
        predicting = set(heads)
        for node in filter(self._may_be_output, traits.forward):
            layer = traits.last_layer[node.name]
            if layer in critics:
                continue
            is_inner = layer in traits.before_layers and layer not in predicting
            found = self._of_inner_layer(node) if is_inner else self._of_last_layer(node, layer in predicting)
            for tensor, reason in found.items():
                if not self._flow.of(tensor) <= self._known:
                    self.apart[tensor] = f"{reason}, but it needs another input"
                elif node_of(tensor) in self._varying:
                    self.apart[tensor] = f"{reason}, but its size depends on the data"
                else:
                    heads.setdefault(layer, Head(layer)).add([tensor], reason)
            if found and layer in heads:
                earlier = kinds.after_weights(traits, kinds.steps_back(traits, node.name))
                heads[layer].pass_over(filter(self._is_plain, earlier), "it follows the last layer")

    def _is_reconstruction(self, meeting: Meeting) -> bool:
        return all(target in self._flow.of(meeting.prediction) for target in meeting.targets)

    def _is_host_work(self, node: Node) -> bool:
        """Sampling, decoding and the like, after the network."""
        is_special = any(word in node.op for word in _HOST_WORDS) or ops.is_random(node.op)
        return is_special and self._is_after_network(node)

    def _varies_in_size(self, node: Node) -> bool:
        return node.op.startswith(_VARYING_SIZE) and self._is_after_network(node)

    def _is_after_network(self, node: Node) -> bool:
        is_needed = node.name in self._traits.before_layers or node.name in self._before_meetings
        return not is_needed and (bool(self._flow.depth.get(node.name)) or ops.is_random(node.op))

    def _may_be_output(self, node: Node) -> bool:
        traits, sources = self._traits, self._flow.sources[node.name]
        if node.name not in traits.last_layer or node.name in traits.in_branch or node.name in self._on_host:
            return False
        # A function that has a gradient returns its inner values too.
        if is_call_port(traits.graph, node):
            return False
        is_labelled = any(labels <= sources for labels in self._labels)
        return not is_labelled and node.name not in traits.pooled and node.attr("T") not in ("variant", "resource")

    def _is_plain(self, tensor: str) -> bool:
        return self._flow.of(tensor) <= self._known and node_of(tensor) not in self._varying

    def _of_inner_layer(self, node: Node) -> dict[str, str]:
        if node.name in self._traits.collected:
            return {node.name: "a collection holds it"}
        if self._is_autoencoder and self._traits.mark(node.name) == Mark.OUTPUT:
            return {node.name: "it lies inside an autoencoder, and the author singled it out"}
        is_named_end = self._traits.mark(node.name) and not self._flow.readers[node.name]
        return {node.name: "nothing reads it, and the author named it"} if is_named_end else {}

    def _of_last_layer(self, node: Node, predicts: bool) -> dict[str, str]:
        traits, readers = self._traits, self._flow.readers[node.name]
        if is_end(self._flow, node) and not readers:
            return dict.fromkeys(self._unread(node, predicts), "nothing reads it")
        if node.name in self._errors:
            is_score = traits.mark(node.name) == Mark.OUTPUT and "loss" not in node.name
            return (
                {node.name: "it measures the error without a label, and the author singled it out"} if is_score else {}
            )
        if any("Summary" in reader.op for reader in readers):
            is_picture = any("Image" in reader.op for reader in readers)
            return dict.fromkeys(self._views.shown(node, is_picture), "a summary shows it")
        measured = self._views.measured(node) if self._is_measured(node) else []
        if not measured and readers and all(reader.name in self._on_host for reader in readers):
            return dict.fromkeys(self._views.shown(node, is_picture=True), "only sampling or decoding reads it")
        if node.name in (self._before_losses if predicts else self._flow.in_loss):
            return {}
        if self._adds_input(node):
            return {node.name: "it joins the prediction with an input"}
        is_decision = node.op in kinds.DECISIONS | {"Cast"}
        if traits.mark(node.name) >= (Mark.OUTPUT if is_decision or node.name in self._flow.in_loss else Mark.NAMED):
            return {node.name: "it follows from the prediction, and the author singled it out"}
        return dict.fromkeys(measured, "a metric or a statistic reads it")

    def _unread(self, node: Node, predicts: bool) -> list[str]:
        """In a tower that no loss reads, the scores go with the softmax or the class."""
        tensors = [node.name, f"{node.name}:1"] if node.op == "TopKV2" else [node.name]
        if predicts:
            return [] if self._is_leftover(node) else tensors
        scores = node.name
        for step in kinds.steps_back(self._traits, node.name):
            if step.op not in kinds.DECISIONS | {"Cast", "Identity", "Softmax"}:
                break
            scores = step.operand
        return [scores, *tensors]

    def _is_leftover(self, node: Node) -> bool:
        """A copy that a function or a loop of TensorFlow's made, of a value that it needed."""
        origin = self._traits.graph[self._traits.graph.origin(node.name)]
        is_unnamed_copy = node.op == "Identity" and "/" in node.name and not self._traits.mark(node.name)
        return is_unnamed_copy and (origin.name in self._before_losses or origin.op in ops.EXITS)

    def _is_measured(self, node: Node) -> bool:
        """Whether it is the last tensor before a label or a statistic of the batch comes in, outside the loss."""
        flow, pooled = self._flow, self._traits.pooled
        if node.name in flow.in_loss or node.name in self._after_pooling or not self._is_plain(node.name):
            return False
        return any(one.name in pooled or not flow.of(one.name) <= self._known for one in flow.readers[node.name])

    def _adds_input(self, node: Node) -> bool:
        """As `image - noise` does, which may be read by nothing but a regulariser."""
        raw = [tensor for tensor in node.inputs if self._flow.of(tensor) and not self._flow.layers_before(tensor)]
        return node.op in kinds.AFFINE and bool(raw) and self._is_plain(node.name)


def unread_ends(flow: Flow, inputs: Collection[str]) -> list[str]:
    """Where an inference graph ends, deepest first."""
    ends = [node.name for node in flow.order if node.name in flow.sources and is_end(flow, node)]
    # What a loop's body leaves unread never gets out of the loop.
    in_loops = {name for name, place in find_nesting(flow.graph).items() if place.frames}
    ends = [name for name in ends if name not in in_loops]
    if any(flow.depth[name] for name in ends):
        ends = [name for name in ends if flow.depth[name]]
    if inputs:
        ends = [name for name in ends if not flow.of(name).isdisjoint(inputs)]
    return sorted(ends, key=lambda name: -flow.depth[name])


def detection_counts(flow: Flow) -> list[str]:
    """Ends that follow only from how many boxes a suppression kept. Of unread sizes, only those with a name count."""
    graph = flow.graph
    after = graph.downstream(node.name for node in graph if node.op in ops.SUPPRESSIONS and flow.of(node.name))
    sizes = (node for node in flow.order if node.name in after and not flow.of(node.name))
    ends = [node for node in sizes if node.name not in flow.excluded and is_end(flow, node)]
    nesting = find_nesting(graph)
    return [node.name for node in ends if node.name not in nesting and mark_of(graph, node)]
