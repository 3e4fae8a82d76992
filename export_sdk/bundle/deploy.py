"""deploy/: the precompiled model, and what an app needs beside it."""

from collections.abc import Mapping
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.qualcomm.chips import Chip
from export_sdk.qualcomm.native.precompiled import Precompiled
from export_sdk.records import Deployment

_RUNTIME = ("onnxruntime", "onnxruntime-qnn", "qairt")


def move_in(precompiled: Precompiled, folder: Path, chip: Chip, versions: Mapping[str, str]) -> Deployment:
    (folder / layout.DEPLOY).mkdir()
    for name, path in precompiled.files.items():
        path.rename(folder / name)
    model, *binaries = precompiled.files
    runtime = {library: versions[library] for library in _RUNTIME if library in versions}
    return Deployment(model, tuple(binaries), chip.part, chip.soc_model, chip.hexagon, runtime)
