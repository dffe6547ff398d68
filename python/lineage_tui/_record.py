"""Recording the calls in one block of code."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from . import _program
from ._hooks import Hooks
from ._recorder import Recorder


class Recording:
    """The `lineage-tui` program begins the file and ends it, and this process writes what lies between."""

    def __init__(self, path: str | os.PathLike[str], *flags: str) -> None:
        self._target = f"--write={os.path.abspath(path)}"
        done = _program.run("record", f"--begin={os.path.basename(sys.executable)}", self._target, *flags, "--json")
        begun = json.loads(done.stdout)
        if done.returncode != 0:
            raise OSError("; ".join(finding["message"] for finding in begun["findings"]))
        self._folder: str = begun["folder"]
        self.config_keys: list[str] = begun["config_keys"]
        self.recorder = Recorder(begun["library"], self._folder)

    def end(self, error: BaseException | None = None) -> tuple[bool, str]:
        """Gives whether there is a record, and what the program says of it."""
        failure = [f"--failure=the block raised {type(error).__name__}"] if error else []
        done = _program.run("record", f"--end={self._folder}", self._target, *failure)
        return done.returncode == 0, done.stderr


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Records this process's ONNX Runtime calls in a file, which is a record at every moment."""
    from onnxruntime.capi import onnxruntime_inference_collection as runtime

    recording = Recording(path)
    hooks = Hooks(recording.recorder, recording.config_keys)
    hooks.install(runtime)
    process = os.getpid()
    failure = None
    try:
        yield
    except BaseException as error:
        failure = error
        raise
    finally:
        hooks.uninstall()
        # A child that was forked in the block leaves it too.
        if os.getpid() == process:
            sys.stderr.write(recording.end(failure)[1])
