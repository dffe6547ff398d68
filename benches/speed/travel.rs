//! What history and probing cost.

use std::{fs, path::Path};

use crate::{
    in_turns,
    process::{BINARY, cost, mebibytes, prepared},
    stepping::{open, whole_run},
};

pub fn history_time(demo: &str, steps: usize) {
    let ((mut keeping, mut request), (mut plain, _)) = (open(demo, Some(1 << 30)), open(demo, None));
    request.steps = Some(steps.to_string());
    let (ours, baseline) =
        in_turns(2020 / steps + 5, || whole_run(&mut keeping, &request), || whole_run(&mut plain, &request));
    println!("{steps} steps of the demo with history: {:.3}x without ({:.1} ms)", ours / baseline, baseline * 1e3);
}

fn peak_of_script(scratch: &Path, commands: &str, arguments: &[&str]) -> f64 {
    let script = scratch.join("script");
    fs::write(&script, commands).unwrap();
    mebibytes(cost(&[&[BINARY, "--script", script.to_str().unwrap()], arguments].concat()).peak_bytes)
}

/// The baseline is the same run with a budget of nothing.
pub fn history_memory(fixtures: &Path, scratch: &Path) {
    let counter = fixtures.join("counter").display().to_string();
    for (steps, budget) in [("100000", 64), ("1000000", 64)] {
        let peak = |budget: usize| {
            peak_of_script(
                scratch,
                "continue",
                &[&counter, "--input", "start=0", "--steps", steps, "--history-budget", &format!("{budget}MiB")],
            )
        };
        println!(
            "history of {steps} invocations: {:.2}x its budget of {budget} MiB",
            (peak(budget) - peak(0)) / budget as f64
        );
    }
}

/// The baseline is the same model run once, with no probe.
pub fn probe_memory(scratch: &Path) {
    let model = prepared("minilm/onnx/model.onnx");
    let arguments = [&model, "--dim", "batch_size=8", "--dim", "sequence_length=256", "--probe-budget", "256MiB"];
    let [probed, plain] = ["into model", "step"].map(|commands| peak_of_script(scratch, commands, &arguments));
    println!(
        "probing every value of MiniLM at [8,256] under 256 MiB: peak {probed:.0} MiB, where a plain run takes {plain:.0} MiB"
    );
}
