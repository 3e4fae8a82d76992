"""The form in which a Clip that stands alone reaches the HTP.

Qualcomm's plugin drops a Clip as soon as one of its bounds lies at or beyond an end of its output's range, and has the
layer before write that range. The other bound is then lost, and so is what the earlier range cut off.
"""

import numpy as np
import onnx_ir as ir

from export_sdk.lowering.onnx_graph import become, constant_for, name_of
from export_sdk.quantize.encodings import Encoding
from export_sdk.quantize.network import Layer, Network


def keep_clipping(network: Network, layer: Layer, node: ir.Node, grid: Encoding) -> dict[str, Encoding]:
    """Rewrites the layer's `node` in a copy of the graph. Returns the grids of the constants that need one."""
    spans = [layer.bounds]
    for name in layer.inputs:
        spans.append(network.producer[name].bounds)
        spans += [network.trained[name].range] if name in network.trained else []
    low, high = max(span[0] for span in spans), min(span[1] for span in spans)
    half_step = float(grid.step) / 2
    cuts_below, cuts_above = low > grid.range[0] + half_step, high < grid.range[1] - half_step
    if low > high or not (cuts_below or cuts_above):
        return {}
    source = node.inputs[0]
    if cuts_below and cuts_above:
        bounds = constant_for(node, "least", np.float32(low)), constant_for(node, "most", np.float32(high))
        become(node, "Clip", [source, *bounds])
        return {}
    if cuts_below and low == 0:
        become(node, "Relu", [source])
        return {}
    number = low if cuts_below else high
    bound = constant_for(node, "bound", np.array([number], np.float32))
    become(node, "Max" if cuts_below else "Min", [source, bound])
    return {name_of(bound): Encoding.covering(number, number, grid.bits)}
