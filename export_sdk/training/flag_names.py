"""What a flag's name suggests. It may back up the structure, or give cause to ask; it never decides alone."""

import re
from dataclasses import dataclass

_TRAINING = {"train", "training", "learning", "istrain", "istraining", "istrn", "trn"}
_TESTING = {"test", "testing", "istest", "tst", "infer", "inference", "eval", "evaluate", "evaluation", "evaluating"}
_TESTING |= {"predict", "predicting", "deploy", "serving", "validation", "validating", "deterministic"}
_PHASES = {"phase", "mode"}
_NEGATIONS = {"not", "no", "non"}
_FILLERS = {"is", "in", "if", "for", "flag", "ph", "pl", "placeholder", "keras", "bn", "time", "var", "bool"}
_OPTIONS = {"use", "with", "enable", "enabled", "apply", "do", "has", "add", "include", "skip", "disable", "return"}


@dataclass(frozen=True)
class NameHint:
    """`trains_when` is the truth value at which the name says that training is on, if it says so."""

    trains_when: bool | None = None
    mentions_phase: bool = False
    is_option: bool = False


def name_hint(name: str) -> NameHint:
    spelt = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name.rpartition("/")[2])]
    words = set(spelt)
    trains, tests = bool(words & _TRAINING), bool(words & _TESTING)
    if not (trains or tests or words & _PHASES):
        return NameHint(is_option=len(spelt) > 1 and spelt[0] in _OPTIONS)
    # In `train_backbone` or `use_test_crops`, the word is about something else.
    is_plain = trains != tests and words <= _TRAINING | _TESTING | _PHASES | _NEGATIONS | _FILLERS
    return NameHint(trains != bool(words & _NEGATIONS) if is_plain else None, mentions_phase=True)
