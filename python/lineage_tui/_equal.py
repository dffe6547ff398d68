"""Comparing many blocks of memory. A long KV cache takes milliseconds, in which the other cores would stand idle."""

from __future__ import annotations

import _thread
import ctypes
import os
from contextlib import suppress

# Below these sizes a thread costs more than it saves.
LEAST_SHARED_BYTES = 8 << 20
LEAST_BLOCK_BYTES = 32 << 10
HELPERS = min(os.cpu_count() or 1, 4) - 1

# Unlike `==`, a call through ctypes lets other threads run.
_memcmp = ctypes.CDLL("msvcrt" if os.name == "nt" else None).memcmp
_memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def _pointer_to(data: bytearray | memoryview) -> object:
    return ctypes.byref(ctypes.c_char.from_buffer(data))


def all_equal(blocks: list[bytearray], parts: list[memoryview]) -> bool:
    """All must have one length."""
    size = len(blocks[0])
    is_large = size >= LEAST_BLOCK_BYTES and size * len(blocks) >= LEAST_SHARED_BYTES
    # ctypes gives no address of what is read-only.
    if not is_large or any(part.readonly for part in parts):
        # With a bytearray on the left, each comparison is a `memcmp`.
        return blocks == parts
    return _all_equal_on_threads(blocks, parts)


def _all_equal_on_threads(blocks: list[bytearray], parts: list[memoryview]) -> bool:
    waiting = iter(list(zip(blocks, parts)))
    # Counted when equal, so that a helper that fails cannot pass for one that found no difference.
    equal: list[None] = []

    def compare(busy: _thread.LockType) -> None:
        with busy:
            for block, part in waiting:
                if _memcmp(_pointer_to(block), _pointer_to(part), len(part)) != 0:
                    return
                equal.append(None)

    own, *helpers = (_thread.allocate_lock() for _ in range(1 + HELPERS))
    # These threads end at once and `threading` does not list them, so the program meets none of ours.
    with suppress(RuntimeError):
        for busy in helpers:
            _thread.start_new_thread(compare, (busy,))
    compare(own)
    # A helper that has not begun is not waited for, so it must find nothing left.
    list(waiting)
    for busy in helpers:
        with busy:
            pass
    return len(equal) == len(blocks)
