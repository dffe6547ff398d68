//! `trace` against the same comparison in NumPy.

use std::{fs, path::Path, process::Command};

use serde_json::Value;

use crate::{
    figure::{Target, mebibytes},
    in_project,
    process::{BINARY, PYTHON, best_of, compare, prepared},
};

/// The name, the checkpoint, the GGUF, and the rounds.
const CASES: [(&str, &str, &str, usize); 4] = [
    ("SmolLM2, Q8_0", "smol", "smol-Q8_0.gguf", 3),
    ("SmolLM2, Q4_K_M", "smol", "smol-Q4_K_M.gguf", 3),
    ("SmolLM2, IQ4_NL", "smol", "smol-IQ4_NL.gguf", 3),
    ("ten times its size, Q8_0", "deep", "deep-Q8_0.gguf", 2),
];
/// The size of the smallest block.
const DAMAGED_BYTES: usize = 18;

pub fn all(scratch: &Path) {
    for (name, checkpoint, model, rounds) in CASES {
        let [checkpoint, model, python] = [checkpoint, model, PYTHON].map(prepared);
        let numpy = [&*python, &in_project("benches/trace_numpy.py"), &checkpoint, &model];
        let costs = best_of(rounds, &[BINARY, "trace", &checkpoint, &model], &numpy);
        let what = format!("{name}; {}", costs[0].cores_busy());
        compare(&what, &costs, Target::Ratio(0.1), Target::AtMost(mebibytes(512)));
        assert_damage_is_located(&checkpoint, &model, &scratch.join("damaged.gguf"));
    }
}

/// A figure is worth nothing if the trace has stopped looking.
fn assert_damage_is_located(checkpoint: &str, model: &str, damaged: &Path) {
    let mut bytes = fs::read(model).unwrap();
    let at = bytes.len() - 100_000;
    bytes[at..][..DAMAGED_BYTES].fill(0x3a);
    fs::write(damaged, bytes).unwrap();
    let report = Command::new(BINARY)
        .args(["trace", "--json", checkpoint])
        .arg(damaged)
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&report.stdout).unwrap();
    let found = report["tensors"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|tensor| tensor["damage"]["offset"].as_u64());
    let found: Vec<_> = found.collect();
    assert!(
        matches!(found[..], [offset] if offset.abs_diff(at as u64) < 256),
        "{at} was damaged, and {found:?} found"
    );
}
