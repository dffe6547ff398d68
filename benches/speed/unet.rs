//! A UNet of SD 1.x's architecture and size, against the same calls from Python.

use std::{path::Path, time::Duration};

use crate::{
    figure::{self, Target, milliseconds},
    format::record::Record,
    in_project,
    interface::{answer, open, time_to},
    process::{BINARY, PYTHON, cost, prepared},
    text_of,
};

/// Width, height and steps. The second has ten times the pixels.
const RUNS: [(usize, usize, usize); 2] = [(256, 256, 8), (832, 768, 2)];

pub fn all(scratch: &Path) {
    let model = prepared("sd/unet/model.onnx");
    time_to("first frame", "Overview", &[&model], Target::AtMost(milliseconds(100)));
    time_to("census, with advice", "coverage", &[&model], Target::AtMost(milliseconds(1000)));
    RUNS.into_iter().for_each(|(width, height, steps)| against_python(scratch, width, height, steps));
    rewinding();
}

fn against_python(scratch: &Path, width: usize, height: usize, steps: usize) {
    let (folder, record) = (prepared("sd"), scratch.join("sd.run"));
    let (size, steps) = (format!("{width}x{height}"), steps.to_string());
    let flags = ["--prompt", "a cat", "--size", &size, "--steps", &steps, "--scheduler", "ddim"];
    let ours = cost(&[&[BINARY, "run", &folder, "--record", &text_of(&record)], &flags[..]].concat());
    let python = cost(&[&prepared(PYTHON), &in_project("benches/sd_export.py"), "run", &folder, &size, &steps]);
    let entries = Record::open(&record).unwrap().entries.into_iter().filter(|entry| entry.component == "unet");
    let our_call = entries.map(|entry| Duration::from_micros(entry.microseconds)).min();
    let their_call = python.output.lines().map(|line| Duration::from_secs_f64(line.parse().unwrap())).min();
    figure::times(&format!("{size}: fastest call"), [our_call.unwrap(), their_call.unwrap()], Target::Ratio(1.02));
    figure::sizes(&format!("{size}: peak"), [ours.peak_bytes, python.peak_bytes], Target::Ratio(1.15));
}

fn rewinding() {
    let mut terminal = open(&[&prepared("sd"), "--prompt", "a cat", "--size", "256x256", "--scheduler", "ddim"]);
    terminal.patience = Duration::from_secs(300);
    terminal.see("paused").press("nn").see("paused  iteration 1/");
    let [forwards, back] = [("n", "paused  iteration 2/"), ("N", "paused  iteration 1/")]
        .map(|(key, header)| answer(&mut terminal, key, |terminal| terminal.text().contains(header)));
    figure::times("an iteration back, against one forwards", [back, forwards], Target::None);
}
