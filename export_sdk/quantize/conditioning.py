"""Rewrites of the TensorFlow graph that suit it to integers. They come before lowering, so every route has them."""

from dataclasses import dataclass, field

from export_sdk.errors import BlockedError
from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.lowering.links import FAKE_QUANT
from export_sdk.lowering.lower import lower
from export_sdk.options.config import AccuracyOptions
from export_sdk.quantize.feature_scales import first_layers, with_scaled_features
from export_sdk.quantize.masks import masked_softmaxes, with_clamped_masks
from export_sdk.quantize.precedent import read_precedent
from export_sdk.quantize.record import LayerRecord
from export_sdk.quantize.refusal import lacks_samples
from export_sdk.quantize.split import Splitter, split_samples
from export_sdk.quantize.two_terms import written_twice
from export_sdk.records import Change, Finding


@dataclass
class Conditioned:
    """A graph that gives the same results as before, with what is to be said of it."""

    model: InferenceGraph
    changes: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def take(self, rewrite: tuple[InferenceGraph, Change] | None) -> None:
        if rewrite:
            self.model = rewrite[0]
            self.changes.append(rewrite[1])


def condition(
    model: InferenceGraph, samples: Samples, config: AccuracyOptions, splitter: Splitter | None
) -> Conditioned:
    """Only calibration samples are looked at. A model that was trained in integers keeps its ranges."""
    result = Conditioned(model)
    is_trained = any(node.op in FAKE_QUANT for node in model.graph)
    if not is_trained and not lacks_samples(config) and (masked_softmaxes(model) or first_layers(model)):
        calibration = (splitter() if splitter else split_samples(samples, model, config)).calibration
        if clamped := with_clamped_masks(model, calibration):
            result = Conditioned(clamped[0], [clamped[1]], clamped[2])
        result.take(with_scaled_features(result.model, calibration))
    if config.recipe and (precedent := read_precedent(config.recipe)).doubled:
        result.take(written_twice(result.model, precedent.in_two_terms(_layers(result.model))))
    return result


def _layers(model: InferenceGraph) -> list[LayerRecord]:
    """Empty for a model without an ONNX form, which its build reports."""
    # A float export imports this module too, and has no use for the quantiser.
    from export_sdk.quantize.loading import load_network
    from export_sdk.quantize.summary import bare_record

    try:
        network = load_network(lower(model), model)
    except BlockedError:
        return []
    return [bare_record(layer, model.graph, "w8a8") for layer in network.layers]
