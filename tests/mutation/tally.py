"""What each answer counts as, and the table of the counts."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from enum import Enum

from .program import Answer, Verdict


class Outcome(Enum):
    CAUGHT = "caught"
    UNCHECKED = "unchecked"
    MISSED = "missed"
    SOUND = "healthy models passed"
    SOUND_UNCHECKED = "healthy models unchecked"
    FALSE_ALARM = "false alarms"


@dataclass(frozen=True)
class Result:
    check: str
    subject: str
    outcome: Outcome
    detail: str

    @property
    def is_of_mutant(self) -> bool:
        return self.outcome in (Outcome.CAUGHT, Outcome.UNCHECKED, Outcome.MISSED)

    @property
    def is_failure(self) -> bool:
        return self.outcome in (Outcome.MISSED, Outcome.FALSE_ALARM)


def of_healthy(answer: Answer) -> Outcome:
    if answer.verdict is Verdict.PASSED:
        return Outcome.SOUND
    return Outcome.SOUND_UNCHECKED if answer.verdict is Verdict.UNCHECKED else Outcome.FALSE_ALARM


def of_mutant(answer: Answer, healthy: Answer) -> Outcome:
    """What the healthy model's pass left unchecked as well tells the user nothing, and so is no excuse."""
    if answer.verdict is Verdict.FAILED:
        return Outcome.CAUGHT
    if answer.verdict is Verdict.UNCHECKED or answer.unchecked - healthy.unchecked:
        return Outcome.UNCHECKED
    return Outcome.MISSED


def table(results: list[Result], checks: list[str]) -> str:
    """In Markdown, as the manual has it."""
    counts = Counter((result.check, result.outcome) for result in results)
    rows = [["check", *(outcome.value for outcome in Outcome)]]
    rows += [[f"`{check}`", *(str(counts[check, outcome]) for outcome in Outcome)] for check in checks]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    return "\n".join(lines)
