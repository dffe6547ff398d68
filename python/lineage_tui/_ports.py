"""Describing a session's ports. An input that is fed again is written once, and a growing cache by its new rows.

An input is always compared with its mirror in full, since the fault is often in what a program feeds.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ._mirror import Growths, Mirror
from ._tensors import Array, Description, whole

Values = dict[str, Any]

# Smaller tensors are always written whole.
LEAST_MIRRORED_BYTES = 4096
# An output that has extended no input in so many calls is tried again only now and then.
PATIENCE = 3
RETRY_PERIOD = 64


class Ports:
    """The inputs or the outputs of a call, as a frame holds them."""

    def __init__(self) -> None:
        self.described: dict[str, Description] = {}
        self.growths = Growths()
        self.chunks: list[memoryview] = []


class Cache:
    """Inputs that outputs have extended alike. Sixty ports of a KV cache cost too much if they are taken one by one."""

    def __init__(self, inputs: dict[str, str], mirror: Mirror) -> None:
        """`inputs` are by the output that extends each."""
        self.inputs = inputs
        self.mirror = mirror
        references = [{"slot": slot} for slot in mirror.slots]
        self.described_inputs = dict(zip(inputs.values(), references))
        self.described_outputs = dict(zip(inputs, references))


def unmirrored(values: Values) -> Ports:
    ports = Ports()
    for name, value in values.items():
        ports.described[name] = whole(value, ports.chunks)
    return ports


def _is_mirrored(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.nbytes >= LEAST_MIRRORED_BYTES and value.dtype.kind not in "OUS"


class Mirrors:
    """Those of the inputs of a session's latest call."""

    _slots = itertools.count()

    def __init__(self) -> None:
        self._caches: list[Cache] = []
        # By input, of those that are in no cache.
        self._singles: dict[str, Mirror] = {}
        # By output: for how many calls it has extended no input.
        self._misses: dict[str, int] = {}

    def has_any(self) -> bool:
        return bool(self._caches or self._singles)

    def inputs(self, values: Values) -> Ports:
        if not self.has_any() and not any(map(_is_mirrored, values.values())):
            return unmirrored(values)
        ports, known = Ports(), {}
        for cache in self._caches[:]:
            if cache.mirror.equals([values.get(name) for name in cache.described_inputs]):
                known.update(cache.described_inputs)
            else:
                self._dissolve(cache)
        before, self._singles = self._singles, {}
        ports.described = {
            name: known.get(name) or self._input(name, value, before.get(name), ports) for name, value in values.items()
        }
        return ports

    def _input(self, name: str, value: Any, mirror: Mirror | None, ports: Ports) -> Description:
        if not _is_mirrored(value):
            return whole(value, ports.chunks)
        if mirror and (mirror.equals([value]) or mirror.extend_to([value], ports.growths)):
            self._singles[name] = mirror
            return {"slot": mirror.slots[0]}
        slot = mirror.slots[0] if mirror else next(self._slots)
        self._singles[name] = Mirror.of(slot, value)
        return {**whole(value, ports.chunks), "slot": slot}

    def outputs(self, values: Values, appends: dict[str, str]) -> Ports:
        """`appends` has, by output, the input that the graph is known to append to. Other outputs are compared."""
        ports, known = Ports(), {}
        for cache in self._caches[:]:
            is_proven = cache.inputs.items() <= appends.items()
            if cache.mirror.extend_to([values.get(name) for name in cache.inputs], ports.growths, is_proven):
                known.update(cache.described_outputs)
            else:
                self._dissolve(cache)
        if self._singles:
            others = {name: value for name, value in values.items() if name not in known and _is_mirrored(value)}
            for cache in self._find_caches(others, appends, ports.growths):
                self._caches.append(cache)
                known.update(cache.described_outputs)
        ports.described = {name: known.get(name) or whole(value, ports.chunks) for name, value in values.items()}
        return ports

    def _find_caches(self, outputs: dict[str, Array], appends: dict[str, str], growths: Growths) -> list[Cache]:
        alike: dict[object, tuple[dict[str, str], list[Mirror]]] = {}
        for output, array in outputs.items():
            name = self._input_extended_by(output, array, appends.get(output), growths)
            if name is not None:
                mirror = self._singles.pop(name)
                inputs, mirrors = alike.setdefault((mirror.dtype, mirror.shape, mirror.axis), ({}, []))
                inputs[output] = name
                mirrors.append(mirror)
        return [Cache(inputs, Mirror.joined(mirrors)) for inputs, mirrors in alike.values()]

    def _input_extended_by(self, output: str, array: Array, proven: str | None, growths: Growths) -> str | None:
        """Its mirror takes the new rows."""
        if proven in self._singles and self._singles[proven].extend_to([array], growths, is_proven=True):
            return proven
        misses = self._misses.pop(output, 0)
        if misses < PATIENCE or misses % RETRY_PERIOD == 0:
            for name, mirror in self._singles.items():
                if mirror.extend_to([array], growths):
                    return name
        self._misses[output] = misses + 1
        return None

    def _dissolve(self, cache: Cache) -> None:
        """One of its arrays is not as expected, and the others may still be."""
        self._caches.remove(cache)
        self._singles.update(zip(cache.inputs.values(), cache.mirror.split()))
