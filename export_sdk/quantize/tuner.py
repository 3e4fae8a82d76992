"""Everything that is decided on calibration data: the methods, the recipe and, for `auto`, the plan."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from export_sdk.feeds.samples import Samples
from export_sdk.quantize.emulation import Emulator
from export_sdk.quantize.encodings import Level, Plan, Recipe
from export_sdk.quantize.equalization import Equalizer
from export_sdk.quantize.fitting import NONE, Fitter, Methods, uncalibrated_recipe
from export_sdk.quantize.network import Layer
from export_sdk.quantize.reconstruction import BIASES, WEIGHTS, reconstruct
from export_sdk.quantize.scoring import REFUSED, Budget, NoiseMeter, Score
from export_sdk.quantize.search import Search, safety_margin
from export_sdk.quantize.selection import MethodChoice, overall_db, proxy_tensors, scores_behind, select_methods
from export_sdk.quantize.sensitivity import Sensitivity, measure_sensitivities
from export_sdk.quantize.simulation import Simulation
from export_sdk.quantize.split import hold_out
from export_sdk.quantize.writer import write_quantized
from export_sdk.records import Arrays, Progress, Task
from export_sdk.runners.worker_errors import WorkerError, WorkerTimeout
from export_sdk.system.progress import Update
from export_sdk.system.scratch import scratch_folder

_log = logging.getLogger(__name__)
# One trial runs as many samples as fit in this much work and in this much memory for their outputs.
_TRIAL_MACS = 3e10
_MACS_PER_VALUE = 100
_TRIAL_BYTES = 16 * 2**20
_TRIAL_SAMPLES = (12, 256)
_TURNS = 4
_FEW = 48
_HIGHER_DB = 5.0


@dataclass(frozen=True)
class Tuned:
    """A recipe that is fitted to all calibration samples, and its plan. The last three fields tell of a search."""

    selection: MethodChoice
    recipe: Recipe
    plan: Plan
    score: Score | None = None
    search: Search | None = None
    sensitivities: Sequence[Sensitivity] = ()


@dataclass
class Tuner:
    """The trials on calibration samples: fitted to a part of them, measured on the rest."""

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
        order = [*held, *fitted]
        self.checked = self.calibration.subset(order[: self.affordable])
        # A few samples say little, so where it is cheap each of them is held out in turn.
        is_cheap = len(order) <= min(_FEW, self.affordable / _TURNS)
        turns = min(_TURNS, len(order)) if held and is_cheap else 0
        self._folds = [list(range(turn, len(order), turns)) for turn in range(turns)] or [list(range(len(held)))]
        others = [np.delete(order, fold).tolist() for fold in self._folds]
        self._fitted = [self.calibration.subset(indices) for indices in others]
        self.held_out = self.checked.subset(sorted(position for fold in self._folds for position in fold))
        self._equalizer = Equalizer(self.network)

    def out_of_time(self) -> bool:
        self.timed_out = self.timed_out or time.monotonic() >= self.deadline
        return self.timed_out

    def fit(self, methods: Methods) -> Recipe:
        return Fitter(self.simulation, self._equalizer, self.calibration).fit(methods)

    def uniform(self, level: Level) -> Tuned:
        selection, _ = self._select(level)
        return Tuned(selection, self._final(selection), self.network.uniform(level))

    def as_trained(self, level: Level) -> Tuned:
        """Nothing is fitted, so the samples serve only to describe the result."""
        return Tuned(MethodChoice(Methods(), {}), uncalibrated_recipe(self.network), self.network.uniform(level))

    def repeating(self, levels: Plan, methods: Methods | None) -> Tuned:
        """With an earlier export's choices, fitted anew. Without `methods`, the ranges are the trained ones."""
        plan = {layer.name: self.network.least(layer, levels[layer.name]) for layer in self.network.layers}
        if methods is None:
            return replace(self.as_trained("w8a8"), plan=plan)
        if methods.reconstruction not in (NONE, *self._reconstructions):
            methods = replace(methods, reconstruction=BIASES)
        selection = MethodChoice(methods, {})
        recipe = self._final(selection)
        if methods.reconstruction != NONE:
            recipe = reconstruct(self.simulation, recipe, plan, self.calibration, methods.reconstruction)
        return Tuned(selection, recipe, plan)

    def automatic(self, levels: Sequence[Level]) -> Tuned:
        first = self._searched("w8a8", levels)
        assert first.score is not None
        if first.score.slack >= 0 or first.selection.methods.equalization == NONE or self.out_of_time():
            return first
        # Equalising buys finer activations with coarser weights, a bad trade once activations have 16 bits.
        second = self._searched("w8a16", levels)
        return second if second.score and second.score > first.score else first

    def aim_higher(self, tuned: Tuned) -> Tuned | None:
        """The next plan up from one that met the budget here but not on the judged samples, if there is one."""
        search, score = tuned.search, tuned.score
        if search is None or score is None or score.slack < 0 or self.out_of_time():
            return None
        self.progress("The judged samples missed the budget, so the search aims higher")
        search.margin_db = max(search.margin_db, score.slack) + _HIGHER_DB
        plan, higher = search.run()
        return replace(tuned, plan=plan, score=higher) if plan != tuned.plan and higher > score else None

    def reconstructed(self, tuned: Tuned) -> Tuned:
        """The last step, since it holds for one plan. Like every method, it stays only if it helps held-out samples."""
        simulation, recipe, plan = self.simulation, tuned.recipe, tuned.plan
        if not self.held_out or not any(map(self.network.is_tunable, self.network.layers)) or self.out_of_time():
            return tuned
        self.progress("Fitting each layer to the quantised layers before it")
        trials = {
            choice: [reconstruct(simulation, recipe, plan, samples, choice) for samples in self._fitted]
            for choice in self._reconstructions
            if choice == BIASES or not self.out_of_time()
        }
        figures = {choice: self._held_out_db(recipes, plan) for choice, recipes in trials.items()}
        best = max(figures, key=figures.__getitem__)
        gain = round(figures[best] - self._held_out_db([recipe] * len(self._fitted), plan), 2)
        selection = replace(tuned.selection, gains=tuned.selection.gains | {"reconstruction": gain})
        # A search has weighed the worst sample too.
        if gain <= 0 or (tuned.search and self.score(trials[best], plan) < self.score([recipe], plan)):
            return replace(tuned, selection=selection)
        selection = replace(selection, methods=replace(selection.methods, reconstruction=best))
        return replace(tuned, selection=selection, recipe=reconstruct(simulation, recipe, plan, self.calibration, best))

    def score(self, recipes: Sequence[Recipe], plan: Plan) -> Score:
        return self.budget.score(self.expected, self.simulate(recipes, plan))

    def simulate(self, recipes: Sequence[Recipe], plan: Plan) -> Iterator[Arrays]:
        """The outputs for the checked samples. Several recipes take turns, as the folds do."""
        settings = [self.simulation.quantized(recipe, plan) for recipe in recipes]
        for position, feed in enumerate(self.checked):
            yield self.simulation.run(settings[position % len(settings)], feed, self.network.outputs)

    def meter(self, recipe: Recipe, samples: Samples, outputs: Sequence[str]) -> NoiseMeter:
        """Of the noise that the marks see in these outputs. A class flips by luck, so its scores stand in."""
        tensors, tasks = [], self.budget.metered_tasks
        for name in outputs:
            is_discrete = self.budget.tasks.get(name, Task()).kind == "discrete"
            tensors.append(scores_behind(self.network, name) if is_discrete else name)
        tensors = list(dict.fromkeys(tensors))
        return NoiseMeter(self.simulation, recipe.floats, samples, tensors, self.budget.slices, tasks)

    @cached_property
    def expected(self) -> list[Arrays]:
        exact = self.simulation.exact(self.network.constants)
        return [self.simulation.run(exact, feed, self.network.outputs) for feed in self.checked]

    @property
    def _reconstructions(self) -> list[str]:
        """Weights that are fitted to noise would know nothing of real inputs."""
        return [BIASES] if self.calibration.random else [BIASES, WEIGHTS]

    def _searched(self, tuned_at: Level, levels: Sequence[Level]) -> Tuned:
        selection, trial_recipes = self._select(tuned_at, for_search=True)
        recipe = self._final(selection)
        trials = _Trials(self, trial_recipes or [recipe], recipe)
        margin_db = safety_margin(len(self.held_out))
        search = Search(self.network, levels, trials, margin_db, self.out_of_time, self.progress)
        plan, score = search.run()
        return Tuned(selection, recipe, plan, score, search, trials.measured or ())

    def _final(self, selection: MethodChoice) -> Recipe:
        self.progress(f"Calibrating on {len(self.calibration)} samples")
        return self.fit(selection.methods)

    def _select(self, level: Level, for_search: bool = False) -> tuple[MethodChoice, list[Recipe]]:
        """The methods that help at this level; for a search also their recipes, each without one fold."""
        if not self.held_out or self.out_of_time():
            return MethodChoice(Methods(), {}), []
        self.progress(f"Measuring each improvement on {len(self.held_out)} held-out calibration samples")
        plan = self.network.uniform(level)
        fitters = [Fitter(self.simulation, self._equalizer, samples) for samples in self._fitted]

        def held_out_db(methods: Methods) -> float:
            self.progress(Update(f"Trying {', '.join(choice for choice in astuple(methods) if choice != NONE)}"))
            return self._held_out_db((fitter.fit(methods) for fitter in fitters), plan)

        has_work = {"equalization": self._equalizer.observed, "spare_channels": fitters[0].spares}
        selection = select_methods(held_out_db, [name for name, work in has_work.items() if not work], self.out_of_time)
        wanted = for_search and not self.out_of_time()
        return selection, [fitter.fit(selection.methods) for fitter in fitters if wanted]

    @cached_property
    def _meters(self) -> list[NoiseMeter]:
        tensors, constants = proxy_tensors(self.network, len(self.held_out)), self.network.constants
        folds = map(self.checked.subset, self._folds)
        return [NoiseMeter(self.simulation, constants, fold, tensors, self.budget.slices) for fold in folds]

    def _held_out_db(self, recipes: Iterable[Recipe], plan: Plan) -> float:
        """Each recipe is measured on its fold."""
        pairs = zip(self._meters, recipes, strict=True)
        noises = [meter.noise(self.simulation.quantized(recipe, plan), recipe.gains) for meter, recipe in pairs]
        return overall_db(np.concatenate(noises), np.sum([meter.counts for meter in self._meters], 0))

    def _count_affordable(self) -> int:
        sizes = {name: math.prod(shape) for name, shape in self.network.shapes.items()}
        values = sum(sizes.get(name, 0) for name in self.network.producer)
        macs = sum(layer.macs for layer in self.network.layers) + _MACS_PER_VALUE * values
        held = 4 * sum(sizes.get(name, 0) for name in self.network.outputs)
        return int(np.clip(min(_TRIAL_MACS / max(macs, 1), _TRIAL_BYTES / max(held, 1)), *_TRIAL_SAMPLES))


