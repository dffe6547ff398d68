"""The interface at the other end of a pseudo-terminal."""

import os
import pty
import select
import subprocess
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager

import pyte
from measure import Command

LINES, COLUMNS = 48, 160
PATIENCE_SECONDS = 900


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._screen = pyte.Screen(COLUMNS, LINES)
        self._stream = pyte.ByteStream(self._screen)

    def press(self, keys: str, answer: str) -> float:
        """The seconds from the keys to the bytes that put the answer in the header."""
        pressed = time.perf_counter()
        os.write(self._descriptor, keys.encode())
        while True:
            assert select.select([self._descriptor], [], [], PATIENCE_SECONDS)[0], "\n".join(self._screen.display)
            arrived = time.perf_counter()
            self._stream.feed(os.read(self._descriptor, 1 << 16))
            if answer in "".join(self._screen.buffer[0][column].data for column in range(COLUMNS)):
                return arrived - pressed

    def settle(self) -> None:
        while select.select([self._descriptor], [], [], 0.3)[0]:
            self._stream.feed(os.read(self._descriptor, 1 << 16))


@contextmanager
def opened(command: Command) -> Iterator[Terminal]:
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (LINES, COLUMNS))
    environment = {**os.environ, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
    words = list(map(str, command))
    process = subprocess.Popen(words, stdin=theirs, stdout=theirs, env=environment, start_new_session=True)
    try:
        yield Terminal(ours)
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
