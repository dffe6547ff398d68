//! `trace`

use std::fs;

use serde_json::{Value, json};

use crate::{
    support::{Answer, Scratch, call, fixture, seeded},
    terminal::Terminal,
};

/// In `model.gguf`, whose last tensors are a Q8_0 matrix and then the norms.
const BLOCK_BYTES: usize = 34;

fn trace(scratch: &Scratch, gguf: &str) -> Answer {
    call(&["trace", &scratch.path("checkpoint"), &scratch.path(gguf)])
}

fn with_verdict<'a>(answer: &'a Answer, verdict: &str) -> Vec<&'a Value> {
    answer.json["tensors"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|tensor| tensor["verdict"] == verdict)
        .collect()
}

fn replace_bytes(scratch: &Scratch, name: &str, from: &str, to: &str) {
    let mut bytes = fs::read(scratch.path(name)).unwrap();
    while let Some(at) = bytes.windows(from.len()).position(|window| window == from.as_bytes()) {
        bytes[at..at + to.len()].copy_from_slice(to.as_bytes());
    }
    scratch.write(name, bytes);
}

/// The offset and length of each Q8_0 tensor, from the manifest that a trace writes.
fn quantised_regions(scratch: &Scratch) -> Vec<(String, usize, usize)> {
    call(&[
        "trace",
        &scratch.path("checkpoint"),
        &scratch.path("model.gguf"),
        "--write",
        &scratch.path("manifest.json"),
    ])
    .succeeds();
    let manifest: Value = serde_json::from_str(&scratch.text("manifest.json")).unwrap();
    let nodes = manifest["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|node| node["codec"]["type_name"] == "Q8_0");
    let number = |node: &Value, key: &str| node["artifact_region"][key].as_u64().unwrap() as usize;
    nodes
        .map(|node| {
            (
                node["semantic_name"].as_str().unwrap().into(),
                number(node, "byte_offset"),
                number(node, "byte_len"),
            )
        })
        .collect()
}

#[test]
fn the_recovered_manifest_is_true_to_the_bytes() {
    let scratch = Scratch::of("trace");
    assert_eq!(quantised_regions(&scratch).len(), 16);
    let checked = call(&["check", &scratch.path("manifest.json"), "--artifacts", scratch.root()]).succeeds();
    assert!(
        checked.json["nodes"]
            .as_object()
            .unwrap()
            .values()
            .all(|node| node["verdict"] == "verified"),
        "{}",
        checked.json["nodes"]
    );
    assert!(scratch.text("manifest.json").contains("a formality"));

    call(&[
        "trace",
        &scratch.path("checkpoint"),
        &scratch.path("unpermuted.gguf"),
        "--write",
        &scratch.path("manifest.json"),
    ])
    .fails("trace/differs", &["permutation"]);
    call(&["check", &scratch.path("manifest.json"), "--artifacts", scratch.root()]).succeeds();
    let manifest: Value = serde_json::from_str(&scratch.text("manifest.json")).unwrap();
    assert_eq!(manifest["scope"]["excluded_paths"].as_object().unwrap().len(), 4);
}

proptest::proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn any_damaged_block_is_found_and_located(tensor in 0..16usize, block: proptest::sample::Index, kind in 0..3usize) {
        let scratch = Scratch::of("trace");
        let (name, start, len) = quantised_regions(&scratch).swap_remove(tensor);
        let (mut bytes, at) = (fs::read(scratch.path("model.gguf")).unwrap(), start + block.index(len / BLOCK_BYTES) * BLOCK_BYTES);
        match kind {
            0 => bytes[at..at + BLOCK_BYTES].fill(0),
            1 => bytes[at..at + 2].copy_from_slice(&[0, 0x7c]),
            _ => bytes[at + 2..at + BLOCK_BYTES].reverse(),
        }
        scratch.write("model.gguf", bytes);
        let answer = trace(&scratch, "model.gguf").fails("trace/differs", &[["zeroed", "non-finite scale", "local damage"][kind]]);
        let found: Vec<_> = with_verdict(&answer, "differs").iter().map(|tensor| json!([tensor["name"], tensor["damage"]["offset"]])).collect();
        proptest::prop_assert_eq!(found, [json!([name, at])]);
    }
}

