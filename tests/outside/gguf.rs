//! A GGUF's keys: `check`, `trace` and `repair`. What needs llama.cpp is in `tests/test_llama_cpp.py`.

use std::fs;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    support::{Answer, Scratch, answer, call, command, fixture, seeded},
    terminal::Terminal,
    weight_files::Meta,
};

const CHECKPOINT: &str = "text/llama-checkpoint";
const ROPE_BASE: &str = "llama.rope.freq_base";

/// The fixture, with changes that keep each part of it in its place.
struct Model {
    bytes: Vec<u8>,
    scratch: Scratch,
}

fn float(number: f32) -> Meta {
    Meta(6, number.to_le_bytes().into())
}

impl Model {
    fn new() -> Self {
        Self {
            bytes: fs::read(fixture("text/llama.gguf")).unwrap(),
            scratch: Scratch::of(CHECKPOINT),
        }
    }

    #[track_caller]
    fn place_of(&self, text: &str) -> usize {
        self.bytes
            .windows(text.len())
            .position(|window| window == text.as_bytes())
            .unwrap()
    }

    /// The value must be as long as the old one.
    fn with(mut self, key: &str, Meta(kind, value): Meta) -> Self {
        let typed = [&kind.to_le_bytes()[..], &value].concat();
        let start = self.place_of(key) + key.len();
        self.bytes[start..][..typed.len()].copy_from_slice(&typed);
        self
    }

    fn replacing(mut self, old: &str, new: &str) -> Self {
        let start = self.place_of(old);
        self.bytes[start..][..old.len()].copy_from_slice(new.as_bytes());
        self
    }

    fn without(self, key: &str) -> Self {
        self.replacing(key, &format!("x{}", &key[1..]))
    }

    fn configured(self, from: &str, to: &str) -> Self {
        Self {
            scratch: self.scratch.edit_file("config.json", from, to),
            ..self
        }
    }

    fn path(&self) -> String {
        self.scratch.write("gguf/m.gguf", &self.bytes)
    }

    fn check(&self) -> Answer {
        call(&["check", &self.path(), "--strict"])
    }

    fn trace(&self) -> Answer {
        call(&["trace", self.scratch.root(), &self.path(), "--strict"])
    }

    fn repair(&self) -> Answer {
        call(&[
            "repair",
            &self.path(),
            "--reference",
            self.scratch.root(),
            "--write",
            &self.repaired(),
        ])
    }

    fn repaired(&self) -> String {
        self.scratch.path("gguf/repaired.gguf")
    }
}

fn unchecked(answer: &Answer) -> String {
    assert!(answer.rules("error").is_empty(), "{:#}", answer.json);
    answer.json["unchecked"].to_string()
}

#[test]
fn the_converter_s_file_passes_and_each_key_stands_beside_its_source() {
    let model = Model::new();
    model.check().succeeds();
    let keys = model.trace().succeeds().json["keys"].take();
    let base = keys.as_array().unwrap().iter().find(|key| key["key"] == ROPE_BASE).unwrap();
    assert_eq!(
        base,
        &json!({"key": ROPE_BASE, "stored": "10000", "source": "10000", "verdict": "agrees", "reason": null})
    );
}

#[test]
fn check_names_the_key_that_llama_cpp_refuses() {
    let epsilon = "llama.attention.layer_norm_rms_epsilon";
    Model::new().without(epsilon).check().fails("gguf/key", &[epsilon, "absent"]);
    let cases = [
        ("llama.context_length", float(128.0), "gguf/key"),
        ("llama.rope.dimension_count", Meta::u32(8), "gguf/key"),
        ("llama.block_count", Meta::u32(3), "gguf/shape"),
        ("llama.attention.head_count_kv", Meta::u32(4), "gguf/shape"),
        ("llama.feed_forward_length", Meta::u32(64), "gguf/shape"),
        ("tokenizer.ggml.eos_token_id", Meta::u32(320), "gguf/vocabulary"),
    ];
    for (key, value, rule) in cases {
        Model::new().with(key, value).check().fails(rule, &[key]);
    }
    let merges = "tokenizer.ggml.merges";
    Model::new().without(merges).check().fails("gguf/vocabulary", &[merges]);
    Model::new()
        .replacing("\u{1}\0\0\0\0\0\0\0#", "\u{1}\0\0\0\0\0\0\0!")
        .check()
        .fails("gguf/vocabulary", &["twice"]);
    Model::new()
        .replacing("endfor", "endfox")
        .check()
        .fails("gguf/template", &["tokenizer.chat_template"]);
}

#[test]
fn what_we_do_not_know_is_unchecked() {
    let with_other_pre = Model::new().replacing("gpt-2", "gpt-9");
    assert!(unchecked(&with_other_pre.check()).contains("tokenizer.ggml.pre"));
    assert!(unchecked(&with_other_pre.trace()).contains("tokenizer.ggml.pre"));
    let of_other_architecture = Model::new().with("general.architecture", Meta::string("other"));
    assert!(unchecked(&of_other_architecture.check()).contains("hyperparameters"));
    let with_other_key = Model::new().replacing("llama.vocab_size", "llama.other_size");
    assert!(unchecked(&with_other_key.trace()).contains("llama.other_size"));
}

