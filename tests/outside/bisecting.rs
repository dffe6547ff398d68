//! `bisect`, sizes that an export has fixed, and the profile.
//!
//! No test here needs a bug of ONNX Runtime. Its `ConstantFolding` trusts a declared shape by design, so a stale
//! declaration gives one answer with the optimisers on and another with them off.

mod anonymous;
mod crashes;
mod noise;
mod random;
mod recorded;

use std::fs;

use serde_json::{Value, json};

use crate::{
    graphs::{F32, Graph, I64},
    support::{Answer, Scratch, call, fixture},
    terminal::Terminal,
};

const INPUTS: [&str; 4] = ["--input", "n=[0,10,10,10]", "--input", "d=[1,0,3,4]"];
const CULPRIT: &str = "ConstantFolding";

fn bisect(graph: &Graph, flags: &[&str]) -> Answer {
    let scratch = Scratch::empty();
    call(&[&["bisect", &graph.save(&scratch, "model")], flags].concat())
}

/// `count` is how many elements of `d` are not 0. With the optimisers on it is 4, as the graph declares.
fn with_stale_count(graph: Graph) -> Graph {
    graph
        .declared("found", I64, "1 4")
        .node("found = NonZero d")
        .node("count = Shape found start=1")
}

fn ports() -> Graph {
    Graph::default().input("n", I64, "4").input("d", I64, "4")
}

/// On [`INPUTS`], `y` is 3 times `n`, and 4 times with the optimisers on.
fn miscounting() -> Graph {
    with_stale_count(ports()).node("y = Mul count n")
}

/// The same fault, with sound nodes before it, within it and after it.
fn among_sound_nodes() -> Graph {
    ports()
        .declared("found", I64, "1 4")
        .node("sizes = Abs d")
        .node("found = NonZero sizes")
        .node("twice = Add n n")
        .node("count = Shape found start=1")
        .node("scaled = Mul count twice")
        .node("y = Neg scaled")
        .output("y")
}

fn on_faulty(command: &str, flags: &[&str]) -> Answer {
    let scratch = Scratch::empty();
    call(
        &[
            &[command, &among_sound_nodes().save(&scratch, "model")],
            &INPUTS[..],
            flags,
        ]
        .concat(),
    )
}

fn result(flags: &[&str]) -> Vec<i64> {
    let scratch = Scratch::empty();
    on_faulty("run", &[&["--out", &scratch.path("out")], flags].concat()).succeeds();
    scratch.integers("y")
}

fn bisect_report(scratch: &Scratch) -> Answer {
    let inputs = scratch.path("case/test_data_set_0");
    call(&["bisect", &scratch.path("case/model.onnx"), "--input", &inputs])
}

#[test]
fn the_optimiser_at_fault_is_named_and_turning_it_off_cures_the_run() {
    let scratch = Scratch::empty();
    let found = on_faulty("bisect", &["--write", &scratch.path("case")]);
    let found = found
        .fails("bisect/fault", &["`y` is off in 3 of 4 elements, by up to 20"])
        .json;
    assert_eq!([&found["symptom"], &found["level"]], ["values", "basic"]);
    assert_eq!(found["culprits"], json!([CULPRIT]));
    assert_eq!(found["nodes"], json!(["n_found", "n_count"]));

    assert_eq!(result(&[]), [0, -80, -80, -80]);
    assert_eq!(result(&["--optimize", "none"]), [0, -60, -60, -60]);
    assert_eq!(result(&["--disable-optimizer", CULPRIT]), [0, -60, -60, -60]);

    assert_eq!(bisect_report(&scratch).json["culprits"], found["culprits"]);
    let page = scratch.text("case/report.md");
    assert!(page.contains(CULPRIT) && page.contains("NonZero") && !page.contains("Neg"), "{page}");
    assert!(scratch.text("case/repro.py").contains("onnxruntime"));
}

