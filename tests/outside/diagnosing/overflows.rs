//! Float16 overflows that leave the outputs here finite.

use super::verdict_of;
use crate::{
    graphs::{F32, Graph},
    support::{Answer, Scratch, call},
};

/// Its squares are past 65504.
const LARGE: &str = "x=[300,400]";
/// The CPU provider computes these nodes in float32, and a GPU does not.
const IN_HALVES: &str = "half = Cast x to=10; squares = Mul half half; sum = ReduceSum squares; norm = Sqrt sum
    unit = Div half norm; y = Cast unit to=1";
/// These casts round on any provider.
const THROUGH_HALVES: &str = "exact = Mul x x; squares = Cast exact to=10; back = Cast squares to=1
    sum = ReduceSum back; norm = Sqrt sum; y = Div x norm";

fn save(folder: &Scratch, nodes: &str) -> String {
    let graph = Graph::default().input("x", F32, "2");
    let graph = nodes.split([';', '\n']).fold(graph, |graph, line| graph.node(line.trim()));
    graph.result("y", F32, "2").save_binary(folder, "model");
    folder.path("model.onnx")
}

fn diagnose(nodes: &str, input: &str) -> Answer {
    let folder = Scratch::empty();
    call(&["diagnose", &save(&folder, nodes), "--input", input])
}

#[test]
fn one_that_ends_as_a_zero_is_the_cause() {
    let answer = diagnose(THROUGH_HALVES, LARGE).fails("run/nonfinite", &["160000", "65504"]);
    let cause = &answer.json["cause"];
    assert_eq!(cause["node"], "n_squares");
    assert_eq!(cause["proof"], "in float32, `y` changes by 100%");
}

#[test]
fn values_in_range_pass() {
    for nodes in [IN_HALVES, THROUGH_HALVES] {
        let answer = diagnose(nodes, "x=[3,4]").succeeds();
        assert_eq!(verdict_of(&answer, "overflow"), "passed");
    }
}

#[test]
fn one_that_does_no_harm_is_no_finding() {
    let saturating = "half = Cast x to=10; squares = Mul half half; level = Tanh squares; y = Cast level to=1";
    let answer = diagnose(saturating, LARGE).succeeds();
    assert!(answer.rules("warning").is_empty());
    assert_eq!(verdict_of(&answer, "overflow"), "passed");
}

#[test]
fn one_that_only_a_gpu_would_have_is_a_warning_and_no_pass() {
    let answer = diagnose(IN_HALVES, LARGE).succeeds();
    assert_eq!(answer.rules("warning"), ["run/nonfinite"]);
    assert_eq!(verdict_of(&answer, "overflow"), "unchecked");
}

#[test]
fn a_record_that_met_it_elsewhere_has_it_as_its_cause() {
    let folder = Scratch::empty();
    let (model, record) = (save(&folder, IN_HALVES), folder.path("a.run"));
    call(&[
        "run",
        &model,
        "--input",
        LARGE,
        "--emulate",
        "float16",
        "--record",
        &record,
    ])
    .succeeds();
    let answer = call(&["diagnose", &record]);
    assert_eq!(answer.status, 1);
    assert_eq!(
        [&answer.json["cause"]["rule"], &answer.json["cause"]["node"]],
        ["run/nonfinite", "n_squares"]
    );
}
