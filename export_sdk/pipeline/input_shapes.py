"""Gives each input its static shape, and the graph the batch of those shapes."""

from collections.abc import Mapping
from contextlib import suppress

from export_sdk.errors import InputError, listed
from export_sdk.graph.inference import BakedBatch
from export_sdk.graph.ir import Graph, placeholder
from export_sdk.graph.passes.order import Cleaner
from export_sdk.graph.shapes.kernels import ShapeError
from export_sdk.options.config import GraphOptions
from export_sdk.records import Shape
from export_sdk.training.given import input_shape
from export_sdk.training.naming import command_to_paste, spec_to_paste
from export_sdk.training.subgraph import Subgraph


class InputShapes:
    """The shapes of a subgraph's inputs: those that the source declares, and the `wanted` ones of the export."""

    def __init__(self, subgraph: Subgraph, options: GraphOptions) -> None:
        self._inputs, self._outputs = subgraph.inputs, subgraph.outputs
        self._declared = {name: subgraph.declared_shape(end) for name, end in self._inputs.items()}
        shapes = {name: input_shape(end, self._declared[name]) for name, end in self._inputs.items()}
        if unknown := [self._inputs[name].label for name, shape in shapes.items() if shape is None or None in shape]:
            specs = [
                spec_to_paste(end.label, shapes[name] if end.dims else self._declared[name])
                for name, end in subgraph.own_inputs.items()
            ]
            outputs = [end.label for end in subgraph.endpoints.outputs.values() if not end.is_state]
            command = command_to_paste(options, specs, outputs)
            cause = f"The graph does not give every size of the input {listed(unknown)}."
            raise InputError(cause, f"Put the sizes in place of the capitals: {command}")
        self.wanted = {name: shape or () for name, shape in shapes.items()}
        # A vector as long as another input's batch, such as sequence lengths, has one number for each sample.
        batches = {old[:1]: self.wanted[name][:1] for name, old in self._declared.items() if old and len(old) > 1}
        for name, shape in self.wanted.items():
            if self._inputs[name].dims is None:
                self.wanted[name] = batches.get(shape, shape)

    @property
    def batch(self) -> int:
        """The first size of the input of the highest rank."""
        shape = max((shape for name, shape in self.wanted.items() if not self._inputs[name].is_state), key=len)
        return shape[0] if shape and shape[0] else 1

    @property
    def guessed(self) -> list[str]:
        """The inputs whose first size became 1 though the user did not say so."""
        return [name for name in self._changed() if not self._is_given(name)]

    @property
    def given_otherwise(self) -> list[str]:
        """The inputs to which the user gave a first size that the source does not declare."""
        return [name for name in self._changed() if self._is_given(name)]

    @property
    def kept(self) -> list[str]:
        """The inputs that have several rows though the user did not say so."""
        return [name for name in self.with_batch(self.batch) if self.batch > 1 and not self._is_given(name)]

    def with_batch(self, size: int) -> list[str]:
        """The inputs whose first axis is the one that the export takes for the batch."""
        changed = [name for name in self._changed() if self.wanted[name][0] == size]
        return changed or [name for name, shape in self.wanted.items() if shape[:1] == (size,)]

    def restore(self, frozen: Graph, size: int) -> tuple[Cleaner, BakedBatch | None]:
        """Take back the guess that the first axis is a batch."""
        self.wanted |= {name: (size, *self.wanted[name][1:]) for name in self.guessed}
        return self._fix_batch(frozen)

    def _changed(self) -> list[str]:
        declared = {name: shape for name, shape in self._declared.items() if shape}
        return [name for name, shape in declared.items() if self.wanted[name][0] != shape[0]]

    def _is_given(self, name: str) -> bool:
        dims = self._inputs[name].dims
        return dims is not None and dims[:1] != (None,)

    def with_open_batch(self, graph: Graph) -> Graph:
        """So that a sample can be run beside others."""
        return self._put(graph, {name: (None, *shape[1:]) if shape else () for name, shape in self.wanted.items()})

    def make_static(self, frozen: Graph) -> tuple[Cleaner, BakedBatch | None]:
        """A first axis that was only guessed to be a batch, and cannot become 1, gets its size back in `wanted`."""
        if guessed := [name for name in self._resized() if not self._is_given(name)]:
            with suppress(ShapeError):
                if not self._strays():
                    return self._fix_batch(frozen)
            self.wanted |= {name: (self._declared_batch(name), *self.wanted[name][1:]) for name in guessed}
        return self._fix_batch(frozen)

    def _fix_batch(self, frozen: Graph) -> tuple[Cleaner, BakedBatch | None]:
        if strays := listed(self._strays()):
            cause = f"The first size of {strays} contradicts the graph, and is not the batch of the other inputs."
            raise InputError(cause, "Give each --input its whole shape.")
        cleaner = Cleaner(self._put(frozen, self.wanted), self._outputs)
        return cleaner, cleaner.fix_batch(*self._batching())

    def _batching(self) -> tuple[int, list[str], int | None]:
        """The wanted batch, the inputs that have it, and their batch in the source."""
        resized, baked, batch = self._resized(), None, self.batch
        if resized:
            baked, batch = self._declared_batch(resized[0]), self.wanted[resized[0]][0] or 1
        fitting = [name for name, shape in self.wanted.items() if shape[:1] == (batch,)]
        return batch, [name for name in fitting if self._declared_batch(name) in (None, baked)], baked

    def _strays(self) -> list[str]:
        _, batched, _ = self._batching()
        return [self._inputs[name].label for name in self._resized() if name not in batched]

    def _declared_batch(self, name: str) -> int | None:
        shape = self._declared[name]
        return shape[0] if shape else None

    def _resized(self) -> list[str]:
        """The inputs whose first size is not the one that the source declares."""
        return [name for name, new in self.wanted.items() if new and self._declared_batch(name) not in (None, new[0])]

    def _put(self, graph: Graph, shapes: Mapping[str, Shape]) -> Graph:
        inputs = [placeholder(name, self._inputs[name].dtype, shape) for name, shape in shapes.items()]
        return graph.with_nodes([*graph, *(node for node in inputs if node.name in graph)])
