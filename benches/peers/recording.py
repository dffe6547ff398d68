"""Programs under `record`, against the same programs alone."""

import time
from pathlib import Path

import numpy as np
import onnx
from lockstep import Contestant, in_lockstep
from measure import Command, Cost, Setup, cost, in_turns, own_time, row, sizes
from models import PROMPT, parse, save_sentences
from terminal import opened

ROUNDS = 3
TINY_CALLS = 100_000
LARGE_CALL_BYTES = 8 << 20
LARGE_RECORD_BYTES = 10 * 10**9


def recorded(setup: Setup, program: Command) -> Command:
    return [setup.binary, "record", "--write", "a.run", "--", *program]


def compare(setup: Setup, what: str, calls: int, program: Command) -> None:
    """Each row is of the round with the median ratio, and lists the ratios of all."""
    rounds = []
    for _ in range(ROUNDS):
        Path("a.run").unlink(missing_ok=True)
        rounds.append(in_lockstep(recorded(setup, program), program))
        # A recording that had stopped would be fast.
        assert rounds[-1][0].errors().endswith(f"recorded {calls} calls in a.run\n")
    for part, time_of in [("its own work", Contestant.own_time), ("the whole command", Contestant.whole_time)]:
        times = sorted(((time_of(ours), time_of(alone)) for ours, alone in rounds), key=lambda pair: pair[0] / pair[1])
        ratios = ", ".join(f"{ours / alone:.3f}" for ours, alone in times)
        row(f"{what}: {part} ({ratios})", *times[ROUNDS // 2], "s")


def measure(setup: Setup) -> None:
    for count in (200, 2000):
        program = setup.program("generate_optimum", setup.folder / "smol", PROMPT, count)
        compare(setup, f"SmolLM2, {count} tokens", count, program)
    # Its cache is made by `GroupQueryAttention`, so the outputs are compared as well as the inputs.
    fused = setup.program("decode", setup.folder / "smol-fp32/model.onnx", 2000)
    compare(setup, "SmolLM2 with fused attention, 2000 tokens", 2000, fused)
    save_sentences(setup.folder / "minilm", "sentences.npz")
    model = setup.folder / "minilm/onnx/model.onnx"
    compare(setup, "MiniLM, 200 batches", 200, setup.program("call", model, "sentences.npz", 200))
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
