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
_SPOOL = os.path.dirname(_HERE)
_RUNTIME = "onnxruntime.capi.onnxruntime_inference_collection"
_PACKAGE = "_lineage_tui_recorder"


def _leave_mark(name: str) -> None:
    """For the message about a program that made no call."""
    try:
        open(os.path.join(_SPOOL, name), "w").close()
    except OSError:
        pass


def _install(runtime: ModuleType) -> None:
    try:
        import json

        spec = importlib.util.spec_from_file_location(_PACKAGE, os.path.join(_HERE, _PACKAGE, "__init__.py"))
        assert spec is not None
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
        with open(os.path.join(_SPOOL, "limits.json"), encoding="utf-8") as file:
            limits = importlib.import_module(f"{_PACKAGE}._spool").Limits(**json.load(file))
        importlib.import_module(f"{_PACKAGE}._hooks").Recorder(_SPOOL, limits).install(runtime)
    except Exception as error:
        _leave_mark(f"{os.getpid()}.stopped")
        print(f"lineage-tui: this process is not recorded: {error!r}", file=sys.stderr)


class _Finder:
    """Lets the other finders find ONNX Runtime, and wraps its classes once they are defined."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "onnxruntime_genai":
            _leave_mark("genai")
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
                    _install(module)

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


_leave_mark("python")
sys.meta_path.insert(0, _Finder())
_give_way()
