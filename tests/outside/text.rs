//! Language models: generation, the KV cache, comparing two, and their tab.

use std::fs;

use serde_json::{Value, json};

use crate::{
    support::{Scratch, call, fixture},
    terminal::Terminal,
};

const PROMPT: [&str; 2] = ["--prompt", "One day a red fox"];

fn stories(flags: &[&str]) -> Vec<i64> {
    let model = Scratch::of("stories");
    model.run(&[&PROMPT, flags].concat()).succeeds();
    model.integers("tokens")
}

#[test]
fn the_tokens_are_those_of_the_models_own_library() {
    for name in ["text/t5-merged", "text/llama-genai-int4"] {
        let answer: Value = serde_json::from_slice(&fs::read(fixture(&format!("{name}.json"))).unwrap()).unwrap();
        let model = Scratch::of(name);
        let ran = model
            .run(&["--prompt", answer["prompt"].as_str().unwrap(), "--max-new-tokens", "12"])
            .succeeds();
        assert_eq!(json!(model.integers("prompt_tokens")), answer["input_ids"], "{name}");
        assert_eq!(json!(model.integers("tokens")), answer["tokens"], "{name}");
        assert_eq!(ran.json["text"], answer["text"], "{name}");
    }
}

#[test]
fn sampling_repeats_with_its_seed_and_one_candidate_is_greedy() {
    let sampled = |seed: &str| stories(&["--temperature", "3", "--seed", seed]);
    let first = sampled("1");
    assert_eq!(sampled("1"), first);
    assert_ne!(sampled("2"), first);
    assert_eq!(stories(&["--top-k", "1", "--seed", "5"]), stories(&[]));
}

#[test]
fn the_cache_agrees_with_fresh_passes() {
    let checked = Scratch::of("stories")
        .run(&[&PROMPT[..], &["--check-cache"]].concat())
        .succeeds();
    assert_eq!(checked.json["cache"]["first_token"], Value::Null);
    assert_eq!(checked.json["unchecked"], json!([]));
}

#[test]
fn a_quantised_variant_differs_only_in_its_quantised_layers() {
    let folder = fixture("stories");
    let compare = |flags: &[&str]| call(&[&["diff", &folder, &folder], &PROMPT[..], flags].concat());
    assert_eq!(compare(&[]).succeeds().json["text"]["mean_kl"], 0.0);

    let different = compare(&["--variant-b", "q4"]).fails("diff/parts", &["new token 0"]).json;
    assert!(different["text"]["mean_kl"].as_f64().unwrap() > 1e-4);
    let operators = different["operators"].as_array().unwrap();
    assert!(operators.iter().take(10).all(|operator| operator["op"] == "MatMul"), "{operators:?}");
}

#[test]
fn the_worst_logit_is_given_for_the_model_that_has_it() {
    let folder = fixture("stories");
    let different = call(&[&["diff", &folder, &folder, "--variant-b", "q4"], &PROMPT[..]].concat());
    let worst = &different.json["first"]["worst"];
    let token = worst["index"].as_array().unwrap().last().unwrap().as_u64().unwrap() as usize;
    for (side, variant) in [("a", "default"), ("b", "q4")] {
        let out = Scratch::empty();
        call(
            &[
                &["run", &folder, "--variant", variant, "--out", out.root()],
                &PROMPT[..],
            ]
            .concat(),
        )
        .succeeds();
        let first_logits = out.array::<f32>("logits.npy").1;
        assert!(
            (worst[side].as_f64().unwrap() - f64::from(first_logits[token])).abs() < 1e-4,
            "{side}: {worst}"
        );
    }
}

#[test]
fn bad_input_is_named() {
    let model = Scratch::of("stories");
    model.run(&["--prompt", &"fox ".repeat(200)]).fails("text/length", &["96"]);
    model.run(&["--prompt", "a", "--variant", "q8"]).fails("text/variant", &["q4"]);
    model.write("chat_template.jinja", "{{ raise_exception('no users here') }}");
    model.run(&["--prompt", "a", "--chat"]).fails("text/file", &["no users here"]);
    model.write(
        "chat_template.jinja",
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
    );
    model.run(&["--prompt", "a", "--chat"]).fails("text/file", &["template"]);
    fs::remove_file(model.path("tokenizer.json")).unwrap();
    model.run(&PROMPT).fails("text/file", &["tokenizer.json"]);
}

#[test]
fn going_back_gives_the_same_tokens_and_a_fork_gives_others() {
    let model = Scratch::of("stories");
    let saved = |commands: &str| {
        model
            .script(model.root(), &format!("{commands};view tokens;save {}", model.path("t.npy")), &PROMPT)
            .succeeds();
        model.array::<i64>("t.npy").1
    };
    let greedy = stories(&[]);
    assert_eq!(saved("continue;previous 7;continue"), greedy);
    let forked = saved("continue;choose 2 99;continue");
    assert_eq!((&forked[..2], forked[2]), (&greedy[..2], 99));
}

#[test]
fn the_demo_shows_its_text_and_candidates() {
    Terminal::open_with(&["demo", "--text"], (80, 24), &[])
        .see("paused")
        .press("c")
        .see("finished")
        .see("entropy")
        .see("KV cache");
}
