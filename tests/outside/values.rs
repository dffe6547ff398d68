//! Strings, sequences, optionals, defaults and sparse initializers in a lone model.

use std::io::Write;

use serde_json::json;

use crate::{
    graphs::{BOOL, F32, Graph, I64},
    support::{Scratch, call},
};

const FLOATS: &str = "tensor_type { elem_type: 1 }";
const STRING: i32 = 8;

fn archive(scratch: &Scratch, arrays: &[(&str, &[f32])]) -> String {
    let mut zip = zip::ZipWriter::new(std::fs::File::create(scratch.path("inputs.npz")).unwrap());
    for (name, values) in arrays {
        npyz::to_file_1d(scratch.path("array.npy"), values.iter().copied()).unwrap();
        let bytes = std::fs::read(scratch.path("array.npy")).unwrap();
        zip.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default())
            .unwrap();
        zip.write_all(&bytes).unwrap();
    }
    zip.finish().unwrap();
    scratch.path("inputs.npz")
}

fn floats(scratch: &Scratch, model: &str, flags: &[&str], output: &str) -> Vec<f32> {
    call(&[&["run", model, "--out", &scratch.path("out")], flags].concat()).succeeds();
    scratch.array(&format!("out/{output}.npy")).1
}

#[test]
fn an_input_with_a_default_may_be_given_or_left_out() {
    let scratch = Scratch::empty();
    let graph =
        Graph::default()
            .input("x", F32, "2")
            .input("scale", F32, "2")
            .constant("scale", F32, &[2], &[2.0, 3.0]);
    let model = graph.node("y = Mul x scale").output("y").save(&scratch, "m");
    assert_eq!(floats(&scratch, &model, &["--input", "x=[1,2]"], "y"), [2.0, 6.0]);
    assert_eq!(
        floats(&scratch, &model, &["--input", "x=[1,2]", "--input", "scale=10"], "y"),
        [10.0, 20.0]
    );
    let answer = call(&["run", &model, "--input", "x=[3e38,1]", "--break", "nonfinite"]);
    assert_eq!(answer.json["stopped"]["node"], "n_y");
}

#[test]
fn an_optional_input_may_be_given_or_left_out() {
    let scratch = Scratch::empty();
    let graph = Graph::default().typed("input", "extra", &format!("optional_type {{ elem_type {{ {FLOATS} }} }}"));
    let model = graph
        .node("has = OptionalHasElement extra")
        .node("y = Cast has to=1")
        .output("y")
        .save(&scratch, "m");
    let list = scratch.path("keep.json");
    assert_eq!(floats(&scratch, &model, &["--headroom", &list, "--strict"], "y"), [0.0]);
    assert_eq!(
        floats(&scratch, &model, &["--input", "extra=[1]", "--headroom", &list, "--strict"], "y"),
        [1.0]
    );
}

#[test]
fn a_sparse_initializer_is_a_weight() {
    let scratch = Scratch::empty();
    let sparse = "sparse_initializer { dims: 3 values { name: \"w\" data_type: 1 dims: 1 float_data: 5 } \
                  indices { data_type: 7 dims: 1 int64_data: 2 } }";
    let model = Graph(sparse.into())
        .input("x", F32, "3")
        .node("y = Div x w")
        .output("y")
        .save(&scratch, "m");
    assert_eq!(
        floats(&scratch, &model, &["--input", "x=[1,-1,10]"], "y"),
        [f32::INFINITY, f32::NEG_INFINITY, 2.0]
    );
    assert_eq!(
        call(&["run", &model, "--input", "x=1", "--break", "nonfinite"]).json["stopped"]["node"],
        "n_y"
    );
}

#[test]
fn sequences_go_in_and_come_out_by_element() {
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "n").typed(
        "input",
        "s",
        &format!("sequence_type {{ elem_type {{ {FLOATS} }} }}"),
    );
    let model = graph.node("t = SequenceInsert s x").output("t").save(&scratch, "m");
    let inputs = archive(&scratch, &[("s.0", &[1.0]), ("s.1", &[2.0, 3.0]), ("x", &[4.0])]);
    assert_eq!(floats(&scratch, &model, &["--input", &inputs], "t.1"), [2.0, 3.0]);
    assert_eq!(scratch.array::<f32>("out/t.2.npy").1, [4.0]);
}

#[test]
fn a_nan_is_followed_through_a_sequence_that_a_loop_builds() {
    let scratch = Scratch::empty();
    let sequence = format!("sequence_type {{ elem_type {{ {FLOATS} }} }}");
    let body = Graph::default()
        .input("i", I64, "")
        .input("on", BOOL, "")
        .typed("input", "so_far", &sequence);
    let body = body
        .node("f = Cast i to=1")
        .node("d = Sub x f")
        .node("r = Sqrt d")
        .node("more = SequenceInsert so_far r");
    let body = body
        .node("still = Identity on")
        .result("still", BOOL, "")
        .typed("output", "more", &sequence);
    let graph = Graph::default()
        .input("x", F32, "1")
        .constant("n", I64, &[], &[4])
        .node("empty = SequenceEmpty");
    let model = graph
        .node_with("s = Loop n '' empty", &body.as_attribute("body"))
        .output("s")
        .save(&scratch, "m");
    let stopped = &call(&["run", &model, "--input", "x=1.5", "--break", "nonfinite"]).json["stopped"];
    assert_eq!(
        (&stopped["node"], &stopped["within"]),
        (&json!("n_r"), &json!([{"node": "n_s", "iteration": 2}]))
    );
}

#[test]
fn strings_are_typed_written_and_read_again() {
    let scratch = Scratch::empty();
    let model = Graph::default()
        .input("x", STRING, "n")
        .node("y = Concat x x axis=0")
        .output("y")
        .save(&scratch, "m");
    call(&[
        "run",
        &model,
        "--input",
        "x=[\"café\",\"\"]",
        "--out",
        &scratch.path("first"),
    ])
    .succeeds();
    call(&[
        "run",
        &model,
        "--input",
        &format!("x={}", scratch.path("first/y.npy")),
        "--out",
        &scratch.path("out"),
    ])
    .succeeds();
    assert_eq!(scratch.array::<String>("out/y.npy").1, ["café", ""].repeat(4));
}

#[test]
fn an_array_that_matches_no_input_is_named() {
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "1").input("scale", F32, "1");
    let model = graph.node("y = Mul x scale").output("y").save(&scratch, "m");
    let answer = call(&[
        "run",
        &model,
        "--input",
        &archive(&scratch, &[("x", &[1.0]), ("scael", &[2.0])]),
    ])
    .succeeds();
    assert_eq!(answer.rules("warning"), ["run/made-up", "run/unmatched"]);
    assert!(answer.json["findings"].to_string().contains("scael"));
}
