"""--rename: new names for endpoints, in the clean graph and in its reference alike."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from export_sdk.errors import InputError, listed
from export_sdk.graph.cut import renamed, renamed_tensor
from export_sdk.graph.inference import InferenceGraph, find_endpoint
from export_sdk.graph.ir import Graph
from export_sdk.options.renames import parse_renames
from export_sdk.pipeline.prepare import Prepared
from export_sdk.records import Change, Endpoint
from export_sdk.training.reference import SourceGraph

_Value = TypeVar("_Value")


def rename_endpoints(prepared: Prepared, specs: Sequence[str]) -> Prepared:
    """All renames happen at once, so two endpoints may swap. An inner node gives way to an endpoint."""
    clean = prepared.clean
    wanted = _new_names((*clean.inputs, *clean.outputs), specs)
    if not wanted:
        return prepared
    whole = prepared.whole or Graph()
    aside = _moved_aside(wanted, [whole, prepared.source.graph, clean.graph])
    names = wanted | aside
    moves = [f"{old!r} to {new!r}" for old, new in wanted.items()]
    moves += [f"the inner node {old!r} to {new!r}" for old, new in aside.items() if old in clean.graph]
    return replace(
        prepared,
        clean=_renamed_model(clean, names),
        source=_renamed_source(prepared.source, names),
        whole=renamed(whole, names),
        changes=(*prepared.changes, Change("rename", f"Renamed {', '.join(moves)}.", tuple(wanted.values()))),
    )


def _new_names(endpoints: Sequence[Endpoint], specs: Sequence[str]) -> dict[str, str]:
    wanted: dict[str, str] = {}
    for old, new in parse_renames(specs):
        if (found := find_endpoint(old, endpoints)) is None:
            fix = f"The endpoints are {listed([end.name for end in endpoints])}. --input and --output choose others."
            raise InputError(f"--rename {old!r} is no input or output of the export.", fix)
        name = found.name
        if wanted.setdefault(name, new) != new:
            raise InputError(f"--rename gives {name!r} two names, {wanted[name]!r} and {new!r}.", "Keep one of them.")
    owners: dict[str, str] = {}
    for endpoint in endpoints:
        new = wanted.get(endpoint.name, endpoint.name)
        if owners.setdefault(new, endpoint.name) != endpoint.name:
            cause = f"After --rename, both {owners[new]!r} and {endpoint.name!r} would be named {new!r}."
            raise InputError(cause, "Give each endpoint a name of its own.")
    return {old: new for old, new in wanted.items() if old != new}


def _moved_aside(wanted: Mapping[str, str], graphs: Sequence[Graph]) -> dict[str, str]:
    """For each other node that has a wanted name, one that is free in all graphs."""
    taken = Graph(node for graph in graphs for node in graph)
    in_the_way = [name for name in wanted.values() if name in taken and name not in wanted]
    for name in wanted.values():
        taken.add(name, "NoOp")
    return {name: taken.add(f"{name}/inner", "NoOp") for name in in_the_way}


def _rekeyed(table: Mapping[str, _Value], names: Mapping[str, str]) -> dict[str, _Value]:
    return {renamed_tensor(tensor, names): value for tensor, value in table.items()}


def _renamed_model(model: InferenceGraph, names: Mapping[str, str]) -> InferenceGraph:
    tensor = partial(renamed_tensor, names=names)
    moved = {old: tensor(old) for old in model.types if old in model.graph and tensor(old) != old}
    return replace(
        model,
        graph=renamed(model.graph, names),
        inputs=tuple(replace(end, name=tensor(end.name)) for end in model.inputs),
        outputs=tuple(replace(end, name=tensor(end.name)) for end in model.outputs),
        types=_rekeyed(model.types, names),
        state={tensor(name): tensor(output) for name, output in model.state.items()},
        initial_state=_rekeyed(model.initial_state, names),
        renames={old: tensor(new) for old, new in model.renames.items()} | moved,
        slices={
            tensor(name): tuple(replace(part, name=tensor(part.name)) for part in parts)
            for name, parts in model.slices.items()
        },
    )


def _renamed_source(source: SourceGraph, names: Mapping[str, str]) -> SourceGraph:
    if untouched := source.untouched:
        initial = _rekeyed(untouched.initial, names)
        untouched = replace(untouched, graph=renamed(untouched.graph, names), initial=initial)
    return replace(
        source,
        untouched=untouched,
        graph=renamed(source.graph, names),
        fed=_rekeyed(source.fed, names),
        bindings=_rekeyed(source.bindings, names),
        batch=source.batch and replace(source.batch, axes=_rekeyed(source.batch.axes, names)),
    )
