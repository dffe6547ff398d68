"""Runs `diagnose` on the cases that were made, and counts its verdicts."""

import json
import subprocess
import time
from collections import Counter, defaultdict
from pathlib import Path

TIME_LIMIT = 600
# ERROR is a run that gave no report, or whose status contradicts it.
VERDICTS = ["ok", "MISS", "WRONG", "FALSE ALARM", "ERROR"]


def judge(binary: Path, entry: dict) -> tuple[str, str]:
    """The verdict, and what `diagnose` said."""
    command = [str(binary), "diagnose", *entry["arguments"], "--json"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired:
        return "ERROR", f"no answer in {TIME_LIMIT} s"
    try:
        cause = json.loads(result.stdout)["cause"]
    except (ValueError, KeyError):
        return "ERROR", f"status {result.returncode}: {result.stderr or result.stdout}"
    said = f"[{cause['rule']}] {cause['message']}" if cause else "no cause"
    if result.returncode != (1 if cause else 0):
        return "ERROR", f"status {result.returncode} with {said}"
    if "kind" not in entry:
        return "FALSE ALARM" if cause else "ok", said
    if not cause:
        return "MISS", said
    return "ok" if cause["rule"] in entry["rules"] else "WRONG", said


def table(rows: dict[str, Counter[str]]) -> None:
    print(f"\n{'kind':<40}" + "".join(f"{title:>12}" for title in ["cases", *VERDICTS]))
    for name, counts in rows.items():
        print(f"{name:<40}{counts.total():>12}" + "".join(f"{counts[verdict]:>12}" for verdict in VERDICTS))


def score(cases: Path, binary: Path, groups: list[str], only: str) -> None:
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    totals: dict[str, Counter[str]] = {"all faults": Counter(), "all healthy runs": Counter()}
    for group in groups:
        for entry in json.loads((cases / f"{group}.json").read_text()):
            name = f"{group}.{entry['name']}"
            if only not in name:
                continue
            start = time.monotonic()
            verdict, said = judge(binary, entry)
            seconds = time.monotonic() - start
            print(f"{verdict:<11} {name:<56} {seconds:5.1f} s  {' '.join(said.split()):.300}", flush=True)
            kinds[f"{group}.{entry.get('kind', 'healthy')}"][verdict] += 1
            totals["all faults" if "kind" in entry else "all healthy runs"][verdict] += 1
    table(kinds | totals)
