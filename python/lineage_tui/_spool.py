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
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ._ports import Mirrors, Ports, Values, unmirrored

_HEAD = struct.Struct("<IQ")
_ENCODE = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
# Up to this size a frame is joined and written at once. A larger one is not copied.
_JOINED_BYTES = 1 << 20
# A session looks for its `.appends` file once in so many calls, until it has it.
_LOOK_PERIOD = 16


@dataclass
class Limits:
    only: list[str] = field(default_factory=list)
    last: int | None = None
    max_size: int | None = None


class Tail:
    """The JSON that follows a frame's numbers. In a loop it is often as at the last call, and encoding it is slow."""

    def __init__(self) -> None:
        self._fields: list[Any] = []
        self._text = b""

    def of(self, first: list[Any], ports: Ports) -> bytes:
        fields = [*first, ports.growths.described, list(ports.described.items())]
        if fields != self._fields:
            self._fields, self._text = fields, f",{_ENCODE(fields)[1:]}}}".encode()
        return self._text


@dataclass
class Session:
    number: int
    # Where its model is kept.
    model: str | None
    calls: int = 0
    mirrors: Mirrors = field(default_factory=Mirrors)
    begin_tail: Tail = field(default_factory=Tail)
    end_tail: Tail = field(default_factory=Tail)
    _appends: dict[str, str] | None = None

    def appends(self) -> dict[str, str]:
        """By output, the input that the graph appends to. `record` works it out while the program runs."""
        if self._appends is None and self.model and self.calls % _LOOK_PERIOD == 0:
            with suppress(OSError), open(f"{self.model}.appends", encoding="utf-8") as file:
                self._appends = json.load(file)
        return self._appends or {}


@dataclass
class Call:
    number: int
    session: Session
    # Among its session's.
    iteration: int
    # Those of its inputs, unless another call has begun since.
    mirrors: Mirrors
    started: int


class Spool:
    """No method raises, but for an interrupt. After a failure it says so once, and writes no more."""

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
        # Of the whole frames in the segment before this one, and in this one.
        self._sizes = [0, 0]

    def declare(self, facts: dict[str, Any]) -> Session:
        with self._lock:
            session = Session(len(self._sessions), facts.get("model", {}).get("kept"))
            self._sessions.append(session)
            try:
                with open(f"{self.stem}.sessions", "a", encoding="ascii") as file:
                    file.write(_ENCODE({**facts, "process": os.getpid()}) + "\n")
            except Exception as error:
                self.stop(error)
            return session

    def begin(self, session: Session, site: str, inputs: Values, wanted: list[str]) -> Call | None:
        """Written before the call is made, in case it never returns."""
        with self._lock:
            if not self.is_open:
                return None
            try:
                if self._file is None or (self._limits.last and self._calls % self._limits.last == 0):
                    self._start_segment()
                ports = session.mirrors.inputs(inputs) if self._follows_growth else unmirrored(inputs)
                thread = threading.current_thread().name
                head = b'{"begin":[%d,%d,%d,%d' % (self._calls, time.monotonic_ns(), session.number, session.calls)
                self._write(head + session.begin_tail.of([site, thread, wanted], ports), ports)
            except Exception as error:
                self.stop(error)
                return None
            except BaseException:
                self._recover()
                raise
            self._calls += 1
            session.calls += 1
            return Call(self._calls - 1, session, session.calls - 1, session.mirrors, time.perf_counter_ns())

    def end(
        self, call: Call | None, outputs: Callable[[], Values], error: str | None = None, are_fresh: bool = False
    ) -> None:
        """Outputs are fresh if ONNX Runtime allocated them. The program's own buffers may overlap."""
        ended = time.perf_counter_ns()
        with self._lock:
            if call is None or not self.is_open:
                return
            try:
                session = call.session
                is_latest = call.mirrors is session.mirrors and call.iteration == session.calls - 1
                if is_latest and call.mirrors.has_any():
                    ports = call.mirrors.outputs(outputs(), session.appends() if are_fresh else {})
                else:
                    ports = unmirrored(outputs())
                head = b'{"end":[%d,%d' % (call.number, (ended - call.started) // 1000)
                self._write(head + session.end_tail.of([error], ports), ports)
            except Exception as failure:
                self.stop(failure)
            except BaseException:
                self._recover()
                raise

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
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        self._file = os.open(f"{self.stem}.{self._segment}.calls", flags, 0o600)
        self._sizes = [self._sizes[1], 0]
        self._forget_mirrors()

    def _forget_mirrors(self) -> None:
        for session in self._sessions:
            session.mirrors = Mirrors()

    def _recover(self) -> None:
        """Ctrl-C may have cut a frame short, or left a mirror ahead of the file, and the program may go on."""
        self._forget_mirrors()
        if self._file is not None:
            with suppress(OSError):
                os.ftruncate(self._file, self._sizes[1])

    def _write(self, text: bytes, ports: Ports) -> None:
        assert self._file is not None
        chunks = ports.growths.rows + ports.chunks
        size = sum(map(len, chunks))
        length = _HEAD.size + len(text) + size
        if self._limits.max_size is not None and sum(self._sizes) + length > self._limits.max_size:
            raise OverflowError("the calls are past --max-size")
        parts: list[bytes | memoryview] = [_HEAD.pack(len(text), size), text, *chunks]
        for part in [b"".join(parts)] if size <= _JOINED_BYTES else parts:
            while len(part):
                part = part[os.write(self._file, part) :]
        self._sizes[1] += length
