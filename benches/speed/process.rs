//! The time and peak memory of a whole command.

use std::{process::Command, time::Duration};

pub const BINARY: &str = env!("CARGO_BIN_EXE_lineage-tui");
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
