//! `--emulate`, and `repair --to float16`.

mod growing;
mod overflows;
mod verifying;

use std::{fs, path::Path};

use proptest::prelude::*;
use serde_json::json;

use crate::{
    graphs::{BOOL, F16, F32, Graph},
    support::{Answer, Scratch, call, command, fixture, seeded},
};

/// `x / sqrt(sum(x²) + epsilon)`
fn norm(graph: Graph, x: &str, y: &str, epsilon: f32) -> Graph {
    let graph = graph
        .constant("epsilon", F32, &[], &[epsilon])
        .node(&format!("s = Mul {x} {x}"))
        .node("m = ReduceSum s");
    graph
        .node("e = Add m epsilon")
        .node("r = Sqrt e")
        .node(&format!("{y} = Div {x} r"))
}

fn normalising(scratch: &Scratch, epsilon: f32) -> String {
    norm(Graph::default().input("x", F32, "2"), "x", "n", epsilon)
        .node("y = Neg n")
        .result("y", F32, "2")
        .save(scratch, "model")
}

/// With the runtime's own operators too.
fn save_at(graph: Graph, opset: i64, scratch: &Scratch) -> String {
    let imports =
        format!("opset_import {{ version: {opset} }} opset_import {{ domain: \"com.microsoft\" version: 1 }}");
    scratch.write(
        "model.textproto",
        format!("ir_version: 10 {imports} graph {{ name: \"g\"\n{} }}", graph.0),
    )
}

fn decibels(expected: &[f32], found: &[f32]) -> f64 {
    assert_eq!(expected.len(), found.len());
    let signal: f64 = expected.iter().map(|&x| f64::from(x).powi(2)).sum();
    let noise: f64 = expected.iter().zip(found).map(|(&x, &y)| f64::from(x - y).powi(2)).sum();
    10.0 * (signal / noise).log10()
}

fn result(model: &str, x: &str, flags: &[&str]) -> Vec<f32> {
    let scratch = Scratch::empty();
    call(
        &[
            &["run", model, "--input", &format!("x={x}"), "--out", scratch.root()],
            flags,
        ]
        .concat(),
    )
    .succeeds();
    scratch.array("y.npy").1
}

fn emulated(model: &str, x: &str) -> Vec<f32> {
    result(model, x, &["--emulate", "float16"])
}

fn convert(scratch: &Scratch, model: &str, flags: &[&str]) -> Answer {
    call(
        &[
            &["repair", model, "--to", "float16", "--write", &scratch.path("out.onnx")],
            flags,
        ]
        .concat(),
    )
}

#[track_caller]
fn assert_near(found: &[f32], expected: &[f32]) {
    assert!(
        found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 2e-3),
        "{found:?} is not {expected:?}"
    );
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn emulation_rounds_after_each_operator(a in -300f32..300.0, b in -300f32..300.0) {
        let scratch = Scratch::empty();
        let model = Graph::default().input("x", F32, "2").node("s = Mul x x").node("y = Sub s x").output("y").save(&scratch, "model");
        let half = |x: f32| half::f16::from_f32(x).to_f32();
        let brain = |x: f32| half::bf16::from_f32(x).to_f32();
        for (dtype, round) in [("float16", &half as &dyn Fn(f32) -> f32), ("bfloat16", &brain)] {
            let expected = [a, b].map(|x| round(round(round(x) * round(x)) - round(x)));
            prop_assert_eq!(result(&model, &format!("[{a:?},{b:?}]"), &["--emulate", dtype]), expected);
        }
    }
}

#[test]
fn an_overflow_is_kept_in_float32_and_nothing_else() {
    let scratch = Scratch::empty();
    let model = normalising(&scratch, 1e-3);
    assert_eq!(emulated(&model, "[300,400]"), [0.0, 0.0]);

    let repaired = convert(&scratch, &model, &["--input", "x=[300,400]"]).succeeds();
    assert_eq!(repaired.json["kept"], json!({"model": ["n_s", "n_m", "n_e", "n_r"]}));
    assert!(repaired.json["reasons"][0]["why"].as_str().unwrap().contains("160000"));
    assert_near(&emulated(&scratch.path("out.onnx"), "[300,400]"), &[-0.6, -0.8]);
}

