//! An export's folder, on the command line and in the interface.

use std::fs;

use serde_json::json;

use super::export::Export;
use crate::{
    support::{Scratch, call, fixture},
    terminal::Terminal,
};

const LLAMA: &str = "text/llama-genai-int4";
const CHECKPOINT: &str = "text/llama-checkpoint";

#[test]
fn the_graphs_of_a_folder_hold_the_checkpoint_between_them() {
    let scratch = Scratch::empty();
    let mut first = Export::new();
    first.linear("layers.0.fc", "x", "y");
    let mut second = Export { sources: first.sources.clone(), ..Export::new() };
    second.linear("layers.1.fc", "x", "y");
    let checkpoint = second.write_checkpoint(&scratch);
    let half = first.write_graph(&scratch, "export/onnx/first");
    second.write_graph(&scratch, "export/onnx/second");
    let trace = |model: &str| call(&["trace", &checkpoint, model, "--strict"]);

    trace(&scratch.path("export")).succeeds();
    trace(&half).fails("trace/lacking", &["layers.1.fc.weight"]);
    second
        .changed("w_y", |weight| weight * 2.0)
        .write_graph(&scratch, "export/onnx/second");
    trace(&scratch.path("export")).fails("trace/differs", &["in second.textproto"]);
}

#[test]
fn a_folder_may_hold_one_gguf() {
    let scratch = Scratch::of("trace");
    let trace = || call(&["trace", &scratch.path("checkpoint"), scratch.root()]);
    trace().fails("trace/input", &["several GGUF models"]);
    fs::remove_file(scratch.path("unpermuted.gguf")).unwrap();
    trace().succeeds();
    fs::remove_file(scratch.path("model.gguf")).unwrap();
    trace().fails("trace/input", &["no ONNX or GGUF model"]);
}

#[test]
fn the_genai_builder_s_folder_passes_and_its_missing_data_is_named() {
    let scratch = Scratch::of(LLAMA);
    let trace = || call(&["trace", &fixture(CHECKPOINT), scratch.root()]);
    assert_eq!(trace().succeeds().json["lacking"], json!([]));
    fs::remove_file(scratch.path("model.onnx.data")).unwrap();
    trace().fails("trace/input", &["model.onnx.data"]);
}

#[test]
fn the_interface_traces_every_graph_of_the_open_folder() {
    let scratch = Scratch::empty();
    let mut unrelated = Export::new();
    unrelated.linear("fc", "x", "y");
    let command = format!("trace {}", unrelated.write_checkpoint(&scratch));
    let answer = scratch.script(&fixture("text/t5-merged"), &command, &[]);
    let findings = answer.json["findings"].to_string();
    for graph in ["in encoder_model.onnx", "in decoder_model_merged.onnx"] {
        assert!(findings.contains(graph), "{:#}", answer.json);
    }
}

#[test]
fn the_results_tab_has_what_is_lacking_first() {
    let scratch = Scratch::empty();
    let mut export = Export::new();
    export.linear("fc", "x", "y");
    export.source("fc.bias", &[16]);
    let checkpoint = export.write_checkpoint(&scratch);
    export.write_graph(&scratch, "export/model");
    Terminal::open(&["trace", &checkpoint, &scratch.path("export")])
        .see("1 identical; 1 lacking")
        .see("- fc.bias")
        .see("the export is not whole")
        .press("q")
        .ends_with(1);
}
