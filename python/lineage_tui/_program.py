"""Finding and running the `lineage-tui` program."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig


def _find() -> str:
    """The one that was installed with this package comes before any on the path."""
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), os.environ.get("PATH", "")]
    found = shutil.which("lineage-tui", path=os.pathsep.join(folders))
    if found is None:
        raise FileNotFoundError("the lineage-tui program is not in this environment or on the PATH")
    return found


def run(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Status 1 is an answer. Status 2 is wrong usage, and raises."""
    command = [_find(), *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", check=False)
    if done.returncode not in (0, 1):
        raise RuntimeError(done.stderr.strip())
    return done
