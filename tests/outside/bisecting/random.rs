//! Both sides draw the same random numbers, so those neither make a fault nor hide one.

use serde_json::json;

use super::{CULPRIT, INPUTS, bisect, miscounting};
use crate::{
    graphs::{BOOL, F32, Graph},
    support::{Scratch, call},
};

#[test]
fn an_output_that_is_drawn_is_compared() {
    for op in ["Bernoulli", "Multinomial", "RandomNormalLike"] {
        let graph = Graph::default().input("x", F32, "1 4").node(&format!("y = {op} x")).output("y");
        bisect(&graph, &["--input", "x=[[0.2,0.4,0.6,0.8]]", "--strict"]).succeeds();
    }
}

#[test]
fn a_fault_beside_random_numbers_in_a_function_is_found() {
    let body = Graph::default()
        .node("real = Cast y to=1")
        .node("drawn = RandomUniformLike real")
        .node("z = Add real drawn");
    let function = body.as_function("Noisy", &["y"], &["z"]);
    let graph = miscounting().call("z = Noisy y").output("z");
    let scratch = Scratch::empty();
    let model = graph.save_with_functions(&scratch, "model", &function);
    let found = call(&[&["bisect", &model], &INPUTS[..]].concat()).fails("bisect/fault", &["`z`"]);
    assert_eq!(found.json["culprits"], json!([CULPRIT]));
}

/// `EliminateDropout` is there to remove it, since the runtime is for inference.
#[test]
fn a_live_dropout_is_a_fault_only_where_an_optimiser_removes_it() {
    let dropping = Graph::default()
        .input("x", F32, "64")
        .constant("ratio", F32, &[], &[0.5])
        .constant("training", BOOL, &[], &[1])
        .node("negative = Neg x")
        .node("kept = Dropout negative ratio training")
        .node("z = Tanh kept")
        .output("z");
    bisect(&dropping, &["--disable-optimizer", "EliminateDropout", "--strict"]).succeeds();
    let found = bisect(&dropping, &[]).fails("bisect/fault", &["`z`"]);
    assert_eq!(found.json["culprits"], json!(["EliminateDropout"]));
}
