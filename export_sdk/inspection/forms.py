"""The forms of a model that `run` and `compare` take, behind one interface."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from export_sdk.bundle import layout
from export_sdk.bundle.manifest import Manifest, altered_files, is_bundle, read_manifest
from export_sdk.bundle.samples import read_samples
from export_sdk.errors import InputError, listed, suggestion
from export_sdk.feeds.calls import with_states
from export_sdk.feeds.contents import find_contents
from export_sdk.feeds.load import load_samples
from export_sdk.feeds.samples import Samples
from export_sdk.graph import ops
from export_sdk.graph.ir import Graph, placeholder, tensor_name, without_port_zero
from export_sdk.graph.safety import refuse_unsafe
from export_sdk.options.config import ExportConfig
from export_sdk.options.specs import parse_tensor
from export_sdk.parity.verdict import FLOAT_MARK, QUANTISED_MARK, Mark, float_mark, target_mark, with_recorded_noise
from export_sdk.pipeline.device_hop import safe_runner
from export_sdk.pipeline.shipped import shipped_runner
from export_sdk.qualcomm.native.hexagon import HexagonRunner
from export_sdk.qualcomm.target import resolve_target
from export_sdk.records import Endpoint, Slice, Task
from export_sdk.runners.base import Runner
from export_sdk.runners.onnx import OnnxRunner, tensor_names
from export_sdk.runners.whole_or_cut import WholeOrCutRunner
from export_sdk.sources.graph_files import load_graph_file
from export_sdk.sources.model import Model
from export_sdk.training import values
from export_sdk.training.given import input_shape
from export_sdk.training.naming import Names, SourceTensor, spec_to_paste
from export_sdk.training.reference import SourceGraph
from export_sdk.training.state_ends import untrain_with_state
from export_sdk.training.subgraph import Subgraph, find_subgraph

_TENSORFLOW = "TensorFlow's CPU kernels"
_INTERPRETER = "the TFLite interpreter"
_EMULATED = (layout.DEPLOYED_MODEL, *layout.DLCS)
_RUNNABLE = (layout.FROZEN, layout.FLOAT_ONNX, layout.QUANTISED_ONNX, *_EMULATED)


@dataclass(frozen=True)
class Form:
    """A model in a form that can run. `graph` names the tensors; `tensors` are those that the runner has, if not all.

    `rescaled` tensors hold other values than in `graph` on purpose. A bundle's form has the options that it was
    `exported_with`, and its `renames` lead from the source's tensors to its own.
    """

    engine: str
    graph: Graph
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    open: Callable[[], Runner]
    samples: Callable[[ExportConfig], Samples]
    mark: Mark = FLOAT_MARK
    tensors: Collection[str] | None = None
    rescaled: Collection[str] = ()
    renames: Mapping[str, str] = field(default_factory=dict)
    slices: Mapping[str, tuple[Slice, ...]] = field(default_factory=dict)
    exported_with: ExportConfig | None = None
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    tasks: Mapping[str, Task] = field(default_factory=dict)
    state: Mapping[str, str] = field(default_factory=dict)

    def find(self, text: str, option: str) -> str:
        """The tensor of a bundle that a user means, by its own name or by the source's."""
        name, port = parse_tensor(text, option)
        wanted = tensor_name(name, port or 0)
        sources = {without_port_zero(end.source): end.name for end in (*self.inputs, *self.outputs)}
        sources |= {end.name: end.name for end in (*self.inputs, *self.outputs)}
        tensor = sources.get(wanted) or self.renames.get(wanted, wanted)
        if tensor in self.graph and (self.tensors is None or tensor in self.tensors):
            return tensor
        known = self.graph.nodes if self.tensors is None else self.tensors
        fix = suggestion(wanted, known, "`inspect BUNDLE --nodes` lists the names.")
        raise InputError(f"{option} {text!r} is not in this form of the bundle; it may have been folded away.", fix)


