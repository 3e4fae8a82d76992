"""The fusions, in order.

Each goes by what the ops compute, and changes the last of them in place, so the result keeps its TensorFlow name, its
readers and its link. The steps before it vanish, unless something else reads them.
"""

from collections.abc import Mapping

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from export_sdk.errors import listed
from export_sdk.lowering.fusions.clamps import fuse_clamps
from export_sdk.lowering.fusions.l2_norm import fuse_l2_norm
from export_sdk.lowering.fusions.layer_norm import fuse_layer_norm
from export_sdk.lowering.fusions.prelu import fuse_prelu
from export_sdk.lowering.links import FUSED, source_node
from export_sdk.lowering.onnx_graph import name_of
from export_sdk.records import Change

# Layer norm is first, since the others could take single steps out of it.
_FUSIONS = (fuse_layer_norm, fuse_l2_norm, fuse_prelu, fuse_clamps)


def fuse(model: ir.Model) -> None:
    for fusion in _FUSIONS:
        fusion(model.graph)
        RemoveUnusedNodesPass()(model)


def fused_layers(model: ir.Model) -> dict[str, str]:
    """The op that each fused layer has become, by the TensorFlow node that ends the layer."""
    return {source_node(name_of(node)): node.meta[FUSED] for node in model.graph if FUSED in node.meta}


def fusion_changes(fused: Mapping[str, str]) -> list[Change]:
    changes = []
    for op in dict.fromkeys(fused.values()):
        names = [name for name in fused if fused[name] == op]
        description = f"In model.onnx, one {op} does the work of the ops that end in {listed(names, 4)}."
        changes.append(Change("fusion", description, tuple(names)))
    return changes
