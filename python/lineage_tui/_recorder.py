"""The recorder, a shared library that writes the record. `crates/recorder/src/python.rs` is the other side."""

from __future__ import annotations

import ctypes
import json
import threading
import weakref
from dataclasses import dataclass
from typing import Any

from ._values import Description, Held

_HANDLE = ctypes.c_void_p
_TEXT = ctypes.c_char_p
# By name: the type of the result, and those of the arguments.
_FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "open": (_HANDLE, [_TEXT]),
    "is_open": (ctypes.c_bool, [_HANDLE]),
    "stop": (None, [_HANDLE, _TEXT]),
    "begin_session": (_HANDLE, [_HANDLE, _TEXT]),
    "end_session": (None, [_HANDLE, _HANDLE, _TEXT]),
    "free_session": (None, [_HANDLE]),
    "keep_adapter": (None, [_HANDLE, _TEXT, _TEXT]),
    "begin_call": (_HANDLE, [_HANDLE, _HANDLE, _TEXT]),
    "end_call": (None, [_HANDLE, _HANDLE, _TEXT]),
}
_KEY_BYTES = 33
_ENCODE = json.JSONEncoder(separators=(",", ":"), check_circular=False, ensure_ascii=False).encode

Ports = list[tuple[str, Description]]


def _json(value: object) -> bytes:
    return _ENCODE(value).encode(errors="replace")


class Session:
    def __init__(self, handle: int) -> None:
        self.handle = handle


@dataclass
class Call:
    # None once it has ended.
    handle: int | None
    # The inputs' memory. If it were freed, an output could get its address and pass for one written in place.
    held: Held


class Recorder:
    """No method raises. A failure stops the recording, and `record` tells of it at the end."""

    def __init__(self, library: str, folder: str) -> None:
        self._library = ctypes.CDLL(library)
        for name, (result, arguments) in _FUNCTIONS.items():
            function = getattr(self._library, f"lineage_{name}")
            function.restype, function.argtypes = result, arguments
        self._handle = self._library.lineage_open(_json(folder))
        # It turns false a little after the recording has ended, since asking would cost every call.
        self.is_open = self._handle is not None

    def stop(self, why: str) -> None:
        if self.is_open:
            self._library.lineage_stop(self._handle, _json(why))
            self.is_open = False

    def begin_session(
        self,
        source: object,
        site: str = "",
        setup: dict[str, Any] | None = None,
        initializers: list[tuple[str, bool, Description]] | None = None,
        files: dict[str, tuple[int, int]] | None = None,
    ) -> Session | None:
        """None if `--only` leaves it out."""
        supplied = {"initializers": initializers or [], "files": files or {}}
        request = {"source": source, "site": site, "setup": setup or {}, **supplied}
        handle = self._library.lineage_begin_session(self._handle, _json(request))
        if handle is None:
            return None
        session = Session(handle)
        weakref.finalize(session, self._library.lineage_free_session, handle).atexit = False
        return session

    def end_session(self, session: Session, loaded: dict[str, Any]) -> None:
        self._library.lineage_end_session(self._handle, session.handle, _json(loaded))

    def keep_adapter(self, path: str) -> str:
        """Gives its key."""
        key = ctypes.create_string_buffer(_KEY_BYTES)
        self._library.lineage_keep_adapter(self._handle, _json(path), key)
        return key.value.decode()

    def begin_call(
        self, session: Session, site: str, inputs: Ports, held: Held, wanted: list[str], adapters: list[str]
    ) -> Call | None:
        request = [site, threading.current_thread().name, inputs, wanted, adapters]
        handle = self._library.lineage_begin_call(self._handle, session.handle, _json(request))
        if handle is None:
            self.is_open = self._library.lineage_is_open(self._handle)
            return None
        return Call(handle, held)

    def end_call(self, call: Call, outputs: Ports, error: str | None = None) -> None:
        handle, call.handle = call.handle, None
        if handle is not None:
            self._library.lineage_end_call(self._handle, handle, _json([outputs, error]))