#[test]
fn an_epsilon_is_kept_for_the_zeros_that_the_sample_lacks() {
    let scratch = Scratch::empty();
    let model = normalising(&scratch, 1e-12);
    assert!(emulated(&model, "[0,0]")[0].is_nan());
    convert(&scratch, &model, &["--input", "x=[3,4]"]).succeeds();
    assert_eq!(emulated(&scratch.path("out.onnx"), "[0,0]"), [0.0, 0.0]);
}

#[test]
fn a_cancellation_that_no_rule_sees_is_found_by_search() {
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "2").constant("big", F32, &[], &[4096.0]);
    let model = graph
        .node("a = Add x big")
        .node("b = Sub a big")
        .node("y = Tanh b")
        .result("y", F32, "2")
        .save(&scratch, "model");
    let repaired = convert(&scratch, &model, &["--input", "x=[0.3,0.7]"]).succeeds();
    assert_eq!(repaired.json["kept"]["model"], json!(["n_a", "n_b"]));
}

#[test]
fn a_broken_float16_model_is_repaired_and_so_is_a_function() {
    let scratch = Scratch::empty();
    let half = Graph::default()
        .input("x", F32, "2")
        .node(&format!("h = Cast x to={F16}"))
        .node("s = Mul h h")
        .node("r = Sqrt s");
    let half = half
        .node(&format!("y = Cast r to={F32}"))
        .result("y", F32, "2")
        .save(&scratch, "half");
    let body = Graph::default()
        .node("s = Mul a a")
        .node("b = Sqrt s")
        .as_function("Size", &["a"], &["b"]);
    let calling = Graph::default()
        .input("x", F32, "2")
        .call("y = Size x")
        .result("y", F32, "2")
        .save_with_functions(&scratch, "calling", &body);
    for model in [half, calling] {
        assert_eq!(emulated(&model, "[300,2]"), [f32::INFINITY, 2.0]);
        convert(&scratch, &model, &["--input", "x=[300,2]"]).succeeds();
        assert_eq!(result(&scratch.path("out.onnx"), "[300,2]", &[]), [300.0, 2.0]);
    }
}

#[test]
fn every_sample_of_a_folder_counts() {
    let scratch = Scratch::empty();
    let echo = Graph::default()
        .input("x", F32, "2")
        .node("y = Identity x")
        .output("y")
        .save(&scratch, "echo");
    fs::create_dir(scratch.path("samples")).unwrap();
    for (number, x) in ["[1,2]", "[3,4]", "[2,1]", "[300,400]", "[5,6]"].iter().enumerate() {
        call(&["run", &echo, "--input", &format!("x={x}"), "--out", scratch.root()]).succeeds();
        fs::rename(scratch.path("y.npy"), scratch.path(&format!("samples/{number}.npy"))).unwrap();
    }
    let repaired = convert(&scratch, &normalising(&scratch, 1e-3), &["--input", &scratch.path("samples")])
        .succeeds()
        .json;
    assert_eq!([&repaired["samples"], &repaired["held_out"]], [5, 1]);
    assert_eq!(repaired["kept"]["model"][0], "n_s");
}

#[test]
fn what_cannot_be_repaired_writes_nothing() {
    let scratch = Scratch::empty();
    let model = normalising(&scratch, 0.0);
    convert(&scratch, &model, &["--input", "x=[0,0]"]).fails("repair/inputs", &["`y`", "NaN"]);
    let weights: Vec<_> = (0..2048).map(|index| (index as f32).sin()).collect();
    let weighted = Graph::default()
        .input("x", F32, "1")
        .constant("w", F32, &[2048], &weights)
        .node("y = Mul x w");
    let missed = convert(
        &scratch,
        &weighted.result("y", F32, "2048").save(&scratch, "weighted"),
        &["--input", "x=[0.3]", "--min-snr", "120"],
    );
    missed.fails("repair/target", &["120 dB", "nothing left in float16"]);
    assert!(!Path::new(&scratch.path("out.onnx")).exists());
    command(&["repair", &model, "--to", "float16", "--write", &model])
        .assert()
        .code(2);
}

