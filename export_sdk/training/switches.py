"""What the search for flags and rates works on, and what it finds."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.discovery.switches import StoredValue, default_value
from export_sdk.graph.ir import Graph, Node
from export_sdk.graph.resolve import Resolved, resolve
from export_sdk.records import Arrays, Decision, DecisionKind
from export_sdk.training.choices import Answer, Choice
from export_sdk.training.spelling import const_option, value_text


@dataclass(frozen=True)
class Switch:
    """A node that turns training on, and the value that turns it off, which `overrides` one that the graph holds."""

    node: str
    value: np.ndarray
    reason: str
    overrides: bool = False


@dataclass(frozen=True)
class Setting:
    """The outcome for one node: its choice, and its pin unless it stays an input. A `switch` is a proven one."""

    node: str
    value: np.ndarray | None
    choice: Choice
    switch: Switch | None = None


@dataclass(frozen=True)
class Search:
    """A cut graph, and what else is known of it. All go by node.

    `fed` are the inputs that the user named, and `declared` those of a signature. `label` gives what users call a
    node, and `spoken` the names to judge by where these are other than the nodes' own.
    """

    graph: Graph
    outputs: Sequence[str]
    stored: StoredValue
    trainable: Collection[str] | None
    find_untrained: Callable[[Sequence[str]], list[str]]
    fed: Collection[str]
    declared: Collection[str]
    is_built_for_inference: bool
    label: Callable[[str], str]
    spoken: Mapping[str, str] = field(default_factory=dict)

    def resolve(self, pins: Arrays) -> Resolved:
        return resolve(self.graph, pins, self.outputs)

    def default(self, node: Node) -> np.ndarray | None:
        return default_value(self.graph, node, self.stored)

    def decided(self, kind: DecisionKind, node: Node, value: np.ndarray, others: Sequence[str], why: str) -> Setting:
        decision = Decision(kind, self.label(node.name), value_text(value), tuple(others), why, "--const")
        return Setting(node.name, value, decision)

    def left_as_input(self, kind: DecisionKind, node: Node, why: str) -> Setting:
        decision = Decision(kind, self.label(node.name), "an input", ("a fixed value",), why, "--const")
        return Setting(node.name, None, decision)

    def switch(self, node: Node, value: np.ndarray, reason: str) -> Switch:
        held = None if node.op in ops.PLACEHOLDERS else self.default(node)
        return Switch(node.name, value, reason, held is not None and not np.array_equal(held, value))

    def pin_answer(self, node: Node, value: np.ndarray, text: str = "") -> Answer:
        option = const_option(self.label(node.name), value)
        return Answer(text or f"Set it to {value_text(value)}", {"consts": (option,)})

    def input_answer(self, node: Node) -> Answer:
        label, has_shape = self.label(node.name), isinstance(node.attr("shape"), tuple)
        return Answer("Make it an input of the model", {"inputs": (label if has_shape else f"{label}:1",)})


def pins_of(settings: Sequence[Setting]) -> Arrays:
    return {setting.node: setting.value for setting in settings if setting.value is not None}
