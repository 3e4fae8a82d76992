"""TensorFlow's dtypes, shapes and tensor messages as NumPy sees them, without TensorFlow."""

import math
from typing import Any

import numpy as np
from tensorboard.compat.proto import tensor_pb2, tensor_shape_pb2, types_pb2

from export_sdk import limits
from export_sdk.errors import InputError
from export_sdk.records import Shape

# DataType -> NumPy's name, and the TensorProto field that lists such values.
_TYPES = {
    types_pb2.DT_FLOAT: ("float32", "float_val"),
    types_pb2.DT_DOUBLE: ("float64", "double_val"),
    types_pb2.DT_HALF: ("float16", "half_val"),
    types_pb2.DT_INT8: ("int8", "int_val"),
    types_pb2.DT_INT16: ("int16", "int_val"),
    types_pb2.DT_INT32: ("int32", "int_val"),
    types_pb2.DT_INT64: ("int64", "int64_val"),
    types_pb2.DT_UINT8: ("uint8", "int_val"),
    types_pb2.DT_UINT16: ("uint16", "int_val"),
    types_pb2.DT_UINT32: ("uint32", "uint32_val"),
    types_pb2.DT_UINT64: ("uint64", "uint64_val"),
    types_pb2.DT_BOOL: ("bool", "bool_val"),
    types_pb2.DT_COMPLEX64: ("complex64", "scomplex_val"),
    types_pb2.DT_COMPLEX128: ("complex128", "dcomplex_val"),
    types_pb2.DT_STRING: ("object", "string_val"),
}
_CODES = {name: code for code, (name, _) in _TYPES.items()}
_REF_OFFSET = 100


def dtype_name(code: int) -> str:
    """'float32' for DT_FLOAT and DT_FLOAT_REF; types that NumPy lacks keep TensorFlow's name ('string', 'qint8')."""
    code %= _REF_OFFSET
    if code in _TYPES and code != types_pb2.DT_STRING:
        return _TYPES[code][0]
    return types_pb2.DataType.Name(code)[3:].lower() if code in types_pb2.DataType.values() else f"type{code}"


def dtype_code(dtype: str | np.dtype) -> int:
    name = str(dtype)
    return _CODES[name] if name in _CODES else types_pb2.DataType.Value("DT_" + name.upper())


def is_numeric(dtype: str | None) -> bool:
    """Whether NumPy holds this type as plain numbers."""
    return dtype in _CODES and dtype != "object"


def shape_from_proto(proto: Any) -> Shape | None:
    return None if proto.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def shape_to_proto(shape: Shape | None) -> Any:
    if shape is None:
        return tensor_shape_pb2.TensorShapeProto(unknown_rank=True)
    return tensor_shape_pb2.TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in shape])


def static(shape: Shape | None) -> tuple[int, ...] | None:
    """The shape if every size is known."""
    return None if shape is None or None in shape else tuple(size for size in shape if size is not None)


def byte_size(shape: tuple[int, ...], dtype: str) -> int:
    return math.prod(shape) * (np.dtype(dtype).itemsize if is_numeric(dtype) else 4)


def decode(proto: Any, owner: str) -> np.ndarray | None:
    """The values of a TensorProto, read-only; None for a type that NumPy lacks. One repeated value takes no memory."""
    shape = static(shape_from_proto(proto.tensor_shape))
    if shape is None or len(shape) > limits.RANK:
        raise InputError(f"The constant {owner!r} has no valid shape: the file is damaged.", "Copy it again.")
    if byte_size(tuple(max(size, 1) for size in shape), dtype_name(proto.dtype)) > limits.TENSOR_BYTES:
        cause = f"The constant {owner!r} declares the shape {list(shape)}, past the limit of 2 GB for one tensor."
        raise InputError(cause, "If the model is not that large, the file is damaged: copy it again.")
    if proto.dtype not in _TYPES:
        return None
    dtype, field = _TYPES[proto.dtype]
    content = proto.tensor_content
    try:
        if content:
            return None if dtype == "object" else np.frombuffer(content, dtype).reshape(shape)
        values = _listed_values(list(getattr(proto, field)), dtype)
        count = math.prod(shape)
        if values.size == count:
            return values.reshape(shape)
        if values.size <= 1:
            return np.broadcast_to(values if values.size else np.array(b"" if dtype == "object" else 0, dtype), shape)
        # TensorFlow leaves out the repeats of the last value.
        if (count - values.size) * values.itemsize > limits.PADDED_BYTES:
            raise ValueError("too few values")
        return np.pad(values, (0, count - values.size), "edge").reshape(shape)
    except ValueError as error:
        cause = f"The values of the constant {owner!r} do not fit its shape {list(shape)}: the file is damaged."
        raise InputError(cause, "Copy it again.") from error


def _listed_values(values: list[Any], dtype: str) -> np.ndarray:
    if dtype == "float16":
        return np.array(values).astype(np.uint16).view(np.float16)
    if dtype.startswith("complex"):
        return np.array(values, np.float64).view(np.complex128).astype(dtype)
    return np.array(values, object if dtype == "object" else None).astype(dtype)


def encode(value: np.ndarray) -> Any:
    proto = tensor_pb2.TensorProto()
    encode_into(proto, value)
    return proto


def encode_into(proto: Any, value: np.ndarray) -> None:
    """Fills an empty TensorProto where it lies, which saves a copy."""
    proto.dtype = dtype_code(value.dtype)
    proto.tensor_shape.CopyFrom(shape_to_proto(value.shape))
    if value.dtype == object:
        proto.string_val.extend(value.flat)
    elif value.size == 1 and value.dtype.name in ("float32", "int32", "int64", "bool"):
        # TensorFlow writes scalars this way, and some converters read no other.
        getattr(proto, _TYPES[proto.dtype][1]).append(value.item())
    else:
        proto.tensor_content = value.tobytes()


def peak(values: np.ndarray) -> float:
    """The largest magnitude."""
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))
