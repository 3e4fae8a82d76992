"""A model of one convolution whose answer NumPy knows, for asking what a host or a chip can do at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from export_sdk.bundle import layout
from export_sdk.graph.inference import InferenceGraph, TensorType
from export_sdk.graph.ir import Graph, constant, make_node, placeholder
from export_sdk.qualcomm.chips import Chip
from export_sdk.qualcomm.native.hexagon import start_worker
from export_sdk.records import Endpoint
from export_sdk.system.scratch import scratch_folder

SECONDS = 120.0
SHAPE = (1, 4, 4, 8)
WEIGHTS = np.sin(np.arange(64, dtype=np.float32)).reshape(1, 1, 8, 8)


def model() -> InferenceGraph:
    layer = make_node("y", "Conv2D", ["x", "w"], T=WEIGHTS.dtype, strides=[1, 1, 1, 1], padding="SAME")
    graph = Graph([placeholder("x", "float32", SHAPE), constant("w", WEIGHTS), layer])
    x, y = (Endpoint(name, name, SHAPE, "float32") for name in "xy")
    return InferenceGraph(graph, (x,), (y,), dict.fromkeys("xy", TensorType("float32", SHAPE)))


@contextmanager
def lowered() -> Iterator[Path]:
    from export_sdk.lowering.lower import write_onnx

    with scratch_folder() as folder:
        write_onnx(model(), folder / layout.FLOAT_ONNX)
        yield folder / layout.FLOAT_ONNX


def dlc_bytes(chip: Chip) -> int:
    """The size of its DLC. Raises what the writer does."""
    from export_sdk.qualcomm.native.dlc import write_dlc

    with lowered() as graph, start_worker(SECONDS) as worker:
        dlc = graph.with_name(layout.DLC)
        write_dlc(worker, graph, dlc, chip.soc_model)
        return dlc.stat().st_size
