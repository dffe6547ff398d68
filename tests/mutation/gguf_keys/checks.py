"""Each check of a GGUF: the faults that it claims to cover, and how a user calls it."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ..program import Answer, Program, Verdict
from . import oracle
from .files import Keys
from .healthy import HealthyGguf

PROMPT = ["--prompt", "You may reproduce and distribute copies of the Work in any medium", "--max-new-tokens", 16]


@dataclass(frozen=True)
class Case:
    program: Program
    healthy: HealthyGguf
    sound: oracle.Behaviour
    file: Path
    behaviour: oracle.Behaviour | None
    """None if llama.cpp refuses the file."""
    changes: Keys = field(default_factory=dict)
    damaged_block: int | None = None


@dataclass(frozen=True)
class Check:
    name: str
    ask: Callable[[Case], Answer]
    covers: Callable[[Case], bool]


def naming_a_key(case: Case, *arguments: object) -> Answer:
    answer, report = case.program.report(*arguments)
    messages = " ".join(finding["message"] for finding in report.get("findings", []))
    if answer.verdict is Verdict.FAILED and case.changes and not any(key in messages for key in case.changes):
        return Answer(Verdict.WRONG, f"it names another key: {answer.detail}")
    return answer


def check(case: Case) -> Answer:
    return naming_a_key(case, "check", case.file)


def trace(case: Case) -> Answer:
    return naming_a_key(case, "trace", case.healthy.checkpoint, case.file)


def repair(case: Case) -> Answer:
    """It has dealt with a mutant if it refuses and writes nothing, or if llama.cpp finds the written file healthy."""
    with tempfile.TemporaryDirectory() as folder:
        written = Path(folder, "repaired.gguf")
        answer = case.program.ask("repair", case.file, "--reference", case.healthy.checkpoint, "--write", written)
        if answer.verdict is not Verdict.PASSED:
            return Answer(Verdict.WRONG, "it failed, and still wrote a model") if written.exists() else answer
        repaired = oracle.behaviour(case.healthy, written)
    if repaired is None or repaired.differs_from(case.sound if case.changes else case.behaviour or case.sound):
        return Answer(Verdict.WRONG, f"it says `{answer.detail}`, and llama.cpp does not find the result healthy")
    return Answer(Verdict.FAILED, "repaired") if case.changes else answer


def diff(case: Case) -> Answer:
    """Against the quantised file, so that the fault must be told from what that type costs."""
    answer, report = case.program.report("diff", case.healthy.quantised, case.file, *PROMPT, "--threads", 1)
    if answer.verdict is Verdict.FAILED and case.damaged_block is not None:
        named = (report["first"] or {}).get("layer")
        if named != case.damaged_block:
            return Answer(Verdict.WRONG, f"it names block {named}: {answer.detail}")
    return answer


def is_refused(case: Case) -> bool:
    return case.behaviour is None


def has_other_logits(case: Case) -> bool:
    return case.behaviour is not None and case.behaviour.has_other_logits(case.sound)


CHECKS = [
    Check("check GGUF", check, covers=is_refused),
    Check("trace GGUF", trace, covers=lambda _: True),
    Check("repair GGUF", repair, covers=lambda case: bool(case.changes)),
    Check("diff GGUF", diff, covers=has_other_logits),
]
