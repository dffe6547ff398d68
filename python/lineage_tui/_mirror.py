"""Our own copy of what some inputs were last given. The arrays cannot be kept: the program may change them in place."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ._equal import all_equal
from ._tensors import Array, Description, bytes_of

MOST_BLOCKS = 4096


class Growths:
    """What a frame adds to slots."""

    def __init__(self) -> None:
        self.described: list[Description] = []
        self.rows: list[memoryview] = []


@dataclass
class Mirror:
    """Of arrays with one type and shape. Each has a slot, by which later frames of the spool refer to it."""

    slots: list[int]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    axis: int
    # Of each array in turn, one for each index before the axis, so that adding rows is appending.
    blocks: list[bytearray]

    @staticmethod
    def of(slot: int, array: Array) -> Mirror:
        return Mirror([slot], array.dtype, array.shape, 0, [bytearray(bytes_of(array))])

    @staticmethod
    def joined(mirrors: list[Mirror]) -> Mirror:
        slots = [slot for mirror in mirrors for slot in mirror.slots]
        return replace(mirrors[0], slots=slots, blocks=[block for mirror in mirrors for block in mirror.blocks])

    def split(self) -> list[Mirror]:
        """One for each array."""
        count = len(self.blocks) // len(self.slots)
        return [
            replace(self, slots=[slot], blocks=self.blocks[index * count : (index + 1) * count])
            for index, slot in enumerate(self.slots)
        ]

    def equals(self, values: list[Any]) -> bool:
        return self._are_shaped(values, self.shape) and self._starts([bytes_of(array) for array in values])

    def extend_to(self, values: list[Any], growths: Growths, is_proven: bool = False) -> bool:
        """If the values are the mirror's with more rows, takes those rows. Unless proven, the rest is compared."""
        shape = getattr(values[0], "shape", ())
        axis = self._axis_towards(shape)
        if axis is None or not self._are_shaped(values, shape):
            return False
        if axis != self.axis:
            self._cut_at(axis)
        contents = [bytes_of(array) for array in values]
        if not is_proven and not self._starts(contents):
            return False
        rows = self._parts(contents, len(self.blocks[0]), None)
        for block, added in zip(self.blocks, rows):
            block += added
        self.shape = shape
        size = len(rows[0]) * len(rows) // len(self.slots)
        growths.described.append({"slots": self.slots, "axis": axis, "shape": shape, "bytes": size})
        growths.rows += rows
        return True

    def _are_shaped(self, values: list[Any], shape: tuple[int, ...]) -> bool:
        dtype = self.dtype
        return all([isinstance(each, np.ndarray) and each.shape == shape and each.dtype == dtype for each in values])

    def _axis_towards(self, shape: tuple[int, ...]) -> int | None:
        """The one axis along which that shape is longer."""
        if len(shape) != len(self.shape):
            return None
        axes = [axis for axis, extent in enumerate(shape) if extent != self.shape[axis]]
        if len(axes) != 1 or shape[axes[0]] < self.shape[axes[0]]:
            return None
        return axes[0] if math.prod(shape[: axes[0]]) <= MOST_BLOCKS else None

    def _parts(self, contents: list[memoryview], start: int, end: int | None) -> list[memoryview]:
        """That range of each block of arrays with these bytes."""
        step = len(contents[0]) * len(contents) // len(self.blocks)
        ranges = [slice(first + start, first + (end or step)) for first in range(0, len(contents[0]), step)]
        return [data[part] for data in contents for part in ranges]

    def _starts(self, contents: list[memoryview]) -> bool:
        """Whether the first rows of arrays with these bytes are the mirror's."""
        return all_equal(self.blocks, self._parts(contents, 0, len(self.blocks[0])))

    def _cut_at(self, axis: int) -> None:
        data = memoryview(b"".join(self.blocks))
        step = len(data) // len(self.slots) // math.prod(self.shape[:axis])
        self.blocks = [bytearray(data[start : start + step]) for start in range(0, len(data), step)]
        self.axis = axis
