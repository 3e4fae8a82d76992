"""Rewrites of the TensorFlow graph that suit it to integers. They come before lowering, so every route has them."""

from dataclasses import dataclass, field

from export_sdk.feeds.samples import Samples
from export_sdk.graph.inference import InferenceGraph
from export_sdk.lowering.links import FAKE_QUANT
from export_sdk.options.config import AccuracyOptions
from export_sdk.quantize.feature_scales import first_layers, with_scaled_features
from export_sdk.quantize.masks import masked_softmaxes, with_clamped_masks
from export_sdk.quantize.refusal import lacks_samples
from export_sdk.quantize.split import Splitter, split_samples
from export_sdk.records import Change, Finding


@dataclass
class Conditioned:
    """A graph that gives the same results as before, with what is to be said of it."""

    model: InferenceGraph
    changes: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def condition(
    model: InferenceGraph, samples: Samples, config: AccuracyOptions, splitter: Splitter | None
) -> Conditioned:
    """Only calibration samples are looked at. A model that was trained in integers stays as it is."""
    result = Conditioned(model)
    is_trained = any(node.op in FAKE_QUANT for node in model.graph)
    if is_trained or lacks_samples(config) or not (masked_softmaxes(model) or first_layers(model)):
        return result
    calibration = (splitter() if splitter else split_samples(samples, model, config)).calibration
    if clamped := with_clamped_masks(model, calibration):
        result = Conditioned(clamped[0], [clamped[1]], clamped[2])
    if scaled := with_scaled_features(result.model, calibration):
        result = Conditioned(scaled[0], [*result.changes, scaled[1]], result.findings)
    return result
