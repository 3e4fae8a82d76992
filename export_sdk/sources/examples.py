"""Signatures for a server, which take serialised tf.Example records and return strings, as those of Estimators do."""

from collections.abc import Iterator
from dataclasses import replace

from export_sdk.errors import listed
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, Node, tensor_name, with_port
from export_sdk.graph.shapes.declared import declared_dtype
from export_sdk.sources.model import Model

_PARSERS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")
# A sparse feature comes as its indices, its values and its shape.
_PORTS_OF_SPARSE = 3


def with_numeric_signature(model: Model, strings: list[str]) -> Model:
    """The signature starts after the parsing, and goes without the outputs that `strings` names."""
    graph, signature = model.require_graph(), model.signature
    assert signature
    notes, outputs = [], signature.outputs
    if strings and len(strings) < len(outputs):
        outputs = {key: tensor for key, tensor in outputs.items() if key not in strings}
        notes.append(f"Left out the signature's outputs that are strings: {listed(strings)}.")
    read = {tensor for node in graph for tensor in node.inputs}
    features: dict[str, str] = {}
    for parser in (node for node in graph if node.op in _PARSERS and node.inputs):
        if graph.origin(parser.inputs[0], ops.COPIES | ops.RESHAPES) in signature.inputs.values():
            for key, tensor in _dense_features(graph, parser):
                if tensor in read:
                    features[with_port(tensor) if key in features or key in signature.inputs else key] = tensor
    inputs = signature.inputs
    if features:
        needed = graph.upstream(outputs.values(), stop=set(features.values()), controls=False)
        kept = {key: t for key, t in inputs.items() if t in needed or declared_dtype(graph, t) != "string"}
        inputs = {**kept, **features}
        places = ", ".join(f"{key!r} is {with_port(tensor)}" for key, tensor in features.items())
        notes.append(f"The signature parses tf.Example records. Its features are the inputs instead: {places}.")
    return replace(model, signature=replace(signature, inputs=inputs, outputs=outputs), notes=(*model.notes, *notes))


def _dense_features(graph: Graph, parser: Node) -> Iterator[tuple[str, str]]:
    """The key and the tensor of each that holds numbers."""
    sparse, dtypes = len(parser.attr("sparse_types", [])), parser.attr("Tdense", [])
    if parser.op == "ParseSingleExample":
        keys = parser.attr("dense_keys", [])
    else:
        given = parser.inputs[3:4] if parser.op == "ParseExampleV2" else parser.inputs[2 + sparse :][: len(dtypes)]
        values = [value for value in map(graph.value, given) if value is not None and value.dtype == object]
        keys = [key.decode(errors="replace") for value in values for key in value.flat]
    for at, dtype in enumerate(dtypes):
        tensor = tensor_name(parser.name, _PORTS_OF_SPARSE * sparse + at)
        if dtype != "string":
            yield keys[at] if len(keys) == len(dtypes) else with_port(tensor), tensor
