"""The vendor's commands for one model and target, as its manuals spell them. Paths start at the bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from export_sdk.bundle.layout import FROZEN, VENDOR
from export_sdk.errors import InputError
from export_sdk.graph.ir import with_port
from export_sdk.qualcomm import releases, widths
from export_sdk.qualcomm.chips import Chip
from export_sdk.qualcomm.releases import Release
from export_sdk.qualcomm.target import Target
from export_sdk.records import Endpoint

ANDROID, LINUX = "aarch64-android", "aarch64-oe-linux-gcc11.2"


@dataclass(frozen=True)
class Place:
    """The graph that the vendor's tools read, and the folder that they write into.

    The `tuned_model` takes the graph's place wherever its overrides are read too.
    """

    model: str = FROZEN
    folder: str = VENDOR
    tuned_model: str | None = None


@dataclass(frozen=True)
class Step:
    """One run of a vendor's tool, and the file that it makes. An `optional` one needs more than the SDK."""

    name: str
    argv: tuple[str, ...]
    product: str
    optional: bool = False


@dataclass(frozen=True)
class Chain:
    """The vendor's steps in order, the JSON files that they read, and what the user should know when running them.

    `platform` is the device's system, where the last step compiles for one.
    """

    steps: tuple[Step, ...]
    files: dict[str, Any]
    warnings: tuple[str, ...]
    platform: str | None = None

    @property
    def folders(self) -> list[str]:
        """Those that the converter writes into."""
        return list(dict.fromkeys(step.product.rpartition("/")[0] for step in self.steps if not step.optional))


_WHOLE = Place()


def vendor_chain(
    target: Target,
    inputs: Sequence[Endpoint],
    outputs: Sequence[Endpoint],
    calibration: str,
    overrides: str | None,
    place: Place = _WHOLE,
    has_fp16_layers: bool = False,
) -> Chain:
    """Convert; quantise, unless the precision is float; prepare, where the target is an HTP."""
    release, chip, quantized = target.release, target.chip, target.quantised
    converted, quantized_dlc, prepared_dlc = (
        f"{place.folder}/model{kind}.dlc" for kind in ("", "_quantized", "_prepared")
    )
    warnings = []
    if overrides and release < releases.OVERRIDES_AND_DTYPES:
        warnings.append(
            f"Release {releases.spelt(release)} cannot read {overrides}, so its quantiser chooses its own ranges."
        )
        overrides = None
    if overrides and place.tuned_model:
        place = replace(place, model=place.tuned_model)
    if quantized and target.converter == "snpe" and any(len(e.shape) == 4 and e.shape[0] != 1 for e in inputs):
        warnings.append("The manual asks for a batch of 1 when quantising. If that step fails, export with one.")
    if target.needs_fp16 and target.lacks_fp16:
        advice = "Export with --precision auto."
        warnings.append(f"{chip.part} has no fp16: this float model is for its CPU or GPU. {advice}")
    has_fp16_layers = has_fp16_layers and overrides is not None
    warnings += [*widths.width_warnings(target, has_fp16_layers), *_backend_warnings(target)]
    prepared = target.is_prepared_offline

    convert = _convert(target.converter, release, inputs, outputs, place)
    convert += ["--quantization_overrides", overrides] if overrides else []
    convert += [*widths.float_flags(target), *_backend_flags(target)]
    quantize = ["--input_list", calibration, *widths.integer_flags(target, has_fp16_layers)] if quantized else []
    if target.converter == "qnn":
        system = LINUX if chip.is_for_boards else ANDROID
        platform = None if prepared else system
        steps = [
            Step("convert", (*convert, *quantize), f"{place.folder}/model.cpp"),
            *_qnn_build(platform, place.folder),
        ]
        return Chain(tuple(steps), _htp_settings(chip) if prepared else {}, tuple(warnings), platform)
    steps = [Step("convert", tuple(convert), converted)]
    if quantized:
        tool = "qairt-quantizer" if target.converter == "qairt" else "snpe-dlc-quantize"
        # qairt-quantizer honours the converter's overrides unasked.
        quantize += ["--override_params"] if overrides and target.converter == "snpe" else []
        argv = (tool, "--input_dlc", converted, *quantize, *_backend_flags(target), "--output_dlc", quantized_dlc)
        steps.append(Step("quantize", argv, quantized_dlc))
    if prepared:
        prepare = ["snpe-dlc-graph-prepare", "--input_dlc", steps[-1].product, "--output_dlc", prepared_dlc]
        # The tool may not know the name of a chip that is not listed here.
        by_hexagon = chip.described and release >= releases.LONG_FLAGS
        prepare += ["--htp_archs", f"v{chip.hexagon}"] if by_hexagon else ["--htp_socs", chip.part.lower()]
        # Unasked, the tool prepares the last layer's outputs alone.
        prepare += ["--set_output_tensors", ",".join(with_port(e.name) for e in outputs)] if len(outputs) > 1 else []
        steps.append(Step("prepare", tuple(prepare), prepared_dlc))
    return Chain(tuple(steps), {}, tuple(warnings))


