//! Every call of a record is tried. The sample's calls have the tokens 0, 1, 2 and 9.

use serde_json::json;

use super::{runtime_has_the_fault, with_reciprocal};
use crate::{
    graphs::{F32, Graph, I64},
    support::{Answer, Scratch, call, fixture},
};

/// Stands in for the recorded decoder. It divides by the token less `offset`, and is wrong where that is above 1.
fn bisect_dividing(offset: i64, flags: &[&str]) -> Answer {
    let ports = Graph::default()
        .input("token", I64, "1")
        .input("past_key", F32, "1 past 64")
        .ints("n", &[1000])
        .ints("offset", &[offset])
        .ints("least", &[1])
        .node("moved = Sub token offset")
        .node("d = Max moved least");
    let graph = with_reciprocal(ports)
        .node("score = Cast y to=1")
        .node("present_key = Identity past_key")
        .output("present_key")
        .output("score");
    let scratch = Scratch::empty();
    let model = format!("decoder={}", graph.save(&scratch, "other"));
    call(&[&["bisect", &fixture("records/version-2.run"), "--model", &model], flags].concat())
}

#[test]
fn a_fault_in_the_last_call_is_found() {
    if !runtime_has_the_fault() {
        return;
    }
    let found = bisect_dividing(5, &[]).fails("bisect/fault", &["iteration 3"]);
    assert_eq!(found.json["culprits"], json!(["DivMulFusion"]));
    bisect_dividing(5, &["--invocation", "2"]).succeeds();
    bisect_dividing(5, &["--invocation", "3"]).fails("bisect/fault", &[]);
}

#[test]
fn a_sound_record_passes_on_all_its_calls() {
    let passed = bisect_dividing(9, &["--strict"]).succeeds();
    assert_eq!(passed.json["compared"].as_array().unwrap().len(), 4);
    bisect_dividing(9, &["--invocation", "4"]).fails("run/input", &["no invocation 4"]);
}

#[test]
fn the_call_that_ended_the_program_is_reduced() {
    let found = call(&["bisect", &fixture("records/version-2.run")]).fails("bisect/error", &["iteration 3"]);
    assert_eq!(found.json["nodes"], json!(["lookup"]));
}
