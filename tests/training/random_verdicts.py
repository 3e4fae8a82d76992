"""Judges the export of random training graphs. For a long run: python -m tests.training.random_verdicts 1000"""

import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from export_sdk.errors import InputError
from export_sdk.runners.tensorflow import TensorFlowRunner
from tests.asking import every_answer
from tests.building import noise, prepared
from tests.training.random_graphs import KEEP, SHAPE, STEPS, TRAPS, draw, meant, save


def sample_for(recipe):
    return noise(STEPS if recipe["first_axis"] else 1, *SHAPE)


def is_right(result, recipe):
    """Whether it takes the meant input alone, and gives the meant values among its outputs."""
    sample, (first, *others) = sample_for(recipe), result.clean.inputs
    if others or first.shape != sample.shape:
        return False
    with TensorFlowRunner(result.clean.graph) as runner:
        values = runner.run({first.name: sample}, [output.name for output in result.clean.outputs]).values()
    wanted = meant(recipe, sample)
    allowed = 1e-4 * np.abs(wanted).max()
    return any(value.shape == wanted.shape and np.abs(value - wanted).max() <= allowed for value in values)


def has_right_answer(error, recipe):
    """The author knows the keep probability, and fills it in."""
    for options in every_answer(re.sub(r"=[A-Z_]+\b", f"={KEEP}", str(error))):
        try:
            if not options["builder"] and is_right(prepared(**options), recipe):
                return True
        except InputError:
            continue
    return False


def verdict(recipe, folder):
    path, _, _ = save(recipe, folder / "model")
    try:
        result = prepared(path)
    except InputError as error:
        return "question" if has_right_answer(error, recipe) else "refused"
    return "right" if is_right(result, recipe) else "wrong"


def main(count, first=0):
    verdicts = Counter()
    for seed in range(first, first + count):
        recipe = draw(seed)
        with tempfile.TemporaryDirectory() as folder:
            found = verdict(recipe, Path(folder))
        verdicts[found] += 1
        if found != "right":
            print(seed, found, {name: recipe[name] for name in TRAPS if recipe[name]}, flush=True)
    print(dict(verdicts))
    return int(bool(verdicts["wrong"] or verdicts["refused"]) or verdicts["question"] > 0.15 * count)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
