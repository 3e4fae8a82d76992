"""Joins ONNX graphs into one, wherever one's output has the name of another's input."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from export_sdk.graph.ir import with_port
from export_sdk.lowering.builder import IR_VERSION
from export_sdk.lowering.onnx_graph import name_of, names
from export_sdk.records import Endpoint


def compose(pieces: Sequence[ir.Model], inputs: Sequence[Endpoint], outputs: Sequence[Endpoint]) -> ir.Model:
    """The pieces may feed each other in any order that has no cycle. Their other names change only if they clash."""
    edges = {name for piece in pieces for name in names([*piece.graph.inputs, *piece.graph.outputs])}
    values, steps = set(edges), set[str]()
    whole = onnx.GraphProto(name="model")
    declared: dict[str, onnx.ValueInfoProto] = {}
    for piece in map(ir.Model.clone, pieces):
        graph = piece.graph
        inner = [*graph.initializers.values(), *(value for node in graph.all_nodes() for value in node.outputs)]
        _rename_clashes((value for value in inner if value not in graph.outputs), values)
        _rename_clashes(graph.all_nodes(), steps)
        proto = ir.to_proto(graph)
        whole.node.extend(proto.node)
        whole.initializer.extend(proto.initializer)
        declared |= {value.name: value for value in (*proto.value_info, *proto.input, *proto.output)}
    for side, endpoints in ((whole.input, inputs), (whole.output, outputs)):
        for endpoint in dict.fromkeys(endpoints):
            side.append(declared.get(with_port(endpoint.name)) or _unread(endpoint))
    ends = {value.name for value in (*whole.input, *whole.output)}
    whole.value_info.extend(value for name, value in declared.items() if name not in ends)
    opsets = {domain: version for piece in pieces for domain, version in piece.opset_imports.items()}
    imports = [onnx.helper.make_opsetid(*opset) for opset in opsets.items()]
    model = ir.from_proto(onnx.helper.make_model(whole, opset_imports=imports, producer_name="export_sdk"))
    model.ir_version = max([IR_VERSION, *(piece.ir_version for piece in pieces)])
    model.graph.sort()
    return model


def _rename_clashes(items: Iterable[ir.Value | ir.Node], taken: set[str]) -> None:
    for item in items:
        while item.name and item.name in taken:
            item.name = f"{item.name}/again"
        taken.add(name_of(item))


def _unread(endpoint: Endpoint) -> onnx.ValueInfoProto:
    kind = ir.DataType.from_numpy(np.dtype(endpoint.dtype))
    return onnx.helper.make_tensor_value_info(with_port(endpoint.name), kind, endpoint.shape)
