"""Has Qualcomm's writer make a DLC from an ONNX file."""

import errno
import json
import os
import shutil
import zipfile
from pathlib import Path

from export_sdk.lowering.links import source_node
from export_sdk.lowering.lower import NodesRefused
from export_sdk.qualcomm.native.client import Worker
from export_sdk.runners.worker_errors import WorkerError, WorkerRefusal
from export_sdk.system.scratch import scratch_folder

VALIDATOR = "Qualcomm's validator"


def qairt_version() -> str:
    """The release of Qualcomm's SDK inside the wheel. Loads no native library."""
    from onnxruntime_qnn.build_and_package_info import qnn_version

    return qnn_version


def write_dlc(worker: Worker, onnx_path: Path, dlc_path: Path, soc_model: int) -> None:
    """Write the whole graph or nothing. Raises NodesRefused, or a kind of WorkerError."""
    with scratch_folder(dlc_path.parent) as folder:
        try:
            worker.ask("write_dlc", path=str(onnx_path.absolute()), soc_model=soc_model, folder=str(folder.absolute()))
            written = list(folder.glob("*.dlc"))
            if len(written) != 1 or not zipfile.is_zipfile(written[0]):
                raise WorkerRefusal("Qualcomm's writer did not make one whole DLC.", "Its words are in the log.")
        except WorkerError as error:
            # The writer does not say when the disk is full.
            if shutil.disk_usage(folder).free < onnx_path.stat().st_size:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(dlc_path)) from error
            if isinstance(error, WorkerRefusal) and (reasons := _refusals(folder)):
                raise NodesRefused(reasons, VALIDATOR) from error
            raise
        # The writer's file is closed to other users, unlike the rest of the bundle.
        written[0].replace(dlc_path)
        shutil.copymode(onnx_path, dlc_path)


def _refusals(folder: Path) -> dict[str, str]:
    """The validator's reasons by TensorFlow node, from the trace that it leaves."""
    reasons: dict[str, str] = {}
    for trace in folder.glob("*.json"):
        for node in json.loads(trace.read_text("utf-8", "replace")).get("unsupported_nodes", ()):
            # Past the first sentence it only repeats the node's name.
            said = node["reason"].split(".")[0].replace(node["node_name"], node["op_type"]).strip()
            reasons.setdefault(source_node(node["node_name"]), f"the HTP does not take its {node['op_type']} ({said})")
    return reasons
