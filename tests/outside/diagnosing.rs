//! `diagnose`: its verdicts, its text, and the key `d`. The mutation suite has the many kinds of fault.

mod overflows;

use image::{Rgb, RgbImage};
use serde_json::{Value, json};

use crate::{
    graphs::{F32, Graph},
    support::{Answer, Scratch, call, command, fixture},
    terminal::Terminal,
};

const SIDE: u32 = 32;

/// Mostly red, with another pattern in each channel.
fn pixel(x: u32, y: u32) -> [u8; 3] {
    [150 + 3 * x, 2 * y + x * x / 16, 10 + (x * y) / 12].map(|level| level as u8)
}

/// Its logits are the means of the channels. It takes pictures from -1 to 1.
fn classifier() -> Scratch {
    let folder = Scratch::empty();
    Graph::default()
        .input("pixel_values", F32, "batch 3 32 32")
        .ints("plane", &[2, 3])
        .node("logits = ReduceMean pixel_values plane keepdims=0")
        .result("logits", F32, "batch 3")
        .save_binary(&folder, "model");
    folder.write("config.json", json!({"id2label": {"0": "red", "1": "green", "2": "blue"}}).to_string());
    let preparation = json!({"image_processor_type": "ViTImageProcessor", "size": SIDE});
    folder.write("preprocessor_config.json", preparation.to_string());
    RgbImage::from_fn(SIDE, SIDE, |x, y| Rgb(pixel(x, y)))
        .save(folder.path("photo.png"))
        .unwrap();
    folder
}

fn normalised(level: u8) -> f32 {
    f32::from(level) / 127.5 - 1.0
}

/// Writes the tensor whose value at a channel and a place is given, and gives the flag's value.
fn fed(folder: &Scratch, value: impl Fn(usize, u32, u32) -> f32) -> String {
    let places = (0..3).flat_map(|channel| (0..SIDE * SIDE).map(move |place| (channel, place % SIDE, place / SIDE)));
    let bytes: Vec<_> = places.flat_map(|(channel, x, y)| value(channel, x, y).to_le_bytes()).collect();
    format!("pixel_values={}", folder.write("pixels.bin", bytes))
}

fn diagnose(folder: &Scratch, input: &str, flags: &[&str]) -> Answer {
    call(&[&["diagnose", &folder.path("model.onnx"), "--input", input], flags].concat())
}

fn verdict_of<'a>(answer: &'a Answer, name: &str) -> &'a Value {
    let all = answer.json["diagnoses"].as_array().unwrap();
    &all.iter().find(|row| row["name"] == name).unwrap()["verdict"]
}

fn swapped(folder: &Scratch) -> String {
    fed(folder, |channel, x, y| normalised(pixel(x, y)[2 - channel]))
}

#[test]
fn swapped_channels_are_unchecked_without_the_picture_and_proved_with_it() {
    let folder = classifier();
    let input = swapped(&folder);
    let blind = diagnose(&folder, &input, &[]).succeeds();
    assert!(blind.json["cause"].is_null());
    assert!(blind.json["unchecked"].to_string().contains("channel order"));

    let answer = diagnose(&folder, &input, &["--image", &folder.path("photo.png")]).fails("input/channels", &["BGR"]);
    let cause = &answer.json["cause"];
    assert_eq!((&cause["component"], &cause["port"]), (&json!("model"), &json!("pixel_values")));
    let proof = cause["proof"].as_str().unwrap();
    assert!(proof.contains("`red` 0.6") && proof.contains("in place of `blue` 0.6"), "{proof}");
    assert_eq!(verdict_of(&answer, "pictures"), "failed");
    assert_eq!(verdict_of(&answer, "batch"), "passed");
}

#[test]
fn a_picture_that_was_clamped_or_is_not_the_original_does_not_pass() {
    let folder = classifier();
    let clamped = fed(&folder, |channel, x, y| normalised(pixel(x, y)[channel]).max(0.0));
    let unchecked = diagnose(&folder, &clamped, &[]).json["unchecked"].to_string();
    assert!(unchecked.contains("as if it had been clamped"), "{unchecked}");

    let sheared = fed(&folder, |channel, x, y| normalised(pixel((x + 3 * y) % SIDE, y)[channel]));
    let answer = diagnose(&folder, &sheared, &["--image", &folder.path("photo.png")]);
    assert!(answer.json["unchecked"].to_string().contains("wrong stride"), "{}", answer.json);
    assert!(!answer.json["diagnoses"].to_string().contains("layout"));
}

#[test]
fn a_nan_is_folded_under_the_input_that_makes_it() {
    let folder = classifier();
    Graph::default()
        .input("pixel_values", F32, "batch 3 32 32")
        .node("grown = Exp pixel_values")
        .output("grown")
        .save_binary(&folder, "model");
    let input = fed(&folder, |channel, x, y| pixel(x, y)[channel].into());
    let answer = diagnose(&folder, &input, &[]);
    let findings = answer.json["findings"].as_array().unwrap();
    assert_eq!(answer.json["cause"]["rule"], "input/scale");
    assert_eq!((&findings[1]["rule"], &findings[1]["follows"]), (&json!("run/nonfinite"), &json!(0)));
}

