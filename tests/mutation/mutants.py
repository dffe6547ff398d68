"""Choosing the mutants of a healthy model: seeded places at which plain ONNX Runtime shows that the fault matters."""

from __future__ import annotations

import random
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import onnx

from . import oracle
from .faults import KINDS, Area, Fault, Kind, optimiser, overflow
from .healthy import Arrays, Healthy

# A kind gives up on a model after this many places that changed nothing.
MOST_TRIES = 12


@dataclass(frozen=True)
class Mutant:
    healthy: Healthy
    kind: Kind
    place: str
    model: onnx.ModelProto
    loads: bool = True
    first_token: int | None = None

    @property
    def name(self) -> str:
        return f"{self.healthy.name}, {self.kind.name}: {self.place}"

    def save(self, folder: Path) -> None:
        """With the configuration and the tokenizer of the healthy model."""
        shutil.copytree(self.healthy.folder, folder, ignore=shutil.ignore_patterns("model.onnx*"))
        onnx.save(self.model, folder / "model.onnx")


def differ(reference: Arrays, other: Arrays) -> bool:
    return oracle.worst_decibels(reference, other) < oracle.CHANGED_BELOW_DB


def is_latent(healthy: Healthy, model: onnx.ModelProto) -> bool:
    exact, rounded = oracle.Session(model), oracle.Session(overflow.with_rounding(model))
    on_sample, on_larger = (differ(exact.run(x), rounded.run(x)) for x in (healthy.sample(), healthy.larger_sample()))
    return on_larger and not on_sample


def outlasts_the_optimisers(healthy: Healthy, sound: Arrays, model: onnx.ModelProto) -> bool:
    """`SkipLayerNormFusion` drops a norm's axis, and so a user's session never meets a wrong one."""
    try:
        return differ(sound, oracle.outputs(healthy, model, is_optimised=True))
    except (oracle.DoesNotLoad, oracle.DoesNotRun):
        return True


def confirmed(healthy: Healthy, sound: Arrays, kind: Kind, fault: Fault, model: onnx.ModelProto) -> Mutant | None:
    """None if the planted fault does no harm."""
    mutant = Mutant(healthy, kind, fault.place, model)
    if kind.area is Area.CACHE:
        cache = oracle.judge_cache(healthy, model)
        return Mutant(healthy, kind, fault.place, model, first_token=cache.first_token) if cache.is_broken else None
    try:
        plain = oracle.outputs(healthy, model)
    except oracle.DoesNotLoad:
        return Mutant(healthy, kind, fault.place, model, loads=False) if kind.area is Area.GRAPH else None
    except oracle.DoesNotRun:
        return mutant if kind.area is Area.GRAPH else None
    if kind.area is Area.OVERFLOW:
        is_harmful = differ(plain, oracle.outputs(healthy, overflow.with_rounding(model)))
    elif kind.area is Area.LATENT_OVERFLOW:
        is_harmful = is_latent(healthy, model)
    elif kind.area is Area.OPTIMISER:
        shown = optimiser.with_branch_shown(model)
        plain = oracle.outputs(healthy, shown)
        optimised = oracle.outputs(healthy, shown, is_optimised=True)
        plain.pop("planted_noise", None)
        optimised.pop("planted_noise", None)
        is_harmful = differ(plain, optimised)
    elif kind.area is Area.GRAPH:
        is_harmful = differ(sound, plain) and outlasts_the_optimisers(healthy, sound, model)
    else:
        is_harmful = differ(sound, plain)
    return mutant if is_harmful else None


def of_kind(healthy: Healthy, original: onnx.ModelProto, sound: Arrays, kind: Kind, seed: int) -> Iterator[Mutant]:
    faults = list(kind.places(original))
    random.Random(f"{seed} {healthy.name} {kind.name}").shuffle(faults)
    for fault in faults[:MOST_TRIES]:
        model = onnx.ModelProto()
        model.CopyFrom(original)
        fault.plant(model)
        if mutant := confirmed(healthy, sound, kind, fault, model):
            yield mutant


def mutants(healthy: Healthy, seed: int) -> Iterator[Mutant]:
    original = onnx.load(healthy.graph)
    sound = oracle.outputs(healthy, original)
    # Where the oracle would call the healthy cache broken, it cannot judge one.
    can_judge_cache = healthy.is_decoder and not oracle.judge_cache(healthy, original).is_broken
    for kind in KINDS:
        if kind.suits(healthy) and (can_judge_cache or kind.area is not Area.CACHE):
            yield from islice(of_kind(healthy, original, sound, kind, seed), kind.per_model)
