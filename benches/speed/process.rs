//! The time and peak memory of a whole command.

use std::{path::Path, process::Command, time::Duration};

pub const BINARY: &str = env!("CARGO_BIN_EXE_lineage-tui");
pub const PYTHON: &str = "env/bin/python";
const MEASURE: &str = "import resource, subprocess, sys, time; start = time.perf_counter(); \
    subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); used = resource.getrusage(resource.RUSAGE_CHILDREN); \
    print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == 'darwin' else 1024))";

pub struct Cost {
    pub wall: Duration,
    pub cpu_seconds: f64,
    pub peak_bytes: f64,
}

pub fn cost(command: &[&str]) -> Cost {
    let output = Command::new("python3").args(["-c", MEASURE]).args(command).output().unwrap();
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    let numbers: Vec<f64> =
        String::from_utf8(output.stdout).unwrap().split_whitespace().map(|number| number.parse().unwrap()).collect();
    Cost { wall: Duration::from_secs_f64(numbers[0]), cpu_seconds: numbers[1], peak_bytes: numbers[2] }
}

/// The two take turns.
pub fn best_of_three(ours: impl Fn() -> Cost, theirs: impl Fn() -> Cost) -> [Cost; 2] {
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..3).map(|_| (ours(), theirs())).unzip();
    [ours, theirs].map(|costs| costs.into_iter().min_by_key(|cost| cost.wall).unwrap())
}

/// One of the files that `benches/prepare.sh` makes on first use.
pub fn prepared(name: &str) -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("prepared");
    if !folder.join("ready").exists() {
        cost(&["bash", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/prepare.sh"), folder.to_str().unwrap()]);
    }
    folder.join(name).display().to_string()
}

pub fn mebibytes(bytes: f64) -> f64 {
    bytes / f64::from(1 << 20)
}