#[test]
fn an_anonymous_report_has_none_of_the_names_and_still_shows_the_fault() {
    let scratch = Scratch::empty();
    on_faulty("bisect", &["--write", &scratch.path("case"), "--anonymise"]).fails("bisect/fault", &[]);
    for file in ["model.onnx", "report.md", "test_data_set_0/input_0.pb"] {
        let bytes = fs::read(scratch.path(&format!("case/{file}"))).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        assert!(["sizes", "found", "count"].iter().all(|name| !text.contains(name)), "{text}");
    }
    assert_eq!(bisect_report(&scratch).json["culprits"], json!([CULPRIT]));
}

#[test]
fn a_model_that_fails_only_when_optimised_is_told_from_one_that_is_wrong() {
    let graph = with_stale_count(ports())
        .node("picked = Gather n count")
        .node("y = Neg picked")
        .output("y");
    let found = bisect(&graph, &INPUTS).fails("bisect/fault", &["fails as it runs"]).json;
    assert_eq!(found["symptom"], "load");
    assert_eq!(found["culprits"], json!([CULPRIT]));
    assert_eq!(found["nodes"], json!(["n_found", "n_count", "n_picked"]));
}

/// `n / d` is `(1 / d) * n` but for rounding, which is all that the rule promises. Here `1 / d` overflows.
#[test]
fn a_rewrite_rule_is_named_and_not_its_group() {
    let graph = Graph::default()
        .input("n", F32, "1")
        .input("d", F32, "1")
        .constant("one", F32, &[], &[1])
        .node("inverse = Div one d")
        .node("y = Mul inverse n")
        .output("y");
    let found = bisect(&graph, &["--input", "n=[1e-30]", "--input", "d=[1e-40]"]);
    assert_eq!(found.fails("bisect/fault", &["`y`"]).json["culprits"], json!(["DivMulFusion"]));
}

#[test]
fn a_name_stays_text_in_the_report() {
    let scratch = Scratch::empty();
    let name = r#"count\n```\n# planted \x1b[31m <img src=x> \"\"\""#;
    let graph = Graph(
        with_stale_count(ports())
            .output("count")
            .0
            .replace("\"count\"", &format!("\"{name}\"")),
    );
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
    let scratch = Scratch::empty();
    let model = among_sound_nodes().save(&scratch, "model");
    let mut terminal = Terminal::open(&[&[&*model], &INPUTS[..]].concat());
    terminal.see("paused").press("1").see("Next: model").press("O");
    terminal.see(CULPRIT).see("The reduced model").see("After the optimisers");
    terminal
        .see("trials")
        .press("3O")
        .see("Before the optimisers")
        .press("1P")
        .see("By operator types");
}

#[test]
fn the_interface_says_what_was_fused() {
    let scratch = Scratch::empty();
    let model = Graph::default()
        .input("x", F32, "2 2")
        .constant("w", F32, &[2, 2], &[1, 2, 3, 4])
        .constant("bias", F32, &[2], &[5, 6])
        .node("product = MatMul x w")
        .node("y = Add product bias")
        .output("y")
        .save(&scratch, "model");
    Terminal::open(&[&model])
        .see("paused")
        .press("3O")
        .see("Gemm stands for 2 nodes");
}

#[test]
fn the_optimisers_are_not_blamed_for_an_output_that_we_cannot_read() {
    const INT4: i32 = 22;
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "2").constant("scale", F32, &[], &[1.0]);
    let graph = graph
        .node(&format!("y = QuantizeLinear x scale output_dtype={INT4}"))
        .result("y", INT4, "2");
    let imports = "ir_version: 10 opset_import { version: 21 }";
    let file = scratch.write("model.textproto", format!("{imports} graph {{ name: \"g\"\n{} }}", graph.0));
    let failed = call(&["run", &file, "--input", "x=[1,2]"]).fails("run/kernel", &["a type that we do not read"]);
    assert!(!failed.json["findings"].to_string().contains("optimisers"));
}
