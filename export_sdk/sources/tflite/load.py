"""A .tflite file as a Model."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.attr_value_pb2 import AttrValue

from export_sdk.errors import InputError, listed, suggestion
from export_sdk.graph.inline import inline_functions
from export_sdk.graph.ir import Graph, placeholder
from export_sdk.graph.protos import PRODUCER_OF_1_15
from export_sdk.graph.tensors import is_numeric, shape_to_proto
from export_sdk.sources.model import Binding, HeldWeights, Model, Signature, Stored
from export_sdk.sources.tflite import file
from export_sdk.sources.tflite.grids import to_integers, to_real
from export_sdk.sources.tflite.origin import Place, TfliteOrigin
from export_sdk.sources.tflite.scope import Scope, Shared, Unsupported, node_name
from export_sdk.sources.tflite.translate import translate
from export_sdk.sources.tflite.variables import Variables
from export_sdk.sources.tflite.writer import Tensor, Writer

_DEFAULT_SIGNATURE = "serving_default"


def load_tflite(path: Path, signature: str | None) -> Model:
    content = file.read_content(path)
    with file.blaming(path):
        parsed = file.parse(content)
        chosen = _signature(path, parsed, signature)
        entry = chosen.subgraphIndex if chosen else 0
        writer = Writer({})
        variables = Variables(writer)
        shared = Shared(parsed, _written_variables(parsed, entry), translate)
        scope = Scope(shared, entry, writer, variables)
        inputs, outputs = _translate_entry(scope, variables)
        graph = _finished(scope, inputs, outputs)
        inner = {index: name for index, name in scope.names.items() if index in scope.values and name in graph}
        places = {name: Place(index, scope.grid(index)) for index, name in inner.items()}
        places |= {name: Place(index) for ends in (inputs, outputs) for index, name in ends.items()}
        nodes = inner | outputs | inputs
        aliases = {file.text(scope.subgraph.tensors[index].name): name for index, name in nodes.items()}
        if chosen:
            aliases |= {file.text(end.name): outputs[end.tensorIndex] for end in chosen.outputs or ()}
            aliases |= {file.text(end.name): inputs[end.tensorIndex] for end in chosen.inputs or ()}
        notes = tuple(_scale_notes(scope, inputs | outputs))
    entries = {name: Stored(value.shape, value.dtype.name) for name, value in variables.initial.items()}
    return Model(
        "tflite",
        path,
        graph,
        HeldWeights(entries, variables.initial.__getitem__),
        bindings={name: Binding(name) for name in entries},
        trainable=frozenset(),
        signature=Signature(
            "the file's own interface", _by_label(scope, inputs), _by_label(scope, outputs), keyed=True
        ),
        aliases=aliases,
        files=(path,),
        notes=notes,
        tflite=TfliteOrigin(path, content, entry, places, frozenset(shared.arithmetic)),
    )


def _signature(path: Path, parsed: Any, wanted: str | None) -> Any:
    """None for a file without signatures, whose first subgraph is the model."""
    known = {file.text(one.signatureKey): one for one in parsed.signatureDefs or ()}
    if wanted is None and len(known) < 2:
        return next(iter(known.values()), None)
    if (wanted or _DEFAULT_SIGNATURE) in known:
        return known[wanted or _DEFAULT_SIGNATURE]
    if not known:
        raise InputError(f"{path} has no signatures.", "Leave out --signature.")
    fix = f"Choose one of {listed(list(known))} with --signature."
    if wanted is None:
        raise InputError(f"{path} has several signatures.", fix)
    raise InputError(f"{path} has no signature {wanted!r}.", suggestion(wanted, known, fix))


def _written_variables(parsed: Any, entry: int) -> set[str | None]:
    """None stands for whatever a loop or a branch writes."""
    written: set[str | None] = set()
    for index in {entry, *file.called_subgraphs(parsed, entry)}:
        subgraph = parsed.subgraphs[index]
        names = file.variable_names(parsed, subgraph) if index == entry else {}
        assigns = (one for one in subgraph.operators if file.op_name(parsed, one) == "ASSIGN_VARIABLE")
        written |= {names.get(assign.inputs[0]) for assign in assigns}
    return written


def _translate_entry(scope: Scope, variables: Variables) -> tuple[dict[int, str], dict[int, str]]:
    """The nodes of the inputs and of the outputs, which have the file's types, by their tensor's index."""
    w, subgraph = scope.writer, scope.subgraph
    if not subgraph.outputs or file.ABSENT in (*subgraph.inputs, *subgraph.outputs):
        raise ValueError("it has no valid inputs and outputs")
    inputs, outputs = (
        {index: w.reserve(node_name(subgraph.tensors[index])) for index in dict.fromkeys(side)}
        for side in (subgraph.inputs, subgraph.outputs)
    )
    for index, name in inputs.items():
        w.scope, grid, dtype = name, scope.grid(index), scope.stored_dtype(index)
        dtype = dtype if is_numeric(dtype) or dtype == "string" else "variant"
        given = Tensor(w.graph.put(placeholder(name, dtype, file.open_shape(subgraph.tensors[index]))), dtype)
        scope.values[index] = w.kept(to_real(w, given, grid) if grid else given)
    made = {index for operator in subgraph.operators for index in operator.outputs}
    scope.names |= {index: w.reserve(f"{name}/value") for index, name in outputs.items() if index in made}
    translate(scope)
    writes = variables.store()
    for index, name in outputs.items():
        w.scope, grid = name, scope.grid(index)
        try:
            value = scope.tensor(index)
        except Unsupported as reason:
            raise ValueError(f"an output is a constant {reason}") from reason
        w.named(w.kept(to_integers(w, value, grid) if grid else value), name)
        w.graph.put(w.graph[name].but(controls=writes))
    return inputs, outputs


def _finished(scope: Scope, inputs: Mapping[int, str], outputs: Mapping[int, str]) -> Graph:
    """Flat, with the shapes that the file declares. Those of a custom op's results are often missing."""
    needed = scope.writer.graph.pruned([*inputs.values(), *outputs.values()])
    # In an early version, a placeholder cannot be a scalar.
    graph = Graph(needed, scope.writer.functions, PRODUCER_OF_1_15)
    for index, name in (*scope.names.items(), *outputs.items()):
        if name in graph and (shape := file.open_shape(scope.subgraph.tensors[index])):
            graph.put(graph[name].with_attrs(_output_shapes=AttrValue(list={"shape": [shape_to_proto(shape)]})))
    return inline_functions(graph)[0]


def _scale_notes(scope: Scope, ends: Mapping[int, str]) -> Iterator[str]:
    for index, name in ends.items():
        if grid := scope.grid(index):
            yield f"The file's {name!r} is {grid.dtype}, with scale {grid.scale:.9g} and zero point {grid.zero_point}."


def _by_label(scope: Scope, ends: Mapping[int, str]) -> dict[str, str]:
    """An endpoint goes by its tensor's name, unless that is empty or not its own."""
    labels = [file.text(scope.subgraph.tensors[index].name) for index in ends]
    pairs = zip(labels, ends.values(), strict=True)
    return {label if label and labels.count(label) == 1 else name: name for label, name in pairs}
