"""Gives a prepared model the endpoints that the app wants: its own names, and pixels for an image."""

from dataclasses import replace

from export_sdk.feeds.contract import channel_axis
from export_sdk.feeds.pixels import folded_for, image_inputs
from export_sdk.graph.preprocessing import with_preprocessing
from export_sdk.options.config import ExportConfig
from export_sdk.pipeline.prepare import Prepared
from export_sdk.pipeline.renaming import rename_endpoints
from export_sdk.records import Change


def with_interface(prepared: Prepared, config: ExportConfig) -> Prepared:
    prepared = rename_endpoints(prepared, config.rename)
    return _with_pixels(prepared, config) if config.fold_preprocessing else prepared


def _with_pixels(prepared: Prepared, config: ExportConfig) -> Prepared:
    """The reference keeps its graph: its runner preprocesses the pixels apart, so that a wrong fold shows."""
    clean, changes = prepared.clean, []
    for endpoint in image_inputs(config, clean.own_inputs):
        before = clean.graph
        clean = with_preprocessing(clean, endpoint, folded_for(config, endpoint), channel_axis(endpoint))
        added = tuple(node.name for node in clean.graph if node.name not in before and node.op != "Const")
        description = f"{endpoint.name!r} takes uint8 pixels: its colour order, scale, mean and std are in the graph."
        changes.append(Change("fold_preprocessing", description, added))
    return replace(
        prepared,
        clean=clean,
        source=replace(prepared.source, pixel_inputs=tuple(end for end in clean.inputs if end.folded)),
        changes=(*prepared.changes, *changes),
        notes=(*prepared.notes, *(change.description for change in changes)),
    )
