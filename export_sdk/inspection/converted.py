"""What a DLC or a precompiled model says of itself, when it lies outside its bundle."""

import json
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.graph.ir import without_port_zero
from export_sdk.inspection.records import LikelyTensor
from export_sdk.sources.locate import DLC_METADATA, is_dlc

_METADATA_BYTES = 2**20


@dataclass(frozen=True)
class Converted:
    """A file for the chip. `files` are it and the binaries that it needs."""

    format: str
    files: tuple[Path, ...]
    notes: tuple[str, ...]
    inputs: tuple[LikelyTensor, ...] = ()
    outputs: tuple[LikelyTensor, ...] = ()


def read_converted(path: Path) -> Converted | None:
    model = path / Path(layout.DEPLOYED_MODEL).name if path.is_dir() else path
    if model.is_file() and is_dlc(model):
        notes = (f"{_dlc_writer(model)} wrote it.", "Its bundle's manifest, or `snpe-dlc-info`, lists its tensors.")
        return Converted("dlc", (model,), notes)
    is_onnx = model.is_file() and model.suffix == ".onnx"
    return _precompiled(model) if is_onnx and any(model.parent.glob("*.bin")) else None


def _dlc_writer(path: Path) -> str:
    with suppress(zipfile.BadZipFile, LookupError, TypeError, ValueError), zipfile.ZipFile(path) as archive:
        history = [one for one in archive.infolist() if one.filename.startswith(f"{DLC_METADATA}.history")][-1]
        # Qualcomm's writer leaves the checksums at 0.
        del history.CRC
        with archive.open(history) as file:
            command = json.loads(file.read(_METADATA_BYTES))["dlcGenerationInfo"][0]["converterCommand"]
        return f"Release {command['converterVersion']} of Qualcomm's SDK"
    return "An unrecorded release of Qualcomm's SDK"


def _precompiled(path: Path) -> Converted | None:
    import onnx_ir as ir

    from export_sdk.qualcomm.chips import CHIPS
    from export_sdk.runners.onnx import read_onnx

    model = ir.from_proto(read_onnx(path))
    parts = [node.attributes for node in model.graph if node.op_type == "EPContext"]
    if not parts:
        return None
    # As in "v2:6:2.51.0:5.51.0:0:57:0:0", where 57 is the chip.
    compatibility = model.metadata_props.get("ep_compatibility_info.QNNExecutionProvider", "").split(":")
    chip = next((f"the {one.part}" for one in CHIPS if compatibility[5:6] == [str(one.soc_model)]), "an unknown chip")
    release = parts[0].get_string("ep_sdk_version", "unknown").removeprefix("v")
    notes = (f"It was compiled for {chip}, by release {release} of Qualcomm's SDK.",)

    def described(value: ir.Value) -> LikelyTensor:
        name, dtype = value.name or "", str(value.dtype.numpy()) if value.dtype else None
        shape = tuple(size if isinstance(size, int) else None for size in value.shape or ())
        return LikelyTensor(without_port_zero(name), name, shape, dtype, "in the file")

    inputs, outputs = (tuple(map(described, side)) for side in (model.graph.inputs, model.graph.outputs))
    return Converted("precompiled_model", (path, *path.parent.glob("*.bin")), notes, inputs, outputs)
