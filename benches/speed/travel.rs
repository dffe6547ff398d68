//! What history and probing cost.

use std::{fs, path::Path};

use lineage_tui::measured::flag_named;

use crate::{
    STEPS,
    figure::{self, Target, mebibytes},
    in_project, medians,
    process::{BINARY, cost, prepared},
    stepping::{open, rounds, whole_run},
    text_of,
};

const HISTORY_BUDGET: u64 = 64 << 20;

fn peak_of_script(scratch: &Path, command: &str, arguments: &[&str]) -> u64 {
    let script = scratch.join("script");
    fs::write(&script, command).unwrap();
    cost(&[&[BINARY, "--script", &text_of(&script)], arguments].concat()).peak_bytes
}

pub fn history(scratch: &Path) {
    let (demo, counter) = (in_project("fixtures/shapes"), in_project("fixtures/counter"));
    for steps in STEPS {
        let ((mut keeping, request), (mut plain, _)) = (open(&demo, Some(1 << 30)), open(&demo, None));
        let request = request.with(flag_named("steps").unwrap(), steps.to_string());
        let times = medians(rounds(steps), || whole_run(&mut keeping, &request), || whole_run(&mut plain, &request));
        figure::times(&format!("the demo, {steps} steps, against no history"), times, Target::Ratio(1.05));
    }
    for steps in ["100000", "1000000"] {
        let [kept, none] = [HISTORY_BUDGET, 0].map(|budget| {
            let arguments = [
                &counter,
                "--input",
                "start=0",
                "--steps",
                steps,
                "--history-budget",
                &budget.to_string(),
            ];
            peak_of_script(scratch, "continue", &arguments)
        });
        let what = format!("memory for {steps} invocations, against the budget");
        figure::sizes(&what, [kept - none, HISTORY_BUDGET], Target::Ratio(1.1));
    }
}

/// The baseline is the same model run once, with no probe.
pub fn probing(scratch: &Path) {
    let model = prepared("minilm/onnx/model.onnx");
    for batch in [8, 80] {
        let pin = format!("batch_size={batch}");
        let arguments = [
            &model,
            "--dim",
            &pin,
            "--dim",
            "sequence_length=256",
            "--probe-budget",
            "256MiB",
        ];
        let peaks = ["into model", "step"].map(|command| peak_of_script(scratch, command, &arguments));
        figure::sizes(&format!("MiniLM at [{batch},256]: peak"), peaks, Target::Above(mebibytes(256)));
    }
}
