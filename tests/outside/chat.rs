//! Chat templates: their text is that of transformers, and none can harm the program.

use std::fs;

use serde_json::Value;
use tokenizers::Tokenizer;

use crate::support::{Answer, Scratch, fixture};

const MODEL: &str = "text/llama-genai-int4";

fn chat(model: &Scratch, template: &str, flags: &[&str]) -> Answer {
    model.write("chat_template.jinja", template);
    model.run(&[&["--chat", "--max-new-tokens", "1"], flags].concat())
}

/// The vocabulary has every byte, so the prompt's tokens spell its text exactly.
fn prompt_text(model: &Scratch) -> String {
    let ids = Vec::from_iter(model.integers("prompt_tokens").into_iter().map(|id| id as u32));
    let tokenizer = Tokenizer::from_file(model.path("tokenizer.json")).unwrap();
    tokenizer.decode(&ids, false).unwrap()
}

#[test]
fn templates_render_as_in_transformers() {
    let answers: Value = serde_json::from_slice(&fs::read(fixture("text/templates.json")).unwrap()).unwrap();
    let text_of = |key: &str| answers[key].as_str().unwrap();
    let flags = ["--system", text_of("system"), "--prompt", text_of("prompt")];
    // Some of the texts are longer than the fixture's own graph takes.
    let model = Scratch::of(MODEL).edit_file("genai_config.json", "\"context_length\": 128", "\"context_length\": 999");
    crate::kv_cache::Decoder::default().save(&model);
    for case in answers["cases"].as_array().unwrap() {
        let template = case["template"].as_str().unwrap();
        let ran = chat(&model, template, &flags);
        match case["text"].as_str() {
            Some(text) => {
                assert_eq!(ran.status, 0, "{template}: {}", ran.json["findings"]);
                assert_eq!(prompt_text(&model), text, "{template}");
            }
            None => assert_eq!(ran.rules("error"), ["text/file"], "{template}"),
        }
    }
}

#[test]
fn strftime_now_gives_the_local_date() {
    let model = Scratch::of(MODEL);
    let today = || jiff::ZonedDateTime::now().date().to_string();
    let before = today();
    chat(&model, "{{ strftime_now('%Y-%m-%d') }}", &["--prompt", "hi"]).succeeds();
    assert!([before, today()].contains(&prompt_text(&model)));
}

#[test]
fn a_template_that_would_overflow_the_stack_or_fill_the_memory_is_refused() {
    let model = Scratch::of(MODEL);
    let repeated = |start: &str, times: usize, next: &str| {
        format!(
            "{{% set n = namespace(a={start}) %}}{{% for i in range({times}) %}}{{% set n.a = {next} %}}{{% endfor %}}{{{{ n.a }}}}"
        )
    };
    let refusal = |template: &str, why: &str| chat(&model, template, &["--prompt", "hi"]).fails("text/file", &[why]);
    refusal(&repeated("'ab'", 40, "n.a ~ n.a"), "template");
    refusal("{{ 'a'.ljust(4000000000) }}", "memory past the limit");
    refusal(
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        "5000000 steps",
    );
    refusal("{{ 'a' * 1000000 }}", "its text is past the limit");
    refusal(&repeated("[]", 90_000, "[n.a]"), "template");
    refusal("{% set n = namespace() %}{% set n.a = n %}{{ n | tojson }}", "template");
    refusal(&format!("{{{{ 1{} }}}}", " + 1".repeat(200_000)), "template");
}

#[test]
fn special_tokens_come_from_the_files_that_transformers_reads() {
    let model = Scratch::of(MODEL);
    let template = "{{ bos_token }}.{{ additional_special_tokens | join }}";
    let render = |config: &str| {
        model.write("tokenizer_config.json", config);
        let unchecked = chat(&model, template, &["--prompt", "hi"]).succeeds().json["unchecked"].to_string();
        (prompt_text(&model), unchecked.contains("bos_token"))
    };
    model.write("special_tokens_map.json", r#"{"bos_token": "<s>"}"#);
    assert_eq!(render(r#"{"additional_special_tokens": ["</s>"]}"#), ("<s>.</s>".into(), false));
    assert_eq!(render(r#"{"added_tokens_decoder": {}}"#), (".".into(), false));
    assert_eq!(
        render(r#"{"added_tokens_decoder": {}, "tokenizer_class": "GPT2Tokenizer"}"#),
        (".".into(), true)
    );
}
