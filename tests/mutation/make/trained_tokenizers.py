"""Tiny tokenizers of the kinds that the real families have. They are trained on our licence and some numbers."""

from __future__ import annotations

import random
from pathlib import Path

import sentencepiece
import tokenizers
import transformers
from tokenizers import pre_tokenizers

SIZE = 512
LICENCE = Path(__file__).parents[3] / "LICENSE-APACHE"
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"


def template(start: str, end: str) -> str:
    turn = f"{start}{{{{ m['role'] }}}}\n{{{{ m['content'] }}}}{end}\n"
    return (
        f"{{% for m in messages %}}{turn}{{% endfor %}}{{% if add_generation_prompt %}}{start}assistant\n{{% endif %}}"
    )


def corpus() -> list[str]:
    numbers = random.Random(0).choices(["12", "345", "2004", "67", "1234"], k=400)
    return [*LICENCE.read_text().split("\n\n"), " ".join(numbers), "it's here.\n\n" * 20]


def cutter(pre: str) -> pre_tokenizers.PreTokenizer:
    with_words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if pre == "gpt-2":
        return with_words
    if pre == "smollm":
        return pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), with_words])
    pattern = WORDS.replace("DIGITS", r"\p{N}" if pre == "qwen2" else r"\p{N}{1,3}") + SPACES
    bytes_alone = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated"), bytes_alone])


def byte_level(pre: str) -> transformers.PreTrainedTokenizerFast:
    """`pre` is llama.cpp's name for how it cuts a text."""
    is_llama_3 = pre == "llama-bpe"
    start = "<|begin_of_text|>"
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=is_llama_3))
    tokenizer.pre_tokenizer = cutter(pre)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    # llama.cpp stops at the usual end tokens whatever the keys say, so this one has a name of its own.
    special = ["<|endoftext|>", start, "<|stop|>", "<|im_start|>"]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=SIZE, special_tokens=special, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    if is_llama_3:
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            f"{start} $A", f"{start} $A {start} $B", special_tokens=[(start, 1)]
        )
    chat = None if pre == "gpt-2" else template("<|im_start|>", "<|stop|>")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=start, eos_token="<|stop|>", chat_template=chat
    )


def of_sentencepiece(is_gemma: bool, scratch: Path) -> transformers.PreTrainedTokenizerFast:
    """Gemma's puts no space before a text, and Llama's does."""
    turns = ["<start_of_turn>", "<end_of_turn>"]
    gemma = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "bos_piece": "<bos>", "eos_piece": "<eos>"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()),
        model_prefix=scratch / "tokenizer",
        model_type="bpe",
        vocab_size=SIZE,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=not is_gemma,
        **(gemma | {"user_defined_symbols": turns} if is_gemma else {}),
    )
    file = str(scratch / "tokenizer.model")
    if is_gemma:
        return transformers.GemmaTokenizerFast(file, additional_special_tokens=turns, chat_template=template(*turns))
    chat = template("[INST] ", "{{ eos_token }}")
    return transformers.LlamaTokenizerFast(file, legacy=False, add_prefix_space=True, chat_template=chat)
