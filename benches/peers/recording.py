"""Programs under `record`, against the same programs alone."""

import time
from pathlib import Path

import numpy as np
import onnx
from measure import Command, Cost, Setup, cost, fastest, in_turns, own_time, row, sizes
from models import PROMPT, parse, save_sentences
from terminal import opened

TINY_CALLS = 100_000
LARGE_CALL_BYTES = 8 << 20
LARGE_RECORD_BYTES = 10 * 10**9


def recorded(setup: Setup, program: Command) -> Command:
    return [setup.binary, "record", "--write", "a.run", "--", *program]


def compare(setup: Setup, what: str, rounds: int, program: Command) -> None:
    ours, alone = in_turns(rounds, recorded(setup, program), program)
    row(f"{what}: its own work", own_time(ours), own_time(alone), "s")
    row(f"{what}: the whole command", fastest(ours), fastest(alone), "s")


def measure(setup: Setup) -> None:
    for count, rounds in [(200, 4), (2000, 1)]:
        program = setup.program("generate_optimum", setup.folder / "smol", PROMPT, count)
        compare(setup, f"SmolLM2, {count} tokens", rounds, program)
    save_sentences(setup.folder / "minilm", "sentences.npz")
    model = setup.folder / "minilm/onnx/model.onnx"
    compare(setup, "MiniLM, 200 batches", 5, setup.program("call", model, "sentences.npz", 200))
    tiny_calls(setup)
    large_record(setup)


def tiny_calls(setup: Setup) -> None:
    onnx.save(parse("g (float[4] x) => (float[4] y) { y = Neg(x) }"), "tiny.onnx")
    np.savez("tiny.npz", x=np.ones(4, np.float32))

    def calls(count: int) -> Command:
        return setup.program("call", "tiny.onnx", "tiny.npz", count)

    def peak(costs: list[Cost]) -> int:
        return min(each.peak_bytes for each in costs)

    many, few, alone = in_turns(3, *(recorded(setup, calls(TINY_CALLS // n)) for n in (1, 100)), calls(TINY_CALLS))
    row("a tiny call", own_time(many) / TINY_CALLS * 1e6, own_time(alone) / TINY_CALLS * 1e6, "µs")
    sizes("peak over 100,000 calls, against 1,000", peak(many), peak(few))


def large_record(setup: Setup) -> None:
    """Random outputs, so that no two are stored as one."""
    graph = f"g (float[1] x) => (float[N] y) {{ y = RandomUniform<shape=[{LARGE_CALL_BYTES // 4}]>() }}"
    onnx.save(parse(graph), "large.onnx")
    np.savez("large.npz", x=np.ones(1, np.float32))
    times = []
    for count in (LARGE_RECORD_BYTES // LARGE_CALL_BYTES + 1, 1):
        cost(recorded(setup, setup.program("call", "large.onnx", "large.npz", count)))
        assert Path("a.run").stat().st_size >= count * LARGE_CALL_BYTES
        started = time.perf_counter()
        with opened([setup.binary, "a.run"]) as terminal:
            terminal.press("", "paused")
            times.append((time.perf_counter() - started) * 1e3)
    row("opening a record of 10 GB, against one call's", times[0], times[1], "ms")
