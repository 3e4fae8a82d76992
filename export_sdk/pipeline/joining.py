"""Makes one file, or one record, of what each NPU part has."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import Path

import onnx_ir as ir

from export_sdk.bundle import layout
from export_sdk.graph.inference import InferenceGraph
from export_sdk.lowering.compose import compose
from export_sdk.lowering.cost import weight_bytes
from export_sdk.lowering.onnx_graph import attribute, to_bytes
from export_sdk.qualcomm.native.precompiled import Precompiled
from export_sdk.quantize.record import QuantizationRecord, mac_share
from export_sdk.records import Cost, MemoryTraffic
from export_sdk.runners.onnx import read_onnx
from export_sdk.system.scratch import fresh_path

_BINARY = "ep_cache_context"


def join_graphs(model: InferenceGraph, host: ir.Model, graphs: Sequence[Path], path: Path) -> Path:
    return _write(model, [host, *(ir.from_proto(read_onnx(graph)) for graph in graphs)], path)


def _write(model: InferenceGraph, pieces: Sequence[ir.Model], path: Path) -> Path:
    path.write_bytes(to_bytes(compose(pieces, model.inputs, model.outputs)))
    return path


def join_precompiled(
    model: InferenceGraph, host: ir.Model, parts: Mapping[int, Precompiled], workspace: Path
) -> Precompiled:
    """`parts` go by their numbers, which keep the names of their binaries apart."""
    path = fresh_path(workspace, Path(layout.DEPLOYED_MODEL).name)
    pieces, binaries = [host], []
    for number, part in parts.items():
        names = {binary.name: f"part_{number}_{binary.name}" for binary in part.binaries}
        binaries += [Path(shutil.copy(binary, path.with_name(names[binary.name]))) for binary in part.binaries]
        pieces.append(ir.from_proto(read_onnx(part.model)))
        for node in pieces[-1].graph:
            if binary := attribute(node, _BINARY):
                node.attributes[_BINARY] = ir.AttrString(_BINARY, names[Path(binary).name])
    return Precompiled(_write(model, pieces, path), tuple(binaries))


def join_costs(costs: Sequence[Cost], host: ir.Model, macs: int) -> Cost:
    weights = weight_bytes(host) + sum(cost.weight_bytes for cost in costs)
    ops = sum((Counter(cost.ops_by_type) for cost in costs), Counter[str]())
    counts = [astuple(cost.memory_traffic) for cost in costs if cost.memory_traffic]
    traffic = MemoryTraffic(*map(sum, zip(*counts, strict=True))) if len(counts) == len(costs) else None
    return Cost(macs, weights, ops.total() or None, dict(ops.most_common()), traffic)


def join_quantization(records: Sequence[QuantizationRecord]) -> QuantizationRecord:
    """A sample counts as judged only if it calibrated no part."""
    samples = min((record["samples"] for record in records), key=lambda used: len(used["judged"]))
    layers = [layer for record in records for layer in record["layers"]]
    searches = [record["search"] for record in records if record["search"]]
    return {
        "precision": records[0]["precision"],
        "samples": samples,
        "methods": [method for record in records for method in record["methods"]],
        "layers": layers,
        "mac_share": mac_share(layers),
        "search": {
            "met": all(search["met"] for search in searches),
            "timed_out": any(search["timed_out"] for search in searches),
            "steps": [step for search in searches for step in search["steps"]],
            "obstacles": [name for search in searches for name in search["obstacles"]],
        }
        if searches
        else None,
        "rescaled": [name for record in records for name in record["rescaled"]],
        "overrides_sqnr_db": min(record["overrides_sqnr_db"] for record in records),
        "seconds": round(sum(record["seconds"] for record in records), 1),
    }
