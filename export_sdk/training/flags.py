"""Settles the flags: each is tried at its values, and `flag_rules` weighs what tells them apart."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.discovery.arms import Trial
from export_sdk.graph.discovery.contrast import Contrast, contrast
from export_sdk.graph.discovery.switches import COMPARISONS, compared_numbers, filled
from export_sdk.graph.ir import Node, reachable
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.records import Arrays
from export_sdk.training import flag_rules as rules
from export_sdk.training.choices import GIVEN, Question
from export_sdk.training.flag_names import NameHint, name_hint
from export_sdk.training.flag_rules import Flag, Ruling
from export_sdk.training.spelling import value_text
from export_sdk.training.switches import Search, Setting, pins_of

_MAX_COMPARED = 8


def settle_flags(search: Search, nodes: Sequence[Node], pins: Arrays) -> list[Setting]:
    """Those of the `nodes` that are not among the `pins`, which has the user's constants and a value for each rate."""
    return _Settler(search, nodes, pins).run() if any(node.name not in pins for node in nodes) else []


class _Settler:
    def __init__(self, search: Search, nodes: Sequence[Node], pins: Arrays) -> None:
        self._search, self._graph, self._pins = search, search.graph, dict(pins)
        self._nodes = {node.name: node for node in nodes}
        self._readers = self._graph.consumers()
        self._settings: list[Setting] = []

    def run(self) -> list[Setting]:
        values = {name: self._distinct_values(node) for name, node in self._nodes.items()}
        given = {name: values.pop(name) for name in list(values) if name in self._pins}
        # The block that a user turns off may hold the evidence on another flag, which must not become a new question.
        options_given = [name for name, found in given.items() if self._is_no_switch(self._nodes[name], found)]
        set_aside = {name: self._pins.pop(name) for name in options_given}
        flags = [self._flag(self._nodes[name], found) for name, found in values.items() if len(found) == 2]
        alone = {flag.node: self._contrast(flag) for flag in flags}
        rest = [flag for flag in flags if not self._rule(flag, rules.certain_ruling(flag, alone[flag.node]))]

        # An option's block may hold dropout, which is no sign of anything once the true switch has turned it off.
        beside = {flag.node: self._contrast(flag) if self._settings else alone[flag.node] for flag in rest}
        claims = Counter(sign for one in beside.values() for sign in _claimed_signs(one))
        options = []
        for flag in rest:
            is_contested = all(claims[sign] > 1 for sign in _claimed_signs(beside[flag.node]))
            ruling = rules.certain_ruling(flag, beside[flag.node])
            ruling = ruling or rules.switch_ruling(flag, beside[flag.node], is_contested)
            if not self._rule(flag, ruling or self._beside_defaults(flag, rest)):
                options.append(flag)

        self._pins |= set_aside
        # A flag may matter only under some value of another, so those with a value of their own go first.
        for flag in sorted(options, key=lambda flag: (flag.named_test is None, flag.default is None)):
            self._settle_option(flag, rules.training_side(alone[flag.node]))
        for name in (name for name, found in values.items() if len(found) > 2):
            self._settle_mode(self._nodes[name], values[name])
        return self._settings

    def _is_no_switch(self, node: Node, values: Sequence[np.ndarray]) -> bool:
        return len(values) == 2 and not any(_claimed_signs(self._contrast(self._flag(node, values))))

    def _hint(self, node: Node) -> NameHint:
        spoken = self._search.spoken.get(node.name)
        return name_hint(spoken.partition(" ")[2] if spoken else node.name)

    def _distinct_values(self, node: Node) -> list[np.ndarray]:
        """One value for each way that the graph can go. None for a number that is no flag, such as a mixing weight."""
        default, ends = self._search.default(node), [filled(self._graph, node, number) for number in (0, 1)]
        numbers = [] if node.attr("dtype") == "bool" else compared_numbers(self._graph, self._readers, node.name)
        if not numbers:
            is_flag = node.attr("dtype") == "bool" or default is None or any((default == end).all() for end in ends)
            return ends if is_flag else []
        near = [number + step for step in (0, 1, -1) for number in numbers[:_MAX_COMPARED]]
        limit = np.iinfo(ends[0].dtype) if ends[0].dtype.kind in "iu" else np.finfo(np.float32)
        others = [filled(self._graph, node, number) for number in near if limit.min <= number <= limit.max]
        ways: dict[Hashable, np.ndarray] = {}
        for value in ([] if default is None else [default]) + ends + others:
            resolved = self._search.resolve({**self._pins, node.name: value})
            ways.setdefault(frozenset((name, resolved.graph[name].inputs) for name in resolved.decided), value)
        return list(ways.values()) if len(ways) > 1 else []

    def _flag(self, node: Node, values: Sequence[np.ndarray]) -> Flag:
        held = self._search.default(node)
        default = next((at for at, value in enumerate(values) if held is not None and (held == value).all()), None)
        is_stored = node.op not in ops.PLACEHOLDERS
        return Flag(node.name, (values[0], values[1]), default, self._hint(node), is_stored, node.op == "Const")

    def _trial(self, pins: Arrays) -> Trial:
        return Trial(self._search.resolve(pins), self._search.outputs, {*self._nodes, *pins})

    def _contrast(self, flag: Flag, assumed: Arrays | None = None) -> Contrast:
        first, second = (self._trial({**(assumed or {}), **self._pins, flag.node: value}) for value in flag.values)
        return contrast(first, second, self._search.outputs, self._search.trainable)

    def _beside_defaults(self, flag: Flag, others: Sequence[Flag]) -> Ruling | None:
        """In `training or forced`, neither flag ends training alone."""
        defaults = {one.node: one.values[one.default] for one in others if one.default is not None and one is not flag}
        ruling = rules.certain_ruling(flag, self._contrast(flag, defaults)) if defaults else None
        return ruling if ruling and ruling.ends_training else None

    def _settle_option(self, flag: Flag, suspect: int | None) -> None:
        search, node = self._search, self._nodes[flag.node]
        found, held = self._contrast(flag), search.default(node)
        if certain := rules.certain_ruling(flag, found):
            self._rule(flag, certain)
        elif node.name in search.fed:
            self._add(search.left_as_input("switch", node, GIVEN))
        elif held is not None and (search.is_built_for_inference or flag.default is None):
            self._add(search.decided("switch", node, held, ("another value",), "it is the model's own value"))
        elif held is not None or not self._is_data(node, any(side.test_trait for side in found.sides)):
            unused = () if flag.default is None or flag.is_stored else found.sides[1 - flag.default].trained
            untrained = search.find_untrained(unused) if unused else []
            self._rule(flag, rules.option_ruling(flag, found, suspect, untrained))

    def _is_data(self, node: Node, has_test_branch: bool = False) -> bool:
        """Whether a placeholder that steers a branch is an input all the same."""
        if declared_shape(self._graph, node.name) not in ((), (1,), None):
            return True
        if node.attr("dtype") == "bool":
            return False
        if node.name in self._search.declared:
            return True
        return not (has_test_branch or self._hint(node).mentions_phase or self._only_steers(node))

    def _only_steers(self, node: Node) -> bool:
        carriers = ops.READS | ops.RESHAPES
        copies = reachable([node.name], lambda name: (r.name for r in self._readers[name] if r.op in carriers))
        readers = [reader for name in copies for reader in self._readers[name] if reader.op not in carriers]
        return all(reader.op in COMPARISONS or reader.attr("DstT") == "bool" for reader in readers)

    def _settle_mode(self, node: Node, values: Sequence[np.ndarray]) -> None:
        """A number with more than two ways. The default, if there is one, comes first."""
        search, held = self._search, self._search.default(node)
        if node.name in search.fed:
            self._add(search.left_as_input("switch", node, GIVEN))
            return
        trials = (self._trial({**self._pins, node.name: value}) for value in values)
        signs = [len(trial.effects | trial.statistics) for trial in trials]
        is_quiet = signs[0] == min(signs) and not self._hint(node).mentions_phase
        if held is not None and (is_quiet or search.is_built_for_inference):
            why = "it is the graph's own value, and nothing ties it to training"
            self._add(search.decided("switch", node, held, list(map(value_text, values[1:])), why))
        elif held is not None or not self._is_data(node):
            ranked = [values[at] for at in sorted(range(len(values)), key=signs.__getitem__)]
            self._ask(node, ranked, "It chooses between several branches, and none is shown to be for inference.")

    def _rule(self, flag: Flag, ruling: Ruling | None) -> bool:
        if ruling is None:
            return False
        search, node = self._search, self._nodes[flag.node]
        value, other = flag.values[ruling.position], flag.values[1 - ruling.position]
        if ruling.is_open and node.name in search.fed:
            self._add(search.left_as_input("switch", node, GIVEN))
        elif ruling.is_open:
            self._ask(node, [value, other], ruling.why)
        else:
            setting = search.decided("switch", node, value, [value_text(other)], ruling.why)
            is_switch = ruling.ends_training or (ruling.position != flag.default and flag.is_stored)
            self._add(replace(setting, switch=search.switch(node, value, "a training flag") if is_switch else None))
        return True

    def _ask(self, node: Node, values: Sequence[np.ndarray], why: str) -> None:
        search, label = self._search, self._search.label(node.name)
        answers = [search.pin_answer(node, value) for value in values]
        if node.op == "Placeholder" and node.name not in search.spoken:
            why += f" Fix it with --const {label}=VALUE, or feed it with --input."
        subject = f"{label} ({search.spoken[node.name]})" if node.name in search.spoken else label
        self._add(Setting(node.name, values[0], Question("switch", subject, why, tuple(answers))))

    def _add(self, setting: Setting) -> None:
        self._settings.append(setting)
        self._pins |= pins_of([setting])


def _claimed_signs(found: Contrast) -> Iterator[str]:
    """The signs of training that a flag would end without leaving a trained weight unused."""
    train = rules.training_side(found)
    if train is not None and not found.sides[train].trained:
        yield from found.sides[train].signs
