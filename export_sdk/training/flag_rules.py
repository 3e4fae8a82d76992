"""Weighs the evidence on one flag. A ruling names a value, and either proves it or gives the reason to ask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from export_sdk.errors import listed
from export_sdk.graph.discovery.contrast import Contrast, Side
from export_sdk.training.flag_names import NameHint
from export_sdk.training.spelling import value_text


@dataclass(frozen=True)
class Flag:
    """A node with two values that matter. `default` is the position of the one that the graph holds, if any.

    A `fixed` flag is a constant, and a `stored` one a constant or a variable: training ran with its value.
    """

    node: str
    values: tuple[np.ndarray, np.ndarray]
    default: int | None
    hint: NameHint
    is_stored: bool
    is_fixed: bool

    @property
    def named_test(self) -> int | None:
        """The position of the value that the name says is for inference."""
        truths = [bool(value.all()) for value in self.values]
        if self.hint.trains_when is None or truths[0] == truths[1]:
            return None
        return truths.index(not self.hint.trains_when)

    def text(self, position: int) -> str:
        return value_text(self.values[position])


@dataclass(frozen=True)
class Ruling:
    """The position of a flag's value, and `why`. If it `is_open`, that value is only the likelier."""

    position: int
    why: str
    is_open: bool = False
    ends_training: bool = False


def training_side(contrast: Contrast) -> int | None:
    """The side that the structure suggests is for training."""
    for marks in ([bool(side.proof) for side in contrast.sides], [bool(side.signs) for side in contrast.sides]):
        if any(marks):
            return None if all(marks) else marks.index(True)
    return None


def _signs_text(side: Side) -> str:
    return side.proof or f"alone has the random ops, batch statistics or updates {listed(sorted(side.signs), 2)}"


def certain_ruling(flag: Flag, contrast: Contrast) -> Ruling | None:
    """A ruling that holds whatever the other flags are."""
    sides, train = contrast.sides, training_side(contrast)
    if sides[0].loses_outputs != sides[1].loses_outputs:
        live = int(sides[0].loses_outputs)
        return Ruling(live, f"the outputs lie on a branch that {flag.text(1 - live)} turns off")
    if train is None:
        return None
    evidence = f"{flag.text(train)} {_signs_text(sides[train])}"
    if flag.named_test == train:
        return None
    if contrast.only_in_training and not sides[train].trained:
        return Ruling(1 - train, f"{evidence}, and changes nothing else", ends_training=True)
    if flag.named_test is not None:
        return Ruling(1 - train, f"{evidence}, and the name agrees", ends_training=True)
    return None


def switch_ruling(flag: Flag, contrast: Contrast, is_contested: bool) -> Ruling | None:
    """For a flag that ends training but changes more. It `is_contested` if another such flag would end it too."""
    train = training_side(contrast)
    if train is None:
        return None
    trains, tests = contrast.sides[train], contrast.sides[1 - train]
    evidence = f"{flag.text(train)} {_signs_text(trains)}"
    if tests.loses_outputs:
        return Ruling(1 - train, evidence, ends_training=True)
    if flag.named_test == train:
        return Ruling(train, f"Its name says that {flag.text(train)} is for inference, but {evidence}.", is_open=True)
    is_option = flag.hint.is_option and flag.default == train
    if trains.trained or is_contested or is_option:
        return None
    if trains.proof or trains.samples or tests.test_trait:
        return Ruling(
            1 - train, f"{evidence}, and {flag.text(1 - train)} uses every trained weight", ends_training=True
        )
    return None


def option_ruling(flag: Flag, contrast: Contrast, suspect: int | None, untrained: Sequence[str]) -> Ruling:
    """For a flag that is no proven switch. `suspect` is a side that has shown signs of training.

    `untrained` are weights that training never changed.
    """
    sides = contrast.sides
    if contrast.same:
        known = (flag.named_test, flag.default, 0)
        return Ruling(next(one for one in known if one is not None), "both values give the same outputs")
    if (test := flag.named_test) is not None:
        return _by_name(flag, sides[test], test)
    if flag.default is None:
        likelier = max((0, 1), key=lambda one: (bool(sides[one].test_trait), len(sides[one].weights), one != suspect))
        return Ruling(
            likelier, "It has no default, and the graph does not show which value is for inference.", is_open=True
        )
    return _by_default(flag, flag.default, sides, suspect, untrained)


def _by_name(flag: Flag, side: Side, test: int) -> Ruling:
    if side.test_trait:
        return Ruling(test, f"{flag.text(test)} {side.test_trait}, and the name agrees", ends_training=True)
    if flag.default == test:
        return Ruling(test, "it is the graph's own value, and the name agrees")
    return Ruling(test, f"Only its name says that {flag.text(test)} is for inference.", is_open=True)


def _by_default(
    flag: Flag, default: int, sides: tuple[Side, Side], suspect: int | None, untrained: Sequence[str]
) -> Ruling:
    own, other = sides[default], sides[1 - default]
    own_text, other_text = flag.text(default), flag.text(1 - default)

    def keep(why: str) -> Ruling:
        return Ruling(default, f"it is the graph's own value, and {why}")

    def ask(why: str, likelier: int = default) -> Ruling:
        return Ruling(likelier, f"The graph holds {own_text}, {why}.", is_open=True)

    if other.test_trait and not own.test_trait and not flag.hint.is_option:
        return ask(f"but {other_text} looks like inference: it {other.test_trait}", 1 - default)
    if flag.hint.mentions_phase and not own.test_trait and suspect != 1 - default:
        return ask("which may be its value for training")
    if other.weights and not flag.is_stored and set(other.weights).isdisjoint(untrained):
        return ask(f"which leaves the weights {listed(other.weights, 2)} unused")
    if own.weights:
        return keep(f"{other_text} would leave the weights {listed(own.weights, 2)} unused")
    if idle := [name for name in other.weights if name in untrained]:
        return keep(f"{other_text} would use the weights {listed(idle, 2)}, which never had a gradient")
    if other.weights and flag.is_stored:
        return keep("training ran with it")
    if suspect == 1 - default:
        return keep(f"only {other_text} shows signs of training")
    if flag.hint.is_option:
        return keep("the name is an option's")
    if suspect == default:
        return ask(f"which shows signs of training, but {other_text} changes more than those")
    if own.test_trait:
        return keep(f"it {own.test_trait}")
    if not flag.is_fixed and np.isin(flag.values[default], (0, 1)).all():
        return ask("and does not show whether that is for training or for inference")
    return keep("nothing ties it to training")
