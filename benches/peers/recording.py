"""Programs under `record`, against the same programs alone."""

import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from lockstep import Contestant, in_lockstep
from measure import PROGRAMS, Command, Cost, Setup, cost, in_turns, own_time, row, sizes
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
    in_optimum = setup.program("generate_optimum", setup.folder / "smol", PROMPT, 200)
    compare(setup, "SmolLM2 in Optimum, 200 tokens", 200, in_optimum)
    generating(setup)
    fused = setup.program("decode", setup.folder / "smol-fp32/model.onnx", 2000)
    compare(setup, "SmolLM2 in a Python loop with fused attention, 2000 tokens", 2000, fused)
    save_sentences(setup.folder / "minilm", "sentences.npz")
    model = setup.folder / "minilm/onnx/model.onnx"
    compare(setup, "MiniLM, 200 batches", 200, setup.program("call", model, "sentences.npz", 200))
    tiny_calls(setup)
    large_record(setup)


def generating(setup: Setup) -> None:
    """onnxruntime-genai writes its cache in place. The int4 model is the faster, so the recorder weighs the more."""
    record_sizes = []
    for count in (200, 2000):
        program = setup.program("generate_genai", setup.folder / "smol-int4", PROMPT, count, environment="genai")
        compare(setup, f"SmolLM2 in onnxruntime-genai, {count} tokens", count, program)
        record_sizes.append(Path("a.run").stat().st_size)
    sizes("its record of 2000 tokens, against 200", *reversed(record_sizes))


def tiny_calls(setup: Setup) -> None:
    onnx.save(parse("g (float[4] x) => (float[4] y) { y = Neg(x) }"), "tiny.onnx")
    np.savez("tiny.npz", x=np.ones(4, np.float32))

    subprocess.run(["cc", "-std=gnu17", "-O2", "-g", PROGRAMS / "call.c", "-o", "call", "-ldl"], check=True)
    library = next(Path(onnxruntime.__file__).with_name("capi").glob("libonnxruntime.so.*"))

    def peak(costs: list[Cost]) -> int:
        return min(each.peak_bytes for each in costs)

    programs: dict[str, Command] = {
        "C": ["./call", library, "tiny.onnx"],
        "Python": setup.program("call", "tiny.onnx", "tiny.npz"),
    }
    for language, program in programs.items():
        counts = TINY_CALLS, TINY_CALLS // 100
        many, few, alone = in_turns(3, *(recorded(setup, [*program, n]) for n in counts), [*program, TINY_CALLS])
        ours, theirs = (own_time(costs) / TINY_CALLS * 1e6 for costs in (many, alone))
        row(f"a tiny call from {language}", ours, theirs, "µs")
        sizes(f"peak over 100,000 calls from {language}, against 1,000", peak(many), peak(few))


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
