//! A converted model on inputs that are far larger, or far longer, than its sample.

use super::{convert, decibels, emulated, result};
use crate::{
    graphs::{BOOL, F32, Graph, I64},
    support::Scratch,
};

fn row(length: usize, size: f32) -> String {
    let numbers: Vec<_> = (0..length).map(|index| size * (1.0 + (index % 3) as f32 / 4.0)).collect();
    format!("[{numbers:?}]")
}

fn sequence() -> Graph {
    Graph::default().input("x", F32, "1 length")
}

#[track_caller]
fn assert_survives(graph: Graph, sample: &str, later: &str) {
    let scratch = Scratch::empty();
    let model = graph.result("y", F32, "rows columns").save(&scratch, "model");
    convert(&scratch, &model, &["--input", &format!("x={sample}")]).succeeds();
    let reached = decibels(&result(&model, later, &[]), &emulated(&scratch.path("out.onnx"), later));
    assert!(reached > 40.0, "{reached} dB in {}", scratch.text("model.textproto"));
}

#[test]
fn squares_are_safe_for_inputs_a_thousand_times_as_large() {
    let squares = [
        sequence().node("s = Mul x x"),
        sequence().constant("two", F32, &[], &[2.0]).node("s = Pow x two"),
        sequence().node("s = ReduceSumSquare x"),
        sequence()
            .constant("half", F32, &[], &[0.5])
            .node("h = Mul x half")
            .node("s = Mul h x"),
        sequence()
            .node("top = ReduceMax x")
            .node("a = Sub x top")
            .node("b = Sub x top")
            .node("s = Mul a b"),
        sequence().node("d = Cast x to=11").node("p = Mul d d").node("s = Cast p to=1"),
    ];
    for square in squares {
        let root = square.node("m = ReduceMean s").node("r = Sqrt m");
        assert_survives(root.clone().node("y = Div x r"), &row(4, 1.0), &row(4, 2000.0));
        assert_survives(root.node("i = Reciprocal r").node("y = Mul x i"), &row(4, 1.0), &row(4, 1000.0));
    }
}

#[test]
fn products_and_exponentials_have_room_for_inputs_ten_times_as_large() {
    let scaled = sequence().constant("gain", F32, &[], &[100.0]).node("p = Mul x gain");
    assert_survives(scaled.node("y = Div p gain"), &row(4, 100.0), &row(4, 1000.0));
    let product = sequence().node("n = Neg x").node("p = Mul x n").node("y = Div p n");
    assert_survives(product, &row(4, 30.0), &row(4, 300.0));
    let softmax = sequence().node("e = Exp x").node("s = ReduceSum e").node("y = Div e s");
    assert_survives(softmax, &row(4, 2.0), &row(4, 20.0));
}

#[test]
fn sums_are_safe_for_inputs_a_thousand_times_as_long() {
    let sums = [
        sequence().node("s = ReduceSum x"),
        sequence().node("s = ReduceL1 x"),
        sequence().constant("axis", I64, &[], &[1]).node("s = CumSum x axis"),
        sequence()
            .node("t = Tanh x")
            .node("column = Transpose t")
            .node("s = MatMul x column"),
        sequence().node("t = Tanh x").node("s = Einsum x t equation=ai,bi->ab"),
    ];
    for sum in sums {
        assert_survives(sum.node("y = Sqrt s"), &row(4, 20.0), &row(4000, 20.0));
    }
}

#[test]
fn a_sum_stays_unlimited_past_a_layer_of_weights() {
    let graph = sequence().constant("w", F32, &[1, 1], &[3.0]).node("s = ReduceSum x");
    let graph = graph.node("r = Relu s").node("p = MatMul r w").node("q = Add p w");
    assert_survives(graph.node("y = Sqrt q"), &row(4, 1.0), &row(4000, 20.0));
}

