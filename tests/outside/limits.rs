//! Input past a stated limit, and very wide input within them, under a cap on memory and processor time.
#![cfg(target_os = "linux")]

use std::fs::File;

use assert_cmd::Command;
use serde_json::{Value, json};

use crate::{
    graphs::{F32, Graph},
    support::{Answer, BINARY, METADATA, Scratch, answer},
};

/// The caps are far above what an unoptimised build needs, and far below what a missing bound would take.
fn capped(arguments: &[&str]) -> Answer {
    answer(
        Command::new("sh")
            .args(["-c", r#"ulimit -d 1500000 -t 90; exec "$0" "$@""#, BINARY])
            .args(arguments),
    )
}

fn field(number: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(content.len(), &mut bytes).unwrap();
    [bytes, content.to_vec()].concat()
}

#[test]
fn yaml_that_expands_or_nests_is_refused() {
    let bomb: String = (1..40)
        .map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1))
        .collect();
    // No list here is past the limit by itself, and none is closed.
    let unclosed = format!("a: &a [{}]\nb: {}", "x,".repeat(1000), format!("[{}", "*a,".repeat(600)).repeat(2));
    let (package, deep) = (Scratch::empty(), format!("a: {}", "[".repeat(100_000)));
    for text in [
        format!("a0: &a0 [x]\n{bomb}"),
        unclosed,
        deep,
        "- ".repeat(100_000),
        " ".repeat(17 << 20),
    ] {
        package.write(METADATA, text);
        capped(&["check", package.root()]).fails("workflow/syntax", &["limit"]);
    }
}

#[test]
fn a_model_of_countless_or_nested_parts_is_refused() {
    let scratch = Scratch::empty();
    let (graph, node, attribute, subgraph) = (7, 1, 5, 6);
    let nested = (0..1000).fold(Vec::new(), |inner, _| field(node, &field(attribute, &field(subgraph, &inner))));
    let models = [
        ("nodes.onnx", field(graph, &field(node, &[]).repeat(20_000_000))),
        ("nested.onnx", field(graph, &nested)),
        ("nodes.textproto", format!("graph {{ {} }}", "node {} ".repeat(4_000_000)).into()),
        (
            "nested.textproto",
            format!("graph {{ {}", "node { attribute { g { ".repeat(50_000)).into(),
        ),
    ];
    for (name, content) in models {
        capped(&["check", &scratch.write(name, content)]).fails("onnx/unreadable", &["limit"]);
    }
}

#[test]
fn a_file_that_is_read_whole_is_refused_by_its_size() {
    let cases = [
        ("shapes", "tensor_execution_manifest.json", "manifest/json-syntax"),
        ("counter", "add.textproto", "workflow/graph-unreadable"),
        ("export", "tokenizer/vocab.json", "export/file"),
    ];
    for (fixture, name, rule) in cases {
        let scratch = Scratch::of(fixture);
        File::options()
            .write(true)
            .open(scratch.path(name))
            .unwrap()
            .set_len(1 << 36)
            .unwrap();
        capped(&["check", scratch.root()]).fails(rule, &["past the limit"]);
    }
}

#[test]
fn the_census_leaves_alone_a_node_of_countless_axes_or_outputs() {
    let outputs: Vec<_> = (0..10_000).map(|index| format!("y{index}")).collect();
    let graph = (Graph::default().input("x", F32, &"1 ".repeat(10_000)).ints("c", &[0; 10_000]))
        .node("negated = Neg x")
        .node(&format!("{} = Split c num_outputs=10000", outputs.join(" ")));
    let scratch = Scratch::empty();
    let census = capped(&["census", &graph.save(&scratch, "model")]).succeeds().json;
    assert_eq!((&census["counts"]["blocked"], census["facts"].get("negated")), (&json!(1), None));
}

#[test]
fn a_loop_of_thousands_of_steps_has_its_census() {
    let package = Scratch::of("counter");
    let step = |index: usize| json!({"kind": "invoke", "component": "add", "inputs": {"a": "total", "b": "stride"}, "outputs": {"sum": format!("v{index}")}});
    let steps: String = (0..10_000).map(step).map(|step: Value| format!("      - {step}\n")).collect();
    let package = package.edit("      - {kind: emit, value: added", &(steps + "      - {kind: emit, value: added"));
    assert_eq!(
        capped(&["census", package.root()]).succeeds().json["components"]["add"]["repeated"],
        json!([])
    );
}
