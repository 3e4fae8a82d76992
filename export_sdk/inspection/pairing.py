"""Opens two models at the same endpoints, and tells which of their inputs and outputs belong together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from export_sdk.errors import InputError, listed
from export_sdk.feeds.pixels import unfolded
from export_sdk.graph import ops
from export_sdk.graph.discovery.endpoints import find_outputs
from export_sdk.graph.ir import without_port_zero
from export_sdk.inspection.forms import Form, bundle_form, bundle_part, source_form
from export_sdk.options.config import ExportConfig, Unset
from export_sdk.options.specs import parse_const, parse_tensor
from export_sdk.records import Endpoint
from export_sdk.runners.converting import PixelRunner
from export_sdk.sources.load import load_model
from export_sdk.sources.locate import locate
from export_sdk.sources.model import Model
from export_sdk.training.naming import Names


@dataclass(frozen=True)
class Side:
    """One of the two models: a live one, or the path in `config`."""

    config: ExportConfig
    live: Any


def open_both(sides: Sequence[Side], soc: str | None) -> list[Form]:
    """A bundle, or else the first model whose endpoints can be told, leads; the other is cut at the same ones."""
    forms: dict[int, Form] = {}
    for index, side in enumerate(sides):
        if part := bundle_part(side.config.model):
            forms[index] = _with_outputs(bundle_form(*part, soc, side.config.emulator_timeout), side.config.outputs)
    leader = next(iter(forms.values()), None)
    models = {index: _load(side, leader) for index, side in enumerate(sides) if index not in forms}
    if not models and sides[0].config.inputs:
        raise InputError("A bundle's inputs are fixed.", "Leave out --input, or compare copies of the .pb files.")
    for text in sides[0].config.consts:
        if not any(_knows(Names(model), *parse_const(text)[:2]) for model in models.values()):
            raise InputError(f"--const {text!r} names a tensor of neither source model.", "See `inspect --nodes`.")
    errors = []
    for index, model in models.items():
        if not forms:
            try:
                forms[index] = source_form(model, _fitted(model, sides[index].config))
            except InputError as error:
                errors.append(error)
    if not forms:
        raise errors[0]
    leader = next(iter(forms.values()))
    for index, model in models.items():
        if index not in forms:
            forms[index] = _following(model, sides[index].config, leader)
    return [taking_pixels(forms[0], forms[1]), taking_pixels(forms[1], forms[0])]


def _with_outputs(form: Form, outputs: Sequence[str]) -> Form:
    own = {output.name: output for output in form.outputs}
    chosen = {form.find(text, "--output"): text for text in outputs}
    ends = tuple(own.get(tensor, Endpoint(tensor, text, (), "")) for tensor, text in chosen.items())
    return replace(form, outputs=ends or form.outputs)


def _spec(name: str, endpoint: Endpoint) -> str:
    port = "" if parse_tensor(name)[1] is not None else ":0"
    return f"{name}{port}:[{','.join(map(str, endpoint.shape))}]"


def _load(side: Side, leader: Form | None) -> Model:
    """Each model takes the options that its format has a use for."""
    config = side.config
    kind = locate(config.model).format if config.model else None
    if kind != "saved_model":
        config = replace(config, signature=None, tag=None)
    if kind != "checkpoint":
        is_keras_pair = kind == "keras" and config.graph and config.graph.suffix in (".json", ".h5", ".hdf5")
        config = replace(config, graph=config.graph if is_keras_pair else None, builder=None)
    if leader and leader.exported_with and leader.exported_with.stream:
        config = replace(config, stream=True)
    if config.builder and leader and not config.inputs:
        config = replace(
            config, inputs=tuple(f"{_spec(end.source, end)}:{unfolded(end).dtype}" for end in leader.inputs)
        )
    return load_model(config, side.live)


def _knows(names: Names, name: str, port: int | None) -> bool:
    try:
        names.find(name, port, "")
    except InputError:
        return False
    return True


def _fitted(model: Model, config: ExportConfig) -> ExportConfig:
    """A frozen graph has no moving averages, and may have lost the tensors that --const names."""
    names = Names(model)
    consts = tuple(text for text in config.consts if _knows(names, *parse_const(text)[:2]))
    return replace(config, consts=consts, weights=config.weights if model.weights else "raw")


def _is_default(name: str, value: object) -> bool:
    return isinstance(value, Unset) if name == "batch_norm" else value == getattr(ExportConfig, name)


def _following(model: Model, config: ExportConfig, leader: Form) -> Form:
    """The model at the leader's endpoints where it has their names, and otherwise at its own."""
    names = Names(model)

    def known(endpoint: Endpoint) -> str | None:
        return next((name for name in (endpoint.source, endpoint.name) if _knows(names, *parse_tensor(name))), None)

    def is_fed(endpoint: Endpoint) -> bool:
        name = known(endpoint)
        return bool(name and names.graph[names.find(*parse_tensor(name), "")[0]].op not in ops.VARIABLES | ops.ENTERS)

    if exported := leader.exported_with:
        chosen = {name: getattr(config, name) for name in ("consts", "weights", "batch_norm", "state", "stream")}
        defaults = [name for name, value in chosen.items() if _is_default(name, value)]
        config = replace(config, **{name: getattr(exported, name) for name in defaults})
    # The source has variables, or those of a loop, where the leader has these.
    pairs = [(end, leader.state[end.name]) for end in leader.inputs if end.name in leader.state]
    made = {name for end, output in pairs if not is_fed(end) for name in (end.name, output)}
    own_inputs = [end for end in leader.inputs if end.name not in made]
    inputs = tuple(_spec(name, end) for end in own_inputs if (name := known(end)))
    outputs = tuple(filter(None, (known(end) for end in leader.outputs if end.name not in made)))
    if len(inputs) < len(own_inputs):
        inputs = ()
    if exported and config.inputs:
        inputs = config.inputs
    form = source_form(model, _fitted(model, replace(config, inputs=inputs, outputs=outputs)))
    if config.outputs or model.kind != "frozen_graph":
        return form
    ends = [tensor for tensor in find_outputs(names.graph).chosen if tensor not in form.graph]
    notes = [f"{model.path} goes on to {listed(ends)}, which is not compared."] if ends else []
    return replace(form, notes=(*form.notes, *notes))


