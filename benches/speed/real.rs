//! A UNet of real size against the same calls from Python, and `trace` against NumPy.

use std::{fs, path::Path, process::Command};

use crate::{
    format::record::Record,
    process::{BINARY, PYTHON, best_of_three, cost, mebibytes, prepared},
};

fn script(name: &str) -> String {
    format!("{}/benches/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn large_unet(scratch: &Path) {
    let (folder, python, record) = (prepared("sd"), prepared(PYTHON), scratch.join("sd.run"));
    let flags = ["--prompt", "a cat", "--size", "256x256", "--steps", "3", "--scheduler", "ddim"];
    let fastest = |times: Vec<f64>| times.into_iter().fold(f64::INFINITY, f64::min);
    let ours = cost(&[&[BINARY, "run", &folder, "--record", record.to_str().unwrap()], &flags[..]].concat());
    let entries = Record::open(&record).unwrap().entries;
    let our_call = fastest(
        entries.iter().filter(|entry| entry.component == "unet").map(|entry| entry.microseconds as f64 / 1e6).collect(),
    );
    let times = scratch.join("times");
    let theirs = cost(&[
        "sh",
        "-c",
        "\"$0\" \"$1\" run \"$2\" > \"$3\"",
        &python,
        &script("sd_export.py"),
        &folder,
        times.to_str().unwrap(),
    ]);
    let their_call = fastest(fs::read_to_string(times).unwrap().lines().map(|line| line.parse().unwrap()).collect());
    println!(
        "SD 1.x UNet: a call takes {:.3}x Python's ({their_call:.2} s), and the peak is {:.3}x ({:.0} MiB)",
        our_call / their_call,
        ours.peak_bytes / theirs.peak_bytes,
        mebibytes(theirs.peak_bytes)
    );
}

pub fn trace(scratch: &Path) {
    let (checkpoint, python) = (prepared("smol"), prepared(PYTHON));
    for kind in ["Q8_0", "Q4_K_M", "IQ4_NL"] {
        let model = prepared(&format!("smol-{kind}.gguf"));
        let [ours, theirs] = best_of_three(
            || cost(&[BINARY, "trace", &checkpoint, &model]),
            || cost(&[&python, &script("trace_numpy.py"), &checkpoint, &model]),
        );
        // As many bytes as the smallest block has are overwritten, and must be found.
        let (damaged, size) = (scratch.join("damaged.gguf"), fs::metadata(&model).unwrap().len());
        let mut bytes = fs::read(&model).unwrap();
        bytes[size as usize - 100_000..][..18].fill(0x3a);
        fs::write(&damaged, bytes).unwrap();
        let report = Command::new(BINARY).args(["trace", "--json", &checkpoint]).arg(&damaged).output().unwrap();
        let report: serde_json::Value = serde_json::from_slice(&report.stdout).unwrap();
        let found: Vec<_> = report["tensors"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|tensor| tensor["damage"]["offset"].as_u64())
            .collect();
        println!(
            "trace of SmolLM2 at {kind}: {:.1}x as fast as NumPy ({:.2?}), {:.2} cores busy, peak {:.0} MiB against {:.0}; 18 bytes overwritten at {} are found at {found:?}",
            theirs.wall.div_duration_f64(ours.wall),
            theirs.wall,
            ours.cpu_seconds / ours.wall.as_secs_f64(),
            mebibytes(ours.peak_bytes),
            mebibytes(theirs.peak_bytes),
            size - 100_000
        );
    }
}
