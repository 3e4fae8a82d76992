"""Takes the conversions off the edges of a quantised graph, which then takes and gives its integers.

    x: float -> QuantizeLinear -> ... -> DequantizeLinear -> y: float   becomes   x: uint8 -> ... -> y: uint8

An edge that is no float, or that lies in fp16, stays as it is.
"""

from collections.abc import Collection
from pathlib import Path

import onnx_ir as ir

from export_sdk.lowering.onnx_graph import array_of, is_float, name_of, names, operand, to_bytes
from export_sdk.records import DeviceTensor
from export_sdk.runners.onnx import read_onnx


def write_native(quantised: Path, path: Path, kept: Collection[str] = ()) -> dict[str, DeviceTensor]:
    """Returns the edges that became integers, by their names in the file, which are those that they had.

    The edges in `kept` stay floats.
    """
    model = ir.from_proto(read_onnx(quantised))
    graph = model.graph
    found = [_native_input(graph, value) for value in list(graph.inputs) if is_float(value) and value.name not in kept]
    found += [_native_output(graph, position) for position, name in enumerate(names(graph.outputs)) if name not in kept]
    for name, value in list(graph.initializers.items()):
        if not value.uses() and not value.is_graph_output():
            del graph.initializers[name]
    path.write_bytes(to_bytes(model))
    return {device.name: device for device in found if device}


def encoding_of(node: ir.Node | None, op: str, name: str) -> DeviceTensor | None:
    """The tensor of this name as the integers that the node makes or reads, if it is such an `op`."""
    if node is None or node.op_type != op:
        return None
    scale, zero = array_of(operand(node, 1)), array_of(operand(node, 2))
    if scale is None or zero is None or scale.size != 1:
        return None
    return DeviceTensor(name, str(zero.dtype), float(scale.item()), int(zero.item()))


def _element_type(device: DeviceTensor) -> ir.TensorType:
    return ir.TensorType(ir.DataType[device.dtype.upper()])


def _native_input(graph: ir.Graph, value: ir.Value) -> DeviceTensor | None:
    readers = value.consumers()
    encodings = {encoding_of(reader, "QuantizeLinear", name_of(value)) for reader in readers}
    if len(encodings) != 1 or (device := encodings.pop()) is None:
        return None
    for reader in readers:
        reader.outputs[0].replace_all_uses_with(value)
    graph.remove(readers, safe=True)
    value.type = _element_type(device)
    return device


def _native_output(graph: ir.Graph, position: int) -> DeviceTensor | None:
    real = graph.outputs[position]
    last = real.producer()
    device = encoding_of(last, "DequantizeLinear", name_of(real))
    integers = last and last.inputs[0]
    # A constant, or the integers of another edge, cannot take this one's name.
    if not (last and device and integers and integers.producer()) or integers.is_graph_output():
        return None
    real.name, integers.name = f"{device.name}/real", device.name
    integers.type, integers.shape = _element_type(device), real.shape
    graph.outputs[position] = integers
    if not real.uses():
        graph.remove(last, safe=True)
    return device
