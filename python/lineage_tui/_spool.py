"""The files into which one process writes its calls as they happen. The `lineage-tui` program makes a record of them.

Nothing is buffered, so all is there if the process is killed. `src/format/record/spool.rs` reads these files, and the
two change together: the format is private.
"""

from __future__ import annotations

import json
import os
import struct
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ._tensors import Mirror, Mirrors, whole

Ports = Iterable[tuple[str, Any]]

_HEAD = struct.Struct("<IQ")
_ENCODE = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
# Up to this size a frame is joined and written at once. A larger one is not copied.
_JOINED_BYTES = 1 << 20


@dataclass
class Limits:
    only: list[str] = field(default_factory=list)
    last: int | None = None
    max_size: int | None = None


@dataclass
class Session:
    number: int
    calls: int = 0
    mirrors: Mirrors = field(default_factory=Mirrors)


@dataclass
class Call:
    number: int
    session: Session
    given: dict[str, tuple[Mirror, int]]
    started: int


class Spool:
    """No method raises. After a failure it says so once, and writes no more."""

    def __init__(self, folder: str, limits: Limits, follows_growth: bool = True) -> None:
        self.stem = os.path.join(folder, f"{os.getpid()}-{time.time_ns()}")
        self.is_open = True
        self._limits = limits
        self._follows_growth = follows_growth
        self._lock = threading.RLock()
        self._sessions: list[Session] = []
        self._calls = 0
        self._file: int | None = None
        self._segment = -1
        # Of the segment before this one, and of this one.
        self._sizes = [0, 0]

    def declare(self, facts: dict[str, Any]) -> Session:
        with self._lock:
            session = Session(len(self._sessions))
            self._sessions.append(session)
            try:
                with open(f"{self.stem}.sessions", "a", encoding="ascii") as file:
                    file.write(_ENCODE({**facts, "process": os.getpid()}) + "\n")
            except Exception as error:
                self.stop(error)
            return session

    def begin(self, session: Session, site: str, inputs: Ports, wanted: list[str]) -> Call | None:
        """Written before the call is made, in case it never returns."""
        with self._lock:
            if not self.is_open:
                return None
            try:
                if self._file is None or (self._limits.last and self._calls % self._limits.last == 0):
                    self._start_segment()
                chunks: list[memoryview] = []
                if self._follows_growth:
                    ports = [(name, session.mirrors.input(name, value, chunks)) for name, value in inputs]
                else:
                    ports = [(name, whole(value, chunks)) for name, value in inputs]
                thread = threading.current_thread().name
                fields = [self._calls, time.monotonic_ns(), session.number, session.calls, site, thread, wanted, ports]
                self._write({"begin": fields}, chunks)
            except Exception as error:
                self.stop(error)
                return None
            self._calls += 1
            session.calls += 1
            return Call(self._calls - 1, session, session.mirrors.now(), time.perf_counter_ns())

    def end(self, call: Call | None, outputs: Ports, error: str | None = None) -> None:
        ended = time.perf_counter_ns()
        with self._lock:
            if call is None or not self.is_open:
                return
            try:
                chunks: list[memoryview] = []
                mirrors = call.session.mirrors
                ports = [(name, mirrors.output(name, value, call.given, chunks)) for name, value in outputs]
                self._write({"end": [call.number, (ended - call.started) // 1000, error, ports]}, chunks)
            except Exception as failure:
                self.stop(failure)

    def stop(self, why: object) -> None:
        if self.is_open:
            self.close()
            with suppress(Exception):
                print(f"lineage-tui: recording has stopped, and the program goes on: {why}", file=sys.stderr)
            # An empty file can be made even on a full disk.
            with suppress(OSError):
                open(f"{self.stem}.stopped", "w").close()

    def close(self) -> None:
        with self._lock:
            self.is_open = False
            if self._file is not None:
                with suppress(OSError):
                    os.close(self._file)
                self._file = None

    def _start_segment(self) -> None:
        """Two segments hold the last calls. Each starts with no mirrors, so that it can be read without the others."""
        if self._file is not None:
            os.close(self._file)
            self._file = None
        self._segment += 1
        if self._segment >= 2:
            os.remove(f"{self.stem}.{self._segment - 2}.calls")
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        self._file = os.open(f"{self.stem}.{self._segment}.calls", flags, 0o600)
        self._sizes = [self._sizes[1], 0]
        for session in self._sessions:
            session.mirrors = Mirrors()

    def _write(self, frame: dict[str, Any], chunks: list[memoryview]) -> None:
        assert self._file is not None
        text = _ENCODE(frame).encode()
        size = sum(map(len, chunks))
        self._sizes[1] += len(text) + size
        if self._limits.max_size is not None and sum(self._sizes) > self._limits.max_size:
            raise OverflowError("the calls are past --max-size")
        parts: list[bytes | memoryview] = [_HEAD.pack(len(text), size), text, *chunks]
        for part in [b"".join(parts)] if size <= _JOINED_BYTES else parts:
            while len(part):
                part = part[os.write(self._file, part) :]
