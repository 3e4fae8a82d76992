"""Says where the source itself gives NaN or infinity, and what would help."""

from dataclasses import replace

from export_sdk.feeds.contents import find_contents
from export_sdk.feeds.load import load_samples
from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.options.config import SampleOptions
from export_sdk.parity.nonfinite import NAN, Origin, faulty_samples, find_origin
from export_sdk.pipeline.frozen import Frozen
from export_sdk.records import Finding
from export_sdk.runners.base import Runner
from export_sdk.runners.tensorflow import GraphRunError, TensorFlowRunner

# Most logarithms and roots take these.
_POSITIVE = (0.01, 1.0)


def with_source_fault(frozen: Frozen, config: SampleOptions) -> tuple[Frozen, list[Finding]]:
    """Looked for in model.pb, whose nodes have the source's names and values, and lie in no function."""
    model, samples = frozen.examiner.model, frozen.examiner.samples
    faulty = faulty_samples(frozen.examiner.expected) if frozen.hop.status == "failed" else {}
    if not faulty:
        return frozen, []
    index, output = next(iter(faulty.items()))
    with TensorFlowRunner(model.graph) as runner:
        origin = find_origin(model.graph, runner, samples[index], output)
        range_helps = samples.random and _takes_positive_data(runner, model, config)
    message = f"The source model itself gives NaN or infinity for {len(faulty)} of {len(samples)} samples"
    message += f": {origin}." if origin else "."
    fix = _fix_for_constant(origin) or _fix_for_samples(samples, list(faulty), range_helps)
    evidence = f"TensorFlow's values for {samples.origins[index]!r}"
    finding = Finding("warning", origin.node if origin else output, message, fix, evidence)
    hop = replace(frozen.hop, reason=f"{frozen.hop.reason}; {origin}") if origin else frozen.hop
    return replace(frozen, hop=hop), [finding]


def _takes_positive_data(runner: Runner, model: InferenceGraph, config: SampleOptions) -> bool:
    contents = find_contents(model.graph, model.inputs, model.types)
    samples = load_samples(replace(config, input_range=_POSITIVE), model.inputs, contents=contents)
    outputs = [output.name for output in model.outputs]
    try:
        return not faulty_samples(runner.run(feed, outputs) for feed in samples)
    except GraphRunError:
        return False


def _fix_for_constant(origin: Origin | None) -> str:
    if origin is None or origin.constant is None:
        return ""
    if origin.fault == NAN:
        return "No samples can mend that: export a checkpoint from before the training diverged."
    return "Put a large finite number in its place, such as -1e4 for a mask, or end before that node with --output."


def _fix_for_samples(samples: Samples, faulty: list[int], range_helps: bool) -> str:
    if samples.random:
        fix = "Random data may lie outside what the model takes: give real inputs with --samples."
        tried = "With --input-range {:g},{:g} the random ones give finite outputs.".format(*_POSITIVE)
        return f"{fix} {tried}" if range_helps else fix
    fix = "Check that the samples are scaled as in training (--scale, --mean, --std)"
    if len(faulty) < len(samples):
        return f"{fix}, or leave out those that the model does not take, such as {samples.origins[faulty[0]]!r}."
    return f"{fix}, or end before that node with --output."
