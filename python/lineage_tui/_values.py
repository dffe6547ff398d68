"""Describing a value to the recorder as ONNX Runtime reads it. A tensor is described by the address of its bytes."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._frames import raise_if_the_program_s

Array = np.ndarray[Any, np.dtype[Any]]
Description = Any
# What must stay alive while the recorder reads the addresses in some descriptions.
Held = list[object]

_DTYPE_NAMES: dict[Any, str] = {}
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
_ONNX_STRING = 8
_NO_BYTES = ctypes.c_char * 0


@dataclass
class Pointer:
    """An input that was bound by its address."""

    device: str
    element_type: Any
    shape: list[int]
    address: int


@contextmanager
def _unless_it_fails() -> Iterator[None]:
    """The program may have told NumPy to raise or to warn where ONNX Runtime would not."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        raise_if_the_program_s(error)


def describe(value: Any, held: Held, declared: str = "") -> Description:
    """`declared` is the port's type, such as `seq(tensor(float))`. ONNX Runtime converts lists and dicts to it."""
    if isinstance(value, np.ndarray):
        return _of_array(value, held)
    if value is None:
        return "absent"
    if isinstance(value, Pointer):
        return _of_pointer(value)
    if hasattr(value, "is_tensor"):
        return _of_ort_value(value, held)
    kind, _, inner = declared.removeprefix("optional(").partition("(")
    with _unless_it_fails():
        if isinstance(value, dict):
            return _of_dict(value, held, _dtypes_in(inner))
        if kind == "tensor" and isinstance(value, (list, tuple, np.generic)):
            return _of_array(np.asarray(value, _dtypes_in(inner)[0]), held)
        if isinstance(value, (list, tuple)):
            item_dtype = _dtypes_in(inner)[0] if not value and inner.startswith("tensor(") else None
            items = [describe(item, held, inner) for item in value]
            return {"sequence": (items, "string" if item_dtype == "object" else item_dtype)}
    return {"unseen": (type(value).__name__, [])}


def _dtypes_in(declared: str) -> list[str]:
    names = (name for name in re.findall(r"\w+", declared) if name != "tensor")
    return [_NUMPY_NAMES.get(name, name) for name in names]


def _of_array(array: Array, held: Held) -> Description:
    """ONNX Runtime takes the bytes as they lie, even if the array says that they are big-endian."""
    dtype = array.dtype
    name = _DTYPE_NAMES.get(dtype)
    if name is None:
        if dtype.kind in "OUS":
            return _of_strings(array)
        name = _DTYPE_NAMES[dtype] = dtype.name
    if not array.flags.c_contiguous:
        array = array.copy(order="C")
    held.append(array)
    try:
        # This is several times faster, but only for an array that may be written.
        address = ctypes.addressof(_NO_BYTES.from_buffer(array))  # type: ignore[arg-type, unused-ignore]
    except (TypeError, ValueError) as error:
        raise_if_the_program_s(error)
        address = array.ctypes.data
    return {"numbers": (name, array.shape, address)}


def _of_strings(array: Array) -> Description:
    """ONNX Runtime takes `str()` of an object, even of bytes. It reads the other kinds up to a zero."""
    if array.dtype.kind == "O":
        texts = [str(item) for item in array.flat]
    elif array.dtype.kind == "U":
        texts = [item.partition("\0")[0] for item in array.flat]
    else:
        # An item that fills its room has no zero, and so runs on into the next.
        data = array.tobytes() + b"\0"
        starts = (index * array.itemsize for index in range(array.size))
        try:
            texts = [data[start : data.index(0, start)].decode() for start in starts]
        except UnicodeDecodeError:
            return {"unseen": ("string", array.shape)}
    return {"strings": (array.shape, texts)}


def _of_dict(value: dict[Any, Any], held: Held, dtypes: list[str]) -> Description:
    """ONNX Runtime keeps a map in the order of its keys."""
    key_dtype, value_dtype = dtypes if len(dtypes) == 2 else (None, None)
    keys = sorted(value)
    parts = np.array(keys, key_dtype), np.array([value[key] for key in keys], value_dtype)
    return {"map": [_of_array(part, held) for part in parts]}


def _of_pointer(pointer: Pointer) -> Description:
    # With no address, the recorder keeps only the type.
    address = pointer.address if pointer.device.lower() == "cpu" else 0
    if isinstance(pointer.element_type, int):
        return {"coded": (pointer.element_type, pointer.shape, address)}
    return {"numbers": (np.dtype(pointer.element_type).name, pointer.shape, address)}


def _of_ort_value(value: Any, held: Held) -> Description:
    held.append(value)
    with _unless_it_fails():
        if not value.has_value():
            return "absent"
        if value.device_name().lower() == "cpu" and value.is_tensor() and value.element_type() != _ONNX_STRING:
            return {"coded": (value.element_type(), value.shape(), value.data_ptr())}
    with _unless_it_fails():
        # This copies it from a GPU.
        return describe(value.numpy(), held)
    return {"unseen": (value.data_type(), value.shape() if value.is_tensor() else [])}


def describe_buffer(buffer: Any, length: int, held: Held) -> tuple[int, int]:
    """The address and the length of its first bytes."""
    array = np.frombuffer(buffer, np.uint8)[:length]
    held.append(array)
    return array.ctypes.data, array.size
