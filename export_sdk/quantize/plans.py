"""Orders the ways to spend precision, best value first."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from export_sdk.quantize.encodings import LEVELS, Level, Plan
from export_sdk.quantize.network import Network
from export_sdk.quantize.sensitivity import Sensitivity

# The levels that each layer may run at, lowest first.
Allowed = Mapping[str, Sequence[Level]]


def raising_costs(network: Network) -> dict[str, float]:
    """What one level more costs: 1 for each layer, and as much again for an average layer's work and its weights."""
    layers = network.layers
    sizes = {layer: sum(network.constants[name].size for name in layer.constants) for layer in layers}
    all_macs = sum(layer.macs for layer in layers) or 1
    all_weights = sum(sizes.values()) or 1
    shares = {layer: layer.macs / all_macs + sizes[layer] / all_weights for layer in layers}
    return {layer.name: (1 if layer.node else 0) + len(layers) * shares[layer] for layer in layers}


def rising_plans(sensitivities: Sequence[Sensitivity], allowed: Allowed, costs: Mapping[str, float]) -> list[Plan]:
    """Plans from the lowest to the highest. Each step removes the most noise for its cost, if noises add up."""
    plan: dict[str, Level] = {name: levels[0] for name, levels in allowed.items()}
    touching: dict[str, list[Sensitivity]] = defaultdict(list)
    for entry in sensitivities:
        for name in entry.involved:
            touching[name].append(entry)
    noise = {entry: float(entry.noise.sum()) for entry in sensitivities}

    def value(move: dict[str, Level]) -> float:
        nearby = dict.fromkeys(entry for name in move for entry in touching[name] if entry in pending)
        after = {name: move.get(name, plan[name]) for entry in nearby for name in entry.involved}
        cost = sum(costs[name] * (LEVELS.index(level) - LEVELS.index(plan[name])) for name, level in move.items())
        return sum(noise[entry] for entry in nearby if entry.is_removed_by(after)) / max(cost, 1e-9)

    plans: list[Plan] = [plan]
    pending = dict.fromkeys(sensitivities)
    while True:
        pending = dict.fromkeys(entry for entry in pending if not entry.is_removed_by(plan))
        moves = [move for entry in pending if (move := _least_raises(entry, plan, allowed))]
        if not moves:
            break
        plan = {**plan, **max(moves, key=value)}
        plans.append(plan)
    # What was not measured, and what 16 bits still lose, is left to the last steps.
    for highest in LEVELS[1:]:
        within = LEVELS[: LEVELS.index(highest) + 1]
        reachable = {name: [plan[name], *filter(within.__contains__, allowed[name])] for name in plan}
        plan = {name: max(levels, key=LEVELS.index) for name, levels in reachable.items()}
        if plan != plans[-1]:
            plans.append(plan)
    return plans


def _least_raises(entry: Sensitivity, plan: Plan, allowed: Allowed) -> dict[str, Level]:
    """The least raises that remove this noise; none if the chip does not allow them."""
    enough = LEVELS[LEVELS.index(entry.clean_level) :]
    options = {
        name: [level for level in allowed[name] if level in enough]
        for name in entry.involved
        if plan[name] not in enough
    }
    return {name: levels[0] for name, levels in options.items()} if all(options.values()) else {}