#[test]
fn the_text_starts_with_the_cause_its_proof_and_what_to_change() {
    let folder = classifier();
    let input = fed(&folder, |channel, x, y| pixel(x, y)[channel].into());
    let mut program = std::process::Command::new(crate::support::BINARY);
    let output = program
        .args(["diagnose", &folder.path("model.onnx"), "--input", &input])
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.starts_with("error[input/scale]: `pixel_values` is not scaled"), "{text}");
    let places = [
        "proof:",
        "help: from each level x, compute (x / 255 - 0.5) / 0.5",
        "passed: ",
        "unchecked: ",
    ];
    assert!(places.map(|words| text.find(words).expect(words)).is_sorted(), "{text}");
}

#[test]
fn made_up_inputs_show_a_fault_of_the_graph_and_check_no_data() {
    let scratch = Scratch::empty();
    let model = |axis: &str| {
        let graph = Graph::default().input("x", F32, "batch 8");
        graph
            .node(&format!("y = Softmax x axis={axis}"))
            .result("y", F32, "batch 8")
            .save(&scratch, "model")
    };
    assert_eq!(call(&["diagnose", &model("0")]).json["cause"]["rule"], "invariance/batch");
    let sound = call(&["diagnose", &model("1")]).succeeds();
    assert_eq!(verdict_of(&sound, "inputs"), "unchecked");
    assert_eq!(command(&["diagnose", &model("1"), "--strict"]).output().unwrap().status.code(), Some(1));
}

#[test]
fn a_nan_on_random_numbers_is_no_cause() {
    let scratch = Scratch::empty();
    let graph = Graph::default()
        .input("x", F32, "4")
        .node("negative = Neg x")
        .node("y = Sqrt negative");
    let model = graph.output("y").save(&scratch, "model");
    let made_up = call(&["diagnose", &model]).succeeds();
    assert_eq!(made_up.rules("warning"), ["run/nonfinite"]);
    assert_eq!(verdict_of(&made_up, "run"), "unchecked");
    call(&["diagnose", &model, "--input", "x=2"]).fails("run/nonfinite", &["Sqrt"]);
}

#[test]
fn a_prompt_that_is_given_gets_no_made_up_negative_one() {
    let scratch = Scratch::empty();
    let package = scratch.path("demo");
    call(&["demo", "--write", &package]).succeeds();
    let answer = call(&["diagnose", &package, "--prompt", "a red circle", "--steps", "2"]).succeeds();
    assert!(!answer.json["unchecked"].to_string().contains("made up"), "{}", answer.json);
    assert_eq!(answer.rules("warning"), [""; 0]);
}

#[test]
fn a_slip_on_the_command_line_is_no_cause() {
    let folder = classifier();
    let model = folder.path("model.onnx");
    let slips = [
        ["--image", "absent.png"],
        ["--reference", "absent"],
        ["--input", "wrong=1"],
        ["--steps", "3"],
    ];
    for slip in slips {
        let output = command(&[&["diagnose", &*model], &slip[..]].concat()).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{slip:?}");
    }
}

#[test]
fn what_does_not_run_is_judged_by_its_files() {
    let answer = call(&["diagnose", &fixture("refused-manifest.json")]);
    assert_eq!(answer.json["cause"]["rule"], answer.json["findings"][0]["rule"]);
    assert_eq!(verdict_of(&answer, "check"), "failed");
}

#[test]
fn check_says_what_it_has_not_judged() {
    let answer = call(&["check", &classifier().path("model.onnx")]).succeeds();
    assert_eq!(answer.json["not_judged"], "the inputs and the answers");
}

#[test]
fn one_key_lists_the_cause_first_and_enter_shows_the_picture() {
    let folder = classifier();
    let record = folder.path("a.run");
    call(&[
        "run",
        &folder.path("model.onnx"),
        "--input",
        &swapped(&folder),
        "--record",
        &record,
    ])
    .succeeds();
    let mut terminal = Terminal::open(&[&record]);
    terminal.see("Findings").press("4").see("press d to diagnose");
    terminal.press("d").see("no cause was found").see("passed");
    terminal.press(&format!(":diagnose {}\r", folder.path("photo.png")));
    terminal.see("the cause is input/channels").see("swapped back");
    terminal.press("\r").see("float32[1,3,32,32]");
}

#[test]
fn enter_goes_to_the_node_that_breaks_an_invariance() {
    let scratch = Scratch::empty();
    let graph = Graph::default().input("x", F32, "batch 8").node("bent = Tanh x");
    let model = graph
        .node("y = Softmax bent axis=0")
        .result("y", F32, "batch 8")
        .save(&scratch, "model");
    let mut terminal = Terminal::open(&[&model]);
    terminal.see("Findings").press("d").see("the cause is invariance/batch");
    terminal.press("\r").see("Nodes").see("runtime Softmax `n_y`");
}
