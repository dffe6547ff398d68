//! Noise hides no fault, and is not taken for one.

use serde_json::{Value, json};

use super::{CULPRIT, INPUTS, bisect, miscounting, with_stale_count};
use crate::{
    graphs::{BOOL, F32, Graph},
    support::{Scratch, call},
};

const U8: i32 = 2;
const I8: i32 = 3;
const ON_THE_EDGE: [&str; 2] = ["--input", "x=[0.1,0.1,0.1,0.1]"];

fn numbers(count: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.f32() * 2.0 - 1.0).collect()
}

/// `o` is 0, and is not once the last digit of `x` changes. So `side` and `far` are as noisy as can be.
fn beside_noise() -> Graph {
    miscounting()
        .input("x", F32, "4")
        .constant("edge", F32, &[], &[0.1])
        .constant("gain", F32, &[], &[1e12])
        .node("o = Sub x edge")
        .node("side = Sign o")
        .node("far = Mul o gain")
        .node("real = Cast y to=1")
}

#[test]
fn no_noise_hides_a_fault() {
    let graph = beside_noise;
    let cases = [
        ("in another output", graph().output("y").output("side")),
        ("in another float output", graph().output("real").output("far")),
        ("in the same integers", graph().node("s = Cast side to=7").node("z = Add y s").output("z")),
        ("in the same floats", graph().node("z = Concat real side axis=0").output("z")),
        ("in the same elements", graph().node("z = Add real far").output("z")),
        ("in other elements", graph().node("z = Concat real far axis=0").output("z")),
    ];
    for (noise, graph) in cases {
        let found = bisect(&graph, &[&INPUTS[..], &ON_THE_EDGE].concat());
        assert_eq!(
            (found.status, &found.json["culprits"]),
            (1, &json!([CULPRIT])),
            "{noise}: {:#}",
            found.json
        );
        assert_eq!(found.json["nodes"], json!(["n_found", "n_count"]), "{noise}");
    }
}

#[test]
fn a_float16_output_does_not_widen_the_tolerance_of_another() {
    // The fault is 1% of `z`, which rounding could do in float16.
    let graph = beside_noise()
        .constant("large", F32, &[], &[1000])
        .node("z = Add real large")
        .node("half = Cast x to=10")
        .output("z")
        .output("half");
    bisect(&graph, &[&INPUTS[..], &ON_THE_EDGE].concat()).fails("bisect/fault", &["`z`"]);
}

#[test]
fn one_noisy_element_hides_no_fault_in_the_others() {
    // The first element is the small difference of two large numbers. The fault is 0.9% of each.
    let mut x: Vec<_> = numbers(1024, 2).into_iter().map(|x| x / 4.0 + 1.7).collect();
    let mut level = [0; 1024];
    (x[0], level[0]) = (31.3, 30);
    let ports = Graph::default()
        .input("x", F32, "1024")
        .input("flags", F32, "4")
        .ints("n", &[9])
        .node("d = Cast flags to=7");
    let graph = with_stale_count(ports)
        .node("y = Mul count n")
        .constant("level", F32, &[1024], &level)
        .constant("thousand", F32, &[], &[1000])
        .node("half = Cast x to=10")
        .node("rounded = Cast half to=1")
        .node("rest = Sub rounded level")
        .node("real = Cast y to=1")
        .node("gain = Add real thousand")
        .node("z = Mul rest gain")
        .output("z");
    bisect(&graph, &["--input", &format!("x={x:?}"), "--input", "flags=[1,0,1,1]"]).fails("bisect/fault", &["`z`"]);
}

#[test]
fn large_integers_are_compared_exactly() {
    let graph = miscounting().ints("large", &[1 << 60]).node("z = Add y large").output("z");
    bisect(&graph, &INPUTS).fails("bisect/fault", &["`z`", "3 of 4 elements"]);
}

/// Two products that are equal but for rounding. The optimisers fold the factor into the second, which rounds otherwise.
fn near_ties() -> Graph {
    Graph::default()
        .input("x", F32, "32 16")
        .constant("w", F32, &[16, 16], &numbers(256, 1))
        .constant("factor", F32, &[], &[0.3])
        .constant("factors", F32, &[16], &[0.3; 16])
        .node("product = MatMul x w")
        .node("a = Mul product factors")
        .node("scaled = Mul x factor")
        .node("b = MatMul scaled w")
}

#[test]
fn a_tie_that_rounding_breaks_is_no_fault() {
    let graph = near_ties().node("larger = Greater a b").output("larger");
    let passed = bisect(&graph, &["--strict"]).succeeds();
    let compared = passed.json["compared"][0].as_str().unwrap();
    assert!(
        compared.contains("`larger` is off") && compared.contains("Greater `n_larger` gets the same"),
        "{compared}"
    );
}

#[test]
fn a_float_that_broken_ties_swamp_is_not_called_rounding() {
    let graph = near_ties()
        .node("larger = Greater a b")
        .node("z = Cast larger to=1")
        .output("z");
    let answer = bisect(&graph, &[]).succeeds();
    assert!(answer.json["unchecked"].to_string().contains("swamps"), "{:#}", answer.json);
    assert!(!answer.json["compared"].to_string().contains("that is rounding"), "{:#}", answer.json);
}

#[test]
fn an_output_that_is_all_noise_is_unchecked_and_not_passed() {
    let graph = near_ties().node("rest = Sub a b").output("rest");
    let alone = bisect(&graph, &[]);
    assert_eq!((alone.status, &alone.json["symptom"]), (1, &Value::Null), "{:#}", alone.json);

    let beside = bisect(&graph.output("a"), &[]).succeeds();
    let unchecked = beside.json["unchecked"].to_string();
    assert!(unchecked.contains("`rest`") && unchecked.contains("too noisy"), "{unchecked}");
}

