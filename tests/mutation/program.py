"""Calling our program, and reading its verdict."""

from __future__ import annotations

import json
import subprocess
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

SECONDS = 300


class Verdict(Enum):
    PASSED = "passed"
    FAILED = "failed"
    UNCHECKED = "unchecked"
    WRONG = "wrong"
    """It crashed, or its answer is false in some other way than by passing."""


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    detail: str
    unchecked: frozenset[str] = frozenset()
    """What a pass left out."""


@dataclass(frozen=True)
class Program:
    binary: Path

    def report(self, *arguments: object) -> tuple[Answer, dict[str, Any]]:
        command = [str(self.binary), *map(str, arguments), "--json"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=SECONDS)
        if done.returncode not in (0, 1):
            return Answer(Verdict.WRONG, f"status {done.returncode}: {done.stderr[-300:]}"), {}
        report = json.loads(done.stdout)
        errors = [finding["message"] for finding in report["findings"] if finding["severity"] == "error"]
        unchecked = frozenset(entry["what"] for entry in report["unchecked"])
        if done.returncode == 0:
            return Answer(Verdict.PASSED, report.get("headline", "status 0"), unchecked), report
        if unchecked and not errors:
            return Answer(Verdict.UNCHECKED, str(report["unchecked"])), report
        return Answer(Verdict.FAILED, errors[0] if errors else report.get("headline", "status 1")), report

    def ask(self, *arguments: object) -> Answer:
        return self.report(*arguments)[0]
