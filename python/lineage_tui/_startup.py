"""`lineage-tui record` has Python load this file as `sitecustomize`. It imports nothing heavy before the program."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_LIBRARY = os.path.join(os.path.dirname(_HERE), "lineage-recorder.dll" if os.name == "nt" else "liblineage-recorder.so")
_FOLDER = os.environ.get("LINEAGE_TUI_RECORDING")
_RUNTIME = "onnxruntime.capi.onnxruntime_inference_collection"
_PACKAGE = "_lineage_tui_recorder"


def _leave_mark(folder: str, name: str) -> None:
    """For the message about a program that made no call."""
    try:
        open(os.path.join(folder, name), "w").close()
    except OSError:
        pass


def _install(folder: str, runtime: ModuleType) -> None:
    _leave_mark(folder, "runtime")
    try:
        spec = importlib.util.spec_from_file_location(_PACKAGE, os.path.join(_HERE, _PACKAGE, "__init__.py"))
        assert spec is not None
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
        recorder = importlib.import_module(f"{_PACKAGE}._recorder").Recorder(_LIBRARY, folder)
        importlib.import_module(f"{_PACKAGE}._hooks").Hooks(recorder, []).install(runtime)
    except Exception:
        # As in a Python that has no `ctypes`. `record` then says that the record lacks a process.
        _leave_mark(folder, "unrecorded")


class _Finder:
    """Lets the other finders find ONNX Runtime, and wraps its classes once they are defined."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _RUNTIME:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == _RUNTIME:
                    _install(self._folder, module)

            loader.exec_module = execute_and_wrap
        return spec


def _give_way() -> None:
    """Loads the `sitecustomize` that this file hides, if there is one."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    own = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize") is not None:
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", own)


if _FOLDER:
    _leave_mark(_FOLDER, "python")
    sys.meta_path.insert(0, _Finder(_FOLDER))
_give_way()
