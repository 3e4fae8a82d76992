"""Everything that is decided on calibration data: the methods, the recipe and, for `auto`, the plan."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from export_sdk.feeds.samples import Samples
from export_sdk.qualcomm.quantize.emulation import Emulator
from export_sdk.qualcomm.quantize.encodings import Level, Plan, Recipe
from export_sdk.qualcomm.quantize.equalization import Equalizer
from export_sdk.qualcomm.quantize.fitting import NONE, Fitter, Methods
from export_sdk.qualcomm.quantize.harm import Harm, measure_harms
from export_sdk.qualcomm.quantize.network import Layer
from export_sdk.qualcomm.quantize.scoring import REFUSED, Budget, NoiseMeter, Score
from export_sdk.qualcomm.quantize.search import Search
from export_sdk.qualcomm.quantize.selection import Selection, select_methods, telling_tensors
from export_sdk.qualcomm.quantize.simulation import Simulation
from export_sdk.qualcomm.quantize.split import hold_out
from export_sdk.qualcomm.quantize.writer import write_quantized
from export_sdk.records import Arrays, Progress
from export_sdk.runners.worker_client import WorkerError, WorkerTimeout

_log = logging.getLogger(__name__)
# One trial runs as many samples as fit in this much work and in this much memory for their outputs.
_TRIAL_MACS = 3e10
_MACS_PER_VALUE = 100
_TRIAL_BYTES = 16 * 2**20
_TRIAL_SAMPLES = (12, 256)


@dataclass(frozen=True)
class Tuned:
    """`recipe` is fitted to all calibration samples. The last three fields tell of the search, if there was one."""

    selection: Selection
    recipe: Recipe
    plan: Plan
    score: Score | None = None
    search: Search | None = None
    harms: Sequence[Harm] = ()


@dataclass
class Tuner:
    """Samples have ONNX names. Trials are fitted to a part of them, and measured on the rest."""

    simulation: Simulation
    calibration: Samples
    budget: Budget
    emulator: Emulator | None
    seed: int
    deadline: float
    progress: Progress
    timed_out: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.network = self.simulation.network
        self.affordable = self._count_affordable()
        fitted, held = (part[: self.affordable] for part in hold_out(len(self.calibration), self.seed))
        self.held_out = self.calibration.subset(held)
        self.checked = self.calibration.subset([*held, *fitted][: self.affordable])
        self._equalizer = Equalizer(self.network)
        self._fitted = self.calibration.subset(fitted)

    def out_of_time(self) -> bool:
        self.timed_out = self.timed_out or time.monotonic() >= self.deadline
        return self.timed_out

    def fit(self, methods: Methods) -> Recipe:
        return Fitter(self.simulation, self._equalizer, self.calibration).fit(methods)

    def uniform(self, level: Level) -> Tuned:
        selection, _ = self._select(level)
        return Tuned(selection, self._final(selection), self.network.uniform(level))

    def automatic(self, levels: Sequence[Level]) -> Tuned:
        first = self._searched("w8a8", levels)
        assert first.score is not None
        if first.score.slack >= 0 or first.selection.methods.equalization == NONE or self.out_of_time():
            return first
        # Equalising buys finer activations with coarser weights, a bad trade once activations have 16 bits.
        second = self._searched("w8a16", levels)
        return second if second.score and second.score > first.score else first

    def score(self, recipe: Recipe, plan: Plan) -> Score:
        """In simulation, on the checked samples."""
        settings = self.simulation.quantized(recipe, plan)
        outputs = (self.simulation.run(settings, feed, self.network.outputs) for feed in self.checked)
        return self.budget.score(self.expected, outputs)

    @cached_property
    def expected(self) -> list[Arrays]:
        exact = self.simulation.exact(self.network.graph.constants)
        return [self.simulation.run(exact, feed, self.network.outputs) for feed in self.checked]

    def _searched(self, tuned_at: Level, levels: Sequence[Level]) -> Tuned:
        selection, trial_recipe = self._select(tuned_at)
        recipe = self._final(selection)
        trials = _Trials(self, trial_recipe or recipe, recipe)
        search = Search(self.network, levels, trials, self.out_of_time, self.progress)
        plan, score = search.run()
        return Tuned(selection, recipe, plan, score, search, trials.measured or ())

    def _final(self, selection: Selection) -> Recipe:
        self.progress(f"Calibrating on {len(self.calibration)} samples")
        return self.fit(selection.methods)

    def _select(self, level: Level) -> tuple[Selection, Recipe | None]:
        """The methods that help at this level, and their recipe from before it saw the held-out samples."""
        if not self.held_out or self.out_of_time():
            return Selection(Methods(), {}), None
        self.progress(f"Trying improvements: fitted to {len(self._fitted)} samples, measured on {len(self.held_out)}")
        simulation, network = self.simulation, self.network
        fitter, plan = Fitter(simulation, self._equalizer, self._fitted), network.uniform(level)
        tensors = telling_tensors(network)
        meter = NoiseMeter(simulation, network.graph.constants, self.held_out, tensors, self.budget.slices)

        def noise(methods: Methods) -> np.ndarray:
            return meter.noise(simulation.quantized(fitter.fit(methods), plan))

        selection = select_methods(noise, bool(self._equalizer.watched), self.out_of_time)
        return selection, None if self.out_of_time() else fitter.fit(selection.methods)

    def _count_affordable(self) -> int:
        sizes = {name: math.prod(shape) for name, shape in self.network.graph.shapes.items()}
        values = sum(sizes.get(name, 0) for name in self.network.maker)
        macs = sum(layer.macs for layer in self.network.layers) + _MACS_PER_VALUE * values
        held = 4 * sum(sizes.get(name, 0) for name in self.network.outputs)
        return int(np.clip(min(_TRIAL_MACS / max(macs, 1), _TRIAL_BYTES / max(held, 1)), *_TRIAL_SAMPLES))


class _Trials:
    """Simulates the recipe that has not seen the held-out samples, and emulates the one that will be delivered."""

    def __init__(self, tuner: Tuner, trial_recipe: Recipe, recipe: Recipe) -> None:
        self._tuner = tuner
        self._trial_recipe = trial_recipe
        self._recipe = recipe
        self.measured: list[Harm] | None = None

    def simulate(self, plan: Plan) -> Score:
        return self._tuner.score(self._trial_recipe, plan)

    def harms(self) -> list[Harm]:
        if self.measured is None:
            tuner, recipe = self._tuner, self._trial_recipe
            hardest = tuner.checked.subset(self._hardest(tuner.network.uniform("w8a8"), 16))
            meter = NoiseMeter(tuner.simulation, recipe.floats, hardest, tuner.network.outputs, tuner.budget.slices)
            plan = tuner.network.uniform("w8a8")
            self.measured = measure_harms(tuner.simulation, recipe, plan, meter, tuner.out_of_time, tuner.progress)
        return self.measured

    def emulate(self, plan: Plan) -> Score | None:
        tuner = self._tuner
        if tuner.emulator is None:
            return None
        chosen = self._hardest(plan, 8)
        write_quantized(tuner.network, self._recipe, plan, tuner.emulator.path)
        outputs = tuner.emulator.outputs(tuner.checked.subset(chosen), tuner.network.outputs, tuner.deadline)
        try:
            return tuner.budget.score([tuner.expected[index] for index in chosen], list(outputs))
        except WorkerTimeout:
            tuner.out_of_time()
            return None
        except WorkerError as error:
            _log.info("The emulator did not run a candidate: %s", error)
            return REFUSED

    def faulty_layer(self, plan: Plan) -> Layer | None:
        tuner = self._tuner
        assert tuner.emulator is not None
        tuner.progress("Looking for the layer that the emulator refuses or computes badly")
        feed = tuner.checked[self._hardest(plan, 16)[0]]
        return tuner.emulator.faulty_layer(tuner.simulation, self._recipe, plan, feed, tuner.deadline)

    def _hardest(self, plan: Plan, one_in: int) -> list[int]:
        """The checked samples that this plan gets most wrong, for measurements that cost more than a trial."""
        tuner = self._tuner
        settings = tuner.simulation.quantized(self._trial_recipe, plan)
        scores = [
            tuner.budget.score([expected], [tuner.simulation.run(settings, feed, tuner.network.outputs)])
            for feed, expected in zip(tuner.checked, tuner.expected, strict=True)
        ]
        hardest_first = sorted(range(len(scores)), key=lambda index: scores[index].sqnr_db)
        return hardest_first[: max(3, tuner.affordable // one_in)]
