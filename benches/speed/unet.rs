//! A UNet of SD 1.x's architecture and size, against the same calls from Python.

use std::{path::Path, time::Duration};

use lineage_tui::measured::Record;

use crate::{
    figure::{self, Target, milliseconds},
    in_project, in_turns,
    interface::{answer, open, time_to},
    process::{BINARY, PYTHON, cost, prepared},
    text_of,
};

/// The size, the steps and the rounds. The second has ten times the pixels.
const RUNS: [(&str, &str, usize); 2] = [("256x256", "8", 4), ("832x768", "2", 1)];

pub fn all(scratch: &Path) {
    let model = prepared("sd/unet/model.onnx");
    time_to("first frame", "Overview", &[&model], Target::AtMost(milliseconds(100)));
    time_to("census, with advice", "to fold", &[&model], Target::AtMost(milliseconds(1000)));
    RUNS.into_iter()
        .for_each(|(size, steps, rounds)| against_python(scratch, size, steps, rounds));
    rewinding();
}

fn against_python(scratch: &Path, size: &str, steps: &str, rounds: usize) {
    let (folder, record, mut peaks) = (prepared("sd"), scratch.join("sd.run"), [0; 2]);
    let [our_peak, their_peak] = &mut peaks;
    let ours = || {
        let flags = [
            "--prompt",
            "a cat",
            "--size",
            size,
            "--steps",
            steps,
            "--scheduler",
            "ddim",
        ];
        *our_peak = cost(&[&[BINARY, "run", &folder, "--record", &text_of(&record)], &flags[..]].concat()).peak_bytes;
        let entries = Record::open(&record)
            .unwrap()
            .entries
            .into_iter()
            .filter(|entry| entry.component == "unet");
        entries.map(|entry| Duration::from_micros(entry.microseconds)).min().unwrap()
    };
    let python = || {
        let ran = cost(&[
            &prepared(PYTHON),
            &in_project("benches/sd_export.py"),
            "run",
            &folder,
            size,
            steps,
        ]);
        *their_peak = ran.peak_bytes;
        ran.output
            .lines()
            .map(|line| Duration::from_secs_f64(line.parse().unwrap()))
            .min()
            .unwrap()
    };
    let fastest = in_turns(rounds, ours, python).map(|calls| calls[0]);
    figure::times(&format!("{size}: fastest call"), fastest, Target::Ratio(1.02));
    figure::sizes(&format!("{size}: peak"), peaks, Target::Ratio(1.15));
}

fn rewinding() {
    let mut terminal = open(&[
        &prepared("sd"),
        "--prompt",
        "a cat",
        "--size",
        "256x256",
        "--scheduler",
        "ddim",
    ]);
    terminal.patience = Duration::from_secs(300);
    terminal.see("paused").press("nn").see("paused  iteration 1/");
    let [forwards, back] = [("n", "paused  iteration 2/"), ("N", "paused  iteration 1/")]
        .map(|(key, header)| answer(&mut terminal, key, |terminal| terminal.text().contains(header)));
    figure::times("an iteration back, against one forwards", [back, forwards], Target::None);
}
