"""Exports each model, runs its deploy/run.py in a fresh environment on the emulator, and verifies the results.

    python scripts/check_app.py --resnet RESNET18_CKPT    the reference model, ResNet-18 and every public model
    python scripts/check_app.py reference cifar-ckpt      only these

The environment holds NumPy, ONNX Runtime, Qualcomm's plugin and what they depend on. The public models and the photos
are read from --shared. Exit status 1 if any model fails.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import export_sdk
from export_sdk.bundle import layout
from export_sdk.errors import ExportSdkError
from export_sdk.report import wording

ROOT = Path(__file__).resolve().parent.parent
IMAGENET = {"scale": 1 / 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
CAMERA = "tinymaix-vww-h5"
SLOW = "ffn-3d-ckpt"
Case = tuple[str, dict[str, Any]]


def bare_python(folder: Path) -> Path:
    venv.create(folder, with_pip=True)
    python = folder / "bin" / "python"
    pip = [python, "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "-c", ROOT / "constraints.txt", "numpy", "onnxruntime", "onnxruntime-qnn"], check=True)
    return python


def resnet_cases(checkpoint: Path, shared: Path, work: Path) -> Iterator[Case]:
    """Judged on every fourth photo, and calibrated on the others."""
    judged, calibration = work / "judged", work / "calibration"
    for index, photo in enumerate(sorted((shared / "data" / "photos").glob("*.jpg"))):
        folder = calibration if index % 4 else judged
        folder.mkdir(exist_ok=True)
        shutil.copy(photo, folder)
    options = {"model": checkpoint, "inputs": ["input:1,224,224,3"], "outputs": ["logits"], "samples": judged}
    yield "resnet18", options | IMAGENET
    yield "resnet18-w8a8", options | IMAGENET | {"precision": "w8a8", "soc": "QCS6490", "calibration": calibration}


def public_cases(models: Path, work: Path) -> Iterator[Case]:
    index = json.loads((models / "index.json").read_text("utf-8"))
    for model in sorted(index, key=lambda model: model["name"] == SLOW):
        if "refusal" in model:
            continue
        samples = work / f"{model['name']}.npz"
        with np.load(models / model["name"] / "expected.npz") as data:
            np.savez(samples, **{key.removeprefix("in:"): data[key] for key in data if key.startswith("in:")})
        inputs = [f"{spec['name']}:{','.join(map(str, spec['shape']))}" for spec in model["inputs"]]
        options = {"model": models / model["path"], "inputs": inputs, "outputs": model["outputs"], "samples": samples}
        flags = model.get("args", [])
        options |= {flag.removeprefix("--"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
        yield model["name"], options
        if model["name"] == CAMERA:
            pixels = {"samples": models.parent / "data" / "photos", "scale": 1 / 255, "fold_preprocessing": True}
            yield f"{CAMERA}-uint8", options | pixels | {"precision": "w8a8", "io": "native"}


def check(options: dict[str, Any], python: Path, folder: Path) -> tuple[bool, str]:
    exported = export_sdk.export(**options, dlc=True, out_dir=folder / "bundle")
    if exported.manifest.deploy is None:
        return False, wording.verdict(exported.manifest)
    script = exported.bundle / layout.APP_SCRIPT
    done = subprocess.run([python, "-I", script], cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        return False, f"exit {done.returncode}: {done.stderr.strip()[-300:]}"
    verified = export_sdk.verify(exported.bundle, results=folder / "device_results")
    [hop] = verified.parity
    if verified.status != "passed" or hop.status != "passed":
        return False, f"{verified.verdict} {hop.reason}"
    return True, f"{wording.worst_figures(hop)}; {wording.counted(hop.samples, 'sample')}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--resnet", type=Path, help="the ResNet-18 checkpoint that make_resnet.py writes")
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        cases: dict[str, dict[str, Any]] = {"reference": {"inputs": ["input0:6,6,3"], "outputs": ["add"]}}
        if (options.shared / "models").is_dir():
            cases.update(resnet_cases(options.resnet, options.shared, work) if options.resnet else ())
            cases.update(public_cases(options.shared / "models", work))
        elif options.names != ["reference"]:
            parser.error(f"{options.shared} does not hold the models: give --shared")
        if unknown := [name for name in options.names if name not in cases]:
            parser.error(f"no such model: {', '.join(unknown)}. There are: {', '.join(cases)}")
        python, names, right = bare_python(work / "venv"), options.names or list(cases), 0
        for name in names:
            with tempfile.TemporaryDirectory(dir=work) as folder:
                try:
                    passed, words = check(cases[name], python, Path(folder))
                except ExportSdkError as error:
                    passed, words = False, str(error)
            print(f"{name:26} {'passed' if passed else 'FAILED'}  {words}", flush=True)
            right += passed
    print(f"{right} of {len(names)} models passed")
    return int(right < len(names))


if __name__ == "__main__":
    sys.exit(main())
