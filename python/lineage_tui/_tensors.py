"""Values as a spool holds them: a description, and bytes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Description = dict[str, Any]

_DTYPE_NAMES: dict[Any, str] = {}


@dataclass
class Unseen:
    """A tensor that NumPy cannot read, such as one at a raw address on a GPU."""

    dtype: str
    shape: list[int]


def bytes_of(array: Array) -> memoryview:
    """Row-major and little-endian. They are not copied if the array has them so."""
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    try:
        return memoryview(array).cast("B")  # type: ignore[arg-type, unused-ignore]
    except (TypeError, ValueError):
        # It has gaps, or no elements, or a type such as bfloat16.
        return np.asarray(array).ravel().view(np.uint8).data


def whole(value: object, chunks: list[memoryview]) -> Description:
    """Describes any value that ONNX Runtime takes or gives, and adds its bytes to `chunks`."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OUS":
            texts = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in value.flat]
            return {"dtype": "string", "shape": value.shape, "strings": texts}
        name = _DTYPE_NAMES.get(value.dtype) or _DTYPE_NAMES.setdefault(value.dtype, value.dtype.name)
        chunks.append(bytes_of(value))
        return {"dtype": name, "shape": value.shape, "bytes": value.nbytes}
    if value is None:
        return {"dtype": "none"}
    if isinstance(value, dict):
        return {"dtype": "map", "items": [whole(np.array(list(part)), chunks) for part in (value, value.values())]}
    if isinstance(value, list):
        return {"dtype": "sequence", "items": [whole(item, chunks) for item in value]}
    unseen = value if isinstance(value, Unseen) else Unseen(type(value).__name__, [])
    return {"dtype": unseen.dtype, "shape": unseen.shape, "unseen": True}
