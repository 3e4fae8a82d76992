"""A head is a last layer with the tensors that may be its output."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from export_sdk.graph import ops
from export_sdk.graph.discovery.outputs.marks import Mark
from export_sdk.graph.discovery.outputs.steps import DECISIONS, SQUASHES
from export_sdk.graph.discovery.outputs.traits import Traits
from export_sdk.graph.ir import node_of


@dataclass
class Head:
    """The `outputs` with the reason for each, and the tensors that lie `near` them and were passed over."""

    layer: str
    outputs: dict[str, str] = field(default_factory=dict)
    near: dict[str, str] = field(default_factory=dict)
    meets_target: bool = False

    def add(self, tensors: Iterable[str], reason: str) -> None:
        for tensor in tensors:
            self.outputs.setdefault(tensor, reason)

    def pass_over(self, tensors: Iterable[str], reason: str) -> None:
        for tensor in tensors:
            self.near.setdefault(tensor, reason)


def settle(traits: Traits, head: Head) -> None:
    """Add the near tensors that are marked better than the outputs, and keep one name for each value."""
    best = max(map(traits.mark, head.outputs), default=Mark.NONE)
    by_value = {traits.graph.origin(tensor, ops.COPIES): reason for tensor, reason in head.outputs.items()}
    for tensor, reason in head.near.items():
        if not (traits.mark(tensor) or _is_authors_copy(traits, tensor)) or tensor in traits.in_branch:
            continue
        if same_value := by_value.get(traits.graph.origin(tensor, ops.COPIES)):
            head.add([tensor], same_value)
        elif traits.mark(tensor) > best or traits.mark(tensor) == Mark.OUTPUT:
            head.add([tensor], f"{reason}, and the author singled it out")
    copies: dict[str, list[str]] = {}
    for tensor in head.outputs:
        copies.setdefault(traits.graph.origin(tensor, ops.COPIES), []).append(tensor)
    # The first reason that was found for a value is the strongest.
    kept = {tensor: head.outputs[names[0]] for names in copies.values() for tensor in _best_names(traits, names)}
    head.near = {one: why for one, why in head.near.items() if traits.graph.origin(one, ops.COPIES) not in copies}
    head.outputs = {tensor: kept[tensor] for tensor in sorted(kept, key=partial(_rank, traits))}


def _rank(traits: Traits, tensor: str) -> tuple[int, bool]:
    """Work that no loss needs was done for the model's users, so it comes first; but logits precede their softmax."""
    op = traits.graph[traits.graph.origin(tensor)].op
    is_finished = node_of(tensor) not in traits.flow.in_loss and op not in SQUASHES | DECISIONS | {"Cast"}
    return -traits.mark(tensor), not is_finished


def _is_authors_copy(traits: Traits, tensor: str) -> bool:
    """The copies that TensorFlow's own functions make lie in their scopes."""
    return traits.graph[tensor].op == "Identity" and "/" not in tensor


def _best_names(traits: Traits, copies: list[str]) -> list[str]:
    best = max(map(traits.mark, copies))
    if best == Mark.NONE:
        return [tensor for tensor in copies if _is_authors_copy(traits, tensor)][:1] or copies[:1]
    named = [tensor for tensor in copies if traits.mark(tensor)]
    return [tensor for tensor in named if traits.mark(tensor) == best or not traits.flow.readers[tensor]]


def outputs_of(heads: Iterable[Head]) -> dict[str, str]:
    return {tensor: reason for head in heads for tensor, reason in head.outputs.items()}


def sources_of(traits: Traits, outputs: Mapping[str, str]) -> frozenset[str]:
    return frozenset().union(*map(traits.flow.of, outputs))
