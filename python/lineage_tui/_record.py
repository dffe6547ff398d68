"""Recording the calls in one block of code."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from . import _program


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Records this process's ONNX Runtime calls in a file, which is written when the block ends, even if it raises."""
    from onnxruntime.capi import onnxruntime_inference_collection as runtime

    from ._hooks import Recorder
    from ._spool import Limits

    target = os.path.abspath(path)
    with tempfile.TemporaryDirectory(prefix=".lineage-tui-", dir=os.path.dirname(target)) as folder:
        recorder = Recorder(folder, Limits())
        recorder.install(runtime)
        outcome = []
        try:
            yield
        except BaseException as error:
            outcome = [f"--failure=the block raised {type(error).__name__}"]
            raise
        finally:
            recorder.uninstall()
            done = _program.run("record", f"--from-spool={folder}", f"--write={target}", *outcome)
            sys.stderr.write(done.stderr)
