"""Orders the ways to spend precision, best value first."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from export_sdk.quantize.encodings import LEVELS, Level, Plan
from export_sdk.quantize.harm import Harm
from export_sdk.quantize.network import Network

# The levels that each layer may run at, lowest first.
Allowed = Mapping[str, Sequence[Level]]


def is_cured(harm: Harm, plan: Plan) -> bool:
    return all(LEVELS.index(plan[name]) >= LEVELS.index(harm.cure) for name in harm.cured_by)


def raising_costs(network: Network) -> dict[str, float]:
    """What one level more costs: 1 for each layer, and as much again for an average layer's work and its weights."""
    sizes = {layer.name: sum(network.constants[name].size for name in layer.constants) for layer in network.layers}
    count = len(network.layers)
    macs, size = sum(layer.macs for layer in network.layers) or 1, sum(sizes.values()) or 1
    return {
        layer.name: (layer.node is not None) + count * (layer.macs / macs + sizes[layer.name] / size)
        for layer in network.layers
    }


def build_ladder(harms: Sequence[Harm], allowed: Allowed, costs: Mapping[str, float]) -> list[Plan]:
    """Plans from the lowest to the highest. Each step removes the most noise for its cost, if noises add up."""
    plan: dict[str, Level] = {name: levels[0] for name, levels in allowed.items()}
    touching: dict[str, list[Harm]] = defaultdict(list)
    for harm in harms:
        for name in harm.cured_by:
            touching[name].append(harm)
    noise = {harm: float(harm.noise.sum()) for harm in harms}

    def value(move: dict[str, Level]) -> float:
        nearby = dict.fromkeys(harm for name in move for harm in touching[name] if harm in pending)
        after = {name: move.get(name, plan[name]) for harm in nearby for name in harm.cured_by}
        cost = sum(costs[name] * (LEVELS.index(level) - LEVELS.index(plan[name])) for name, level in move.items())
        return sum(noise[harm] for harm in nearby if is_cured(harm, after)) / max(cost, 1e-9)

    ladder: list[Plan] = [plan]
    pending = dict.fromkeys(harms)
    while True:
        pending = dict.fromkeys(harm for harm in pending if not is_cured(harm, plan))
        moves = [move for harm in pending if (move := _cure(harm, plan, allowed))]
        if not moves:
            break
        plan = {**plan, **max(moves, key=value)}
        ladder.append(plan)
    # What was not measured, and what 16 bits still lose, is left to the last steps.
    for cap in LEVELS[1:]:
        reachable = {
            name: [level for level in allowed[name] if LEVELS.index(level) <= LEVELS.index(cap)] for name in plan
        }
        plan = {name: max([plan[name], *reachable[name]], key=LEVELS.index) for name in plan}
        if plan != ladder[-1]:
            ladder.append(plan)
    return ladder


def _cure(harm: Harm, plan: Plan, allowed: Allowed) -> dict[str, Level]:
    """The least raises that cure this harm; none if the chip does not allow them."""
    enough = LEVELS[LEVELS.index(harm.cure) :]
    options = {
        name: [level for level in allowed[name] if level in enough]
        for name in harm.cured_by
        if plan[name] not in enough
    }
    return {name: levels[0] for name, levels in options.items()} if all(options.values()) else {}
