//! Where a text model's settings come from, and what becomes of those that we do not apply.

use serde_json::json;

use crate::support::{Answer, Scratch, call};

const GENAI: &str = "text/llama-genai-int4";

fn generate(model: &Scratch, flags: &[&str]) -> Answer {
    model.run(&[&["--prompt", "One day a red fox", "--max-new-tokens", "6"], flags].concat())
}

#[test]
fn a_genai_folder_takes_its_settings_from_genai_config_alone() {
    let model = Scratch::of(GENAI);
    generate(&model, &[]).succeeds();
    let tokens = model.integers("tokens");
    model.write("config.json", json!({"eos_token_id": tokens[0]}).to_string());
    model.write("generation_config.json", json!({"suppress_tokens": [tokens[1]]}).to_string());
    let ends = format!("\"eos_token_id\": [2, {}]", tokens[3]);
    let model = model.edit_file("genai_config.json", "\"eos_token_id\": 2", &ends);
    generate(&model, &[]).succeeds();
    assert_eq!(model.integers("tokens"), tokens[..4]);
}

#[test]
fn a_configuration_is_json_as_python_reads_it() {
    let model = Scratch::of("stories");
    for text in [
        "{\"eos_token_id\": 0,\n // the end\n \"repetition_penalty\": 5.0}",
        "{\"eos_token_id\": 0,\n “repetition_penalty”: 5.0}",
        "{\"eos_token_id\": 0,\n}",
    ] {
        model.write("generation_config.json", text);
        generate(&model, &[]).fails("text/file", &["generation_config.json", "line 2"]);
    }
    model.write(
        "generation_config.json",
        r#"{"limits": [-Infinity, NaN, Infinity], "note": "a \"NaN\"", "repetition_penalty": 5.0}"#,
    );
    assert_eq!(generate(&model, &[]).succeeds().json["generation"]["repetition_penalty"]["value"], 5.0);
}

#[test]
fn a_setting_that_we_do_not_apply_is_unchecked_or_refused() {
    let model = Scratch::of("stories");
    generate(&model, &["--generation-config", "num_beams=4"]).fails("text/setting", &["num_beams"]);

    model.write("generation_config.json", r#"{"num_beams": 4, "typical_p": 0.5}"#);
    let unchecked = |flags: &[&str]| generate(&model, flags).succeeds().json["unchecked"].to_string();
    assert!(unchecked(&[]).contains("num_beams"));
    assert!(!unchecked(&[]).contains("typical_p"));
    assert!(unchecked(&["--sample"]).contains("typical_p"));
    assert_eq!(generate(&model, &["--strict"]).status, 1);
    generate(&model, &["--strict", "--generation-config", "num_beams=null"]).succeeds();

    let compared = call(&[
        "diff",
        model.root(),
        model.root(),
        "--prompt",
        "a",
        "--max-new-tokens",
        "2",
    ]);
    assert!(compared.json["unchecked"].to_string().contains("num_beams"));
}

#[test]
fn a_tokenizer_flag_that_tokenizer_json_contradicts_is_unchecked() {
    let model = Scratch::of("stories");
    let config = |adds: bool| json!({"bos_token": "<end>", "add_bos_token": adds}).to_string();
    model.write("tokenizer_config.json", config(false));
    generate(&model, &["--strict"]).succeeds();
    model.write("tokenizer_config.json", config(true));
    assert!(generate(&model, &[]).json["unchecked"].to_string().contains("add_bos_token"));
}

#[test]
fn a_flag_that_can_have_no_effect_or_names_no_token_is_refused() {
    let model = Scratch::of("stories");
    for setting in [
        "min_p=0.5",
        "decoder_start_token_id=3",
        "forced_eos_token_id=999",
        "bad_words_ids=[[999]]",
    ] {
        let key = setting.split_once('=').unwrap().0;
        generate(&model, &["--generation-config", setting]).fails("text/setting", &[key]);
    }
}

#[test]
fn a_setting_that_only_transformers_4_takes_from_config_json_is_unchecked() {
    let model = Scratch::of("stories").edit_file("config.json", "{", r#"{"num_beams": 1, "max_length": 20, "#);
    model.write(
        "generation_config.json",
        r#"{"_from_model_config": true, "cache_implementation": "hybrid"}"#,
    );
    generate(&model, &["--strict"]).succeeds();
    let model = model
        .edit_file("config.json", "{", r#"{"repetition_penalty": 2.0, "#)
        .edit_file("generation_config.json", "hybrid", "quantized");
    let unchecked = generate(&model, &[]).json["unchecked"].to_string();
    assert!(
        unchecked.contains("repetition_penalty") && unchecked.contains("cache_implementation"),
        "{unchecked}"
    );
}

#[test]
fn max_length_counts_the_prompt_unless_it_is_the_default_of_transformers() {
    let model = Scratch::of("stories");
    for (max_length, new_tokens) in [(19, 16), (20, 20)] {
        model.write("generation_config.json", json!({"max_length": max_length}).to_string());
        model.run(&["--input", "prompt_tokens=[[5,6,7]]"]).succeeds();
        assert_eq!(model.integers("tokens").len(), new_tokens);
    }
}

#[test]
fn a_genai_folder_ends_its_text_where_genai_does() {
    let edited = |from: &str, to: &str| Scratch::of(GENAI).edit_file("genai_config.json", from, to);
    let tokens_of = |model: Scratch| {
        model.run(&["--input", "prompt_tokens=[[5,6,7]]"]).succeeds();
        model.integers("tokens")
    };
    let tokens = tokens_of(edited("\"max_length\": 128", "\"max_length\": 9.0"));
    assert_eq!(tokens.len(), 6);
    assert_eq!(tokens_of(edited("\"context_length\": 128", "\"context_length\": 8")), tokens[..5]);
    let padding = format!("\"pad_token_id\": {}", tokens[1]);
    let without_end =
        edited("\"eos_token_id\": 2,", "").edit_file("genai_config.json", "\"pad_token_id\": 0", &padding);
    assert_eq!(tokens_of(without_end), tokens[..2]);
}

#[test]
fn what_genai_would_refuse_or_do_otherwise_is_named() {
    let edited = |from: &str, to: &str| Scratch::of(GENAI).edit_file("genai_config.json", from, to);
    let misspelt = edited("\"top_p\"", "\"topp\"");
    assert!(generate(&misspelt, &[]).json["unchecked"].to_string().contains("search.topp"));
    let renamed = edited("\"logits\": \"logits\"", "\"logits\": \"scores\"");
    generate(&renamed, &[]).fails("text/file", &["outputs.logits", "scores"]);
    let padded = Scratch::of(GENAI).run(&["--input", "prompt_tokens=[[5,0]]", "--max-new-tokens", "1"]);
    assert!(padded.json["unchecked"].to_string().contains("pad_token_id"));
}
