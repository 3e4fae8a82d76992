"""The names of a bundle's files. This module imports nothing, so any part may use it."""

MANIFEST = "manifest.json"
LOG = "export.log"
REPORT = "report.html"
CHECKPOINT = "checkpoint"

FROZEN = "model.pb"
INFO = "model.pb.info"
FLOAT_ONNX = "model.onnx"
QUANTISED_ONNX = "model.quant.onnx"
OVERRIDES = "quantization_overrides.json"
DLC = "model.dlc"
FAILED_DLC = "failed.dlc"
DLCS = (DLC, FAILED_DLC)

DEPLOY = "deploy"
DEPLOYED_MODEL = f"{DEPLOY}/model.onnx"

SAMPLES = "samples"
INPUT_LIST = "input_list.txt"
EXPECTED = "expected"
CALIBRATION = "calibration"
CALIBRATION_LIST = "calibration_list.txt"

CONVERT_SCRIPT = "convert.sh"
DEVICE_SCRIPT = "run_on_device.sh"
# What the scripts and `verify --results` add later: a folder in the bundle, and two files among a device's results.
VENDOR = "vendor"
DEVICE_HASH = "model.sha256"
DEVICE_REPORT = "device_report.html"
