"""GGUFs of SmolLM2, as converters and downloads have left them."""

import json
import subprocess
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import gguf
import numpy as np

from trial.case import Case, Fault, Flags, Kind, Places, kind

Edit = Callable[[str, np.ndarray], np.ndarray]
LENGTH = ["--max-new-tokens", "8"]
STORY = ["--prompt", "Once upon a time, in a small village by the sea, there lived", *LENGTH]
NUMBERS = ["--prompt", "It's simple:\n\n  12 + 30 = 42\n  25 + 17 =", *LENGTH]
# Some faults show only after the first sentence.
LONGER = [*STORY[:2], "--max-new-tokens", "32"]
CHAT = ["--prompt", "What is the capital of France?", "--chat", *LENGTH]
ZEPHYR = "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}</s>\n{% endfor %}<|assistant|>\n"
NO_TURN = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"


@cache
def opened(file: Path) -> gguf.GGUFReader:
    return gguf.GGUFReader(file)


def rewrite(source: Path, keys: dict[str, object], edit: Edit | None, target: Path) -> None:
    """A key that is set to `None` is left out."""
    writer = gguf.GGUFWriter(target, "llama")
    for name, field in opened(source).fields.items():
        value = keys[name] if name in keys else field.contents()
        if value is not None and not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, value, field.types[0], field.types[1] if field.types[1:] else None)
    for tensor in opened(source).tensors:
        data = edit(tensor.name, np.array(tensor.data)) if edit else tensor.data
        writer.add_tensor(tensor.name, data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def unpermuted(parts: tuple[str, ...], name: str, rows: np.ndarray) -> np.ndarray:
    """Puts each head's rows back in the checkpoint's order, which llama.cpp's rotation does not expect."""
    if not any(part in name for part in parts):
        return rows
    return rows.reshape(-1, 32, 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def scrambled(name: str, rows: np.ndarray) -> np.ndarray:
    if name == "blk.7.ffn_down.weight":
        rows[100:140] = np.random.default_rng(0).integers(0, 256, rows[100:140].shape)
    return rows


def zeroed(name: str, rows: np.ndarray) -> np.ndarray:
    """A part of a parallel download never came."""
    return np.zeros_like(rows) if name.startswith(("blk.11.", "blk.12.")) else rows


def answer(places: Places, file: Path, flags: Flags) -> str:
    result = subprocess.run([places.binary, "run", file, *flags, "--json"], capture_output=True, check=False)
    report = json.loads(result.stdout)
    return report.get("text") or str([finding["rule"] for finding in report["findings"]])


ROPE = kind("rope-base", "ggml-org/llama.cpp/pull/2773", "trace/metadata", "diff/hyperparameter")
PERMUTE = kind("rotary-permutation", "ggml-org/llama.cpp/pull/3364", "trace/differs")
PRE = kind("pre-tokenizer", "microsoft/BitNet/pull/508", "trace/tokenizer", "diff/tokenizer", "gguf/key")
END = kind("end-token", "gittensor-ai-lab/sparkinfer/issues/399", "trace/tokenizer", "diff/tokenizer")
TEMPLATE = kind("chat-template", "ggml-org/llama.cpp/issues/15110", "trace/template")
CORRUPT = kind("corrupt-download", "jsboige/CoursIA/pull/14979", "weights/nonfinite", "run/nonfinite", "trace/differs")
SHORT = kind("cut-download", "ggml-org/llama.cpp/pull/6885", "weights/short")


def cases(places: Places) -> Iterator[Case]:
    half, q8 = places.models / "smol-F16.gguf", places.models / "smol-Q8_0.gguf"
    checkpoint: Flags = ["--reference", places.models / "smol-checkpoint"]
    twin: Flags = ["--reference", half]

    def quantised(name: str) -> Path:
        command: Flags = [places.models / "llama/bin/llama-quantize", half]
        return places.once(
            f"smol-{name}.gguf", lambda path: subprocess.run([*command, path, name], capture_output=True, check=True)
        )

    yield Case("healthy.f16", half, STORY)
    yield Case("healthy.f16-traced", half, [*CHAT, *checkpoint])
    yield Case("healthy.q8", q8, CHAT)
    yield Case("healthy.q8-no-prompt", q8)
    yield Case("healthy.q8-traced", q8, [*NUMBERS, *checkpoint])
    yield Case("healthy.q8-twin", q8, [*STORY, *twin])
    yield Case("healthy.q4k-traced", quantised("Q4_K_M"), [*STORY, *checkpoint])
    yield Case("healthy.q4k-twin", quantised("Q4_K_M"), [*CHAT, *twin])
    yield Case("healthy.q4", quantised("Q4_0"), NUMBERS)
    renamed = places.once("renamed.gguf", partial(rewrite, q8, {"general.name": "My assistant"}, None))
    yield Case("healthy.renamed", renamed, [*CHAT, *checkpoint])

    def case(fault: Kind, label: str, file: Path, prompt: Flags, reference: Flags) -> Case:
        answers = Fault(fault, partial(answer, places, file, prompt), partial(answer, places, q8, prompt))
        return Case(f"{fault.name}.{label}", file, [*prompt, *reference], answers)

    table: list[tuple[Kind, str, dict[str, object], Edit | None, Flags, list[Flags]]] = [
        (ROPE, "absent", {"llama.rope.freq_base": None}, None, LONGER, [checkpoint, twin]),
        (PERMUTE, "both", {}, partial(unpermuted, ("attn_q", "attn_k")), STORY, [checkpoint]),
        (PERMUTE, "keys", {}, partial(unpermuted, ("attn_k",)), CHAT, [checkpoint]),
        (PRE, "absent", {"tokenizer.ggml.pre": None}, None, NUMBERS, [checkpoint]),
        # 30 is the full stop, so the answer ends after its first sentence.
        (END, "other", {"tokenizer.ggml.eos_token_id": 30}, None, LONGER, [checkpoint]),
        (TEMPLATE, "other", {"tokenizer.chat_template": ZEPHYR}, None, CHAT, [checkpoint]),
        (TEMPLATE, "no-turn", {"tokenizer.chat_template": NO_TURN}, None, CHAT, [checkpoint]),
        (CORRUPT, "scrambled", {}, scrambled, STORY, [[]]),
        (CORRUPT, "zeroed", {}, zeroed, STORY, [checkpoint]),
    ]
    for fault, label, keys, edit, prompt, references in table:
        file = places.once(f"{fault.name}-{label}.gguf", partial(rewrite, q8, keys, edit))
        for number, reference in enumerate(references):
            yield case(fault, f"{label}-{number}", file, prompt, reference)

    cut = places.once("cut.gguf", lambda path: path.write_bytes(q8.read_bytes()[: 100 << 20]))
    yield case(SHORT, "two-thirds", cut, STORY, [])
