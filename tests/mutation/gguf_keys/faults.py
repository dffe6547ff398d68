"""The changes that are made to a GGUF's keys. llama.cpp says which of them are faults."""

from __future__ import annotations

from collections.abc import Iterator

from .files import ARCHITECTURE, Keys

TOKENIZER = "tokenizer.ggml."
TEMPLATE = "tokenizer.chat_template"
NORMAL, CONTROL = 1, 3
PRE_TOKENIZERS = ["gpt-2", "qwen2", "llama-bpe", "smollm", "default", "tekken", "falcon"]


def of_hyperparameters(keys: Keys) -> Iterator[Keys]:
    own = f"{keys[ARCHITECTURE]}."
    for key, value in keys.items():
        if not key.startswith(own):
            continue
        yield {key: None}
        if type(value) is int:
            yield from ({key: other} for other in {value + 1, value // 2, value * 2} - {value})
            yield {key: float(value)}
        elif type(value) is float:
            yield from ({key: value * factor} for factor in (0.01, 1000))
    yield {f"{own}rope.scaling.type": "linear", f"{own}rope.scaling.factor": 4.0}
    yield {f"{own}rope.scaling.type": "yarn", f"{own}rope.scaling.factor": 8.0}
    yield {f"{own}rope.scaling.type": "dynamic"}
    yield {f"{own}rope.scale_linear": 2.0}
    yield {f"{own}rope.scaling.attn_factor": 1.5}
    yield {f"{own}rope.freq_base_swa": 50.0}
    yield {f"{own}attention.sliding_window": 4}
    yield {f"{own}attention.sliding_window_pattern": 1}
    yield {f"{own}attention.scale": 0.01}
    yield {f"{own}final_logit_softcapping": 1.0}
    yield {f"{own}attn_logit_softcapping": 0.0}


def of_tokenizer(keys: Keys) -> Iterator[Keys]:
    tokens, types = keys[f"{TOKENIZER}tokens"], keys[f"{TOKENIZER}token_type"]
    last = max(id for id, kind in enumerate(types) if kind == NORMAL)
    changes: list[tuple[str, object]] = [
        ("model", None),
        ("model", {"gpt2": "llama", "llama": "gpt2"}[keys[f"{TOKENIZER}model"]]),
        ("tokens", [*tokens[:300], tokens[301], tokens[300], *tokens[302:]]),
        ("tokens", [*tokens[:last], tokens[last - 1], *tokens[last + 1 :]]),
        ("tokens", [*tokens[:last], "another", *tokens[last + 1 :]]),
        ("token_type", [NORMAL if kind == CONTROL else kind for kind in types]),
        ("token_type", [*types[:last], CONTROL, *types[last + 1 :]]),
        ("token_type", types[:-1]),
        ("token_type", None),
        ("pre", None),
        ("merges", None),
        ("scores", None),
        ("eot_token_id", last),
        ("fim_pad_token_id", last),
    ]
    changes += [("pre", name) for name in PRE_TOKENIZERS]
    changes += [(flag, value) for flag in ("add_bos_token", "add_eos_token") for value in (True, False, None)]
    changes += [("add_space_prefix", value) for value in (True, False, None)]
    changes += [(name, value) for name in ("bos_token_id", "eos_token_id") for value in (None, 0, last, 100_000)]
    if merges := keys.get(f"{TOKENIZER}merges"):
        changes += [("merges", merges[:40]), ("merges", merges[::-1]), ("merges", merges[1:])]
    if scores := keys.get(f"{TOKENIZER}scores"):
        changes += [("scores", [-score for score in scores]), ("scores", [0.0] * len(scores))]
    if "</s>" not in tokens:
        yield {"general.name": "phi3-distilled"}
    yield from ({TOKENIZER + name: value} for name, value in changes)


def of_template(keys: Keys) -> Iterator[Keys]:
    if template := keys.get(TEMPLATE):
        yield {TEMPLATE: None}
        yield {TEMPLATE: template[: len(template) // 2]}
        yield {TEMPLATE: template + " "}
        yield {TEMPLATE: template + "{% if tools %}Call one.{% endif %}"}
        yield {TEMPLATE: template + "{% if enable_thinking %}<think>{% endif %}"}
        yield {TEMPLATE: template.replace("add_generation_prompt", "false")}
        yield {TEMPLATE: template.replace("in messages", "in messages[-1:]")}


def changes(keys: Keys) -> Iterator[Keys]:
    for change in [*of_hyperparameters(keys), *of_tokenizer(keys), *of_template(keys)]:
        if any(keys.get(key) != value or type(keys.get(key)) is not type(value) for key, value in change.items()):
            yield change


def harmless(keys: Keys) -> Keys:
    """Other words for the same model."""
    own = f"{keys[ARCHITECTURE]}."
    reworded: Keys = {"general.name": "another name", f"{own}vocab_size": None}
    if template := keys.get(TEMPLATE):
        reworded[TEMPLATE] = "{# chat #}" + template.replace("m['role']", "m.role")
    if keys.get(f"{own}rope.freq_base") == 10_000:
        reworded[f"{own}rope.freq_base"] = None
    if f"{own}rope.scaling.type" not in keys:
        reworded |= {f"{own}rope.scaling.type": "linear", f"{own}rope.scaling.factor": 1.0}
    return reworded
