"""Reads a .tflite file with its published schema. No native code sees it here."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from export_sdk import limits
from export_sdk.errors import ExportSdkError, InputError, one_line
from export_sdk.graph.ir import reachable
from export_sdk.records import Shape

IDENTIFIER = b"TFL3"
# The index that stands for an optional operand that is left out.
ABSENT = -1
_OPS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """A flatbuffer is a web of offsets and indices, so damage shows as any error at all."""
    try:
        yield
    except (ExportSdkError, OSError):
        raise
    except Exception as error:
        cause = f"{path} is not a TFLite model, or it is damaged or cut off ({one_line(error, 100)!r})."
        raise InputError(cause, "Copy or download it again.") from error


def read_content(path: Path) -> bytes:
    if (size := path.stat().st_size) > limits.GRAPH_BYTES:
        cause = f"{path} has {size:,} bytes, past the limit of {limits.GRAPH_BYTES:,}."
        raise InputError(cause, "Convert the model in parts.")
    return path.read_bytes()


def parse(content: bytes) -> Any:
    """The schema's ModelT, with lists for its indices. Its weights are views of `content`."""
    if content[4:8] != IDENTIFIER:
        raise ValueError("it lacks the format's mark")
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers:
        # Large models keep their weights after the flatbuffer.
        if buffer.offset > 1:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    for subgraph in model.subgraphs:
        subgraph.operators, subgraph.tensors = subgraph.operators or [], subgraph.tensors or []
        for owner in (subgraph, *subgraph.operators):
            owner.inputs, owner.outputs = numbers(owner.inputs), numbers(owner.outputs)
            if not all(ABSENT <= index < len(subgraph.tensors) for index in (*owner.inputs, *owner.outputs)):
                raise ValueError("it names a tensor that it lacks")
    return model


def numbers(vector: Any) -> list[int]:
    return [] if vector is None else [int(number) for number in vector]


def text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


def op_name(model: Any, operator: Any) -> str:
    """The name of a builtin op, or the code of a custom one."""
    code = model.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return text(code.customCode) if number == schema.BuiltinOperator.CUSTOM else _OPS.get(number, f"BUILTIN_{number}")


def options_of(operator: Any) -> Any:
    return operator.builtinOptions or operator.builtinOptions2


def stored_dtype(tensor: Any) -> str:
    return _TYPES[tensor.type]


def stored_shape(tensor: Any) -> tuple[int, ...]:
    """It has a 1 for each size that is open."""
    shape = tuple(numbers(tensor.shape))
    if len(shape) > limits.RANK or min(shape, default=0) < 0:
        raise ValueError("a tensor has no valid shape")
    return shape


def open_shape(tensor: Any) -> Shape:
    shape, signature = stored_shape(tensor), numbers(tensor.shapeSignature)
    if len(signature) != len(shape):
        return shape
    return tuple(None if mark < 0 else size for size, mark in zip(shape, signature, strict=True))


def called_subgraphs(model: Any, entry: int) -> set[int]:
    """The bodies, conditions and branches that a call of this subgraph may run."""

    def called(index: int) -> Iterator[int]:
        for options in filter(None, map(options_of, model.subgraphs[index].operators)):
            fields = vars(options).items()
            yield from (value for key, value in fields if key.endswith("SubgraphIndex") and key != "initSubgraphIndex")

    return reachable(called(entry), called)


def variable_names(model: Any, subgraph: Any) -> dict[int, str]:
    """For each tensor that is a handle, the name of its resource variable."""
    handles = (operator for operator in subgraph.operators if op_name(model, operator) == "VAR_HANDLE")
    return {
        handle.outputs[0]: "/".join(filter(None, map(text, (options.container, options.sharedName))))
        for handle in handles
        for options in [handle.builtinOptions]
    }
