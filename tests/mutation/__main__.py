"""Runs each check on the healthy models and on their mutants. The status is 1 for a miss or a false alarm."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from . import preparation, tally
from .causes import trial as causes
from .checks import CHECKS, Case
from .gguf_keys import checks as gguf_checks
from .gguf_keys import healthy as healthy_ggufs
from .gguf_keys import trial as gguf_trial
from .healthy import Healthy, catalogue
from .mutants import mutants
from .program import Program
from .tally import Outcome, Result

LEAST_MUTANTS = 500


def try_model(arguments: argparse.Namespace, healthy: Healthy) -> list[Result]:
    program = Program(arguments.binary)
    checks = [check for check in CHECKS if check.name in arguments.checks and check.takes(healthy)]
    if not checks:
        return []
    sound = {check.name: check.ask(Case(program, healthy, healthy.folder)) for check in checks}
    results = [Result(name, healthy.name, tally.of_healthy(answer), answer.detail) for name, answer in sound.items()]
    for mutant in mutants(healthy, arguments.seed):
        with tempfile.TemporaryDirectory() as scratch:
            case = Case(program, healthy, Path(scratch, "mutant"), mutant)
            mutant.save(case.folder)
            for check in checks:
                if check.covers(mutant):
                    answer = check.ask(case)
                    outcome = tally.of_mutant(answer, sound[check.name])
                    results.append(Result(check.name, mutant.name, outcome, answer.detail))
                    if outcome is Outcome.MISSED and arguments.keep:
                        mutant.save(Path(tempfile.mkdtemp(prefix=f"{check.name}-", dir=arguments.keep), "mutant"))
    return results


def parse_arguments() -> argparse.Namespace:
    names = [check.name for check in CHECKS] + [check.name for check in gguf_checks.CHECKS]
    names += [preparation.CHECK, causes.CHECK]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder that `mutation.make` filled")
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("--seed", type=int, default=0, help="chooses the places of the faults")
    parser.add_argument("--check", action="append", dest="checks", choices=names, help="only these checks")
    parser.add_argument("--model", default="", help="only the models, or cases of `diagnose`, with this in their names")
    parser.add_argument("--keep", type=Path, help="a folder for the mutants that were missed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    arguments.is_whole = not arguments.checks and not arguments.model
    arguments.checks = arguments.checks or names
    return arguments


def main() -> int:
    arguments = parse_arguments()
    # `compare` finds the program on the path.
    os.environ["PATH"] = f"{arguments.binary.parent}{os.pathsep}{os.environ['PATH']}"
    models = [healthy for healthy in catalogue(arguments.models) if arguments.model in healthy.name]
    ggufs = [healthy for healthy in healthy_ggufs.catalogue(arguments.models) if arguments.model in healthy.name]
    with ProcessPoolExecutor(arguments.jobs) as pool:
        of_graphs = pool.map(partial(try_model, arguments), models)
        of_ggufs = pool.map(partial(gguf_trial.try_model, arguments), ggufs)
        results = [result for found in [*of_graphs, *of_ggufs] for result in found]
    if preparation.CHECK in arguments.checks and not arguments.model:
        results += preparation.try_all(arguments.binary, arguments.seed)
    if causes.CHECK in arguments.checks:
        results += causes.try_all(arguments)

    for result in results:
        if result.outcome not in (Outcome.CAUGHT, Outcome.SOUND):
            print(f"{result.outcome.name.lower()}: {result.check} on {result.subject}\n    {result.detail[:400]}")
    count = len({result.subject for result in results if result.is_of_mutant})
    print(f"\n{count} mutants of {len(models) + len(ggufs)} healthy models\n\n{tally.table(results, arguments.checks)}")
    if arguments.is_whole and count < LEAST_MUTANTS:
        print(f"that is fewer than {LEAST_MUTANTS} mutants")
        return 1
    return int(any(result.is_failure for result in results))


if __name__ == "__main__":
    sys.exit(main())