#[test]
fn an_unknown_family_is_matched_by_content_whatever_its_names() {
    let scratch = Scratch::of("trace");
    let sources = |answer: Answer| {
        answer.json["tensors"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tensor| tensor["source"].to_string().replace("_prxj", "_proj"))
            .collect::<Vec<_>>()
    };
    let known = sources(trace(&scratch, "model.gguf").succeeds());
    replace_bytes(&scratch, "model.gguf", "llama", "other");
    replace_bytes(&scratch, "checkpoint/model.safetensors", "_proj", "_prxj");
    let unknown = trace(&scratch, "model.gguf").succeeds();
    assert_eq!(unknown.rules("warning"), ["trace/unknown-family"]);
    assert_eq!(sources(unknown), known);
}

#[test]
fn bad_input_names_its_cause() {
    let scratch = Scratch::of("trace");
    let (checkpoint, gguf) = (scratch.path("checkpoint"), scratch.path("model.gguf"));
    let bytes = fs::read(&gguf).unwrap();
    call(&["trace", &gguf, &checkpoint]).fails("trace/input", &["wrong order"]);
    scratch.write("cut.gguf", &bytes[..bytes.len() - 3000]);
    assert!(
        !with_verdict(&trace(&scratch, "cut.gguf").fails("weights/short", &["3000 bytes"]), "unchecked").is_empty()
    );
    scratch.write("a-00001-of-00002.gguf", &bytes);
    trace(&scratch, "a-00001-of-00002.gguf").fails("trace/input", &["a-00002-of-00002.gguf", "missing"]);
    scratch.write("old/pytorch_model.bin", b"PK\x03\x04");
    call(&["trace", &scratch.path("old"), &gguf]).fails("trace/input", &["PyTorch checkpoint", "safe_serialization"]);
    scratch.write(
        "checkpoint/model.safetensors.index.json",
        r#"{"weight_map": {"a": "model.safetensors", "b": "second.safetensors"}}"#,
    );
    trace(&scratch, "model.gguf").fails("trace/input", &["second.safetensors", "missing"]);
}

#[test]
fn the_tab_shows_the_worst_tensor_and_its_block() {
    let mut terminal = Terminal::open_with(
        &["trace", &fixture("trace/checkpoint"), &fixture("trace/unpermuted.gguf")],
        (120, 40),
        &[],
    );
    terminal
        .see("21 tensors: 4 differs")
        .see("attn_q              ✗✗")
        .see("attn_v              44")
        .see("permutation of the q and k rows is missing");
    terminal
        .see("Worst block")
        .press("\rjjj\r")
        .see("the source of blk.")
        .press("q")
        .ends_with(1);
}

#[test]
fn the_manifest_is_not_written_over_the_model() {
    let scratch = Scratch::of("trace");
    let gguf = scratch.path("model.gguf");
    crate::support::command(&["trace", &scratch.path("checkpoint"), &gguf, "--write", &gguf])
        .assert()
        .code(2);
    trace(&scratch, "model.gguf").succeeds();
}

#[test]
fn a_configuration_as_python_and_windows_save_it_is_read() {
    let scratch =
        Scratch::of("trace").edit_file("checkpoint/config.json", "{", r#"{"time_step_limit": [0.0, Infinity],"#);
    let text = scratch.text("checkpoint/config.json");
    scratch.write("checkpoint/config.json", format!("\u{feff}{text}").replace('\n', "\r\n"));
    trace(&scratch, "model.gguf").succeeds();
    scratch.write(
        "checkpoint/config.json",
        Vec::from_iter("\u{feff}{}".encode_utf16().flat_map(u16::to_le_bytes)),
    );
    trace(&scratch, "model.gguf").fails("trace/input", &["save it as UTF-8"]);
}
