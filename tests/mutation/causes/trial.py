"""Sets up each case, and judges what `diagnose` says of it."""

from __future__ import annotations

import argparse
import json
import shlex
import shutil
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..program import Program
from ..tally import Outcome, Result
from . import decoding, exports, invariances, overflows, pictures, sentences, sounds, streams
from .bench import Bench
from .case import Case

CHECK = "diagnose"
GROUPS = {
    "pictures": pictures.cases,
    "sentences": sentences.cases,
    "decoding": decoding.cases,
    "streams": streams.cases,
    "sounds": sounds.cases,
    "invariances": invariances.cases,
    "overflows": overflows.cases,
    "exports": exports.cases,
}


def outcome_of(case: Case, report: dict[str, Any]) -> Outcome:
    """The report of a crash is empty."""
    if case.cause:
        return Outcome.CAUGHT if report and case.cause.is_given_by(report) else Outcome.MISSED
    if not report or report["cause"]:
        return Outcome.FALSE_ALARM
    has_passed = any(diagnosis["verdict"] == "passed" for diagnosis in report["diagnoses"])
    return Outcome.SOUND if has_passed else Outcome.SOUND_UNCHECKED


def described(cause: dict[str, Any]) -> str:
    return json.dumps({key: cause[key] for key in ("rule", "node", "iteration", "port", "message")})


def try_case(arguments: argparse.Namespace, case: Case) -> Result:
    # A record holds its model's path, so a case that may be kept is set up where it will stay.
    folder = Path(tempfile.mkdtemp(prefix=f"{CHECK}-", dir=arguments.keep)).resolve()
    # A case gets the same numbers whichever others are run.
    random = np.random.default_rng([arguments.seed, zlib.crc32(case.name.encode())])
    command = [CHECK, *case.set_up(Bench(arguments.binary, arguments.models.resolve(), folder, random))]
    answer, report = Program(arguments.binary).report(*command)
    found = described(report["cause"]) if report.get("cause") else answer.detail
    result = Result(CHECK, case.name, outcome_of(case, report), f"wanted {case.cause or 'no cause'}; got {found}")
    if result.is_failure and arguments.keep:
        (folder / "command").write_text(shlex.join(map(str, [arguments.binary, *command])) + "\n")
    else:
        shutil.rmtree(folder)
    return result


def try_all(arguments: argparse.Namespace) -> list[Result]:
    cases = [replace(case, name=f"{group}/{case.name}") for group, make in GROUPS.items() for case in make()]
    # Threads are enough, since the work is done by other processes.
    with ThreadPoolExecutor(arguments.jobs) as pool:
        return list(pool.map(partial(try_case, arguments), [case for case in cases if arguments.model in case.name]))
