"""One form for every kind of source."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from export_sdk.errors import InputError
from export_sdk.graph.ir import Graph
from export_sdk.sources.weights import Weights


@dataclass(frozen=True)
class Binding:
    """Where a variable's value is stored. `part` is TensorFlow's spec of a slice, such as "10 4 0,5:-"."""

    key: str
    part: str = ""


@dataclass(frozen=True)
class Signature:
    """The endpoints that the source declares, as tensors by key. `keyed` makes the keys their names."""

    reason: str
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    keyed: bool


@dataclass(frozen=True)
class Model:
    """`graph` is flat, and None for a checkpoint alone; `original` still has its functions, where it had any.

    `bindings` and `trainable` go by variable node; `trainable` is None where the source does not say. `aliases` gives
    the tensor for other names that a user may type, such as Keras layers.
    """

    kind: str
    path: Path | None
    graph: Graph | None
    weights: Weights | None = None
    bindings: Mapping[str, Binding] = field(default_factory=dict)
    trainable: frozenset[str] | None = None
    signature: Signature | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    original: Graph | None = None
    files: tuple[Path, ...] = ()
    tensorflow_version: str | None = None
    notes: tuple[str, ...] = ()

    def require_graph(self) -> Graph:
        if self.graph is None:
            raise InputError(
                f"{self.path} holds weights but no graph: there is no .meta file beside it.",
                "Give the graph with --graph graph.pbtxt, or build it from code with --builder MODULE:FUNCTION.",
            )
        return self.graph

    def sha256(self) -> str | None:
        """The hash of the file, or of the hashes of several files; None for a model in memory."""
        digests = []
        for path in self.files:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        if len(digests) <= 1:
            return next(iter(digests), None)
        return hashlib.sha256("".join(digests).encode()).hexdigest()
