"""A GGUF in llama.cpp, against transformers. `.ci/run` runs it beside PyTorch, after `.ci/llama-cpp`.

LINEAGE_TUI=BINARY PYTHONPATH=tests target/torch/bin/pytest tests/test_llama_cpp.py
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from gguf import MODEL_ARCH, get_tensor_name_map
from mutation.gguf_keys.files import read_healthy, rewrite, write
from mutation.gguf_keys.healthy import LLAMA_CPP, TARGET

BINARY = os.environ["LINEAGE_TUI"]
TEXT = Path(__file__).resolve().parents[1] / "fixtures/text"
CHECKPOINT = TEXT / "llama-checkpoint"
OLDEST = TARGET / "llama-oldest"
PROMPT = "the quick café opens at nine"
NEW_TOKENS = 10
FORK = ["continue", "choose 4 70", "continue"]
GENERATE = ["--prompt", PROMPT, "--max-new-tokens", NEW_TOKENS]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LINEAGE_LLAMA_CPP", str(LLAMA_CPP))
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


@pytest.fixture(scope="module")
def model():
    return transformers.AutoModelForCausalLM.from_pretrained(CHECKPOINT)


@pytest.fixture(scope="module")
def whole(tmp_path_factory, model):
    """The fixture's keys, with the checkpoint's weights in float32."""
    names = get_tensor_name_map(MODEL_ARCH.LLAMA, 2)
    weights = {}
    for name, values in model.state_dict().items():
        if heads := {"q_proj": 4, "k_proj": 2}.get(name.split(".")[-2]):
            values = values.reshape(heads, 2, -1, 64).transpose(1, 2).reshape(values.shape)
        weights[names.get_name(name, (".weight",))] = values.numpy()
    return rewrite(TEXT / "llama.gguf", tmp_path_factory.mktemp("whole") / "f32.gguf", {}, weights)


def ask(*arguments, status=0):
    done = subprocess.run([BINARY, *map(str, arguments), "--json"], capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def errors(report):
    return [finding for finding in report["findings"] if finding["severity"] == "error"]


def scripted(path, *commands):
    """The outputs go to `forked`."""
    saving = [f"view {slot}\nsave forked/{slot}.npy" for slot in ("prompt_tokens", "tokens", "logits")]
    Path("script").write_text("\n".join([*commands, *saving]))
    ask(path, *GENERATE, "--script", "script")


def logits_in_transformers(model, prompt, tokens):
    with torch.no_grad():
        return model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :].numpy()


def assert_as_in_transformers(model, folder, prompt):
    assert np.load(f"{folder}/prompt_tokens.npy").tolist() == [prompt]
    tokens = np.load(f"{folder}/tokens.npy")[0].tolist()
    expected = logits_in_transformers(model, prompt, tokens)
    np.testing.assert_allclose(np.load(f"{folder}/logits.npy"), expected, atol=2e-3)
    return tokens, expected


def prompt_tokens():
    return transformers.AutoTokenizer.from_pretrained(CHECKPOINT)(PROMPT).input_ids


def times(whole, name, factor):
    return rewrite(whole, Path("changed.gguf"), {}, {name: read_healthy(whole)[1][name] * factor})


@pytest.mark.parametrize("build", [LLAMA_CPP, OLDEST])
def test_each_build_gives_the_logits_of_transformers(whole, model, build):
    ask("run", whole, *GENERATE, "--llama-cpp", build, "--check-cache", "--out", "out")
    tokens, expected = assert_as_in_transformers(model, "out", prompt_tokens())
    assert tokens == expected.argmax(1).tolist()


@pytest.mark.parametrize("build", [LLAMA_CPP, OLDEST])
def test_the_blocks_inside_are_those_of_transformers(whole, model, build):
    inside = ask("run", whole, "--prompt", PROMPT, "--max-new-tokens", 1, "--inside", "--llama-cpp", build)["inside"]
    output = next(tensor for tensor in inside if tensor["name"] == "l_out-0")
    with torch.no_grad():
        expected = model(torch.tensor([prompt_tokens()]), output_hidden_states=True).hidden_states[1]
    assert (output["layer"], output["shape"]) == (0, list(expected.shape[1:]))
    assert [output["min"], output["max"]] == pytest.approx([expected.min().item(), expected.max().item()], abs=1e-3)


def test_a_later_pass_inside_is_that_of_its_one_token(whole, model):
    inside = ask("run", whole, *GENERATE, "--inside", "--out", "out")["inside"]
    output = next(tensor for tensor in inside if tensor["name"] == "l_out-0")
    text = prompt_tokens() + np.load("out/tokens.npy")[0, :-1].tolist()
    with torch.no_grad():
        expected = model(torch.tensor([text]), output_hidden_states=True).hidden_states[1][0, -1]
    assert (output["shape"], output["max"]) == ([1, 64], pytest.approx(expected.max().item(), abs=1e-3))


def test_a_chat_has_the_first_token_once_as_in_llama_cpp_s_tools(whole):
    for template in ("{{ messages[0].content }}", "<s>{{ messages[0].content }}"):
        chatting = rewrite(whole, Path("m.gguf"), {"tokenizer.chat_template": template})
        ask("run", chatting, *GENERATE, "--chat", "--out", "out")
        assert np.load("out/prompt_tokens.npy").tolist() == [prompt_tokens()]


def test_another_end_token_is_found_though_no_run_reaches_it(whole):
    stopping = rewrite(whole, Path("m.gguf"), {"tokenizer.ggml.eos_token_id": 3})
    for twin in (whole, TEXT / "llama-genai-int4"):
        assert 'B stops at "!" (3)' in errors(ask("diff", twin, stopping, *GENERATE, status=1))[0]["message"]


def test_two_models_that_give_nan_do_not_agree(whole):
    broken = times(whole, "output_norm.weight", np.nan)
    assert "NaN" in errors(ask("diff", broken, broken, *GENERATE, status=1))[0]["message"]


def test_a_step_back_and_another_token_give_what_a_fresh_run_gives(whole, model):
    scripted(whole, *FORK)
    tokens, _ = assert_as_in_transformers(model, "forked", prompt_tokens())
    assert tokens[4] == 70


def test_the_cache_type_and_flash_attention_reach_llama_cpp(whole):
    def kl(*flags):
        return ask("diff", whole, whole, *GENERATE, *flags)["text"]["mean_kl"]

    flash = ["--flash-attention-b", "on"]
    assert 0 == kl() < kl("--cache-type-b", "f16") < kl("--cache-type-b", "bf16")
    assert kl(*flash, "--cache-type-b", "f16") > 0


def test_two_builds_are_compared(whole):
    assert ask("diff", whole, whole, *GENERATE, "--llama-cpp-b", OLDEST)["text"]["top1_agreement"] == 1


@pytest.mark.parametrize("twin", [TEXT / "llama.gguf", TEXT / "llama-genai-int4"])
def test_a_sound_quantisation_costs_what_its_type_does(whole, twin):
    assert "usually costs" in ask("diff", whole, twin, *GENERATE)["headline"]


def test_a_wrong_rope_base_is_named_though_its_kl_is_no_worse_than_a_quantisation_s():
    report = ask("diff", TEXT / "llama-genai-int4", TEXT / "llama-wrong-rope.gguf", *GENERATE, status=1)
    assert errors(report)[0]["subject"] == "llama.rope.freq_base"


@pytest.mark.parametrize("block", [0, 1])
def test_a_record_is_held_against_a_damaged_file(whole, block):
    ask("run", whole, *GENERATE, "--record", "a.run")
    ask("diff", "a.run", whole, *GENERATE)
    damaged = times(whole, f"blk.{block}.attn_v.weight", 1.1)
    assert ask("diff", "a.run", damaged, *GENERATE, status=1)["first"]["layer"] == block


def test_the_first_nan_is_blamed_on_its_weight(whole):
    report = ask("run", times(whole, "blk.1.attn_k.weight", np.nan), *GENERATE, "--break", "nonfinite", status=1)
    assert report["stopped"]["layer"] == 1
    assert "blk.1.attn_k.weight" in errors(report)[0]["message"]


def test_an_abort_is_quoted(whole):
    aborting = rewrite(whole, Path("m.gguf"), {"llama.rope.scaling.type": "dynamic"})
    assert "GGML_ASSERT" in errors(ask("run", aborting, *GENERATE, status=1))[0]["message"]


def test_a_recurrent_model_steps_back_too():
    """llama.cpp cannot take a token out of Mamba's state."""
    keys, _ = read_healthy(TEXT / "llama.gguf")
    sizes = {"context_length": 128, "embedding_length": 64, "feed_forward_length": 0, "block_count": 1}
    sizes |= {"attention.head_count": 0, "attention.layer_norm_rms_epsilon": 1e-5}
    sizes |= {"ssm.conv_kernel": 4, "ssm.inner_size": 128, "ssm.state_size": 16, "ssm.time_step_rank": 4}
    shapes = {"token_embd.weight": (320, 64), "output_norm.weight": (64,), "blk.0.attn_norm.weight": (64,)}
    block = {"in.weight": (256, 64), "conv1d.weight": (128, 4), "conv1d.bias": (128,), "x.weight": (36, 128)}
    block |= {"dt.weight": (128, 4), "dt.bias": (128,), "a": (128, 16), "d": (128,), "out.weight": (64, 128)}
    random = np.random.default_rng(0)
    shapes |= {f"blk.0.ssm_{name}": shape for name, shape in block.items()}
    weights = {name: 0.3 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    weights["blk.0.ssm_a"] = -np.abs(weights["blk.0.ssm_a"])
    own = {key: value for key, value in keys.items() if key.startswith("tokenizer.")}
    write(Path("mamba.gguf"), "mamba", own | {f"mamba.{key}": value for key, value in sizes.items()}, weights)

    scripted("mamba.gguf", *FORK)
    forced = np.load("forked/tokens.npy").tolist()
    ask("run", "mamba.gguf", *GENERATE, "--input", f"forced_tokens={forced}", "--check-cache", "--out", "fresh")
    np.testing.assert_array_equal(np.load("forked/logits.npy"), np.load("fresh/logits.npy"))


def test_doctor_finds_the_library_of_the_active_environment(monkeypatch):
    monkeypatch.delenv("LINEAGE_LLAMA_CPP")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setenv("CONDA_PREFIX", str(OLDEST))
    assert ask("doctor")["llama_cpp"]["library"] == str(OLDEST / "lib/libllama.so")


def test_a_library_of_another_layout_is_refused(whole):
    """It is the real one, but for a field before the others."""
    Path("shifted.c").write_text(
        "struct parameters { int words[64]; };"
        "struct parameters llama_context_default_params(void) { return (struct parameters){{7, 512, 2048, 512, 1}}; }"
    )
    library = LLAMA_CPP / "lib"
    linking = [f"-L{library}", f"-Wl,-rpath,{library},--no-as-needed", "-lllama"]
    subprocess.run(["cc", "-shared", "-fPIC", "shifted.c", "-o", "shifted.so", *linking], check=True)
    report = ask("run", whole, *GENERATE, "--llama-cpp", "shifted.so", status=1)
    assert "llama_context_params" in errors(report)[0]["message"]
