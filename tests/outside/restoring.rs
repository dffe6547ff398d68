//! `repair --reference`: ranking the layers of a quantised model, and restoring them.

use serde_json::json;

use crate::{
    graphs::{F32, Graph},
    support::{Answer, Scratch, call, fixture},
    terminal::Terminal,
};

const I8: i32 = 3;
const WIDTH: usize = 16;
const LAYERS: usize = 4;
const FRAGILE: usize = 2;

/// The fragile layer has one weight that takes the whole range.
fn weights(layer: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed + layer as u64);
    let mut weights: Vec<_> = (0..WIDTH * WIDTH).map(|_| (random.f32() - 0.5) * 0.8).collect();
    if layer == FRAGILE {
        weights[5] = 90.0;
    }
    weights
}

fn model(scratch: &Scratch, name: &str, seed: u64, is_quantised: bool) -> String {
    let mut graph = Graph::default().input("h0", F32, "32 16");
    for layer in 0..LAYERS {
        let weights = weights(layer, seed);
        if is_quantised {
            let scale = weights.iter().fold(0f32, |peak, weight| peak.max(weight.abs())) / 127.0;
            let integers: Vec<_> = weights.iter().map(|weight| (weight / scale).round() as i32).collect();
            graph = graph.constant(&format!("q{layer}"), I8, &[WIDTH, WIDTH], &integers).constant(
                &format!("scale{layer}"),
                F32,
                &[],
                &[scale],
            );
            graph = graph.node(&format!("w{layer} = DequantizeLinear q{layer} scale{layer}"));
        } else {
            graph = graph.constant(&format!("w{layer}"), F32, &[WIDTH, WIDTH], &weights);
        }
        graph = graph
            .node(&format!("p{layer} = MatMul h{layer} w{layer}"))
            .node(&format!("h{} = Tanh p{layer}", layer + 1));
    }
    graph.result(&format!("h{LAYERS}"), F32, "32 16").save(scratch, name)
}

fn input() -> String {
    let mut random = fastrand::Rng::with_seed(7);
    let rows = [(); 32].map(|()| [(); WIDTH].map(|()| random.f32() * 2.0 - 1.0));
    format!("h0={rows:?}")
}

fn restore(scratch: &Scratch, reference_seed: u64) -> Answer {
    let (quantised, reference) =
        (model(scratch, "quantised", 0, true), model(scratch, "reference", reference_seed, false));
    call(&[
        "repair",
        &quantised,
        "--reference",
        &reference,
        "--input",
        &input(),
        "--min-snr",
        "30",
        "--write",
        &scratch.path("out.onnx"),
    ])
}

fn output(model: &str) -> Vec<f32> {
    let scratch = Scratch::empty();
    call(&["run", model, "--input", &input(), "--out", scratch.root()]).succeeds();
    scratch.array("h4.npy").1
}

#[test]
fn the_fragile_layer_is_ranked_first_explained_and_restored() {
    let scratch = Scratch::empty();
    let repaired = restore(&scratch, 0).succeeds().json;
    assert_eq!([&repaired["kept"], &repaired["nodes_to_exclude"]], [&json!({"model": ["n_p2"]}); 2]);
    let why = repaired["sensitivity"][0]["why"].as_str().unwrap();
    assert!(why.contains("its weights `w2`") && why.contains("an outlier of 90"), "{why}");

    let (exact, restored) = (output(&scratch.path("reference.textproto")), output(&scratch.path("out.onnx")));
    let error: f32 = exact.iter().zip(&restored).map(|(a, b)| (a - b).powi(2)).sum();
    let snr = 10.0 * (exact.iter().map(|a| a * a).sum::<f32>() / error).log10();
    assert!(snr >= 30.0 && (f64::from(snr) - repaired["snr"].as_f64().unwrap()).abs() < 0.1, "{snr}");
}

#[test]
fn a_reference_with_other_weights_or_the_wrong_way_round_is_refused() {
    let scratch = Scratch::empty();
    restore(&scratch, 100).fails("repair/reference", &["not roundings"]);
    let swapped = [
        "repair",
        &scratch.path("reference.textproto"),
        "--reference",
        &scratch.path("quantised.textproto"),
    ];
    call(&swapped).fails("repair/reference", &["is quantised"]);
    assert!(!std::path::Path::new(&scratch.path("out.onnx")).exists());
}

#[test]
fn an_int4_language_model_is_judged_by_kl_over_many_prompts() {
    let (folder, scratch) = (fixture("stories"), Scratch::empty());
    let prompts =
        scratch.write("prompts.txt", "One day\r\nA red fox\r\n\r\nThe owl\rThe cat found\r\nIn the forest\r\n");
    let flags = [
        "--variant",
        "q4",
        "--prompts",
        &prompts,
        "--max-new-tokens",
        "2",
        "--min-snr",
        "200",
    ];
    let repaired = call(&[&["repair", &folder, "--reference", &folder], &flags[..]].concat())
        .succeeds()
        .json;
    assert_eq!([&repaired["samples"], &repaired["held_out"]], [5, 1]);
    let divergences: Vec<_> = repaired["sensitivity"]
        .as_array()
        .unwrap()
        .iter()
        .map(|layer| layer["kl"].as_f64().unwrap())
        .collect();
    assert!(divergences.len() == 13 && divergences.is_sorted_by(|a, b| a >= b), "{divergences:?}");
    assert_eq!(
        repaired["kept"]["decoder"].as_array().unwrap().len(),
        13,
        "only the reference itself reaches 200 dB"
    );
}

