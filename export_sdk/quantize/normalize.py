"""Brings a float ONNX graph into the form that the rest of the quantiser relies on.

Afterwards transposes are cancelled, every value has its type, every float constant has one reader, and each Conv,
ConvTranspose and Gemm with constant weights has a bias. A Gemm's weights are [outputs, inputs].
"""

from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass, ShapeInferencePass

from export_sdk.lowering.fusions.prelu import fuse_prelu
from export_sdk.quantize.folding import fold_into_layers
from export_sdk.quantize.fused import split_hard_swish
from export_sdk.quantize.ids import cast_ids_first
from export_sdk.quantize.optimizer import link_through_layouts, optimize
from export_sdk.quantize.rewrites import (
    TRAINED,
    hoist_activations,
    merge_into_trained_clips,
    replace_fake_quantization,
    rewrite_nodes,
)
from export_sdk.records import Arrays

_prune = RemoveUnusedNodesPass()
_infer_types = ShapeInferencePass(check_type=False, strict_mode=False)


def normalize(lowered: ir.Model, samples: Iterable[Arrays] = ()) -> ir.Model:
    """A new model, with the links of the lowered one. The samples only tell ids from quantities."""
    model = lowered.clone()
    replace_fake_quantization(model.graph)
    split_hard_swish(model.graph)
    _prune(model)
    model = optimize(model)
    _infer_types(model)
    cast_ids_first(model.graph, samples)
    fuse_prelu(model.graph)
    rewrite_nodes(model.graph)
    _prune(model)
    hoist_activations(model.graph)
    if any(TRAINED in node.meta for node in model.graph):
        _infer_types(model)
        fold_into_layers(model.graph)
        hoist_activations(model.graph)
        merge_into_trained_clips(model.graph)
        _prune(model)
    link_through_layouts(model.graph)
    _infer_types(model)
    return model
