"""Batch norm with training baked in goes over to its moving statistics. This alters meaning on purpose.

    FusedBatchNorm(x, scale, offset, is_training=true)   becomes   FusedBatchNorm(x, scale, offset, mean, variance)
    moments(x) -> normalise                              becomes   moving variables -> normalise

The variables are found through the updates that average into them. Layer norm and instance norm have none.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from export_sdk.errors import listed
from export_sdk.graph import ops
from export_sdk.graph.cut import bypass, plain
from export_sdk.graph.ir import Graph, Node, make_node, node_of, type_attr
from export_sdk.graph.loops import find_nesting
from export_sdk.options.config import Unset
from export_sdk.records import Decision, Finding
from export_sdk.sources.model import Model
from export_sdk.training.choices import GIVEN, Choice
from export_sdk.training.update_rules import not_averages
from export_sdk.training.values import stored_value

BATCH_NORM_FIX = (
    "If the model is meant to use the statistics of each batch, as pix2pix is, add --batch-norm batch; "
    "otherwise it needs a checkpoint that was trained with its update ops."
)
_AVERAGED = "update ops average these statistics into variables, and training has changed their values"


@dataclass(frozen=True)
class Statistics:
    """The moving statistics of the batch norms that the outputs use.

    `baked` has the mean and variance variables of each fused node that trains, and the variable of each unfused
    statistic. `ambiguous` statistics have several. `untrained` variables still hold their initial values, and `sums`
    are no averages. `of_batch` says that the statistics of each batch stay in use.
    """

    baked: Mapping[str, list[str]] = field(default_factory=dict)
    ambiguous: Mapping[str, list[str]] = field(default_factory=dict)
    untrained: Sequence[str] = ()
    choices: Sequence[Choice] = ()
    sums: Sequence[str] = ()
    of_batch: bool = False
    findings: Sequence[Finding] = ()


def find_statistics(
    model: Model, live: Graph, used: Collection[str], averages: Mapping[str, list[str]], batch_norm: str
) -> Statistics:
    whole = model.require_graph()
    unfused = {tensor: names for tensor, names in averages.items() if whole[tensor].op not in ops.FUSED_BATCH_NORMS}
    ambiguous = {tensor: names for tensor, names in unfused.items() if len(names) > 1 and node_of(tensor) in used}
    baked = {name: names for name, names in (unfused | _fused_statistics(whole, averages)).items() if name in used}
    is_given = not isinstance(batch_norm, Unset)
    if batch_norm == "batch":
        return Statistics(choices=[_decision(baked, "batch", GIVEN)] if baked else (), of_batch=True)
    if baked and not is_given and model.is_inference_function:
        return _as_declared(baked)
    if baked:
        untrained = {name for variables in baked.values() if _are_untrained(model, variables) for name in variables}
        sums = not_averages(whole, averages, set().union(*baked.values()))
        decision = _decision(baked, "moving", GIVEN if is_given else _AVERAGED)
        return Statistics(baked, ambiguous, sorted(untrained), [decision], sums)
    in_use = list(dict.fromkeys(name for variables in averages.values() for name in variables if name in live))
    return Statistics(baked, ambiguous, in_use if _are_untrained(model, in_use) else ())


def _decision(baked: Collection[str], chosen: str, evidence: str) -> Decision:
    other = "batch" if chosen == "moving" else "moving"
    return Decision("statistics", f"batch norm at {listed(list(baked), 2)}", chosen, (other,), evidence, "--batch-norm")


def _as_declared(baked: Collection[str]) -> Statistics:
    message = "Batch norm uses the statistics of each batch, since the model calls it with training=True."
    fix = "That is how pix2pix runs. If it is left over from training, add --batch-norm moving."
    finding = Finding("warning", next(iter(baked)), message, fix, nodes=tuple(baked))
    decision = _decision(baked, "batch", "the source is an inference function, and does so itself")
    return Statistics(choices=[decision], of_batch=True, findings=[finding])


def _fused_statistics(whole: Graph, averages: Mapping[str, list[str]]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    by_offset: dict[str, list[str]] = {}
    fused = [node for node in whole if ops.is_training_batch_norm(node) and len(node.inputs) == 5]
    for node in fused:
        variables = [variable.name for t in node.inputs[3:] if (variable := ops.variable_behind(whole, t))]
        if len(variables) < 2:
            choices = [averages.get(f"{node.name}:{port}", []) for port in (1, 2)]
            variables = [names[0] for names in choices if len(names) == 1]
        if len(variables) == 2:
            found[node.name] = variables
            if offset := ops.variable_behind(whole, node.inputs[2]):
                by_offset.setdefault(offset.name, variables)
    # Of several towers that share a layer, often only the first updates its statistics.
    for node in fused:
        if (offset := ops.variable_behind(whole, node.inputs[2])) and offset.name in by_offset:
            found.setdefault(node.name, by_offset[offset.name])
    return found


def _are_untrained(model: Model, variables: Collection[str]) -> bool:
    values = (stored_value(model, name) for name in variables)
    return all(value is not None and ((value == 0).all() or (value == 1).all()) for value in values)


def use_moving_statistics(graph: Graph, whole: Graph, baked: Mapping[str, list[str]]) -> Graph:
    result = graph.copy()

    def read(name: str) -> str:
        variable = plain(whole[name]).but(controls=())
        result.put(variable)
        if variable.op != "VarHandleOp":
            return name
        return result.add(f"{name}/value", "ReadVariableOp", [name], dtype=variable.attrs["dtype"])

    moving: dict[str, str] = {}
    for name, variables in baked.items():
        node = graph[name]
        if node.op in ops.FUSED_BATCH_NORMS:
            mean, variance = map(read, variables)
            inference = node.but(inputs=(*node.inputs[:3], mean, variance))
            result.put(inference.with_attrs(is_training=False, exponential_avg_factor=None))
            moving |= {f"{name}:1": mean, f"{name}:2": variance}
        else:
            _replace_statistic(result, node, read(variables[0]), whole[variables[0]].attr("dtype"))
    return _with_folded_statistics(result, moving)


def _with_folded_statistics(graph: Graph, moving: Mapping[str, str]) -> Graph:
    """Quantisation-aware training folds a batch's statistics into the weights, and its evaluation the moving ones."""
    nesting = find_nesting(graph)
    moving = {tensor: variable for tensor, variable in moving.items() if node_of(tensor) not in nesting}
    products = (node for node in graph if node.op == "Mul" and node.inputs[0] in moving)
    result = bypass(graph, {n.name: n.inputs[0] for n in products if _undoes_bessel(graph, graph[n.inputs[1]])})
    result.rewire(moving)
    return result


def _undoes_bessel(graph: Graph, factor: Node) -> bool:
    """Whether it is (n - 1) / n."""
    if factor.op not in ops.DIVISIONS or (less := graph[factor.inputs[0]]).op != "Sub":
        return False
    one = graph.value(less.inputs[1])
    return less.inputs[0] == factor.inputs[1] and one is not None and bool((one == 1).all())


def _replace_statistic(graph: Graph, node: Node, moving: str, dtype: str) -> None:
    """The statistic stays only to lend its shape, which is a constant by the end."""
    kind = node.attrs["DstT" if node.op == "Cast" else "T"]
    batch = graph.put(node.but(name=graph.free_name(f"{node.name}/of_batch")))
    shape = graph.add(f"{node.name}/shape", "Shape", [batch], T=kind)
    value = graph.add(f"{node.name}/moving", "Cast", [moving], SrcT=type_attr(dtype), DstT=kind)
    graph.put(make_node(node.name, "Reshape", [value, shape], T=kind))
