"""Gives a layer twice the bits of weights on a chip that has only eight, by writing it as two layers.

    x @ w   becomes   x @ coarse + x @ (w - coarse)

`coarse` lies on the 8-bit grid, so it loses nothing, and the remainder gets a far finer grid of its own.
"""

import math
from collections.abc import Collection

import numpy as np

from export_sdk.bundle import layout
from export_sdk.errors import listed
from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph, TensorType
from export_sdk.graph.ir import Graph, Node, make_node
from export_sdk.parity.metrics import measure, problem
from export_sdk.quantize.encodings import Encoding
from export_sdk.quantize.record import TERM
from export_sdk.records import Change
from export_sdk.runners.tensorflow import TensorFlowRunner

# A layer's rounding counts if it alone leaves less than this above the mark, as a recurrent model repeats it.
_MARGIN_DB = 20.0
_MOST_SAMPLES = 8
_MOST_KERNELS = 64


def in_two_terms(model: InferenceGraph, samples: Samples, mark_db: float) -> tuple[InferenceGraph, Change] | None:
    """None if the rounding of no layer's weights comes near the mark."""
    layers = [node for node in model.graph if _has_plain_weights(model.graph, node)]
    coarse = {node.inputs[1]: _rounded(model.graph, node) for node in layers}
    if len(coarse) > _MOST_KERNELS:
        return None
    harms = _harm_db(model, samples, coarse)
    return written_twice(model, [node.name for node in layers if harms[node.inputs[1]] < mark_db + _MARGIN_DB])


def written_twice(model: InferenceGraph, layers: Collection[str]) -> tuple[InferenceGraph, Change] | None:
    """None if the model has none of these layers."""
    chosen = [node for node in model.graph if node.name in layers and _has_plain_weights(model.graph, node)]
    if not chosen:
        return None
    coarse = {node.inputs[1]: _rounded(model.graph, node) for node in chosen}
    graph, types, terms = model.graph.copy(), dict(model.types), dict[str, list[str]]()
    for node in chosen:
        data, kernel = node.inputs
        if kernel not in terms:
            pair = {"coarse": coarse[kernel], "remainder": graph[kernel].value - coarse[kernel]}
            terms[kernel] = [graph.add_constant(f"{kernel}/{role}", values) for role, values in pair.items()]
            types |= dict.fromkeys(terms[kernel], TensorType("float32", coarse[kernel].shape))
        named = (node.but(name=graph.free_name(f"{node.name}/{TERM}"), inputs=(data, term)) for term in terms[kernel])
        products = list(map(graph.put, named))
        types |= dict.fromkeys(products, types[node.name])
        graph.put(make_node(node.name, "AddV2", products, T=np.dtype("float32")))
    names = [node.name for node in chosen]
    description = (
        f"In model.onnx, {layout.QUANTISED_FROZEN} and the DLC, {listed(names, 4)} each run twice, the second time on "
        "what 8 bits leave of their weights."
    )
    return model.rewritten(graph, types), Change("two_terms", description, tuple(names))


def _has_plain_weights(graph: Graph, node: Node) -> bool:
    if node.op not in ("MatMul", "Conv2D") or graph.value(node.inputs[0]) is not None:
        return False
    weights = graph[node.inputs[1]].value
    return weights is not None and weights.dtype == np.float32 and bool(np.isfinite(weights).all())


def _rounded(graph: Graph, layer: Node) -> np.ndarray:
    weights = np.asarray(graph[layer.inputs[1]].value)
    return Encoding.per_channel(weights, 0 if layer.attr("transpose_b") else weights.ndim - 1).snap(weights)


def _harm_db(model: InferenceGraph, samples: Samples, coarse: dict[str, np.ndarray]) -> dict[str, float]:
    """For each kernel, the worst SQNR of a float output if it alone is rounded."""
    outputs = [output.name for output in model.outputs if output.dtype == "float32"]
    harms = dict.fromkeys(coarse, math.inf)
    spread = np.linspace(0, len(samples) - 1, min(len(samples), _MOST_SAMPLES)).astype(int)
    with TensorFlowRunner(model.graph) as runner:
        for feed in samples.subset(spread.tolist()):
            exact = runner.run(feed, outputs)
            for kernel, values in coarse.items():
                pairs = ((exact[name], result) for name, result in runner.run(feed | {kernel: values}, outputs).items())
                harms[kernel] = min([harms[kernel], *(measure(*pair).sqnr_db for pair in pairs if not problem(*pair))])
    return harms