def paired(first: Sequence[Endpoint], second: Sequence[Endpoint]) -> dict[str, str]:
    """From the first's names to the second's: by name, then by a shape that only one of each has."""
    pairs: dict[str, str] = {}
    for key in (lambda end: without_port_zero(end.source), lambda end: end.name, lambda end: end.shape, lambda end: 0):
        ours = [end for end in first if end.name not in pairs]
        theirs = [end for end in second if end.name not in pairs.values()]
        for end in ours:
            alike = [[other.name for other in side if key(other) == key(end)] for side in (ours, theirs)]
            if len(alike[0]) == len(alike[1]) == 1:
                pairs[end.name] = alike[1][0]
    return pairs


def taking_pixels(form: Form, other: Form) -> Form:
    """The form with the preprocessing before it that the other has in its graph, so that both take the same samples."""
    pairs, theirs = paired(form.inputs, other.inputs), {end.name: end for end in other.inputs}
    lacking = {
        end.name: replace(end, dtype="uint8", folded=folded)
        for end in form.inputs
        if end.name in pairs and (folded := theirs[pairs[end.name]].folded) and folded.dtype == end.dtype
    }
    if not lacking:
        return form
    inputs = tuple(lacking.get(end.name, end) for end in form.inputs)
    note = f"One model takes pixels for {listed(list(lacking))}; the other gets them through the same preprocessing."
    return replace(
        form,
        inputs=inputs,
        open=lambda: PixelRunner(form.open(), list(lacking.values())),
        samples=lambda config: other.samples(config).renamed({its: ours for ours, its in pairs.items()}),
        notes=(*form.notes, note),
    )


def paired_inputs(first: Form, second: Form) -> dict[str, str]:
    pairs = paired(first.inputs, second.inputs)
    kinds = [{end.name: (end.shape, end.dtype) for end in form.inputs} for form in (first, second)]
    if {pairs.get(name): kind for name, kind in kinds[0].items()} != kinds[1]:
        taken = ["; ".join(f"{e.source!r} {list(e.shape)} {e.dtype}" for e in form.inputs) for form in (first, second)]
        cause = f"The inputs of the two models cannot be paired: A takes {taken[0]}, and B takes {taken[1]}."
        raise InputError(cause, "Name tensors that both have, with --input.")
    return pairs
