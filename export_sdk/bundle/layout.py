"""The names of a bundle's files. This module imports nothing of ours, so any part may use it."""

from collections.abc import Collection
from pathlib import Path

MANIFEST = "manifest.json"
LOG = "export.log"
REPORT = "report.html"
CHECKPOINT = "checkpoint"

FROZEN = "model.pb"
INFO = "model.pb.info"
FLOAT_ONNX = "model.onnx"
QUANTISED_ONNX = "model.quant.onnx"
QUANTISED_FROZEN = "model.quant.pb"
OVERRIDES = "quantization_overrides.json"
FOR_CONVERTER = (QUANTISED_FROZEN, OVERRIDES)
DLC = "model.dlc"
FAILED_DLC = "failed.dlc"
DLCS = (DLC, FAILED_DLC)

DEPLOY = "deploy"
DEPLOYED_MODEL = f"{DEPLOY}/model.onnx"
APP_SCRIPT = f"{DEPLOY}/run.py"
APP_HEADER = f"{DEPLOY}/model_io.h"
APP_MAIN = f"{DEPLOY}/main.cpp"
APP_README = f"{DEPLOY}/README.md"
APP_STATE = DEPLOY + "/state_{index}.raw"

# The folder of a part of a split model, whose files have the names of a whole model's.
PART = "parts/{number}/"

SAMPLES = "samples"
INITIAL_STATE = "state/initial_{index}.npy"
INPUT_LIST = "input_list.txt"
EXPECTED = "expected"
CALIBRATION = "calibration"
CALIBRATION_LIST = "calibration_list.txt"

CONVERT_SCRIPT = "convert.sh"
DEVICE_SCRIPT = "run_on_device.sh"
# What the scripts and `verify --results` add later: a folder in the bundle, and the files among a device's results.
VENDOR = "vendor"
DEVICE_HASH = "model.sha256"
DEVICE_RUN = "run.json"
DEVICE_REPORT = "device_report.html"

# What a batch writes beside its bundles. Each bundle has a stamp next to its folder.
INDEX = "index.html"
BATCH_JUNIT = "junit.xml"
STAMP = ".{bundle}.stamp"


def part_of(path: Path, parts: Collection[str]) -> tuple[Path, str]:
    """The folder in which `path` would be one of these files of a bundle, and which. deploy/ stands for its model."""
    folder = path.parent if path.name == Path(DEPLOYED_MODEL).name else path
    if folder.name == DEPLOY and not (folder / MANIFEST).exists():
        return folder.parent, DEPLOYED_MODEL
    return (path.parent, path.name) if path.name in parts else (path, "")
