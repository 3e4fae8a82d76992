"""The source model cut down to what its outputs need: the reference that parity judges against."""

from collections.abc import Mapping
from dataclasses import dataclass

from export_sdk.graph.ir import Graph
from export_sdk.graph.shapes.batch import BakedBatch
from export_sdk.records import Arrays
from export_sdk.sources.model import Binding
from export_sdk.sources.weights import Weights


@dataclass(frozen=True)
class Source:
    """Its endpoints have their names in model.pb. It keeps its variables, and its switches are placeholders.

    `fed` gives the switches' values, also of those that are variables. `shares_statistics` says that samples
    influence each other on purpose (`--batch-norm batch`).
    """

    graph: Graph
    fed: Arrays
    weights: Weights | None
    bindings: Mapping[str, Binding]
    batch: BakedBatch | None = None
    shares_statistics: bool = False
