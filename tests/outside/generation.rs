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
