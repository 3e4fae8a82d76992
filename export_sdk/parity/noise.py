"""Measures how far float32 rounding alone moves the source's outputs, by Monte Carlo arithmetic.

Each result of the source's arithmetic is moved at random by up to one unit in its last place. The layers after it
then round differently too, as they do in any right export that adds or folds in another order.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from export_sdk.graph import ops
from export_sdk.graph.inline import inline_functions
from export_sdk.graph.ir import Graph, Node, type_attr
from export_sdk.parity.examiner import Examiner
from export_sdk.parity.verdict import FLOAT_MARK, Noise, float_error, judge
from export_sdk.training.reference import SourceGraph

_DRAWS = 8
_OTHER_SAMPLES = 8
_LAST_PLACE = float(np.finfo(np.float32).eps)
_LAYERS = ops.LINEAR | ops.FUSED_BATCH_NORMS
_ARITHMETIC = ops.ADDS | ops.DIVISIONS | {"Sub", "Mul", "BiasAdd", "Mean", "Sum"}
# Arithmetic before these may be exact on purpose, as that on ids is.
_STEPS = frozenset({"Cast", "Floor", "Ceil", "Round", "Rint", "FloorDiv", "FloorMod", "Equal", "NotEqual"})


def source_noise(source: SourceGraph, examiner: Examiner, wanted: Collection[int]) -> Noise:
    """The largest error of each output and slice, over a few runs of the `wanted` samples and of some others."""
    from export_sdk.runners.source import SourceRunner

    model, samples, expected = examiner.model, examiner.samples, examiner.expected
    names = [output.name for output in model.outputs]
    repeated = sorted({*wanted, *range(min(len(samples), _OTHER_SAMPLES))}) * _DRAWS
    flat, _ = inline_functions(source.graph)
    graph = _jittered(flat, [endpoint.name for endpoint in model.inputs])
    with SourceRunner(replace(source, graph=graph)) as runner:
        actual = (runner.run(feed, names) for feed in samples.subset(repeated))
        hop = judge("noise", expected.subset(repeated), actual, FLOAT_MARK, slices=model.slices, tasks=examiner.tasks)
    return {(one.name, one.slice): error for one in hop.outputs if (error := float_error(one)) is not None}


def _jittered(graph: Graph, inputs: Collection[str]) -> Graph:
    varying = graph.downstream(inputs, ops.SHAPE_READERS)
    after_layers = graph.downstream(name for name in varying if graph[name].op in _LAYERS)
    steps = [name for name in varying - after_layers if graph[name].op in _STEPS]
    inexact = varying - graph.upstream(steps)
    nodes = [node for node in graph if node.name in inexact and node.op in _LAYERS | _ARITHMETIC]
    nodes = [node for node in nodes if node.attr("T") == "float32"]
    result, helpers = graph.copy(), Graph()
    moved = {node.name: _jitter(helpers, node, seed) for seed, node in enumerate(nodes, 1)}
    result.rewire(moved)
    return result.with_nodes([*result, *helpers])


def _jitter(graph: Graph, node: Node, seed: int) -> str:
    """x + x * uniform(-eps, eps)"""
    x, stem = node.name, f"{node.name}/rounding_noise"
    real, whole = type_attr("float32"), type_attr("int32")

    def number(value: float) -> str:
        return graph.add_constant(stem, np.float32(value), controls=(x,))

    shape = graph.add(stem, "Shape", [x], T=real, out_type=whole)
    drawn = graph.add(stem, "RandomUniform", [shape], T=whole, dtype=real, seed=seed, seed2=seed)
    centred = graph.add(stem, "Sub", [drawn, number(0.5)], T=real)
    relative = graph.add(stem, "Mul", [centred, number(2 * _LAST_PLACE)], T=real)
    return graph.add(stem, "AddV2", [x, graph.add(stem, "Mul", [x, relative], T=real)], T=real)
