"""Timing commands that differ by a few percent, on a machine whose own speed changes by more from minute to minute.

The commands take turns of a fraction of a second, and each is charged for its own. A slow spell falls on all alike.
"""

import os
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress

from measure import Command, work_span

TURN_SECONDS = 0.25


class Contestant:
    def __init__(self, command: Command) -> None:
        self._command = list(map(str, command))
        self._output = tempfile.TemporaryFile("w+")
        self._errors = tempfile.TemporaryFile("w+")
        self._process: subprocess.Popen[bytes] | None = None
        self._turns: list[tuple[float, float]] = []
        self.ended = threading.Event()

    def _start(self) -> subprocess.Popen[bytes]:
        # In a group of its own, so that its children stop with it.
        process = subprocess.Popen(self._command, stdout=self._output, stderr=self._errors, process_group=0)

        def wait() -> None:
            process.wait()
            self.ended.set()

        threading.Thread(target=wait, daemon=True).start()
        return process

    def take_turn(self) -> None:
        started = time.perf_counter()
        self._process = self._process or self._start()
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGCONT)
            self.ended.wait(TURN_SECONDS)
            os.killpg(self._process.pid, signal.SIGSTOP)
        self._turns.append((started, time.perf_counter()))
        assert not self._process.returncode, f"{self._command} failed: {self.errors()[-2000:]}"

    def errors(self) -> str:
        self._errors.seek(0)
        return self._errors.read()

    def whole_time(self) -> float:
        return sum(ended - started for started, ended in self._turns)

    def own_time(self) -> float:
        """Of its work, without imports and loading."""
        self._output.seek(0)
        first, last = work_span(self._output.read())
        return sum(max(0, min(ended, last) - max(started, first)) for started, ended in self._turns)


def in_lockstep(*commands: Command) -> list[Contestant]:
    contestants = [Contestant(command) for command in commands]
    while running := [each for each in contestants if not each.ended.is_set()]:
        for contestant in running:
            contestant.take_turn()
    return contestants
