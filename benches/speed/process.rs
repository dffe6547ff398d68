//! The time and peak memory of a whole command.

use std::{path::Path, process::Command, time::Duration};

use crate::figure::{self, Target};

pub const BINARY: &str = env!("CARGO_BIN_EXE_lineage-tui");
pub const PYTHON: &str = "env/bin/python";
const USAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/usage.py");

pub struct Cost {
    pub wall: Duration,
    pub cpu: Duration,
    pub peak_bytes: u64,
    pub output: String,
}

/// The command must succeed.
pub fn cost(command: &[&str]) -> Cost {
    let ran = Command::new("python3").args(["-S", USAGE]).args(command).output().unwrap();
    let (output, errors) = (String::from_utf8(ran.stdout).unwrap(), String::from_utf8_lossy(&ran.stderr));
    assert!(ran.status.success(), "{command:?} failed: {errors}");
    let numbers: Vec<f64> = errors
        .lines()
        .last()
        .unwrap()
        .split(' ')
        .map(|number| number.parse().unwrap())
        .collect();
    let [wall, cpu] = [numbers[0], numbers[1]].map(Duration::from_secs_f64);
    Cost { wall, cpu, peak_bytes: numbers[2] as u64, output }
}

/// The two take turns.
pub fn best_of(rounds: usize, ours: &[&str], baseline: &[&str]) -> [Cost; 2] {
    let sides: [Vec<_>; 2] = (0..rounds).map(|_| (cost(ours), cost(baseline))).unzip().into();
    sides.map(|costs| costs.into_iter().min_by_key(|cost| cost.wall).unwrap())
}

/// Prints the two rows.
pub fn compare(what: &str, costs: &[Cost; 2], time: Target, memory: Target) {
    figure::times(&format!("{what}: time"), costs.each_ref().map(|cost| cost.wall), time);
    figure::sizes(&format!("{what}: peak"), costs.each_ref().map(|cost| cost.peak_bytes), memory);
}

impl Cost {
    pub fn cores_busy(&self) -> String {
        format!("{:.1} cores busy", self.cpu.div_duration_f64(self.wall))
    }
}

/// One of the files that `benches/prepare.sh` makes on first use.
pub fn prepared(name: &str) -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("prepared");
    if !folder.join("ready").exists() {
        cost(&[
            "bash",
            concat!(env!("CARGO_MANIFEST_DIR"), "/benches/prepare.sh"),
            folder.to_str().unwrap(),
        ]);
    }
    folder.join(name).display().to_string()
}
