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

fn restore(scratch: &Scratch, reference_seed: u64) -> Answer {
    let (quantised, reference) =
        (model(scratch, "quantised", 0, true), model(scratch, "reference", reference_seed, false));
    call(&[
        "repair",
        &quantised,
        "--reference",
        &reference,
        "--min-snr",
        "30",
        "--write",
        &scratch.path("out.onnx"),
    ])
}

fn output(model: &str) -> Vec<f32> {
    let scratch = Scratch::empty();
    call(&["run", model, "--out", scratch.root()]).succeeds();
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
        scratch.write("prompts.txt", "One day\r\nA red fox\r\n\r\nThe owl\r\nThe cat found\r\nIn the forest\r\n");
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
fn in_the_interface_a_layer_is_released_and_shows_its_histogram() {
    let scratch = Scratch::empty();
    let (quantised, reference) = (model(&scratch, "quantised", 0, true), model(&scratch, "reference", 0, false));
    let mut terminal = Terminal::open_with(&[&quantised], (80, 24), &[]);
    terminal
        .see("Overview")
        .press(&format!("1X{reference} 30\r"))
        .see("restoring 1 layer")
        .see("error %");
    terminal
        .press(" ")
        .see("is not reached")
        .press("\r")
        .see("histogram of its weights");
}
