"""What a case is, and what the groups of cases share."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

# It uses a model as an application would, and returns the answer: a text, or an array of numbers.
Program = Callable[[], object]
Flags = Sequence[str | Path]


@dataclass(frozen=True)
class Kind:
    """A fault that someone has reported."""

    name: str
    # The report. It may be of another model or runtime than the one in which we plant the fault.
    source: str
    # Each of these is a true statement of the cause.
    rules: tuple[str, ...]


def kind(name: str, report: str, *rules: str) -> Kind:
    return Kind(name, f"https://github.com/{report}", rules)


@dataclass(frozen=True)
class Fault:
    kind: Kind
    # The two must answer differently, or the fault is harmless.
    broken: Program
    sound: Program


@dataclass(frozen=True)
class Case:
    name: str
    # A path goes straight to `diagnose`. A program is recorded first.
    subject: Path | Program
    flags: Flags = ()
    fault: Fault | None = None


def faulty(kind: Kind, label: str, broken: Program, sound: Program, flags: Flags = ()) -> Case:
    """The record of a program that has the fault."""
    return Case(f"{kind.name}.{label}", broken, flags, Fault(kind, broken, sound))


@dataclass(frozen=True)
class Places:
    models: Path
    cases: Path
    binary: Path

    def task(self, name: str) -> Path:
        return self.models / "tasks" / name

    def record(self, group: str, name: str) -> Path:
        return self.cases / "records" / f"{group}.{name}.run"

    def once(self, name: str, write: Callable[[Path], object]) -> Path:
        """A file or folder that is written only if it is missing."""
        path = self.cases / "files" / name
        if not path.exists():
            # An interrupted write must not pass for a whole one.
            draft = path.with_name(f"draft-{name}")
            shutil.rmtree(draft, ignore_errors=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            write(draft)
            draft.rename(path)
        return path
