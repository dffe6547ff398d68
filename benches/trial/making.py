"""Writes the records and the broken models, and an index of the cases for each group."""

import json
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np

from trial.case import Case, Fault, Places, Program

# Numbers are another answer if they move by this share of their length. For embeddings, that is a cosine of 0.99.
LEAST_CHANGE = 0.14


def cases(places: Places, group: str) -> Iterator[Case]:
    return import_module(f"trial.{group}").cases(places)


def play(places: Places, group: str, name: str) -> None:
    program = next(case.subject for case in cases(places, group) if case.name == name)
    assert callable(program)
    program()


def answer(program: Program) -> object:
    try:
        return program()
    except Exception as error:
        # Any other error is a mistake in the trial.
        if "ONNXRuntimeError" not in str(error):
            raise
        return str(error)


def effect(fault: Fault) -> str | None:
    """How the fault changes the answer, if it does."""
    broken, sound = answer(fault.broken), fault.sound()
    if isinstance(broken, np.ndarray) and isinstance(sound, np.ndarray):
        change = np.linalg.norm(broken - sound) / np.linalg.norm(sound)
        if np.isnan(change):
            return "the answer has a NaN"
        return None if change < LEAST_CHANGE else f"the answer moves by {change:.0%}"
    sound = sound if isinstance(sound, str) else "numbers"
    return None if broken == sound else f"{broken!r:.200} in place of {sound!r}"


def record(places: Places, group: str, case: Case) -> Path:
    path = places.record(group, case.name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        program: list[str | Path] = [sys.executable, Path(__file__).with_name("main.py"), "play"]
        program += [places.cases, places.models, places.binary, group, case.name]
        result = subprocess.run([places.binary, "record", "--write", path, "--", *program], capture_output=True)
        # A fault may make the runtime raise.
        if result.returncode and not (case.fault and b"ONNXRuntimeError" in result.stderr):
            path.unlink(missing_ok=True)
            sys.exit(f"{case.name} could not be recorded:\n{result.stderr.decode()}")
    return path


def make(places: Places, group: str) -> None:
    index = places.cases / f"{group}.json"
    known = {entry["name"]: entry.get("effect") for entry in json.loads(index.read_text())} if index.exists() else {}
    entries = []
    for case in cases(places, group):
        entry: dict[str, object] = {"name": case.name}
        if case.fault:
            change = known.get(case.name) or effect(case.fault)
            print(f"{group} {case.name}: {change or 'left out, since it changes no answer'}", flush=True)
            if not change:
                continue
            kind = case.fault.kind
            entry |= {"kind": kind.name, "source": kind.source, "rules": kind.rules, "effect": change}
        path = case.subject if isinstance(case.subject, Path) else record(places, group, case)
        entries.append(entry | {"arguments": [str(word) for word in (path, *case.flags)]})
    index.write_text(json.dumps(entries, indent=1))
    print(f"{group}: {len(entries)} cases", flush=True)