def output_heading(target: Target, outputs: Sequence[Endpoint]) -> str:
    """The first line of an input list that makes snpe-net-run write every output, where there are several."""
    if len(outputs) < 2 or any(character.isspace() for output in outputs for character in output.name):
        return ""
    if target.first_generation:
        return "#" + " ".join(output.name for output in outputs)
    return "%" + " ".join(with_port(output.name) for output in outputs)


def _convert(
    converter: str, release: Release, inputs: Sequence[Endpoint], outputs: Sequence[Endpoint], place: Place
) -> list[str]:
    converted = f"{place.folder}/model.dlc"
    model, shape, output, result = "--input_network", "--input_dim", "--out_node", ["--output_path", converted]
    if converter == "qairt":
        tool, output = "qairt-converter", "--out_tensor_node"
        shape = "--desired_input_shape" if release < releases.SOURCE_MODEL_INPUT_SHAPE else "--source_model_input_shape"
    elif converter == "qnn":
        tool, result = "qnn-tensorflow-converter", ["--output_path", f"{place.folder}/model.cpp"]
    else:
        tool = "snpe-tensorflow-to-dlc"
        if release < releases.INPUT_NETWORK:
            model, result = "--graph", ["--dlc", converted]
        if releases.BATCH_IN_DIMS <= release < releases.NO_UNCONSUMED_FLAG:
            result.append("--allow_unconsumed_nodes")
    argv = [tool, model, place.model]
    for endpoint in inputs:
        argv += [shape, endpoint.name, _dims(endpoint, release)]
        if endpoint.dtype != "float32" and converter != "qairt" and release >= releases.OVERRIDES_AND_DTYPES:
            argv += ["--input_dtype", endpoint.name, endpoint.dtype]
    for endpoint in outputs:
        argv += [output, endpoint.name]
    return argv + result


def _dims(endpoint: Endpoint, release: Release) -> str:
    shape = endpoint.shape or (1,)
    if release < releases.BATCH_IN_DIMS and len(shape) > 1:
        if shape[0] == 1:
            shape = shape[1:]
        elif len(shape) != 3:
            cause = f"Releases before 1.16 have no batches, but the input {endpoint.name!r} is {list(shape)}."
            raise InputError(cause, "Export with a batch of 1, or for a later --sdk.")
    return ",".join(map(str, shape))


def _backend(target: Target) -> str:
    return "DSP" if target.on_dsp else target.runtime.upper()


def _backend_flags(target: Target) -> list[str]:
    can_be_told = target.converter == "qairt" and target.release >= releases.TARGET_BACKEND
    return ["--target_backend", _backend(target)] if can_be_told else []


def _backend_warnings(target: Target) -> list[str]:
    """The manual of 2.25 has no such flag, and which release brought it is not known."""
    may_have_flag = target.converter == "qairt" and releases.LONG_FLAGS < target.release < releases.TARGET_BACKEND
    if not may_have_flag or _backend(target) == "HTP":
        return []
    flag = f"--target_backend {_backend(target)}"
    return [f"QAIRT's tools may build for the HTP unasked. If their --help has the flag, add {flag} to them here."]


def _qnn_build(device: str | None, folder: str) -> list[Step]:
    """QNN's converter writes C++. It is compiled for the `device`, or else for this host and prepared for the HTP."""
    platform = device or "x86_64-linux-clang"
    library = f"{folder}/{platform}/libmodel.so"
    compile_it = ("qnn-model-lib-generator", "-c", f"{folder}/model.cpp", "-b", f"{folder}/model.bin", "-t", platform)
    steps = [Step("compile", (*compile_it, "-o", folder), library, optional=True)]
    if device is None:
        argv = ["qnn-context-binary-generator", "--backend", "libQnnHtp.so", "--model", library]
        argv += ["--config_file", f"{VENDOR}/backend.json", "--binary_file", "model_prepared", "--output_dir", folder]
        steps.append(Step("prepare", tuple(argv), f"{folder}/model_prepared.bin", optional=True))
    return steps


def _htp_settings(chip: Chip) -> dict[str, Any]:
    extensions = {"shared_library_path": "libQnnHtpNetRunExtensions.so", "config_file_path": f"{VENDOR}/htp.json"}
    return {
        f"{VENDOR}/backend.json": {"backend_extensions": extensions},
        f"{VENDOR}/htp.json": {"devices": [{"soc_model": chip.soc_model, "dsp_arch": f"v{chip.hexagon}"}]},
    }
