"""The faults that are planted. Each kind is a function that gives every place in a model where it fits."""

from . import cache, graph, optimiser, overflow, weights
from .fault import Area, Fault, Kind

KINDS: list[Kind] = [*weights.KINDS, *graph.KINDS, *overflow.KINDS, *cache.KINDS, *optimiser.KINDS]

__all__ = ["KINDS", "Area", "Fault", "Kind"]
