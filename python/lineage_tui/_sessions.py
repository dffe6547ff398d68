"""What is recorded of a session and its calls: its model and options, its values, and the line that made it."""

from __future__ import annotations

import ctypes
import math
import os
import shutil
import sys
from contextlib import suppress
from types import FrameType
from typing import Any

import numpy as np

from ._tensors import Unseen

# A model is kept in case the program replaces or deletes it: up to this size as a copy, and else as a hard link.
_COPIED_BYTES = 32 << 20
_OPTIONS = ("graph_optimization_level", "execution_mode", "intra_op_num_threads", "inter_op_num_threads")
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
# By ONNX's code for the type.
_ONNX_NAMES = "? float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64".split()
_OWN_FOLDER = os.path.dirname(__file__)


def site() -> str:
    """The line that called ONNX Runtime and, if that is in a library, the user's own line that led there."""
    frame: FrameType | None = sys._getframe(1)
    caller = ""
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_OWN_FOLDER) and not file.endswith("onnxruntime_inference_collection.py"):
            if "-packages" not in file:
                return f"{file}:{frame.f_lineno}{caller and f' by way of {caller}'}"
            caller = caller or f"{file.rpartition('-packages')[2][1:]}:{frame.f_lineno}"
        frame = frame.f_back
    return caller


def component_of(session: Any) -> str:
    if not session._model_path:
        return str(session.get_modelmeta().graph_name) or "model"
    folder, file = os.path.split(os.path.abspath(session._model_path))
    stem = os.path.splitext(file)[0]
    return str(os.path.basename(folder) or stem if stem == "model" else stem)


def facts_of(session: Any, kept: str) -> dict[str, Any]:
    """Also keeps the model at the path `kept`."""
    options = session.get_session_options()
    described = {name: str(getattr(options, name)).rpartition(".")[2] for name in _OPTIONS}
    for provider, own in session.get_provider_options().items():
        described.update({f"{provider}.{key}": str(value) for key, value in own.items()})
    facts = {"component": component_of(session), "providers": session.get_providers(), "options": described}
    return {**facts, "site": site(), "model": _keep_model(session, kept)}


def _keep_model(session: Any, kept: str) -> dict[str, Any]:
    if not session._model_path:
        with open(kept, "wb") as file:
            file.write(session._model_bytes)
        return {"kept": kept}
    path = os.path.abspath(session._model_path)
    with suppress(OSError):
        if os.path.getsize(path) <= _COPIED_BYTES:
            shutil.copy2(path, kept)
        else:
            os.link(os.path.realpath(path), kept)
    with suppress(OSError):
        status = os.stat(path)
        return {"kept": kept, "path": path, "stamp": [status.st_size, status.st_mtime_ns]}
    return {"kept": kept, "path": path}


def _numpy_name(onnx_type: str) -> str:
    name = onnx_type.rpartition("(")[2].rstrip(")")
    return _NUMPY_NAMES.get(name, name)


def readable(value: Any, declared: str = "") -> Any:
    """An input or an output as arrays. `declared` is its type in the graph, to which ONNX Runtime converts a list."""
    if isinstance(value, np.ndarray):
        return value
    if hasattr(value, "is_tensor"):
        return _of_ort_value(value)
    if declared.startswith("tensor(") and value is not None:
        with suppress(TypeError, ValueError):
            return np.asarray(value, _numpy_name(declared))
    return value


def _of_ort_value(value: Any) -> Any:
    with suppress(Exception):
        return value.numpy() if value.has_value() else None
    return Unseen(_numpy_name(value.data_type()), list(value.shape()) if value.is_tensor() else [])


class Pointer:
    """An input that was bound by its address. It is read when the call is made, as ONNX Runtime reads it."""

    def __init__(self, device: str, element_type: Any, shape: Any, address: int) -> None:
        if isinstance(element_type, int):
            self.dtype = _ONNX_NAMES[element_type] if element_type < len(_ONNX_NAMES) else f"ONNX type {element_type}"
        else:
            self.dtype = np.dtype(element_type).name
        self.device = device
        self.shape = [int(extent) for extent in shape]
        self.address = address

    def read(self) -> Any:
        if self.device.lower() != "cpu" or self.dtype not in _ONNX_NAMES[1:]:
            return Unseen(self.dtype, self.shape)
        size = math.prod(self.shape) * np.dtype(self.dtype).itemsize
        data = ctypes.string_at(self.address, size) if size else b""
        return np.frombuffer(data, self.dtype).reshape(self.shape)