class _Trials:
    """Simulations of the recipes that have not seen the held-out samples, and emulations of the one to deliver."""

    def __init__(self, tuner: Tuner, trial_recipes: Sequence[Recipe], recipe: Recipe) -> None:
        self._tuner = tuner
        self._trial_recipes = trial_recipes
        self._recipe = recipe
        self.measured: list[Sensitivity] | None = None

    def simulate(self, plan: Plan) -> Score:
        return self._tuner.score(self._trial_recipes, plan)

    def sensitivities(self) -> list[Sensitivity]:
        if self.measured is None:
            tuner, recipe = self._tuner, self._trial_recipes[0]
            plan = tuner.network.uniform("w8a8")
            hardest = tuner.checked.subset(self._hardest(plan, 16))
            meter = tuner.meter(recipe, hardest, tuner.network.outputs)
            self.measured = measure_sensitivities(meter, recipe, plan, tuner.out_of_time, tuner.progress)
        return self.measured

    def emulate(self, plan: Plan) -> Score | None:
        tuner = self._tuner
        if tuner.emulator is None:
            return None
        chosen = self._hardest(plan, 8)
        try:
            with self._written(plan) as graph, tuner.emulator.runner(graph, tuner.deadline) as runner:
                emulated = {index: runner.run(tuner.checked[index], tuner.network.outputs) for index in chosen}
            # A share of the hardest samples alone would look far worse than it is, so the others count as simulated.
            simulated = enumerate(tuner.simulate(self._trial_recipes, plan))
            return tuner.budget.score(tuner.expected, (emulated.get(index, outputs) for index, outputs in simulated))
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
        with self._written(plan) as graph:
            return tuner.emulator.faulty_layer(graph, tuner.simulation, self._recipe, plan, feed, tuner.deadline)

    @contextmanager
    def _written(self, plan: Plan) -> Iterator[Path]:
        with scratch_folder() as folder:
            write_quantized(self._tuner.network, self._recipe, plan, folder / "candidate.onnx")
            yield folder / "candidate.onnx"

    def _hardest(self, plan: Plan, one_in: int) -> list[int]:
        """The checked samples that this plan gets most wrong, for measurements that cost more than a trial."""
        tuner = self._tuner
        pairs = zip(tuner.expected, tuner.simulate(self._trial_recipes, plan), strict=True)
        scores = [tuner.budget.score([expected], [actual]) for expected, actual in pairs]
        hardest_first = sorted(range(len(scores)), key=lambda index: scores[index].sqnr_db)
        return hardest_first[: max(3, tuner.affordable // one_in)]