def source_form(model: Model, config: ExportConfig, may_train: bool = False) -> Form:
    """The model cut at its endpoints and not rewritten, so that its layers keep their names."""
    from export_sdk.pipeline.prepare import prepare_untrained
    from export_sdk.pipeline.stages import samples_for

    # With its functions inlined, every tensor can be fetched.
    subgraph = find_subgraph(replace(model, original=None), config)
    if may_train and (switches := subgraph.switched_to_training()):
        return _training_form(subgraph, switches, config)
    prepared = prepare_untrained(untrain_with_state(subgraph, config), config)
    chosen = [end for end in subgraph.endpoints.outputs.values() if end.reason]
    notes = [f"Chose the output {end.label!r}: {end.reason}." for end in chosen]
    notes += [f"Pinned {label!r} to {value.tolist()}." for label, value in prepared.pins.items() if value.size == 1]
    notes += [change.description for change in prepared.changes if change.alters_meaning]
    return Form(
        _INTERPRETER if prepared.interpreted else _TENSORFLOW,
        prepared.source.graph,
        prepared.clean.inputs,
        prepared.clean.outputs,
        prepared.reference,
        partial(samples_for, prepared),
        QUANTISED_MARK if prepared.is_quantised else FLOAT_MARK,
        slices=prepared.clean.slices,
        files=model.files,
        notes=(*prepared.notes, *notes),
        state=prepared.clean.state,
    )


def _training_form(subgraph: Subgraph, switches: Sequence[str], config: ExportConfig) -> Form:
    """The source's own training branch, without its update ops."""
    from export_sdk.runners.source import SourceRunner

    model, outputs = subgraph.names.model, subgraph.endpoints.outputs
    if dead := [outputs[name].label for name in subgraph.resolved.dead_outputs]:
        cause = f"{listed(dead)} lies on a branch that --const {listed(switches)} turns off."
        raise InputError(cause, "Fetch a tensor after the branches join.")
    graph, read = subgraph.as_stored()
    refuse_unsafe(graph)
    inputs = tuple(_training_input(subgraph.names, name, end) for name, end in read.items())
    for end in inputs:
        graph.put(placeholder(end.name, end.dtype, end.shape))
    weights = values.choose_weights(model, graph, values.stored_variables(graph, subgraph.pins), config.weights)
    notes = [f"Training mode, as --const sets {listed(switches)}: the source's own branch runs, without updates."]
    if any(ops.is_random(node.op) for node in graph):
        notes.append("It draws random numbers, so each run differs.")
    return Form(
        _TENSORFLOW,
        graph,
        inputs,
        tuple(Endpoint(name, end.label, (), end.dtype) for name, end in outputs.items()),
        partial(SourceRunner, SourceGraph(graph, subgraph.pins, model.weights, weights.bindings)),
        partial(load_samples, inputs=inputs, contents=find_contents(graph, inputs)),
        files=model.files,
        notes=tuple(notes),
    )


def _training_input(names: Names, name: str, end: SourceTensor) -> Endpoint:
    """A batch that training baked in stays, as its statistics are over all of it."""
    declared = names.shape(end.tensor)
    shape = input_shape(replace(end, dims=end.dims or declared), declared)
    if shape is None or None in shape:
        cause = f"The graph does not give every size of the input {end.label!r}."
        raise InputError(cause, f"Put the sizes in place of the capitals: --input {spec_to_paste(end.label, shape)}")
    return Endpoint(name, end.label, shape, end.dtype)


def bundle_part(path: Path | None) -> tuple[Path, str] | None:
    """The bundle that a path lies in, and the file of it that is meant."""
    if path is None:
        return None
    folder, part = layout.part_of(path, (layout.MANIFEST, *_RUNNABLE))
    return (folder, part if part in _RUNNABLE else layout.FROZEN) if is_bundle(folder) else None


