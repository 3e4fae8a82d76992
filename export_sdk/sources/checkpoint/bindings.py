"""Which stored tensor belongs to which variable of a graph."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from export_sdk.errors import InputError
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, split_port
from export_sdk.graph.shapes.declared import declared_shape
from export_sdk.graph.tensors import static
from export_sdk.sources.model import Binding, Weights

OBJECT_KEY_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_RESTORES = ("RestoreV2", "RestoreSlice", "Restore")


def bind_variables(graph: Graph, weights: Weights, restore_op: str = "") -> dict[str, Binding]:
    """Follow the saver that wrote the checkpoint, then any other saver, then the variables' names."""
    own = graph.upstream([restore_op]) if restore_op in graph else set()
    assigns = [node for node in graph if node.op in ops.ASSIGNS and len(node.inputs) == 2]
    bindings: dict[str, Binding] = {}
    for assign in sorted(assigns, key=lambda node: node.name not in own):
        variable, binding = ops.variable_behind(graph, assign.inputs[0]), _restored(graph, assign.inputs[1])
        if variable and binding and (assign.name in own or binding.key in weights.entries):
            bindings.setdefault(variable.name, binding)
    # A key that the checkpoint's own saver gave to one variable says nothing about another of that name.
    taken = {binding.key for binding in bindings.values()}
    unbound = [node for node in graph if node.op in ops.VARIABLES and node.name not in bindings]
    by_name = {**_by_object_name(graph, unbound, weights), **_parts(graph, unbound, weights)}
    for node in unbound:
        key = next((name for name in (node.name, node.attr("shared_name")) if name in weights.entries), None)
        binding = Binding(key) if key else by_name.get(node.name)
        if binding and binding.key not in taken:
            bindings[node.name] = binding
    return bindings


def unknown_keys(graph: Graph, weights: Weights, bindings: Mapping[str, Binding]) -> list[str]:
    """The stored tensors that no variable takes and no saver of the graph restores."""
    lists = (graph.value(node.inputs[1]) for node in graph if node.op in _RESTORES and len(node.inputs) > 1)
    restored = (key for keys in lists if keys is not None and keys.dtype == object for key in keys.flat)
    known = {key.decode(errors="replace") for key in restored} | {binding.key for binding in bindings.values()}
    return [key for key in weights.entries if key not in known]


def _restored(graph: Graph, tensor: str) -> Binding | None:
    tensor = graph.origin(tensor, ops.COPIES | {"Reshape"})
    node, port = graph[tensor], split_port(tensor)[1]
    if node.op not in _RESTORES:
        return None
    key_and_part = []
    for texts in map(graph.value, node.inputs[1:3]):
        if texts is None or texts.dtype != object or port >= texts.size:
            return None
        key_and_part.append(texts.flat[port].decode(errors="replace"))
    return Binding(*key_and_part) if key_and_part else None


def _parts(graph: Graph, variables: Collection[Node], weights: Weights) -> dict[str, Binding]:
    """Partitioned variables, `w/part_0` and on, where they tile one axis of the stored `w`."""
    groups: dict[str, dict[int, Node]] = defaultdict(dict)
    for node in variables:
        if (match := re.fullmatch(r"(.+)/part_(\d{1,6})", node.name)) and match[1] in weights.entries:
            groups[match[1]][int(match[2])] = node
    bindings = {}
    for key, parts in groups.items():
        whole = weights.entries[key].shape
        shapes = [static(declared_shape(graph, parts[index].name)) or () for index in sorted(parts)]
        if not whole or any(len(shape) != len(whole) for shape in shapes):
            continue
        axis = next((axis for axis, size in enumerate(whole) if shapes[0][axis] != size), 0)
        if sum(shape[axis] for shape in shapes) != whole[axis]:
            continue
        offset = 0
        for index, shape in zip(sorted(parts), shapes, strict=True):
            extents = [f"{offset},{size}" if at == axis else "-" for at, size in enumerate(shape)]
            bindings[parts[index].name] = Binding(key, " ".join([*map(str, whole), ":".join(extents)]))
            offset += shape[axis]
    return bindings


def _by_object_name(graph: Graph, variables: Collection[Node], weights: Weights) -> dict[str, Binding]:
    """Keys of an object-based checkpoint, by the variable's name or its object's path, where only one key fits."""
    by_tail: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for key, name in weights.variable_names.items():
        if key in weights.entries and ".OPTIMIZER_SLOT" not in key:
            for known in (name, key.removesuffix(OBJECT_KEY_SUFFIX)):
                by_tail[known.rpartition("/")[2]].append((known, key))
    found = {}
    for node in variables:
        candidates = by_tail[node.name.rpartition("/")[2]]
        keys = {key for known, key in candidates if known == node.name} or {
            key for known, key in candidates if known.endswith("/" + node.name) or node.name.endswith("/" + known)
        }
        if len(keys) > 1:
            keys = {key for key in keys if weights.entries[key].shape == declared_shape(graph, node.name)}
        if len(keys) == 1:
            found[node.name] = keys.pop()
    claims = Counter(found.values())
    return {name: Binding(key) for name, key in found.items() if claims[key] == 1}


def part_slices(binding: Binding) -> tuple[slice, ...]:
    """The binding's part of the stored tensor, as a NumPy index."""
    if not binding.part:
        return ()
    try:
        extents = [extent.split(",") for extent in binding.part.split(" ")[-1].split(":")]
        return tuple(slice(None) if e == ["-"] else slice(int(e[0]), int(e[0]) + int(e[1])) for e in extents)
    except (ValueError, IndexError) as error:
        cause = f"The saver's slice {binding.part!r} of {binding.key!r} makes no sense: the graph is damaged."
        raise InputError(cause, "Copy it again.") from error


def bound_shape(weights: Weights, binding: Binding) -> tuple[int, ...]:
    whole = weights.entries[binding.key].shape
    parts = part_slices(binding)
    return tuple(len(range(size)[part]) for size, part in zip(whole, parts, strict=False)) if parts else whole


def read_bound(weights: Weights, binding: Binding) -> np.ndarray:
    value = weights.read(binding.key)
    return value[part_slices(binding)] if binding.part else value
