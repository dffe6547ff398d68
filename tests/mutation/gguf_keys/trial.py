"""Runs each check on one healthy GGUF and on its mutants."""

from __future__ import annotations

import argparse
import os
import random
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from .. import tally
from ..program import Program
from ..tally import Outcome, Result
from . import faults, oracle
from .checks import CHECKS, Case
from .files import read_healthy, rewrite
from .healthy import LLAMA_CPP, HealthyGguf

DAMAGED_WEIGHTS = 4


def healthy_cases(whole: Case, scratch: Path) -> dict[str, Case]:
    healthy = whole.healthy
    keys, _ = read_healthy(healthy.file)
    reworded = rewrite(healthy.file, scratch / "reworded.gguf", faults.harmless(keys))
    behaviour = oracle.behaviour(healthy, reworded)
    assert behaviour is not None and not behaviour.differs_from(whole.sound), f"rewording changes {healthy.name}"
    return {
        "F32": whole,
        "Q8_0": replace(whole, file=healthy.quantised, behaviour=oracle.behaviour(healthy, healthy.quantised)),
        "reworded": replace(whole, file=reworded),
    }


def planted(whole: Case, file: Path, seed: int) -> Iterator[tuple[str, Case]]:
    """Each is written to `file` in its turn."""
    source = whole.healthy.file
    keys, tensors = read_healthy(source)
    for changes in faults.changes(keys):
        name = ", ".join(f"{key} = {value!r:.60} ({len(repr(value))})" for key, value in changes.items())
        yield name, replace(whole, file=rewrite(source, file, changes), changes=changes)

    if "rope_freqs.weight" in tensors:
        rewrite(source, file, {}, {"rope_freqs.weight": np.ones_like(tensors["rope_freqs.weight"])})
        yield "a table of rope without its scaling", replace(whole, file=file)
    for name in ("output_norm.weight", "blk.1.ffn_norm.weight", "blk.0.attn_output.weight"):
        yield f"no {name}", replace(whole, file=rewrite(source, file, {}, {name: None}))

    matrices = [name for name, values in tensors.items() if name.startswith("blk.") and values.ndim > 1]
    for name in random.Random(f"{seed} {whole.healthy.name}").sample(matrices, DAMAGED_WEIGHTS):
        values = tensors[name]
        noise = np.random.default_rng(seed).standard_normal(values.shape, np.float32) * values.std()
        rewrite(source, file, {}, {name: values + noise})
        yield f"noise in {name}", replace(whole, file=file, damaged_block=int(name.split(".")[1]))


def try_model(arguments: argparse.Namespace, healthy: HealthyGguf) -> list[Result]:
    checks = [check for check in CHECKS if check.name in arguments.checks]
    if not checks:
        return []
    os.environ["LINEAGE_LLAMA_CPP"] = str(LLAMA_CPP)
    sound = oracle.behaviour(healthy, healthy.file)
    assert sound is not None, f"llama.cpp refuses {healthy.name}"
    whole = Case(Program(arguments.binary), healthy, sound, healthy.file, sound)

    results = []
    answers = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in healthy_cases(whole, Path(scratch)).items():
            for check in checks:
                answer = answers[name, check.name] = check.ask(case)
                results.append(Result(check.name, f"{healthy.name}, {name}", tally.of_healthy(answer), answer.detail))

        for name, case in planted(whole, Path(scratch, "mutant.gguf"), arguments.seed):
            mutant = replace(case, behaviour=oracle.behaviour(healthy, case.file))
            if mutant.behaviour is not None and not mutant.behaviour.differs_from(sound):
                continue
            for check in filter(lambda check: check.covers(mutant), checks):
                answer = check.ask(mutant)
                outcome = tally.of_mutant(answer, answers["F32", check.name])
                results.append(Result(check.name, f"{healthy.name}, {name}", outcome, answer.detail))
                if outcome is Outcome.MISSED and arguments.keep:
                    shutil.copy(mutant.file, tempfile.mkdtemp(prefix=f"{healthy.family}-", dir=arguments.keep))
    return results
