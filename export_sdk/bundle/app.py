"""What an app gets beside the precompiled model: a Python runner, a C header, a C++ program and the steps."""

import json
import math
import pprint
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from export_sdk.bundle import c_source, layout
from export_sdk.bundle.manifest import Manifest
from export_sdk.bundle.samples import input_file_names, output_stems
from export_sdk.bundle.templating import render
from export_sdk.errors import InternalError
from export_sdk.feeds.contract import frame_of
from export_sdk.records import Deployment, DeviceTensor, Endpoint, Shape
from export_sdk.runners.converting import quantised
from export_sdk.system.hashing import sha256
from export_sdk.system.text import safe

_PACKAGES = ("onnxruntime", "onnxruntime-qnn")
_MOST_CHANNELS = 4
_LINE_LENGTH = 118


def write_app(folder: Path, manifest: Manifest, deployment: Deployment) -> None:
    """Each file holds all that it needs of the manifest, so that a copy of the folder works without the bundle."""
    inputs, outputs = input_file_names(manifest.inputs), output_stems(manifest.outputs)
    files = {_name(path): folder / path for path in (deployment.model, *deployment.binaries)}
    model = {
        "chip": deployment.soc,
        "soc_model": deployment.soc_model,
        "least_runtime": dict(deployment.least_runtime),
        "files": list(files),
        "sha256": [sha256(path) for path in files.values()],
        "host_ops": _host_ops(folder / deployment.model),
        "samples": manifest.samples.count,
        "inputs": [_tensor(one, inputs[one.name], manifest.preprocessing.get(one.name)) for one in manifest.inputs],
        "outputs": [_tensor(one, outputs[one.name], None) for one in manifest.outputs],
        "state": _write_state(folder, manifest),
    }
    facts = {
        "model": model,
        "crc32": [zlib.crc32(path.read_bytes()) for path in files.values()],
        "name": _name,
        "hexagon": deployment.hexagon,
        "requirements": [f"{package}>={deployment.least_runtime[package]}" for package in _PACKAGES],
        "input_names": list(inputs),
        "output_names": list(outputs),
        "max_rank": max(1, *(len(one.shape) for one in (*manifest.inputs, *manifest.outputs))),
        "types": {dtype: number for dtype, (number, _) in c_source.TYPES.items()},
        "cpp_types": {dtype: spelt for dtype, (_, spelt) in c_source.TYPES.items()},
    }
    filters: dict[str, Any] = {
        "python": _python,
        "shown": lambda name: safe(json.dumps(name, ensure_ascii=False)),
        "c_string": c_source.c_string,
        "c_identifiers": c_source.c_identifiers,
        "c_list": c_source.c_list,
        "by_channel": _by_channel,
        "elements": _elements,
    }
    for name in (layout.APP_SCRIPT, layout.APP_HEADER, layout.APP_MAIN, layout.APP_README):
        render(folder / name, facts, filters)


def _name(path: str) -> str:
    return PurePosixPath(path).name


def _host_ops(model: Path) -> int:
    import onnx

    graph = onnx.ModelProto.FromString(model.read_bytes()).graph
    return sum(node.op_type != "EPContext" for node in graph.node)


def _device(endpoint: Endpoint) -> DeviceTensor:
    if endpoint.device is None:
        raise InternalError(f"The endpoint {endpoint.name!r} of a precompiled model has no device tensor.")
    return endpoint.device


def _tensor(endpoint: Endpoint, file: str, preprocessing: Mapping[str, Any] | None) -> dict[str, Any]:
    frame = frame_of(endpoint.shape)
    # Arrays of pixels have no recorded layout, but the mean and std need their channel axis too.
    steps = {"layout": frame.layout if frame else "as stored", **preprocessing} if preprocessing else {}
    return {
        "name": endpoint.name,
        "shape": list(endpoint.shape),
        "dtype": endpoint.dtype,
        "device": asdict(_device(endpoint)),
        "file": file,
        "preprocessing": steps,
    }


def _write_state(folder: Path, manifest: Manifest) -> list[dict[str, str]]:
    """Each initial value becomes the very bytes that its input takes."""
    devices = {endpoint.name: _device(endpoint) for endpoint in manifest.inputs}
    pairs = []
    for index, pair in enumerate(manifest.state):
        values, device = np.load(folder / pair.initial), devices[pair.input]
        values = values if device.scale is None else quantised(values, device)
        path = layout.APP_STATE.format(index=index)
        (folder / path).write_bytes(values.astype(device.dtype).tobytes())
        pairs.append({"input": pair.input, "output": pair.output, "initial": _name(path)})
    return pairs


def _python(value: object, column: int) -> str:
    """A literal that starts at this column."""
    return pprint.pformat(value, width=_LINE_LENGTH - column, sort_dicts=False).replace("\n", "\n" + " " * column)


def _by_channel(values: Sequence[float], neutral: float) -> list[float]:
    each = list(values) * _MOST_CHANNELS if len(values) == 1 else [*values, *[neutral] * _MOST_CHANNELS]
    return [float(value) for value in each[:_MOST_CHANNELS]]


def _elements(shape: Shape) -> int:
    return math.prod(size or 0 for size in shape)