#[test]
fn lengths_and_positions_are_exact_past_2048() {
    let positions = sequence().constant("zero", I64, &[], &[0]).constant("one", I64, &[], &[1]);
    let positions = positions
        .node("n = Size x")
        .node("i = Range zero n one")
        .node("p = Cast i to=1");
    let from_end = positions.clone().node("count = Cast n to=1").node("d = Sub p count");
    assert_survives(from_end.node("s = Add x d").node("y = Softmax s"), &row(4, 1.0), &row(4001, 1.0));

    let rotary = positions.constant("base", F32, &[1, 1], &[1.7]).node("f = Reciprocal base");
    assert_survives(rotary.node("a = Mul p f").node("y = Sin a"), &row(4, 1.0), &row(4001, 1.0));
}

#[test]
fn the_logarithm_of_a_tail_is_finite() {
    for op in ["Softmax", "Sigmoid", "Softplus"] {
        let graph = sequence().node(&format!("p = {op} x")).node("y = Log p");
        let later = if op == "Softmax" { "[[10,-14]]" } else { "[[1,-14]]" };
        assert_survives(graph, "[[1,-2]]", later);
    }
}

#[test]
fn a_row_of_a_table_that_no_sample_picks_is_safe() {
    let graph = sequence()
        .constant("table", F32, &[2], &[0.5, 3000.0])
        .constant("gain", F32, &[], &[48.0]);
    let graph = graph.node(&format!("i = Cast x to={I64}")).node("e = Gather table i");
    assert_survives(graph.node("p = Mul e gain").node("y = Sqrt p"), "[[0.25]]", "[[1]]");
}

#[test]
fn a_sum_that_a_loop_carries_is_safe_for_many_more_iterations() {
    let body = Graph::default()
        .input("i", I64, "")
        .input("on", BOOL, "")
        .input("total", F32, "1 1")
        .node("still = Identity on")
        .node("positive = Relu total")
        .node("next = Add positive first")
        .result("still", BOOL, "")
        .result("next", F32, "1 1");
    let graph = sequence().node("count = Size x").node("first = ReduceMin x");
    let graph = graph.node_with("s = Loop count '' first", &body.as_attribute("body"));
    assert_survives(graph.node("y = Sqrt s"), &row(4, 20.0), &row(4000, 20.0));
}

#[test]
fn a_sum_of_a_fixed_width_stays_in_float16() {
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "batch 4").ints("last", &[-1]);
    let graph = graph.node("p = Softmax x").node("w = Mul p x").node("y = ReduceSum w last");
    let model = graph.result("y", F32, "batch 1").save(&scratch, "model");
    let repaired = convert(&scratch, &model, &["--input", &format!("x={}", row(4, 1.0))]).succeeds();
    assert_eq!(repaired.json["kept"]["model"], serde_json::json!([]));
}

#[test]
fn a_target_that_is_only_just_reached_gets_room() {
    let scratch = Scratch::empty();
    let graph = sequence()
        .constant("far", F32, &[], &[16.0])
        .node("a = Add x far")
        .node("b = Sub a far");
    let model = graph.node("y = Tanh b").result("y", F32, "1 length").save(&scratch, "model");
    let reached = |target: f64| {
        let flags = ["--input", "x=[[0.3,0.7]]", "--min-snr", &target.to_string()];
        convert(&scratch, &model, &flags).succeeds().json["snr"].as_f64().unwrap()
    };
    let plain = reached(0.0);
    assert!(reached(plain - 1.0) > plain + 2.0);
}

/// As a speech model's durations do.
#[test]
fn what_decides_the_length_of_a_result_is_exact_on_every_input() {
    let graph = sequence().constant("w", F32, &[2048, 1], &[1.0004; 2048]).ints("one", &[1]);
    let graph = graph.node("p = Mul x w").node("d = ReduceMax p keepdims=0").node("c = Ceil d");
    let graph = graph.node(&format!("n = Cast c to={I64}")).node("count = Unsqueeze n zero");
    let graph = graph.ints("zero", &[0]).node("times = Concat one count axis=0");
    assert_survives(graph.node("t = Tanh x").node("y = Tile t times"), "[[2.5]]", "[[3]]");
}
