"""Values as a spool holds them: a description, and bytes. A cache that grows is written only by its new rows."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Description = dict[str, Any]

# Smaller tensors are always written whole.
LEAST_MIRRORED_BYTES = 4096
MOST_BLOCKS = 4096
# An output is compared with the input that it extends in full this often, and then by a sample of its rows.
FULL_CHECKS = 2
SAMPLED_BYTES = 1024

_DTYPE_NAMES: dict[Any, str] = {}


@dataclass
class Unseen:
    """A tensor that NumPy cannot read, such as one at a raw address on a GPU."""

    dtype: str
    shape: list[int]


def _bytes_of(array: Array) -> memoryview:
    return array.ravel().view(np.uint8).data


class Mirror:
    """Our own copy of what a port was last given. The program may change its array in place, so that cannot be kept."""

    def __init__(self, slot: int, array: Array) -> None:
        self.slot = slot
        self.dtype = array.dtype
        self.shape = array.shape
        self.version = 0
        self._axis = 0
        # One for each index before the axis, so that adding rows is appending.
        self._blocks = [bytearray(_bytes_of(array))]

    def equals(self, array: Array) -> bool:
        return array.shape == self.shape and array.dtype == self.dtype and self._starts(_bytes_of(array))

    def extend_to(self, array: Array, chunks: list[memoryview], by_sample: bool = False) -> Description | None:
        """If the array is the mirror with more rows, takes those rows and adds them to `chunks`."""
        axis = self._axis_towards(array)
        if axis is None:
            return None
        if axis != self._axis:
            self._split_at(axis)
        data = _bytes_of(array)
        if not self._starts(data, by_sample):
            return None
        step = len(data) // len(self._blocks)
        known = len(self._blocks[0])
        for index, block in enumerate(self._blocks):
            rows = data[index * step + known : (index + 1) * step]
            block += rows
            chunks.append(rows)
        self.shape = array.shape
        self.version += 1
        return {"slot": self.slot, "axis": axis, "shape": self.shape, "bytes": (step - known) * len(self._blocks)}

    def _axis_towards(self, array: Array) -> int | None:
        """The one axis along which the array is longer."""
        old, new, axis = self.shape, array.shape, self._axis
        if array.dtype != self.dtype or len(new) != len(old):
            return None
        # It is nearly always the same as last time.
        if new[axis] > old[axis] and new[:axis] == old[:axis] and new[axis + 1 :] == old[axis + 1 :]:
            return axis
        axes = [axis for axis, extent in enumerate(new) if extent != old[axis]]
        if len(axes) != 1 or new[axes[0]] < old[axes[0]]:
            return None
        return axes[0] if math.prod(old[: axes[0]]) <= MOST_BLOCKS else None

    def _starts(self, data: memoryview, by_sample: bool = False) -> bool:
        """Whether the first rows of an array with these bytes are the mirror's."""
        step = len(data) // len(self._blocks)
        known = len(self._blocks[0])
        for index, block in enumerate(self._blocks):
            part = data[index * step : index * step + known]
            if by_sample:
                is_same = block.startswith(part[:SAMPLED_BYTES]) and block.endswith(part[-SAMPLED_BYTES:])
            else:
                is_same = block == part
            if not is_same:
                return False
        return True

    def _split_at(self, axis: int) -> None:
        whole = memoryview(b"".join(self._blocks))
        step = len(whole) // math.prod(self.shape[:axis])
        self._blocks = [bytearray(whole[start : start + step]) for start in range(0, len(whole), step)]
        self._axis = axis


def _is_mirrored(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.nbytes >= LEAST_MIRRORED_BYTES and value.dtype.kind not in "OUS"


def _plain(array: Array) -> Array:
    """Row-major and little-endian."""
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    return array if array.flags.c_contiguous else array.copy(order="C")


def whole(value: object, chunks: list[memoryview]) -> Description:
    """Describes any value that ONNX Runtime takes or gives, and adds its bytes to `chunks`."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OUS":
            texts = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in value.flat]
            return {"dtype": "string", "shape": value.shape, "strings": texts}
        name = _DTYPE_NAMES.get(value.dtype) or _DTYPE_NAMES.setdefault(value.dtype, value.dtype.name)
        chunks.append(_bytes_of(_plain(value)))
        return {"dtype": name, "shape": value.shape, "bytes": value.nbytes}
    if value is None:
        return {"dtype": "none"}
    if isinstance(value, dict):
        return {"dtype": "map", "items": [whole(np.array(list(part)), chunks) for part in (value, value.values())]}
    if isinstance(value, list):
        return {"dtype": "sequence", "items": [whole(item, chunks) for item in value]}
    unseen = value if isinstance(value, Unseen) else Unseen(type(value).__name__, [])
    return {"dtype": unseen.dtype, "shape": unseen.shape, "unseen": True}


class Mirrors:
    """Those of one session's inputs."""

    _slots = itertools.count()

    def __init__(self) -> None:
        self._by_input: dict[str, Mirror] = {}
        self._extended_inputs: dict[str, str] = {}
        # By output: how often it has been seen to extend an input, or if negative, to extend none.
        self._streaks: dict[str, int] = {}

    def now(self) -> dict[str, tuple[Mirror, int]]:
        return {name: (mirror, mirror.version) for name, mirror in self._by_input.items()}

    def input(self, name: str, value: Any, chunks: list[memoryview]) -> Description:
        """An input is always compared in full, since the fault is often in what a program feeds."""
        if not _is_mirrored(value):
            self._by_input.pop(name, None)
            return whole(value, chunks)
        array = _plain(value)
        mirror = self._by_input.get(name)
        if mirror is not None:
            if mirror.equals(array):
                return {"slot": mirror.slot}
            extension = mirror.extend_to(array, chunks)
            if extension is not None:
                return extension
        mirror = self._by_input[name] = Mirror(mirror.slot if mirror else next(self._slots), array)
        return {**whole(array, chunks), "slot": mirror.slot}

    def output(
        self, name: str, value: Any, given: dict[str, tuple[Mirror, int]], chunks: list[memoryview]
    ) -> Description:
        """`given` has the mirrors as they were when the call began. Another thread may have moved them since."""
        if not _is_mirrored(value):
            return whole(value, chunks)
        streak = self._streaks.get(name, 0)
        is_worth_trying = streak >= -FULL_CHECKS or streak % 64 == 0
        if is_worth_trying:
            array = _plain(value)
            for candidate in [self._extended_inputs[name]] if streak > 0 else given:
                mirror, version = given.get(candidate, (None, 0))
                if mirror is None or mirror is not self._by_input.get(candidate) or mirror.version != version:
                    continue
                extension = mirror.extend_to(array, chunks, by_sample=streak >= FULL_CHECKS)
                if extension is not None:
                    self._extended_inputs[name] = candidate
                    self._streaks[name] = max(streak, 0) + 1
                    return extension
        self._streaks[name] = min(streak, 0) - 1
        return whole(value, chunks)
