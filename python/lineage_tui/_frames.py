"""Telling the program's own code from ours and the libraries', on the stack and in a traceback."""

from __future__ import annotations

import os
import sys
from traceback import walk_tb
from types import FrameType

_OWN_FOLDER = os.path.dirname(__file__)
# The modules that our code calls.
_CALLED = {"contextlib", "copy", "ctypes", "json", "numpy", "onnxruntime", "os", "re", "threading", "weakref"}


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


def raise_if_the_program_s(error: BaseException) -> None:
    """A signal handler runs inside whatever code is running, and what it raises is no failure of ours."""
    for frame, _ in walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _CALLED and package != __package__:
            raise error
