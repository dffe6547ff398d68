"""The models that `repair` writes, measured in plain ONNX Runtime on texts that its search never saw."""

import json
import shutil
from pathlib import Path

import numpy as np
import plain
import texts
from measure import MEBIBYTE, Command, Cost, Setup, cost, row, sizes
from models import PROMPT
from onnxruntime.quantization import quantize_dynamic
from tokenizers import Tokenizer

BUILDER_SETTINGS = ["int4", "k_quant_last", "k_quant_mixed"]


def measure(setup: Setup) -> None:
    minilm(setup)
    flan(setup)
    smol(setup)


def repair(setup: Setup, *arguments: str | Path | int) -> Cost:
    return cost([setup.binary, "repair", *arguments, "--json"])


def prompts_flags(prompts: list[str], new_tokens: int) -> Command:
    Path("prompts.txt").write_text("\n".join(prompts))
    return ["--prompts", "prompts.txt", "--max-new-tokens", new_tokens]


def time_row(what: str, done: Cost) -> None:
    original, *_, repaired = json.loads(done.output)["models"]
    row(f"{what}: a run, against float32", 1000 * repaired["seconds"], 1000 * original["seconds"], "ms")


def minilm(setup: Setup) -> None:
    folder = setup.folder / "minilm"
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    Path("sentences").mkdir()
    for number, text in enumerate(texts.SEARCHED):
        np.savez(f"sentences/{number:02}.npz", **plain.sentence_inputs(tokenizer, text))  # type: ignore[arg-type]
    original, written = folder / "onnx/model.onnx", Path("minilm.onnx")
    source: Command = [folder / "onnx/model_quantized.onnx", "--reference", original, "--input", "sentences"]
    done = repair(setup, *source, "--min-snr", 30, "--write", written)
    unseen = [plain.sentence_inputs(tokenizer, text) for text in texts.UNSEEN]
    sizes("int8 MiniLM to 30 dB: size, against float32", written.stat().st_size, original.stat().st_size)
    row("the same: the worst sentence, against the target", plain.worst_decibels(original, written, unseen), 30, "dB")
    time_row("the same", done)


def flan(setup: Setup) -> None:
    original, quantised, written = Path("flan"), Path("flan-int8"), Path("flan-repaired")
    shutil.copytree(
        setup.folder / "flan", original, ignore=shutil.ignore_patterns("decoder_model.onnx", "*_with_past_*")
    )
    shutil.copytree(original, quantised, ignore=shutil.ignore_patterns("*.onnx"))
    for graph in original.glob("*.onnx"):
        quantize_dynamic(graph, quantised / graph.name, extra_options={"EnableSubgraph": True})
    flags = prompts_flags(texts.SEARCHED_TASKS, plain.NEW_TOKENS)
    done = repair(setup, quantised, "--reference", original, *flags, "--max-kl", "0.0001", "--write", written)
    exact, before, after = (plain.t5_answers(folder, texts.UNSEEN_TASKS) for folder in (original, quantised, written))
    same_before, same_after = (
        sum(own == right for own, right in zip(got, exact, strict=True)) for got in (before, after)
    )
    sizes(
        "merged int8 flan-t5-small to KL 0.0001: size, against float32",
        *map(plain.bytes_of_graphs, (written, original)),
    )
    row(f"the same: texts that equal float32's, where the int8 model has {same_before}", same_after, len(exact))
    time_row("the same", done)


def smol(setup: Setup) -> None:
    original, written = setup.folder / "smol-fp32", Path("smol-repaired")
    source: Command = [setup.folder / "smol-int4", "--reference", original, "--max-kl", "0.002"]
    short = repair(setup, *source, "--prompt", PROMPT, "--max-new-tokens", 8)
    plain_run = cost([setup.binary, "run", original, "--prompt", PROMPT, "--max-new-tokens", 8])
    row("int4 SmolLM2 to KL 0.002, on one prompt: time, against one run", short.seconds, plain_run.seconds, "s")
    sizes("the same: peak, against float32's size", short.peak_bytes, plain.bytes_of_graphs(original))

    unseen = plain.Continuations(original, texts.UNSEEN)
    done = repair(setup, *source, *prompts_flags(texts.SEARCHED, plain.NEW_TOKENS), "--write", written)
    sizes("the same on 12 prompts: size, against float32", *map(plain.bytes_of_graphs, (written, original)))
    row("the same: KL, against the target", unseen.divergence(written), 0.002)
    time_row("the same", done)

    for setting in BUILDER_SETTINGS:
        theirs, ours = setup.folder / f"smol-{setting}", Path(f"smallest-{setting}")
        size = plain.bytes_of_graphs(theirs)
        repair(
            setup,
            original,
            "--to",
            "smallest",
            *prompts_flags(texts.SEARCHED[:4], 24),
            "--max-size",
            size,
            "--write",
            ours,
        )
        assert plain.bytes_of_graphs(ours) <= size
        what = f"SmolLM2 in {size / MEBIBYTE:.0f} MiB: KL, against the genai builder's `{setting}`"
        row(what, unseen.divergence(ours), unseen.divergence(theirs))
