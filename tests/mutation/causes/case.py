"""One run of `diagnose`: how it is set up, and which cause it must give."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .bench import Bench

Arguments = list[object]


@dataclass(frozen=True)
class Cause:
    """A place that is `None` is not judged."""

    rule: str
    node: str | None = None
    iteration: int | None = None
    port: str | None = None
    other_rules: tuple[str, ...] = ()
    """Of further mistakes in the same input. Each must be reported, and any may come first."""

    def is_given_by(self, report: dict[str, Any]) -> bool:
        found = report["cause"]
        rules = {self.rule, *self.other_rules}
        places = {"node": self.node, "iteration": self.iteration, "port": self.port}
        return (
            found is not None
            and found["rule"] in rules
            and rules <= {finding["rule"] for finding in report["findings"]}
            and all(place is None or found[key] == place for key, place in places.items())
        )

    def __str__(self) -> str:
        return ", ".join(f"{key} {value}" for key, value in vars(self).items() if value not in (None, ()))


@dataclass(frozen=True)
class Case:
    name: str
    set_up: Callable[[Bench], Arguments]
    """Writes the files, and gives the arguments of `diagnose`."""
    cause: Cause | None = None
    """A healthy case has none."""
