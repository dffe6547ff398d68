"""SmolLM2 with history on, against onnxruntime-genai and Optimum."""

import statistics
from pathlib import Path

from measure import Command, Setup, cost, fastest, in_turns, own_time, row, sizes
from models import PROMPT
from terminal import opened

# Tokens, and the rounds.
LENGTHS = [(200, 5), (2000, 2)]
STEPS_BACK = 11
PEERS = [
    ("smol-int4", "genai", "int4, against onnxruntime-genai"),
    ("smol", "optimum", "float32, against Optimum"),
]


def ours(setup: Setup, model: str, count: int) -> Command:
    length: Command = ["--max-new-tokens", count, "--generation-config", f"min_new_tokens={count}"]
    return [setup.binary, setup.folder / model, "--prompt", PROMPT, *length]


def measure(setup: Setup) -> None:
    # A script keeps history as the interface does.
    Path("script").write_text("continue\n")
    script: Command = ["--script", "script"]
    for model, peer, title in PEERS:
        for count, rounds in LENGTHS:
            baseline = setup.program(f"generate_{peer}", setup.folder / model, PROMPT, count, environment=peer)
            commands = [ours(setup, model, tokens) + script for tokens in (1, count + 1)]
            loading, whole, theirs = in_turns(rounds, *commands, baseline)
            speed = count / (fastest(whole) - fastest(loading))
            row(f"{count} tokens, {title}", speed, count / own_time(theirs), "tokens/s")
            sizes("the same: peak", whole[0].peak_bytes, theirs[0].peak_bytes)
    history(setup)


def history(setup: Setup) -> None:
    for count, _ in LENGTHS:
        with opened(ours(setup, "smol-int4", count)) as terminal:
            terminal.press("", "paused")
            forwards = terminal.press("c", "finished") / count
            times = []
            for back in range(1, STEPS_BACK + 1):
                terminal.settle()
                times.append(terminal.press("N", f"iteration {count - back}/"))
        row(f"a token back at {count}, against one forwards", statistics.median(times) * 1e3, forwards * 1e3, "ms")
    for count, _ in LENGTHS:
        cost([*ours(setup, "smol-int4", count), "--record", f"{count}.run"])
    short, long = (Path(f"{count}.run").stat().st_size for count, _ in LENGTHS)
    sizes("the record of 2000 tokens, against 200", long, short)
