"""Finds the cheapest plan that meets the budget: searched in simulation, confirmed on the emulator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from export_sdk.quantize.encodings import LEVELS, Level, Plan
from export_sdk.quantize.network import Layer, Network
from export_sdk.quantize.plans import raising_costs, rising_plans
from export_sdk.quantize.record import TrialRecord
from export_sdk.quantize.scoring import REFUSED, Score
from export_sdk.quantize.sensitivity import Sensitivity
from export_sdk.records import Progress
from export_sdk.system.progress import Update

# Plans this close are equally good, so the cheaper wins.
_TIE_DB = 0.25
# An emulator this far below the simulation computes some layer badly; more bits elsewhere would not help.
FAULT_DB = 6.0
_MOST_CONFIRMATIONS = 8


def safety_margin(held_out: int) -> float:
    """In dB. The worst of the judged samples may be worse than the worst held-out one, the more so the fewer those."""
    return 1 + 6 / max(held_out, 3)


class Trials(Protocol):
    """The measurements that the search needs, all on calibration samples."""

    def simulate(self, plan: Plan) -> Score: ...

    def sensitivities(self) -> list[Sensitivity]: ...

    def emulate(self, plan: Plan) -> Score | None:
        """None if the emulator is not there or ran out of time."""

    def faulty_layer(self, plan: Plan) -> Layer | None: ...


@dataclass
class Search:
    """A search among the chip's `levels`. `steps` and `faults` tell afterwards what happened."""

    network: Network
    levels: Sequence[Level]
    trials: Trials
    margin_db: float
    out_of_time: Callable[[], bool]
    progress: Progress
    steps: list[TrialRecord] = field(default_factory=list)
    faults: list[tuple[Layer, Level]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._allowed = {
            layer.name: list(dict.fromkeys(self.network.least(layer, level) for level in self.levels))
            for layer in self.network.layers
        }
        self._costs = raising_costs(self.network)
        self._simulated: dict[tuple[Level, ...], Score] = {}

    def run(self) -> tuple[Plan, Score]:
        """The cheapest plan that meets the budget, or else the best that was found."""
        confirmed: list[tuple[Plan, Score]] = []
        target = self.margin_db
        for _ in range(_MOST_CONFIRMATIONS):
            plan = self._cheapest(target)
            if any(plan == earlier for earlier, _ in confirmed):
                plan = self._plans()[-1]
                if any(plan == earlier for earlier, _ in confirmed):
                    break
            simulated = self._simulate(plan)
            score = None if self.out_of_time() else self.trials.emulate(plan)
            if score is None:
                confirmed = [found for found in confirmed if found[1].slack >= 0] or [(plan, simulated)]
                break
            self._note(plan, "emulator", score)
            confirmed.append((plan, score))
            if score.slack >= self.margin_db / 2:
                return plan, score
            if simulated.sqnr_db - score.sqnr_db < FAULT_DB or not self._avoid_fault(plan, score):
                if score == REFUSED or simulated.slack < target:
                    break
                target = min(simulated.slack, target + FAULT_DB) + self.margin_db - score.slack
        return self._best(confirmed)

    def _best(self, found: list[tuple[Plan, Score]]) -> tuple[Plan, Score]:
        top = max(score.slack for _, score in found)
        enough = max(top - _TIE_DB, 0) if top >= 0 else top - _TIE_DB
        return min((pair for pair in found if pair[1].slack >= enough), key=lambda pair: self._cost(pair[0]))

    def _cost(self, plan: Plan) -> float:
        return sum(self._costs[name] * LEVELS.index(level) for name, level in plan.items())

    def _plans(self) -> list[Plan]:
        return rising_plans(self.trials.sensitivities(), self._allowed, self._costs)

    def _cheapest(self, target: float) -> Plan:
        """The lowest plan with this much slack in simulation, or with about as much as any plan has."""
        lowest = {name: levels[0] for name, levels in self._allowed.items()}
        if self._simulate(lowest).slack >= target or self.out_of_time():
            return lowest
        plans = self._plans()
        best, score = self._best([(plan, self._simulate(plan)) for plan in (lowest, plans[-1])])
        if score.slack < target:
            target = max(score.slack - _TIE_DB, 0) if score.slack >= 0 else score.slack - _TIE_DB
        short, enough = 0, plans.index(best)
        while enough - short > 1 and not self.out_of_time():
            # Most budgets need few raises, so the steps start small.
            middle = min(2 * short + 1, (short + enough) // 2)
            if self._simulate(plans[middle]).slack >= target:
                enough = middle
            else:
                short = middle
        return self._trimmed(plans[enough], target)

    def _trimmed(self, plan: Plan, target: float) -> Plan:
        """Takes back each raise that the later ones made needless, the dearest first."""
        for name in sorted(plan, key=self._costs.__getitem__, reverse=True):
            while (position := self._allowed[name].index(plan[name])) and not self.out_of_time():
                lower = {**plan, name: self._allowed[name][position - 1]}
                if self._simulate(lower).slack < target:
                    break
                plan = lower
        return plan

    def _avoid_fault(self, plan: Plan, score: Score) -> bool:
        """Rule out the level at which the emulator fails a layer. A refusal counts for every layer of that op."""
        layer = self.trials.faulty_layer(plan)
        if layer is None:
            return False
        level = self.network.level(layer, plan)
        self.faults.append((layer, level))
        same_op = [other for other in self.network.layers if other.op == layer.op]
        choices = [self._allowed[other.name] for other in (same_op if score == REFUSED else [layer])]
        movable = [levels for levels in choices if level in levels and len(levels) > 1]
        for levels in movable:
            levels.remove(level)
        return bool(movable)

    def _simulate(self, plan: Plan) -> Score:
        key = tuple(self.network.level(layer, plan) for layer in self.network.layers)
        if key not in self._simulated:
            self._simulated[key] = self.trials.simulate(plan)
            self._note(plan, "simulation", self._simulated[key])
        return self._simulated[key]

    def _note(self, plan: Plan, on: Literal["simulation", "emulator"], score: Score) -> None:
        raised = sum(plan[layer.name] != "w8a8" for layer in self.network.layers if layer.node)
        figure = None if score == REFUSED else round(score.sqnr_db, 2)
        self.steps.append(TrialRecord(raised=raised, on=on, sqnr_db=figure, met=score.slack >= 0))
        result = "refused" if figure is None else f"{figure:.1f} dB"
        self.progress(Update(f"Plan {len(self.steps)}: layers raised: {raised}; {on}: {result}"))
