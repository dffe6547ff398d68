"""A GGUF with history on against `llama-bench`, and what its keys add to a trace."""

import json
from pathlib import Path

from measure import Command, Setup, fastest, in_turns, row, sizes
from models import PROMPT

# Tokens, and the rounds.
LENGTHS = [(200, 5), (1000, 2)]
THREADS = 2


def measure(setup: Setup) -> None:
    Path("script").write_text("continue\n")
    for count, rounds in LENGTHS:
        generating(setup, count, rounds)
    tracing(setup)


def generating(setup: Setup, count: int, rounds: int) -> None:
    """Both have llama.cpp's usual cache, and flash attention. `llama-bench` does not sample."""
    model, build = setup.folder / "smol-Q8_0.gguf", setup.folder / "llama"

    def ours(tokens: int) -> Command:
        length: Command = ["--max-new-tokens", tokens, "--generation-config", f"min_new_tokens={tokens}"]
        settings: Command = ["--llama-cpp", build, "--cache-type", "f16", "--flash-attention", "--threads", THREADS]
        return [setup.binary, model, "--prompt", PROMPT, *length, *settings, "--script", "script"]

    bench: Command = [build / "bin/llama-bench", "-m", model, "-p", 0, "-n", count, "-fa", 1, "-t", THREADS, "-r", 1]
    loading, whole, theirs = in_turns(rounds, ours(1), ours(count + 1), [*bench, "-o", "json"])
    baseline = max(json.loads(cost.output)[0]["avg_ts"] for cost in theirs)
    row(f"{count} tokens", count / (fastest(whole) - fastest(loading)), baseline, "tokens/s")


def tracing(setup: Setup) -> None:
    """The baseline's checkpoint has no tokenizer."""
    checkpoint, model = setup.folder / "wordy", setup.folder / "wordy-Q8_0.gguf"
    Path("bare").mkdir()
    for name in ("config.json", "model.safetensors"):
        Path("bare", name).symlink_to(checkpoint / name)
    repair: Command = [setup.binary, "repair", model, "--reference", checkpoint, "--write", "copy.gguf"]
    whole, bare, repairing = in_turns(
        7, [setup.binary, "trace", checkpoint, model, "--strict"], [setup.binary, "trace", "bare", model], repair
    )
    row("`trace` with 150,000 tokens, against one without a tokenizer", fastest(whole), fastest(bare), "s")
    sizes("`repair`: peak, against the file's size", repairing[0].peak_bytes, model.stat().st_size)
