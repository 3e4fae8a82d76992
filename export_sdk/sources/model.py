"""One form for every kind of source."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from export_sdk.errors import InputError
from export_sdk.graph.ir import Graph
from export_sdk.records import Change
from export_sdk.system.hashing import sha256

if TYPE_CHECKING:
    from export_sdk.sources.tflite.origin import TfliteOrigin


class Stored(NamedTuple):
    """The shape and type of a stored tensor."""

    shape: tuple[int, ...]
    dtype: str


class Weights(ABC):
    """Tensors by key. Listing them loads no values."""

    entries: Mapping[str, Stored]

    @abstractmethod
    def read(self, key: str) -> np.ndarray: ...

    @property
    def variable_names(self) -> Mapping[str, str]:
        """In an object-based checkpoint, the name that the variable under each key had."""
        return {}


class HeldWeights(Weights):
    """The weights of a model that is in memory."""

    def __init__(self, entries: Mapping[str, Stored], reader: Callable[[str], np.ndarray]) -> None:
        self.entries = entries
        self._reader = reader

    def read(self, key: str) -> np.ndarray:
        return np.asarray(self._reader(key))


@dataclass(frozen=True)
class Binding:
    """The place of a variable's stored value. `part` is TensorFlow's spec of a slice, such as "10 4 0,5:-"."""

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
    """A loaded source: its graph, its weights, and what it declares about them.

    `graph` is flat, and None for a checkpoint alone; `original` still has its functions, where it had any.
    `bindings` and `trainable` go by variable node; `trainable` is None where the source does not say. `aliases` gives
    the tensor for other names that a user may type, such as Keras layers. `collected` are the tensors that the author
    put into small collections, to find them again. `tflite` is the file that the graph was translated from.
    `changes` are those that loading made.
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
    collected: tuple[str, ...] = ()
    tflite: "TfliteOrigin | None" = None
    changes: tuple[Change, ...] = ()

    @property
    def is_built_for_inference(self) -> bool:
        """Whether it is an inference function or a builder's graph, which is made anew from code for the export."""
        return bool(self.signature and self.signature.keyed)

    @property
    def is_inference_function(self) -> bool:
        """Whether it is a Keras model or a TF2 function, which its author wrote to be called as it is.

        A builder is not: it may be the training code, with batch statistics and their updates.
        """
        return self.is_built_for_inference and self.kind != "builder"

    def require_graph(self) -> Graph:
        if self.graph is None:
            fix = "Give the graph with --graph graph.pbtxt, or build it from code with --builder MODULE:FUNCTION."
            raise InputError(f"{self.path} holds weights but no graph: there is no .meta file beside it.", fix)
        return self.graph

    def sha256(self) -> str | None:
        """None for a model in memory."""
        return sha256(*self.files) if self.files else None
