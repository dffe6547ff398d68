//! `--emulate` with `--break nonfinite`: overflows that no output shows, and large numbers that are no overflow.

use serde_json::json;

use super::{emulated, norm, normalising, save_at};
use crate::{
    graphs::{BOOL, F16, F32, Graph},
    support::{Answer, Scratch, call},
};

fn watch(model: &str, inputs: &[&str]) -> Answer {
    let mut arguments = vec!["run", model, "--emulate", "float16", "--break", "nonfinite"];
    arguments.extend(inputs.iter().flat_map(|input| ["--input", input]));
    call(&arguments)
}

#[track_caller]
fn assert_blames(answer: Answer, node: &str) {
    assert_eq!(answer.fails("run/nonfinite", &[]).json["stopped"]["node"], node);
}

fn vector() -> Graph {
    Graph::default().input("x", F32, "2")
}

#[test]
fn an_overflow_that_a_division_hides_is_found() {
    let scratch = Scratch::empty();
    let model = normalising(&scratch, 1e-3);
    let answer = watch(&model, &["x=[300,400]"]).fails("run/nonfinite", &["160000", "65504"]);
    assert_eq!(answer.json["stopped"]["node"], "n_s");
    assert_blames(watch(&model, &["x=[200,200]"]), "n_m");
    watch(&model, &["x=[3,4]"]).succeeds();

    let flags = ["--emulate", "float16", "--input", "x=[300,400]"];
    scratch.script(&model, "nonfinite", &flags).says("`s` overflows inside");
}

#[test]
fn a_nan_is_blamed_on_the_hidden_overflow_that_it_comes_of_and_on_no_other() {
    let scratch = Scratch::empty();
    let zeros = || vector().node("s = Mul x x").node("r = Sqrt s").node("z = Div x r");
    let caused = zeros().node("y = Div z z").output("y").save(&scratch, "caused");
    assert_blames(
        watch(&caused, &["x=[300,400]"]).fails("run/nonfinite", &["160000", "then Div `n_y`"]),
        "n_s",
    );

    let unrelated = zeros().node("low = Neg x").node("y = Sqrt low").output("y").output("z");
    assert_blames(watch(&unrelated.save(&scratch, "unrelated"), &["x=[300,400]"]), "n_y");
}

#[test]
fn an_overflow_is_found_whatever_reads_it() {
    let scratch = Scratch::empty();
    let squared = || Graph::default().input("x", F32, "1 1 1 2").node("h = Mul x x");
    let readers = [
        squared().node("y = MeanVarianceNormalization h"),
        squared().node("y = Celu h"),
        squared().node("y = ArgMax h"),
        squared().node("y s z = DynamicQuantizeLinear h"),
        squared().node("list = SequenceConstruct h").node("y = SequenceLength list"),
        squared()
            .constant("kernel", F32, &[1, 1, 1, 1], &[1e-3])
            .node_with("y = FusedConv h kernel activation=Relu", "domain: \"com.microsoft\""),
    ];
    for reader in readers {
        let model = save_at(reader.output("y"), 18, &scratch);
        assert_blames(watch(&model, &["x=[[[[400,401]]]]"]), "n_h");
        watch(&model, &["x=[[[[4,5]]]]"]).succeeds();
    }
}

#[test]
fn an_operator_of_the_runtime_s_own_is_rounded_and_one_without_float16_is_not() {
    let scratch = Scratch::empty();
    let fused = Graph::default()
        .input("x", F32, "1 1 1 1")
        .node_with("y = FusedConv x x activation=Relu", "domain: \"com.microsoft\"");
    assert_eq!(emulated(&save_at(fused.output("y"), 18, &scratch), "[[[[400]]]]"), [f32::INFINITY]);

    let celu = vector().node("y = Celu x").output("y").save(&scratch, "celu");
    assert_eq!(emulated(&celu, "[100000,4097]"), [100000.0, 4097.0]);
    watch(&celu, &["x=[100000,1]"]).succeeds();
}

#[test]
fn an_overflow_is_found_in_a_branch_a_function_and_a_float16_graph() {
    let scratch = Scratch::empty();
    let branches = norm(Graph::default(), "x", "a", 1e-3)
        .result("a", F32, "2")
        .as_attribute("then_branch")
        + &Graph::default()
            .node("b = Neg x")
            .result("b", F32, "2")
            .as_attribute("else_branch");
    let choosing = vector().input("c", BOOL, "").node_with("y = If c", &branches);
    let choosing = choosing.output("y").save(&scratch, "choosing");
    assert_blames(watch(&choosing, &["x=[300,400]", "c=true"]), "n_s");
    watch(&choosing, &["x=[300,400]", "c=false"]).succeeds();

    let body = Graph::default().node("s = Mul a a").node("b = Tanh s");
    let calling = vector().call("y = Squash x").result("y", F32, "2");
    let calling = calling.save_with_functions(&scratch, "calling", &body.as_function("Squash", &["a"], &["b"]));
    assert_blames(watch(&calling, &["x=[300,400]"]), "n_s");

    let half = vector()
        .node(&format!("h = Cast x to={F16}"))
        .node("s = Mul h h")
        .node("y = Tanh s");
    let half = half.output("y").save(&scratch, "half");
    assert_blames(watch(&half, &["x=[300,400]"]), "n_s");
    assert_blames(watch(&half, &["x=[70000,1]"]), "n_h");
    watch(&half, &["x=[3,4]"]).succeeds();
}