#[test]
fn in_the_interface_a_layer_moves_to_its_next_rung_and_shows_its_histogram() {
    let scratch = Scratch::empty();
    let (quantised, reference) = (model(&scratch, "quantised", 0, true), model(&scratch, "reference", 0, false));
    let mut terminal = Terminal::open_with(&[&quantised, "--input", &input()], (80, 24), &[]);
    terminal
        .see("Overview")
        .press(&format!("1X{reference} 30\r"))
        .see("reaches 30 dB")
        .see("error by size")
        .see("*float32");
    terminal
        .press(" ")
        .see("is not reached")
        .see("*unchanged")
        .press("\r")
        .see("histogram of its weights");
}

/// As ONNX Runtime's quantiser writes it: the integers keep the product's name, and their range does the Relu's work.
#[test]
fn a_relu_that_qoperator_has_dropped_is_no_error_and_zero_points_are_no_weights() {
    const U8: i32 = 2;
    let scratch = Scratch::empty();
    let ports = Graph::default().input("x", F32, "2 2").result("y", F32, "2 2");
    let reference = (ports.clone().constant("w", F32, &[2, 2], &[1.0, -1.0, 0.5, -0.5]))
        .constant("b", F32, &[2], &[0.25, 0.75])
        .node("p = MatMul x w")
        .node("r = Relu p")
        .node("y = Add r b")
        .save(&scratch, "reference");
    let quantised = (ports.constant("w_quantized", I8, &[2, 2], &[100, -100, 50, -50]))
        .constant("w_scale", F32, &[2], &[0.01, 0.01])
        .constant("w_zero", I8, &[2], &[0, 0])
        .constant("b", F32, &[2], &[0.25, 0.75])
        .constant("scale", F32, &[], &[0.02])
        .constant("zero", U8, &[], &[0])
        .node("x_quantized = QuantizeLinear x scale zero")
        .node("p_quantized = QLinearMatMul x_quantized scale zero w_quantized w_scale w_zero scale zero")
        .node("r = DequantizeLinear p_quantized scale zero")
        .node("y = Add r b")
        .save(&scratch, "quantised");
    let input = "x=[[1.013,2.007],[0.511,1.219]]";

    let difference = call(&["diff", &reference, &quantised, "--input", input]).json;
    let worst = &difference["operators"][0];
    assert_eq!(worst["node"], "n_p");
    assert!(worst["added"].as_f64().unwrap() < 0.02, "{worst}");

    let repair = call(&["repair", &quantised, "--reference", &reference, "--input", input])
        .succeeds()
        .json;
    assert_eq!(repair["unchecked"][0]["what"], "the channels of `y`");
    let why = repair["sensitivity"][0]["why"].as_str().unwrap();
    assert!(why.ends_with("plain rounding to 8 bits"), "{why}");
}

/// ONNX Runtime quantises the float weights of a Gemm that it finds between `DequantizeLinear` and `QuantizeLinear`.
#[test]
fn a_restored_layer_is_not_quantised_again_as_it_loads() {
    let scratch = Scratch::empty();
    let ports = Graph::default().input("x", F32, "2 2").result("y", F32, "2 2");
    // The outlier meets only zeros.
    let reference = (ports.clone().constant("v", F32, &[2, 2], &[1.0, 0.0, 1.0, 0.0]))
        .constant("w", F32, &[2, 2], &[0.375, -0.25, 127.0, 0.0])
        .node("h = Gemm x v")
        .node("g = Gemm h w")
        .node("y = Gemm g v")
        .save(&scratch, "reference");
    let quantised = (ports.constant("v_quantized", I8, &[2, 2], &[1, 0, 1, 0]))
        .constant("w_quantized", I8, &[2, 2], &[0, 0, 127, 0])
        .constant("one", F32, &[], &[1.0])
        .constant("scale", F32, &[], &[0.03125])
        .constant("zero", I8, &[], &[0])
        .node("v = DequantizeLinear v_quantized one zero")
        .node("w = DequantizeLinear w_quantized one zero")
        .node("h = Gemm x v")
        .node("h_integers = QuantizeLinear h scale zero")
        .node("h_floats = DequantizeLinear h_integers scale zero")
        .node("g = Gemm h_floats w")
        .node("g_integers = QuantizeLinear g scale zero")
        .node("g_floats = DequantizeLinear g_integers scale zero")
        .node("y_QuantizeLinear_Input = Gemm g_floats v")
        .node("y_integers = QuantizeLinear y_QuantizeLinear_Input scale zero")
        .node("y = DequantizeLinear y_integers scale zero")
        .save(&scratch, "quantised");
    let repair = call(&[
        "repair",
        &quantised,
        "--reference",
        &reference,
        "--input",
        "x=[[1,2],[0.5,0.5]]",
    ]);
    assert_eq!(repair.succeeds().json["precisions"]["model"]["n_g"], "float32");
}
