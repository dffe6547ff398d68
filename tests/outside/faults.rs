//! What goes wrong around the program: signals, closed pipes, full disks and bad libraries.
#![cfg(target_os = "linux")]

use std::{
    fs,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use crate::support::{BINARY, Scratch, answer, call, command, fixture};

fn shell(line: &str, scratch: &Scratch) -> (Option<i32>, String) {
    let output = Command::new("bash")
        .args(["-c", line, BINARY, &fixture("shapes")])
        .current_dir(scratch.root())
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

#[test]
fn a_closed_pipe_is_no_failure_and_a_full_one_is() {
    let scratch = Scratch::empty();
    assert_eq!(shell(r#"set -o pipefail; "$0" census "$1" --json | head -c 1"#, &scratch), (Some(0), "{".into()));
    let (status, text) = shell(r#""$0" census "$1" > /dev/full"#, &scratch);
    assert!(status == Some(1) && text.contains("No space left"), "{text}");
}

#[test]
fn a_write_that_fails_halfway_leaves_the_good_file() {
    let scratch = Scratch::empty();
    for (name, line) in
        [("good.onnx", r#"census "$1/unet/model.onnx" --write"#), ("good.run", r#"run "$1" --steps 2 --record"#)]
    {
        scratch.write(name, "good");
        let (status, text) = shell(&format!(r#"trap '' XFSZ; ulimit -f 16; "$0" {line} {name}"#), &scratch);
        assert!(status == Some(1) && text.contains("File too large") && scratch.text(name) == "good", "{text}");
    }
    assert_eq!(call(&["check", &scratch.path("good.partial.run")]).succeeds().rules("warning"), ["record/cut"]);
    assert_eq!(fs::read_dir(scratch.root()).unwrap().count(), 3);
}

#[test]
fn a_signal_or_a_crash_leaves_a_record_that_opens() {
    for (signal, warnings) in [("TERM", &[][..]), ("INT", &[]), ("KILL", &["record/cut"])] {
        let scratch = Scratch::empty();
        let record = scratch.path("a.run");
        let flags = ["--input", "start=0", "--steps", "1000000000", "--record", &record];
        let child = Command::new(BINARY)
            .args(["run", &fixture("counter"), "--json"])
            .args(flags)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        while fs::metadata(&record).map_or(0, |facts| facts.len()) < 10_000 {
            thread::sleep(Duration::from_millis(10));
        }
        shell(&format!("kill -{signal} {}", child.id()), &scratch);
        let output = child.wait_with_output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).contains("\"reason\":\"interrupted\""), signal != "KILL");
        assert_eq!(call(&["check", &record]).succeeds().rules("warning"), warnings);
    }
}

#[test]
fn a_library_that_is_not_onnx_runtime_is_named() {
    let scratch = Scratch::empty();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let other = maps.split_whitespace().find(|word| word.contains("/libc.so") || word.contains("/libm.so")).unwrap();
    for library in [other, &scratch.write("libonnxruntime.so", "text")] {
        answer(command(&["run", &fixture("shapes")]).env("ORT_DYLIB_PATH", library))
            .fails("run/runtime", &[library, "ORT_DYLIB_PATH"]);
    }
}