#[test]
fn an_output_that_is_all_nan_is_not_passed() {
    let graph = Graph::default().input("x", F32, "2").node("y = Sqrt x").output("y");
    let answer = bisect(&graph, &["--input", "x=[-1,-2]"]);
    assert_eq!((answer.status, &answer.json["symptom"]), (1, &Value::Null));
}

#[test]
fn a_tie_between_whole_numbers_is_no_fault_at_any_depth() {
    let flags = ["--input", "n=[41,47,55,3]", "--input", "d=[41,47,55,3]"];
    let ports = || Graph::default().input("n", F32, "4").input("d", F32, "4");
    let near_one = |graph: Graph| graph.constant("one", F32, &[], &[1]).node("k = Div one d").node("m = Mul k n");
    let branch = near_one(Graph::default()).node("whole = Floor m").result("whole", F32, "4");
    let other = Graph::default().node("same = Identity n").result("same", F32, "4");
    let branches = branch.as_attribute("then_branch") + &other.as_attribute("else_branch");
    let in_branch = ports().constant("yes", BOOL, &[], &[1]).node_with("y = If yes", &branches);
    for graph in [near_one(ports()).node("y = Sub m one"), in_branch] {
        let answer = bisect(&graph.output("y"), &flags);
        assert_eq!(answer.json["symptom"], Value::Null, "{:#}", answer.json);
        assert!(answer.json["unchecked"].to_string().contains("too noisy"), "{:#}", answer.json);
    }
}

#[test]
fn wrong_integers_are_found_behind_floats_that_agree() {
    let graph = miscounting()
        .constant("large", F32, &[], &[1e5])
        .node("real = Cast y to=1")
        .node("z = Add real large")
        .output("z");
    bisect(&graph, &INPUTS).fails("bisect/fault", &["`y`", "3 of 4 elements"]);
}

fn weights(seed: u64) -> Vec<i8> {
    numbers(64 * 64, seed).into_iter().map(|x| (x * 63.0) as i8).collect()
}

/// Static int8 layers whose scales make many exact ties, which the fused kernel breaks otherwise. It ends in `h6`.
fn quantised_layers(graph: Graph) -> Graph {
    let mut graph = graph
        .input("x", F32, "64 64")
        .constant("step", F32, &[], &[0.03])
        .constant("middle", U8, &[], &[128])
        .constant("weight_step", F32, &[], &[0.005])
        .constant("weight_zero", I8, &[], &[0])
        .node("q0 = QuantizeLinear x step middle")
        .node("h0 = DequantizeLinear q0 step middle");
    for layer in 1..=6 {
        graph = graph
            .constant(&format!("w{layer}"), I8, &[64, 64], &weights(layer))
            .node(&format!("v{layer} = DequantizeLinear w{layer} weight_step weight_zero"))
            .node(&format!("p{layer} = MatMul h{} v{layer}", layer - 1))
            .node(&format!("q{layer} = QuantizeLinear p{layer} step middle"))
            .node(&format!("h{layer} = DequantizeLinear q{layer} step middle"));
    }
    graph
}

#[test]
fn a_quantised_model_passes_with_its_labels() {
    let graph = quantised_layers(Graph::default()).node("label = ArgMax h6 axis=1");
    let passed = bisect(&graph.output("h6").output("label").output("q6"), &["--strict"]).succeeds();
    assert!(
        passed.json["compared"][0].as_str().unwrap().contains("that is rounding"),
        "{:#}",
        passed.json
    );
}

#[test]
fn a_fault_smaller_than_the_noise_of_quantising_is_found() {
    let graph = quantised_layers(miscounting())
        .constant("little", F32, &[], &[0.001])
        .node("real = Cast y to=1")
        .node("total = ReduceMax real")
        .node("shift = Mul total little")
        .node("z = Add h6 shift")
        .output("z");
    let found = bisect(&graph, &INPUTS).fails("bisect/fault", &[]);
    assert_eq!(found.json["culprits"], json!([CULPRIT]));
}

#[test]
fn a_quantised_output_that_is_one_step_off_is_no_tie() {
    let graph = miscounting()
        .constant("step", F32, &[], &[10])
        .constant("middle", U8, &[], &[128])
        .node("real = Cast y to=1")
        .node("q = QuantizeLinear real step middle")
        .output("q");
    let found = bisect(&graph, &["--input", "n=[0,0,0,10]", "--input", "d=[1,0,3,4]"]);
    let found = found.fails("bisect/fault", &["1 of 4 elements, by up to 1"]);
    assert_eq!(found.json["culprits"], json!([CULPRIT]));
}

#[test]
fn activations_that_the_runtime_rounds_on_purpose_are_no_fault() {
    const INT4: i32 = 22;
    let packed: Vec<_> = weights(1).into_iter().take(2048).map(|byte| byte as u8).collect();
    let graph = Graph::default()
        .input("x", F32, "4 64")
        .constant("w", INT4, &[64, 64], &packed)
        .constant("scales", F32, &[2, 64], &[0.05; 128])
        .node("v = DequantizeLinear w scales axis=0 block_size=32")
        .node("y = MatMul x v")
        .output("y");
    let scratch = Scratch::empty();
    let model = format!("ir_version: 10 opset_import {{ version: 21 }} graph {{ name: \"g\" {} }}", graph.0);
    let passed = call(&["bisect", &scratch.write("model.textproto", model), "--strict"]).succeeds();
    assert!(passed.json["compared"][0].as_str().unwrap().contains("on purpose"), "{:#}", passed.json);
}