#[test]
fn the_overflow_demo_draws_its_picture_again() {
    let (black, scratch) = (Scratch::of("shapes").overlaid_with("shapes-overflow"), Scratch::empty());
    let run = |folder: &str| {
        call(&[
            "run",
            folder,
            "--steps",
            "2",
            "--emulate",
            "float16",
            "--break",
            "nonfinite",
        ])
    };
    assert_eq!(run(black.root()).json["stopped"]["component"], "vae_decoder");
    call(&[
        "repair",
        black.root(),
        "--steps",
        "2",
        "--to",
        "float16",
        "--write",
        &scratch.path("mended"),
    ])
    .succeeds();
    run(&scratch.path("mended")).succeeds();
}

#[test]
fn a_language_model_keeps_its_tokens_at_little_over_half_the_size() {
    let scratch = Scratch::empty();
    let repaired = call(&[
        "repair",
        &fixture("stories"),
        "--prompt",
        "One day",
        "--max-new-tokens",
        "4",
        "--to",
        "float16",
        "--write",
        scratch.root(),
    ]);
    let repaired = repaired.succeeds().json;
    assert_eq!(repaired["run"][0], json!({"name": "tokens", "equal": true, "snr": null}));
    assert!(repaired["run"][1]["name"] == "logits" && repaired["run"][1]["snr"].as_f64() > Some(40.0));
    assert!(repaired["bytes"].as_f64() < Some(0.65 * repaired["source_bytes"].as_f64().unwrap()));
    assert!(!Path::new(&scratch.path("model_q4.onnx")).exists());
    scratch.run(&["--prompt", "One day"]).succeeds();
}

#[test]
fn a_model_that_is_a_link_to_another_folder_is_emulated_and_converted() {
    let (store, scratch) = (Scratch::empty(), Scratch::empty());
    let graph = Graph::default().input("x", F32, "1").constant("w", F32, &[600], &[0.1; 600]);
    let text = graph.node("y = Mul x w").result("y", F32, "600").save(&store, "model");
    call(&["census", &text, "--write", &store.path("model.onnx")]).succeeds();
    let link = scratch.path("link.onnx");
    std::os::unix::fs::symlink(store.path("model.onnx"), &link).unwrap();

    assert_eq!(emulated(&link, "[1]"), [half::f16::from_f32(0.1).to_f32(); 600]);
    convert(&scratch, &link, &["--input", "x=[1]"]).succeeds();
}

#[test]
fn noise_that_keeps_a_repair_from_its_target_is_named() {
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "1").constant("w", F32, &[2000], &[0.5; 2000]);
    let graph = graph.node("p = Mul x w").node("n = RandomNormalLike p").node("y = Add p n");
    let model = graph.result("y", F32, "2000").save(&scratch, "model");
    let refused = convert(&scratch, &model, &["--input", "x=[1]"]).fails("repair/target", &["misses"]);
    assert!(refused.json["findings"].to_string().contains("`n_n` draws random numbers"));
}

/// A merged decoder's branches give their results the names of the model's outputs.
#[test]
fn a_value_in_a_branch_gives_up_the_name_of_an_output_when_its_type_changes() {
    let scratch = Scratch::empty();
    let results = |graph: Graph| graph.result("y", F32, "1 2").result("z", F32, "1 2");
    let branch = results(Graph::default().node("y = Sin x").node("z = Cos y"));
    let branches = branch.as_attribute("then_branch") + &branch.as_attribute("else_branch");
    let graph = Graph::default().input("x", F32, "1 2").input("c", BOOL, "");
    let model = results(graph.node_with("y z = If c", &branches)).save(&scratch, "model");
    convert(&scratch, &model, &["--input", "x=[[1,2]]", "--input", "c=true"]).succeeds();

    // In protobuf: field 2, the output, of nine bytes.
    let renamed = b"\x12\x09y_float16";
    let written = fs::read(scratch.path("out.onnx")).unwrap();
    assert!(written.windows(renamed.len()).any(|bytes| bytes == renamed));
}