def bundle_form(bundle: Path, part: str, soc: str | None, timeout: float) -> Form:
    """`soc` is the chip to emulate, by default the bundle's."""
    manifest = read_manifest(bundle)
    quantised = part == layout.QUANTISED_ONNX or (part in _EMULATED and layout.QUANTISED_ONNX in manifest.files)
    onnx = layout.QUANTISED_ONNX if quantised else layout.FLOAT_ONNX
    path = bundle / (layout.FROZEN if part == layout.FROZEN else onnx)
    if missing := [file.name for file in (path, bundle / layout.FROZEN) if not file.is_file()]:
        raise InputError(f"The bundle {bundle} has no {missing[0]}.", "Export it again, without --no-dlc.")
    graph = load_graph_file(bundle / layout.FROZEN).require_graph()
    if absent := [end.name for end in (*manifest.inputs, *manifest.outputs) if end.name not in graph]:
        cause = f"{bundle / layout.FROZEN} lacks {listed(absent)}, which its manifest lists."
        raise InputError(cause, "Export it again.")

    def samples(config: ExportConfig) -> Samples:
        drawn = ("samples", "seed", "input_range", "sample_count")
        own = all(getattr(config, name) == getattr(ExportConfig, name) for name in drawn)
        if own:
            return read_samples(bundle, manifest)[0]
        inputs = manifest.own_inputs
        given = load_samples(config, inputs, contents=find_contents(graph, inputs))
        if not manifest.state:
            return given
        first = read_samples(bundle, manifest)[0][0]
        with safe_runner(graph) as runner:
            return with_states(given, runner.run, manifest.carried, {name: first[name] for name in manifest.carried})

    # `compare` has no labels to measure accuracy with.
    unlabelled = replace(manifest.config, max_accuracy_drop=None)
    mark = float_mark(unlabelled)
    form = Form(
        _TENSORFLOW,
        graph,
        manifest.inputs,
        manifest.outputs,
        partial(safe_runner, graph),
        samples,
        (manifest.has_quantised_source and mark.for_quantised) or with_recorded_noise(mark, manifest.parity),
        renames=manifest.renames,
        slices=manifest.slices,
        tasks=manifest.tasks,
        state=manifest.carried,
        exported_with=manifest.config,
        files=tuple(bundle / name for name in (layout.MANIFEST, *manifest.files)),
    )
    if part == layout.FROZEN:
        return form
    form = replace(form, engine="ONNX Runtime's CPU", open=partial(OnnxRunner, path), tensors=set(tensor_names(path)))
    if quantised or part in _EMULATED:
        form = replace(form, mark=target_mark(unlabelled, quantised), rescaled=manifest.rescaled)
    return _emulated(form, bundle, manifest, part, path, soc, timeout) if part in _EMULATED else form


def _emulated(
    form: Form, bundle: Path, manifest: Manifest, part: str, graph: Path, soc: str | None, timeout: float
) -> Form:
    """`graph` is the file that the DLC and the precompiled model were made from."""
    names = [name for name in manifest.files if name in (graph.name, *_EMULATED) or name.endswith(".bin")]
    if altered := altered_files(bundle, replace(manifest, files={name: manifest.files[name] for name in names})):
        cause = f"{listed(altered)} changed after the export, so the emulator would not run the DLC's graph."
        raise InputError(cause, "Export the model again.")
    target = resolve_target(replace(manifest.config, soc=soc or manifest.config.soc))
    chip = target.chip
    if not chip.has_htp or target.lacks_fp16:
        cause = f"The {chip.part} has no {'fp16' if chip.has_htp else 'HTP'}, so it cannot run this bundle."
        raise InputError(cause, "Choose another --soc.")
    engine = f"the Hexagon emulator for the {chip.part}, which says nothing of a device's speed"
    open_graph = partial(HexagonRunner, graph, chip.soc_model, timeout)
    if layout.DEPLOYED_MODEL in manifest.files and chip.spec == manifest.config.soc:
        ends = ([end.name for end in side] for side in (form.inputs, form.outputs))
        runner = partial(WholeOrCutRunner, partial(shipped_runner, bundle, manifest, timeout), open_graph, *ends)
        note = f"The emulator runs {layout.DEPLOYED_MODEL}; for inner tensors, {graph.name}, which it is compiled from."
        return replace(form, engine=engine, open=runner, notes=(note,))
    if part == layout.DEPLOYED_MODEL:
        cause = f"The bundle {bundle} has no {part} for the {chip.part}."
        raise InputError(cause, f"Export it for that chip, or name its {layout.DLC} to emulate the graph there.")
    note = f"The emulator runs {graph.name}, the graph that the DLC is written from, not the DLC file."
    return replace(form, engine=engine, open=open_graph, notes=(note,))
