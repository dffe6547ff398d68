"""Mistakes in carrying the state of a recurrent model from call to call. No name says which port is a state."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from .bench import Bench
from .case import Arguments, Case, Cause

CHUNKS = 8
WIDTH = 12
RECURRENT = """g (float[1,1,6] in0, float[1,1,12] in1, float[1,1,12] in2)
    => (float[1,1,2] out0, float[1,1,12] out1, float[1,1,12] out2) {
    all, out1, out2 = LSTM<hidden_size=12>(in0, of_input, of_state, , , in1, in2)
    out0 = MatMul(out1, head)
}"""

State = list[np.ndarray]


@dataclass(frozen=True)
class StreamProgram:
    """With its defaults it feeds one stream rightly."""

    state: Callable[[list[State]], State] = lambda states: states[-1]
    """Picks from the blank state and those that each call of the stream so far gave."""
    streams: int = 1
    """They take turns."""

    def __call__(self, bench: Bench) -> Arguments:
        of_input, of_state = (bench.noise(1, 4 * WIDTH, columns, scale=0.5) for columns in (6, WIDTH))
        bench.write_model(RECURRENT, of_input=of_input, of_state=of_state, head=bench.noise(WIDTH, 2))
        session = bench.session()
        blank: State = [np.zeros((1, 1, WIDTH), np.float32)] * 2
        histories = [[blank] for _ in range(self.streams)]
        calls = []
        for states in histories * CHUNKS:
            hidden, cell = self.state(states)
            calls.append({"in0": bench.noise(1, 1, 6), "in1": hidden, "in2": cell})
            states.append(session.run(["out1", "out2"], calls[-1]))
        return [bench.record(calls)]


def quarter(state: np.ndarray) -> np.ndarray:
    """As `memcpy` leaves it, when it is given a count of floats."""
    return np.where(np.arange(WIDTH) < WIDTH // 4, state, np.float32(0))


def cases() -> Iterator[Case]:
    unfed, wrong = Cause("record/unfed-cache"), Cause("input/cache")
    yield Case("state never fed", StreamProgram(lambda states: states[0]), unfed)
    yield Case("half of the state never fed", StreamProgram(lambda states: [states[-1][0], states[0][1]]), unfed)
    yield Case("states crossed", StreamProgram(lambda states: states[-1][::-1]), wrong)
    yield Case("first state kept", StreamProgram(lambda states: states[:2][-1]), wrong)
    yield Case("a quarter of the state copied", StreamProgram(lambda states: list(map(quarter, states[-1]))), wrong)
    yield Case("state moved about", StreamProgram(lambda states: [np.roll(part, 1) for part in states[-1]]), wrong)

    yield Case("healthy stream", StreamProgram())
    yield Case("healthy streams that take turns", StreamProgram(streams=2))
    yield Case("healthy reset", StreamProgram(lambda states: states[0 if len(states) == CHUNKS // 2 + 1 else -1]))
