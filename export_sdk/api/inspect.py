"""`inspect`: what is in a model. V2 checkpoints, frozen graphs and SavedModels are read without TensorFlow."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from export_sdk.bundle import layout
from export_sdk.errors import InputError
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph
from export_sdk.inspection.converted import Converted, read_converted
from export_sdk.inspection.patterns import name_filter
from export_sdk.inspection.records import GraphNode, Likely, LikelyTensor, Parameters, TrainingSwitch
from export_sdk.inspection.structure import write_structure, write_tensorboard_log
from export_sdk.inspection.values import TensorValues, describe_values
from export_sdk.inspection.weights import Variable, WeightIndex
from export_sdk.options.config import ExportConfig
from export_sdk.options.values import optional_path
from export_sdk.pipeline.opening import settled
from export_sdk.records import Decision
from export_sdk.sources.load import load_model
from export_sdk.sources.model import Model
from export_sdk.sources.tflite.origin import left_ops
from export_sdk.system import chatter
from export_sdk.system.hashing import sha256
from export_sdk.system.memory import memory_explained
from export_sdk.system.saving import PathLike, write_npz

if TYPE_CHECKING:
    from export_sdk.bundle.manifest import Manifest

# The files that stand for their whole bundle.
_DESCRIBED = (layout.MANIFEST, layout.DEPLOYED_MODEL, *layout.DLCS)


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """A description of a model. `ops` counts nodes, most first; `export_arguments` follow `export` in a command."""

    path: Path | None
    format: str
    tensorflow_version: str | None
    graph_version: int | None
    size_bytes: int
    parameters: Parameters
    inputs: tuple[LikelyTensor, ...]
    outputs: tuple[LikelyTensor, ...]
    switches: tuple[TrainingSwitch, ...]
    ops: Mapping[str, int]
    export_arguments: tuple[str, ...]
    notes: tuple[str, ...]
    variables: tuple[Variable, ...]
    nodes: tuple[GraphNode, ...]
    values: tuple[TensorValues, ...]
    manifest: "Manifest | None"
    decisions: tuple[Decision, ...] = ()


@memory_explained()
def inspect(
    model: Any,
    *,
    nodes: bool = False,
    match: str | None = None,
    values: str | Sequence[str] = (),
    dump: PathLike | None = None,
    tensorboard: PathLike | None = None,
    structure: PathLike | None = None,
    endpoints: bool = True,
    **options: Any,
) -> Inspection:
    """Describe a source model or a bundle, and write the files that are asked for.

    `match` narrows `variables`, `nodes` and the dump. `endpoints=False` skips the search for inputs, outputs and
    switches. `options` are those of `export` for the source.
    """
    config, live = settled(model, None, options)
    fits = name_filter(match)
    dump_file, log_folder = optional_path(dump, "--dump"), optional_path(tensorboard, "--tensorboard")
    structure_file = optional_path(structure, "--structure")
    with chatter.captured():
        bundle, manifest = _bundle(config.model)
        if not bundle and config.model and (converted := read_converted(config.model)):
            if nodes or values or dump or tensorboard or structure:
                raise InputError(f"{config.model} is compiled, and shows no nodes or weights.", "Inspect its bundle.")
            return _of_converted(config.model, converted)
        source = load_model(replace(config, model=bundle / layout.FROZEN) if bundle else config, live)
        graph = source.require_graph() if nodes or log_folder or structure_file else source.graph or Graph()
        weights = WeightIndex(source)
        variables = tuple(variable for variable in weights.variables if fits(variable.name))
        shown = tuple(describe_values(name, weights.read(name)) for name in _value_names(values, weights))
        likely = _likely(source, config, manifest) if endpoints and graph else Likely()
        protected = (*source.files, *([bundle / layout.MANIFEST] if bundle else []))
        if dump_file:
            write_npz(dump_file, ((variable.name, weights.read(variable.name)) for variable in variables), protected)
        if structure_file:
            write_structure(graph, structure_file, protected)
        if log_folder:
            write_tensorboard_log(graph, log_folder)
    missing_flags, missing_notes = _what_is_missing(source)
    return Inspection(
        path=bundle or source.path,
        format="bundle" if bundle else source.kind,
        tensorflow_version=source.tensorflow_version,
        graph_version=None if source.tflite else graph.producer or None,
        size_bytes=sum(file.stat().st_size for file in source.files),
        parameters=_parameters(weights.variables),
        inputs=likely.inputs,
        outputs=likely.outputs,
        switches=likely.switches,
        ops=dict(Counter(node.op for node in graph).most_common()),
        export_arguments=(*(missing_flags or _source_arguments(source, config)), *likely.flags),
        notes=(*source.notes, *missing_notes, *likely.notes),
        variables=variables,
        nodes=tuple(
            GraphNode(node.name, node.op, (*node.inputs, *(f"^{name}" for name in node.controls)), node.device)
            for node in (graph if nodes else ())
            if fits(node.name)
        ),
        values=shown,
        manifest=manifest,
        decisions=manifest.decisions if manifest else likely.decisions,
    )


def _of_converted(path: Path, converted: Converted) -> Inspection:
    return Inspection(
        path=path,
        format=converted.format,
        tensorflow_version=None,
        graph_version=None,
        size_bytes=sum(file.stat().st_size for file in converted.files),
        parameters=Parameters(0, 0, 0, 0),
        inputs=converted.inputs,
        outputs=converted.outputs,
        switches=(),
        ops={},
        export_arguments=(),
        notes=converted.notes,
        variables=(),
        nodes=(),
        values=(),
        manifest=None,
    )


def _parameters(variables: Sequence[Variable]) -> Parameters:
    counts: Counter[str] = Counter()
    for variable in variables:
        counts[variable.role] += variable.count
    return Parameters(counts["trainable"], counts["non-trainable"], counts["optimizer"], counts.total())


def _bundle(path: Path | None) -> "tuple[Path, Manifest] | tuple[None, None]":
    folder, part = layout.part_of(path, _DESCRIBED) if path else (None, "")
    if folder is None or not (folder / layout.MANIFEST).is_file():
        return None, None
    from export_sdk.bundle.manifest import is_bundle, read_manifest

    if not is_bundle(folder) and not (folder / layout.FROZEN).exists():
        return None, None
    manifest = read_manifest(folder)
    # Another file may have taken the name of the bundle's own.
    is_own = part in ("", layout.MANIFEST) or (
        (folder / part).is_file() and sha256(folder / part) == manifest.files.get(part)
    )
    return (folder, manifest) if is_own else (None, None)


def _likely(model: Model, config: ExportConfig, manifest: "Manifest | None") -> Likely:
    if manifest is None:
        from export_sdk.inspection.likely import find_likely

        return find_likely(model, config)
    inputs, outputs = (
        tuple(LikelyTensor(end.name, end.source, end.shape, end.dtype, "in the manifest") for end in side)
        for side in (manifest.inputs, manifest.outputs)
    )
    return Likely(inputs, outputs, tuple(TrainingSwitch(name, pin, "pinned") for name, pin in manifest.pins.items()))


def _value_names(asked: str | Sequence[str], weights: WeightIndex) -> list[str]:
    names = []
    for text in [asked] if isinstance(asked, str) else asked:
        fits = name_filter(text) if "*" in text or "?" in text else lambda name: False
        names += [variable.name for variable in weights.variables if fits(variable.name)] or [text]
    return list(dict.fromkeys(names))


def _source_arguments(model: Model, config: ExportConfig) -> list[str]:
    given = {name: getattr(config, name) for name in ("graph", "builder", "signature", "tag", "custom_objects")}
    flags = [word for name, value in given.items() if value for word in ("--" + name.replace("_", "-"), str(value))]
    if config.trust_code:
        flags.append("--trust-code")
    return [str(model.path or "MODEL"), *flags]


def _what_is_missing(model: Model) -> tuple[list[str], list[str]]:
    """For half a model: the arguments that stand for the whole, and a note."""
    if model.graph is None:
        note = "There is no .meta file, so no graph: an export needs --graph or --builder."
        return [str(model.path), "--builder", "FILE.py:FUNCTION", "--input", "NAME:DIMS"], [note]
    if model.weights is None and any(node.op in ops.VARIABLES for node in model.graph):
        note = "The graph is not frozen: its variables have no values, so an export needs their checkpoint."
        return ["CHECKPOINT", "--graph", str(model.path)], [note]
    if model.tflite and (left := left_ops(model.graph)):
        return [], [f"These ops have no TensorFlow form here, so an export must be cut before or after them: {left}."]
    return [], []
