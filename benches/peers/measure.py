"""What a whole command costs, and the rows of the tables."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

PROGRAMS = Path(__file__).resolve().with_name("programs")
USAGE = PROGRAMS.parents[1] / "usage.py"
MEBIBYTE = 1 << 20

Command = list[str | Path | int]


@dataclass
class Setup:
    binary: Path
    # The one that `prepare.sh` filled.
    folder: Path

    def program(self, name: str, *arguments: str | Path | int, environment: str = "optimum") -> Command:
        return [self.folder / environment / "bin/python", PROGRAMS / f"{name}.py", *arguments]


@dataclass
class Cost:
    seconds: float
    peak_bytes: int
    written_bytes: int
    output: str


def cost(command: Command, status: int = 0) -> Cost:
    measured = [sys.executable, "-S", str(USAGE), *map(str, command)]
    done = subprocess.run(measured, capture_output=True, text=True, check=False)
    assert done.returncode == status, f"{command} gave {done.returncode}: {done.stdout[-2000:]} {done.stderr[-2000:]}"
    seconds, _, peak, written = done.stderr.split()[-4:]
    return Cost(float(seconds), int(peak), int(written), done.stdout)


def in_turns(rounds: int, *commands: Command) -> list[list[Cost]]:
    """The costs of each command. They take turns, so that a slow spell of the machine falls on all."""
    turns = [[cost(command) for command in commands] for _ in range(rounds)]
    return [list(side) for side in zip(*turns, strict=True)]


def fastest(costs: list[Cost]) -> float:
    return min(each.seconds for each in costs)


def work_span(output: str) -> tuple[float, float]:
    """A program prints last when its work began and ended, on a clock that all processes share."""
    began, ended = output.split()[-2:]
    return float(began), float(ended)


def own_time(costs: list[Cost]) -> float:
    """The least time that a program's work took, without imports and loading."""
    return min(ended - began for began, ended in (work_span(each.output) for each in costs))


def row(what: str, ours: float, baseline: float, unit: str = "") -> None:
    shown = [f"{float(f'{amount:.3g}'):g} {unit}".strip() for amount in (ours, baseline)]
    print(f"| {what} | {shown[0]} | {shown[1]} | {ours / baseline:.3g}× |", flush=True)


def sizes(what: str, ours: int, baseline: int) -> None:
    row(what, ours / MEBIBYTE, baseline / MEBIBYTE, "MiB")
