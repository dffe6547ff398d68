//! The debugger's verdicts: a condition that holds stops the run, and "agree" and "finite" are said only when so.

use serde_json::json;

use crate::{
    graphs::{F32, Graph},
    support::{Scratch, call, fixture},
    terminal::Terminal,
};

fn logarithm(scratch: &Scratch) -> String {
    Graph::default()
        .input("x", F32, "2")
        .node("y = Log x")
        .output("y")
        .save(scratch, "m")
}

#[test]
fn a_condition_is_asked_after_the_last_invocation() {
    let scratch = Scratch::empty();
    let run = |input, condition| call(&["run", &logarithm(&scratch), "--input", input, "--break", condition]);
    for condition in ["nans(y) > 0", "component == 'model' && nans(y)", "changed(y)"] {
        let answer = run("x=[1,-1]", condition);
        assert_eq!((answer.status, &answer.json["stopped"]["component"]), (1, &json!("model")), "{condition}");
    }
    assert_eq!(run("x=[1,2]", "nans(y) > 0").succeeds().json["unchecked"], json!([]));
    run("x=[1,2]", "component != 'model'").succeeds();
    assert!(run("x=[9,9]", "y > 1").json["unchecked"].to_string().contains("not one number"));

    let counted = Scratch::of("counter").run(&["--input", "start=1", "--break", "total > 6"]);
    assert_eq!((counted.status, &counted.json["stopped"]["iteration"]), (1, &json!(2)));
}

#[test]
fn a_bad_output_that_no_invocation_made_is_not_called_finite() {
    let scratch = Scratch::empty();
    call(&[
        "run",
        &logarithm(&scratch),
        "--input",
        "x=[1,-1]",
        "--out",
        scratch.root(),
    ])
    .succeeds();
    let graph = Graph::default()
        .input("x", F32, "2")
        .node("size = Shape x")
        .output("size")
        .output("x");
    let echo = graph.save(&scratch, "echo");
    let input = format!("x={}", scratch.path("y.npy"));
    let record = scratch.path("a.run");
    assert_eq!(call(&["run", &echo, "--input", &input, "--break", "nonfinite"]).status, 1);
    scratch
        .script(&echo, "nonfinite", &["--input", &input])
        .says("the output `x` has 1 NaN");
    call(&["run", &echo, "--input", &input, "--record", &record]).succeeds();
    scratch.script(&record, "nonfinite", &[]).says("`x` has 1 NaN");
    scratch
        .script(&fixture("records/version-1.run"), "nonfinite", &[])
        .says("but the run did not finish");
}

#[test]
fn run_flags_take_effect_without_a_terminal() {
    let scratch = Scratch::empty();
    let model = logarithm(&scratch);
    let flags = [&model, "--input", "x=[1,-1]", "--break", "nonfinite"];
    assert_eq!(call(&flags).fails("run/nonfinite", &[]).json["stopped"]["node"], "n_y");
    assert_eq!(call(&[&flags[..], &["--write", &scratch.path("folded.onnx")]].concat()).status, 1);
    call(&[&model, "--input", "x=[1,1]", "--out", &scratch.path("out")]).succeeds();
    assert_eq!(scratch.array::<f32>("out/y.npy").1, [0.0, 0.0]);
}

#[test]
fn a_break_flag_that_fires_fails_a_script() {
    let scratch = Scratch::empty();
    let script = |commands, condition| {
        scratch.script(&fixture("counter"), commands, &["--input", "start=1", "--break", condition])
    };
    for condition in ["total == 3", "invocation == 0", "add"] {
        assert_eq!(script("step 9", condition).status, 1, "{condition}");
    }
    assert_eq!(script("continue", "total > 99").succeeds().json["unchecked"], json!([]));
    assert_eq!(script("step", "total > 99").succeeds().json["unchecked"][0]["what"], "--break total > 99");
    // A breakpoint that the script sets is its way to get somewhere.
    script("break total == 3;continue", "total > 99").succeeds();
}

#[test]
fn forks_are_compared_at_every_iteration_and_in_every_output() {
    let scratch = Scratch::empty();
    let script = |commands| scratch.script(&fixture("counter"), commands, &["--input", "start=0", "--steps", "201"]);
    script("goto 200;fork stride=3;compare")
        .says("differ from iteration 201 in `total`")
        .says("`last`, `trail`");
    script("goto 200;fork stride=2;compare").says("agree in every output");
    script("fork steps=200;compare").says("differ in length, 201 invocations against 200");
    let lone = scratch.script(&logarithm(&scratch), "fork x=2;compare", &["--input", "x=1"]);
    lone.says("differ in the outputs `y`");
}

#[test]
fn a_fork_that_could_change_nothing_is_refused() {
    let scratch = Scratch::empty();
    for name in ["count", "start", "added"] {
        let answer = scratch.script(&fixture("counter"), &format!("step;fork {name}=9"), &["--input", "start=0"]);
        assert_eq!(answer.says(&format!("no later step reads `{name}`")).status, 1);
    }
}

#[test]
fn a_fork_of_the_guidance_scale_turns_guidance_on() {
    let scratch = Scratch::empty();
    let latents = |commands: &str, guidance| {
        let flags = [
            "--prompt",
            "a cat",
            "--size",
            "32x32",
            "--steps",
            "2",
            "--guidance",
            guidance,
        ];
        let answer = scratch
            .script(&fixture("export"), &format!("{commands}continue;print latents"), &flags)
            .succeeds();
        answer
            .messages()
            .into_iter()
            .find(|message| message.starts_with("latents"))
            .unwrap()
            .to_owned()
    };
    let guided = latents("", "7");
    assert_eq!(latents("fork guidance_scale=7;", "1"), guided);
    assert_ne!(latents("", "1"), guided);
}

#[test]
fn setting_a_breakpoint_during_the_search_does_not_call_it_off() {
    let mut terminal = Terminal::open(&["demo", "--overflow", "--steps", "3"]);
    terminal
        .see("paused")
        .press("!bb")
        .see("Cast `/vae_decoder/up1/Cast` gives")
        .press("q")
        .ends_well();
}
