//! `bisect`, sizes that an export has fixed, and the profile.

mod anonymous;
mod noise;
mod random;
mod recorded;

use std::path::Path;

use serde_json::{Value, json};

use crate::{
    graphs::{F32, Graph, I64},
    support::{Answer, Scratch, call, fixture},
    terminal::Terminal,
};

const INPUTS: [&str; 4] = ["--input", "n=[10,20,30,40]", "--input", "d=[1,2,3,4]"];

fn faulty() -> String {
    fixture("faults/integer-reciprocal.textproto")
}

fn on_faulty(command: &str, flags: &[&str]) -> Answer {
    call(&[&[command, &faulty()], &INPUTS[..], flags].concat())
}

fn bisect(graph: &Graph, flags: &[&str]) -> Answer {
    let scratch = Scratch::empty();
    call(&[&["bisect", &graph.save(&scratch, "model")], flags].concat())
}

fn result(flags: &[&str]) -> Vec<i64> {
    let scratch = Scratch::empty();
    on_faulty("run", &[&["--out", &scratch.path("out")], flags].concat()).succeeds();
    scratch.integers("y")
}

/// The fault is one of ONNX Runtime 1.32, which a later one may mend.
fn runtime_has_the_fault() -> bool {
    assert_eq!(result(&["--optimize", "none"]), [-19, 2, 3, 4]);
    result(&[]) != [-19, 2, 3, 4]
}

/// `y` is 0 wherever `d` is above 1, and `n / d` once `DivMulFusion` has been at it.
fn with_reciprocal(graph: Graph) -> Graph {
    graph.constant("one", I64, &[], &[1]).node("k = Div one d").node("y = Mul k n")
}

/// Takes [`INPUTS`].
fn reciprocal() -> Graph {
    with_reciprocal(Graph::default().input("n", I64, "4").input("d", I64, "4"))
}

#[test]
fn the_rule_at_fault_is_named_and_turning_it_off_cures_the_run() {
    let scratch = Scratch::empty();
    let found = on_faulty("bisect", &["--write", &scratch.path("case")]);
    if !runtime_has_the_fault() {
        assert_eq!(found.succeeds().json["symptom"], Value::Null);
        return;
    }
    let found = found.fails("bisect/fault", &["`y`"]).json;
    assert_eq!([&found["symptom"], &found["level"]], ["values", "basic"]);
    assert_eq!(
        [&found["culprits"], &found["nodes"]],
        [&json!(["DivMulFusion"]), &json!(["inverse", "scale"])]
    );
    assert_eq!(result(&["--disable-optimizer", "DivMulFusion"]), [-19, 2, 3, 4]);

    let again = call(&[
        "bisect",
        &scratch.path("case/model.onnx"),
        "--input",
        &scratch.path("case/test_data_set_0"),
    ]);
    assert_eq!(again.json["culprits"], found["culprits"]);
    assert!(
        scratch.text("case/report.md").contains("DivMulFusion") && Path::new(&scratch.path("case/repro.py")).exists()
    );
}

#[test]
fn an_anonymous_report_has_none_of_the_names() {
    let scratch = Scratch::empty();
    on_faulty("bisect", &["--write", &scratch.path("case"), "--anonymise"]);
    for file in ["model.onnx", "report.md"].into_iter().filter(|_| runtime_has_the_fault()) {
        let text = String::from_utf8_lossy(&std::fs::read(scratch.path(&format!("case/{file}"))).unwrap()).into_owned();
        assert!(
            ["prices", "inverse", "divisor", "twice"]
                .iter()
                .all(|name| !text.contains(name)),
            "{text}"
        );
    }
}

#[test]
fn a_name_stays_text_in_the_report() {
    if !runtime_has_the_fault() {
        return;
    }
    let scratch = Scratch::empty();
    let name = r#"y\n```\n# planted \x1b[31m <img src=x> \"\"\""#;
    let graph = Graph(reciprocal().output("y").0.replace("\"y\"", &format!("\"{name}\"")));
    let flags = [
        "bisect",
        &graph.save(&scratch, "model"),
        "--write",
        &scratch.path("case"),
    ];
    call(&[&flags[..], &INPUTS].concat()).fails("bisect/fault", &["planted"]);

    let page = scratch.text("case/report.md");
    let quoting: Vec<_> = page.lines().filter(|line| line.contains("planted")).collect();
    assert!(!quoting.is_empty() && quoting.iter().all(|line| line.starts_with("    ")), "{page}");
    assert!(!page.contains('\x1b'), "{page}");
    assert!(!scratch.text("case/repro.py").contains("planted"));
}

#[test]
fn healthy_and_random_models_are_not_blamed() {
    let flags = ["--prompt", "One day", "--max-new-tokens", "5", "--strict"];
    let healthy = call(&[&["bisect", &fixture("stories")], &flags[..]].concat()).succeeds();
    assert_eq!(healthy.json["compared"].as_array().unwrap().len(), 5);

    let scratch = Scratch::empty();
    let noisy = Graph::default()
        .input("x", F32, "8")
        .node("r = RandomNormalLike x")
        .node("y = Add x r")
        .output("y");
    assert_eq!(call(&["bisect", &noisy.save(&scratch, "noisy")]).json["symptom"], Value::Null);
}

#[test]
fn a_misspelt_optimiser_is_not_ignored() {
    let ran = on_faulty("run", &["--disable-optimizer", "DivMulFuson"]).succeeds();
    assert_eq!(ran.rules("warning"), ["run/optimizer"]);
    assert!(ran.json["findings"][0]["help"].as_str().unwrap().contains("DivMulFusion"));
}

#[test]
fn a_size_fixed_at_export_is_found_before_and_after_the_run() {
    let model = fixture("faults/fixed-size.textproto");
    assert_eq!(call(&["check", &model]).succeeds().rules("warning"), ["census/fixed-axis"]);
    call(&["run", &model, "--dim", "batch=1"]).succeeds();
    let failed = call(&["run", &model, "--dim", "batch=2"]).fails("run/kernel", &["float32[2,2,3]"]);
    assert_eq!(failed.json["stopped"]["fixed_by"], "flat_shape");
    assert_eq!(call(&["bisect", &model, "--dim", "batch=2"]).json["nodes"], json!(["flatten"]));
}

#[test]
fn the_profile_is_of_the_optimised_graph() {
    let scratch = Scratch::empty();
    let graph = Graph::default()
        .input("x", F32, "2 2")
        .constant("w", F32, &[2, 2], &[1.0, 2.0, 3.0, 4.0]);
    let model = graph
        .node("t = Transpose w")
        .node("y = MatMul x t")
        .output("y")
        .save(&scratch, "model");
    let profile = &call(&["run", &model, "--profile"]).succeeds().json["profile"];
    let operators: Vec<_> = profile["operators"]
        .as_array()
        .unwrap()
        .iter()
        .map(|share| &share["name"])
        .collect();
    assert_eq!(operators, ["n_y"]);
}

#[test]
fn the_interface_shows_the_graph_before_and_after() {
    let mut terminal = Terminal::open_with(&[&[&*faulty()], &INPUTS[..]].concat(), (80, 24), &[]);
    terminal.see("paused").press("1").see("Next: model").press("O");
    if runtime_has_the_fault() {
        terminal
            .see("DivMulFusion")
            .see("The reduced model")
            .see("After the optimisers")
            .see("Div stands for 2 nodes");
    }
    terminal
        .see("trials")
        .press("3O")
        .see("Before the optimisers")
        .press("1P")
        .see("By operator types");
}