#[test]
fn a_weight_an_input_and_a_result_past_float32_overflow_too() {
    let scratch = Scratch::empty();
    let scaled = |gain: f32, last: &str| {
        let graph = vector().constant("gain", F32, &[], &[gain]).node("p = Mul x gain");
        graph.node(&format!("y = {last} p")).output("y").save(&scratch, "scaled")
    };
    for (gain, last) in [(1e6, "Tanh"), (-1e6, "Tanh"), (-1e9, "Softmax")] {
        watch(&scaled(gain, last), &["x=[0.25,0.5]"]).fails("run/nonfinite", &["the weight `gain`", "n_p"]);
    }
    watch(&scaled(1.0, "Tanh"), &["x=[1,70000]"]).fails("run/nonfinite", &["the input `x`"]);

    let exploding = vector().node("e = Exp x").node("y = Reciprocal e").output("y");
    assert_blames(watch(&exploding.save(&scratch, "exploding"), &["x=[1,200]"]), "n_e");
}

#[test]
fn a_mask_is_no_overflow_and_hides_none() {
    let scratch = Scratch::empty();
    let ways = [
        Graph::default().node("m = Mul hidden low").node("s = Add p m"),
        Graph::default()
            .node("m = Mul hidden low")
            .node("twice = Add m m")
            .node("s = Add p twice"),
        Graph::default()
            .node(&format!("b = Cast hidden to={BOOL}"))
            .node("s = Where b low p"),
    ];
    for way in ways {
        for low in [f32::MIN, -1e9, -65504.0] {
            let graph = vector()
                .input("hidden", F32, "2")
                .constant("low", F32, &[], &[low])
                .node("p = Add x x");
            let model = Graph(graph.0 + &way.0)
                .node("y = Softmax s")
                .output("y")
                .save(&scratch, "masked");
            watch(&model, &["x=[-50,-50]", "hidden=[0,1]"]).succeeds();
            assert_blames(watch(&model, &["x=[1,-40000]", "hidden=[0,1]"]), "n_p");
        }
    }

    let given = vector().input("mask", F32, "2").node("s = Add x mask").node("y = Softmax s");
    watch(&given.output("y").save(&scratch, "given"), &["x=[1,2]", "mask=[0,-3.4e38]"]).succeeds();
}

#[test]
fn a_sum_of_two_masks_is_a_mask_and_low_scores_are_not() {
    let scratch = Scratch::empty();
    let watch_with = |weight: [f32; 5], last: &str| {
        let graph = Graph::default()
            .input("x", F32, "5")
            .constant("w", F32, &[5], &weight)
            .node("s = Add x w");
        let model = graph.node(&format!("y = {last} s")).output("y").save(&scratch, "model");
        watch(&model, &["x=[1,2,3,4,5]"])
    };
    let masks = [[0.0, 0.0, f32::MIN, -1e9, -1e9], [0.0, 0.0, -1e5, -1e9, -1.0001e9]];
    for mask in masks {
        watch_with(mask, "Softmax").succeeds();
        watch_with(mask, "Tanh").fails("run/nonfinite", &["the weight `w`"]);
    }
    let no_place_is_open = [-1e5, -1e5, -2e5, -2e5, -2e5];
    let many_levels = [0.0, -1e5, -2e5, -3e5, -4e5];
    let has_a_small_number = [0.0, -3.0, -1e5, -1e9, 0.0];
    for weight in [no_place_is_open, many_levels, has_a_small_number] {
        watch_with(weight, "Softmax").fails("run/nonfinite", &["n_s"]);
    }
}

#[test]
fn a_nan_that_only_rounding_makes_is_found_behind_a_comparison() {
    let scratch = Scratch::empty();
    let graph = vector().node("s = Mul x x").node("q = Div s s").node("y = Greater q x");
    let model = graph.output("y").save(&scratch, "model");
    for x in ["x=[1,1e-5]", "x=[1,1e-9]", "x=[0,1e-9]"] {
        assert_blames(watch(&model, &[x]), "n_q");
    }
    watch(&model, &["x=[1,0]"]).succeeds();
}

#[test]
fn the_integer_product_of_a_quantised_layer_is_no_overflow() {
    // Signed weights would saturate on a processor that has AVX2 and no VNNI.
    const U8: i32 = 2;
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "1 4").constant("w", U8, &[4, 1], &[127; 4]);
    let graph = graph
        .constant("step", F32, &[], &[1e-6])
        .node("q scale zero = DynamicQuantizeLinear x");
    let graph = graph
        .node("both = Mul scale step")
        .node("i = MatMulInteger q w zero")
        .node("f = Cast i to=1");
    let model = graph.node("y = Mul f both").output("y").save(&scratch, "model");
    let y = emulated(&model, "[[1,1,1,1]]")[0];
    assert!((y / 508e-6 - 1.0).abs() < 1e-3, "{y}");
    // The smallest budget parts each node from its neighbours.
    for budget in ["1", "1GiB"] {
        let flags = ["--emulate", "float16", "--break", "nonfinite", "--probe-budget", budget];
        call(&[&["run", &model, "--input", "x=[[1,1,1,1]]"], &flags[..]].concat()).succeeds();
    }
}

#[test]
fn an_infinity_that_float32_has_too_is_no_overflow() {
    let scratch = Scratch::empty();
    let logarithm = vector().node("l = Log x").node("y = Softmax l").output("y");
    let bounded = vector().constant("top", F32, &[], &[1e6]).node("y = Min x top").output("y");
    for graph in [logarithm, bounded] {
        let answer = watch(&graph.save(&scratch, "model"), &["x=[0,1]"]).succeeds();
        assert_eq!(answer.json["unchecked"], json!([]));
        let flags = ["--input", "x=[0,1]", "--headroom", &scratch.path("keep.json")];
        let measured = call(&[&["run", &scratch.path("model.textproto")], &flags[..]].concat());
        assert!(measured.succeeds().json["headroom"][0]["absmax"].as_f64() == Some(1.0));
    }
}
