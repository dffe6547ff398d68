//! Every call of a record is tried. The sample's calls have the tokens 0, 1, 2 and 9.

use serde_json::json;

use super::{CULPRIT, with_stale_count};
use crate::{
    graphs::{F32, Graph, I64},
    support::{Answer, Scratch, call, fixture},
};

/// Stands in for the recorded decoder. The optimisers change its answer for that one token.
fn bisect_wrong_at(token: i64, flags: &[&str]) -> Answer {
    let ports = Graph::default()
        .input("token", I64, "1")
        .input("past_key", F32, "1 past 64")
        .ints("offsets", &[token, -1, -1, -1])
        .node("d = Sub token offsets");
    let graph = with_stale_count(ports)
        .node("score = Cast count to=1")
        .node("present_key = Identity past_key")
        .output("present_key")
        .output("score");
    let scratch = Scratch::empty();
    let model = format!("decoder={}", graph.save(&scratch, "other"));
    call(&[&["bisect", &fixture("records/version-2.run"), "--model", &model], flags].concat())
}

#[test]
fn a_fault_in_the_last_call_is_found() {
    let found = bisect_wrong_at(9, &[]).fails("bisect/fault", &["iteration 3"]);
    assert_eq!(found.json["culprits"], json!([CULPRIT]));
    bisect_wrong_at(9, &["--invocation", "2"]).succeeds();
    bisect_wrong_at(9, &["--invocation", "3"]).fails("bisect/fault", &[]);
}

#[test]
fn a_sound_record_passes_on_all_its_calls() {
    let passed = bisect_wrong_at(3, &["--strict"]).succeeds();
    assert_eq!(passed.json["compared"].as_array().unwrap().len(), 4);
    bisect_wrong_at(3, &["--invocation", "4"]).fails("run/input", &["no invocation 4"]);
}

#[test]
fn the_call_that_ended_the_program_is_reduced() {
    let found = call(&["bisect", &fixture("records/version-2.run")]).fails("bisect/error", &["iteration 3"]);
    assert_eq!(found.json["nodes"], json!(["lookup"]));
}
