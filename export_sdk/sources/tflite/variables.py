"""What a model keeps between calls, as TensorFlow variables that are read once and then written once."""

import numpy as np

from export_sdk.graph.cut import valid_name
from export_sdk.graph.ir import shape_attr, type_attr
from export_sdk.sources.tflite.writer import Tensor, Writer


class Variables:
    """Resource variables and variable tensors, by name. `initial` has the first value of each one's node."""

    def __init__(self, writer: Writer) -> None:
        self.initial: dict[str, np.ndarray] = {}
        self._writer = writer
        self._reads: dict[str, str] = {}
        self._values: dict[str, Tensor] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def read(self, name: str, start: np.ndarray) -> Tensor:
        if name not in self._values:
            graph, dtype = self._writer.graph, type_attr(start.dtype.name)
            handle = graph.add(
                valid_name(name), "VarHandleOp", dtype=dtype, shape=shape_attr(start.shape), shared_name=name
            )
            self.initial[handle] = start
            self._reads[name] = graph.add(f"{handle}/read", "ReadVariableOp", [handle], dtype=dtype)
            self._values[name] = Tensor(self._reads[name], start.dtype.name)
        return self._values[name]

    def value(self, name: str) -> Tensor:
        return self._values[name]

    def write(self, name: str, value: Tensor) -> None:
        self._values[name] = self._writer.kept(value)

    def store(self) -> tuple[str, ...]:
        """Ends the call. Returns the nodes that write what the next one reads."""
        graph, writes = self._writer.graph, []
        for name, read in self._reads.items():
            (handle,), value = graph[read].inputs, self._values[name]
            operands, dtype = [handle, value.name], type_attr(value.dtype)
            writes.append(graph.add(f"{handle}/write", "AssignVariableOp", operands, controls=(read,), dtype=dtype))
        return tuple(writes)