#[test]
fn a_hyperparameter_goes_by_its_effect() {
    Model::new().without(ROPE_BASE).trace().succeeds();
    let of_version_5 = r#""rope_parameters": {"rope_type": "default", "rope_theta": 5e5}"#;
    let stretched = || Model::new().configured(r#""rope_theta": 10000.0"#, of_version_5);
    stretched().with(ROPE_BASE, float(5e5)).trace().succeeds();
    stretched()
        .without(ROPE_BASE)
        .trace()
        .fails("trace/metadata", &[ROPE_BASE, "absent, and so 10000", "500000"]);
    let scaled =
        Model::new().configured(r#""rope_scaling": null"#, r#""rope_scaling": {"type": "linear", "factor": 2}"#);
    scaled
        .trace()
        .fails("trace/metadata", &["llama.rope.scaling.type", "linear by 2"]);
}

#[test]
fn of_two_spellings_the_one_counts_that_transformers_takes() {
    let both = r#""rope_scaling": {"type": "linear", "factor": 2}, "rope_parameters": {"rope_type": "default"}"#;
    Model::new()
        .configured(r#""rope_scaling": null"#, both)
        .trace()
        .fails("trace/metadata", &["linear by 2"]);
    let Model { bytes, scratch } = Model::new();
    let scratch = scratch.edit_file("tokenizer_config.json", r#""content": "<pad>""#, r#""content": "<stale>""#);
    Model { bytes, scratch }.trace().succeeds();
}

#[test]
fn a_setting_that_no_key_can_hold_is_a_warning() {
    let answer = Model::new().configured("silu", "relu").trace().succeeds();
    assert_eq!(answer.rules("warning"), ["trace/metadata"]);
    assert!(answer.json["findings"].to_string().contains("hidden_act"));
}

#[test]
fn a_right_value_in_a_type_that_llama_cpp_refuses_does_not_pass() {
    let model = Model::new().with("llama.vocab_size", float(320.0));
    model.trace().fails("trace/metadata", &["llama.vocab_size", "uint32"]);
    model.repair().succeeds();
    call(&["check", &model.repaired()]).succeeds();
}

#[test]
fn trace_shows_what_another_tokenizer_does_to_a_text() {
    let flag = "tokenizer.ggml.add_bos_token";
    Model::new()
        .with(flag, Meta(7, vec![0]))
        .trace()
        .fails("trace/tokenizer", &[flag, "<s>"]);
    let with_other_merge = Model::new().replacing("p e", "p q");
    with_other_merge
        .trace()
        .fails("trace/tokenizer", &["tokenizer.ggml.merges", "`p|e`", "`pe`"]);
}

#[test]
fn a_template_goes_by_what_it_renders() {
    Model::new().replacing("m['role']", "m.role   ").trace().succeeds();
    Model::new()
        .replacing("| trim", "      ")
        .trace()
        .fails("trace/template", &["spaces around them"]);
}

#[test]
fn the_end_token_must_still_stop_generation() {
    let end = "tokenizer.ggml.eos_token_id";
    // llama.cpp stops at `</s>` whatever the keys say, so here the checkpoint ends at `<pad>` too.
    let with_two_ends = || Model::new().configured(r#""eos_token_id": 2"#, r#""eos_token_id": [2, 0]"#);
    with_two_ends().trace().succeeds();
    with_two_ends()
        .with(end, Meta::u32(1))
        .trace()
        .fails("trace/tokenizer", &[end, "does not stop at 0"]);
    Model::new()
        .with(end, Meta::u32(40))
        .trace()
        .fails("trace/tokenizer", &[end, "stops at that text"]);
}

#[test]
fn a_folder_of_graphs_is_held_to_the_checkpoint_s_files_too() {
    let trace = |file, from, to| {
        let export = Scratch::of("text/llama-genai-int4").edit_file(file, from, to);
        call(&["trace", &fixture(CHECKPOINT), export.root()])
    };
    trace("chat_template.jinja", "</s>", "").fails("trace/template", &["chat_template.jinja"]);
    trace("genai_config.json", r#""head_size": 16"#, r#""head_size": 8"#).fails("trace/metadata", &["head_size"]);
    trace("genai_config.json", r#""eos_token_id": 2"#, r#""eos_token_id": 0"#).fails("trace/tokenizer", &["lacks 2"]);
    trace("tokenizer.json", r#""add_prefix_space": false"#, r#""add_prefix_space": true"#)
        .fails("trace/tokenizer", &["splits a text otherwise"]);
    trace("tokenizer.json", r#""decoder": {"#, r#""decoder": {"type": "Fuse"}, "unread": {"#)
        .fails("trace/tokenizer", &["does not load"]);
    let export = Scratch::of("text/llama-genai-int4");
    let mut tokenizer: Value = serde_json::from_str(&export.text("tokenizer.json")).unwrap();
    tokenizer["decoder"].take();
    export.write("tokenizer.json", tokenizer.to_string());
    call(&["trace", &fixture(CHECKPOINT), export.root()]).fails("trace/tokenizer", &["writes tokens back otherwise"]);
}

#[test]
fn repair_changes_the_keys_and_nothing_else() {
    let model = Model::new().with(ROPE_BASE, float(5e5)).without("tokenizer.chat_template");
    let changes = model.repair().succeeds().json["changes"].take();
    assert_eq!(changes[0], json!({"key": ROPE_BASE, "from": "500000", "to": "10000"}));
    assert_eq!((&changes[1]["from"], &changes[2]), (&Value::Null, &Value::Null));
    call(&["trace", model.scratch.root(), &model.repaired(), "--strict"]).succeeds();
    let digests = |path: &str| call(&["digest", path]).json["tensors"].take();
    assert_eq!(digests(&model.repaired()), digests(&model.path()));
    // It may replace its own result, and never its input.
    model.repair().succeeds();
    let path = model.path();
    command(&["repair", &path, "--reference", model.scratch.root(), "--write", &path])
        .assert()
        .code(2);
}

#[test]
fn repair_writes_nothing_for_tensors_of_another_checkpoint() {
    let mut model = Model::new().with(ROPE_BASE, float(5e5));
    let end = model.bytes.len();
    model.bytes[end - 2000..end - 1000].fill(0x3a);
    assert!(model.repair().rules("error").contains(&"repair/keys"));
    assert!(!fs::exists(model.repaired()).unwrap());
}

#[test]
fn the_manifest_has_the_sources_of_the_keys_and_leaves_out_one_that_differs() {
    let model = Model::new().with(ROPE_BASE, float(5e5));
    let written = model.scratch.path("gguf/manifest.json");
    call(&["trace", model.scratch.root(), &model.path(), "--write", &written]).fails("trace/metadata", &[]);
    let manifest: Value = serde_json::from_str(&fs::read_to_string(&written).unwrap()).unwrap();
    assert!(
        manifest["scope"]["excluded_paths"][ROPE_BASE]
            .as_str()
            .unwrap()
            .contains("500000")
    );
    let check = || call(&["check", &written, "--artifacts", model.scratch.root()]);
    check().succeeds();
    model.scratch.write("tokenizer.json", "{}");
    assert!(check().json["findings"].to_string().contains("tokenizer.json"));
}

#[test]
fn the_interface_has_a_wrong_key_first_beside_its_source() {
    Terminal::open(&["trace", &fixture(CHECKPOINT), &fixture("text/llama-wrong-rope.gguf")])
        .see("✗ llama.rope.freq_base")
        .see("500000")
        .see("puts it right")
        .press("q")
        .ends_with(1);
}

#[test]
fn the_findings_tab_has_what_check_refuses() {
    let model = Model::new().with("llama.block_count", Meta::u32(3));
    Terminal::open(&[&model.path()]).see("Weights").press("4").see("gguf/shape");
}

#[test]
fn the_interface_traces_an_open_file_and_writes_its_repair() {
    let model = Model::new().with(ROPE_BASE, float(5e5));
    let commands = format!("trace {};write {}", model.scratch.root(), model.repaired());
    model.scratch.script(&model.path(), &commands, &[]).says("with 1 key changed");
    call(&["trace", model.scratch.root(), &model.repaired(), "--strict"]).succeeds();
}

#[test]
fn a_library_that_is_not_llama_cpp_is_refused() {
    let scratch = Scratch::empty();
    for library in [scratch.path("absent"), scratch.write("libllama.so", "no library")] {
        let mut run = command(&["run", &fixture("text/llama.gguf"), "--prompt", "a"]);
        answer(run.env("LINEAGE_LLAMA_CPP", library)).fails("llama/library", &["LINEAGE_LLAMA_CPP"]);
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    /// Whatever a key holds, there is an answer, and what `repair` writes passes.
    #[test]
    fn any_value_of_a_key_gets_an_answer(
        key in prop::sample::select(&[
            "llama.block_count",
            "llama.embedding_length",
            "llama.attention.head_count",
            "llama.attention.key_length",
            ROPE_BASE,
            "tokenizer.ggml.bos_token_id",
        ][..]),
        kind in 4..7u32,
        bits in prop_oneof![0..3u32, Just(u32::MAX), any::<u32>()],
    ) {
        let model = Model::new().with(key, Meta(kind, bits.to_le_bytes().into()));
        prop_assert!(model.check().status <= 1);
        model.repair().succeeds();
        call(&["check", &model.repaired()]).succeeds();
        call(&["trace", model.scratch.root(), &model.repaired()]).succeeds();
    }
}
