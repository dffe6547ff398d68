//! What goes wrong around the program: signals, closed pipes, full disks and bad libraries.
#![cfg(target_os = "linux")]

use std::{
    fs,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use crate::{
    support::{BINARY, Scratch, answer, call, command, fixture},
    terminal::Terminal,
};

fn shell(line: &str, scratch: &Scratch) -> (Option<i32>, String) {
    let output = Command::new("bash")
        .args(["-c", line, BINARY, &fixture("shapes")])
        .current_dir(scratch.root())
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

#[test]
fn a_closed_pipe_is_no_failure_and_a_full_one_is() {
    let scratch = Scratch::empty();
    assert_eq!(
        shell(r#"set -o pipefail; "$0" census "$1" --json | head -c 1"#, &scratch),
        (Some(0), "{".into())
    );
    let (status, text) = shell(r#""$0" census "$1" > /dev/full"#, &scratch);
    assert!(status == Some(1) && text.contains("No space left"), "{text}");
}

#[test]
fn a_write_that_fails_halfway_leaves_the_good_file() {
    let scratch = Scratch::empty();
    for (name, line) in [
        ("good.onnx", r#"census "$1/unet/model.onnx" --write"#),
        ("good.run", r#"run "$1" --steps 2 --record"#),
    ] {
        scratch.write(name, "good");
        let (status, text) = shell(&format!(r#"trap '' XFSZ; ulimit -f 16; "$0" {line} {name}"#), &scratch);
        assert!(
            status == Some(1) && text.contains("File too large") && scratch.text(name) == "good",
            "{text}"
        );
    }
    assert_eq!(
        call(&["check", &scratch.path("good.partial.run")]).succeeds().rules("warning"),
        ["record/cut"]
    );
    assert_eq!(fs::read_dir(scratch.root()).unwrap().count(), 3);
}

#[test]
fn a_signal_or_a_crash_leaves_a_record_that_opens() {
    for (signal, warnings) in [
        ("TERM", ["record/unfinished"]),
        ("INT", ["record/unfinished"]),
        ("KILL", ["record/cut"]),
    ] {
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
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).contains("\"reason\":\"interrupted\""),
            signal != "KILL"
        );
        assert_eq!(call(&["check", &record]).succeeds().rules("warning"), warnings);
    }
}

#[test]
fn a_library_that_is_not_onnx_runtime_is_named() {
    let scratch = Scratch::empty();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let other = maps
        .split_whitespace()
        .find(|word| word.contains("/libc.so") || word.contains("/libm.so"))
        .unwrap();
    for library in [other, &scratch.write("libonnxruntime.so", "text")] {
        answer(command(&["run", &fixture("shapes")]).env("ORT_DYLIB_PATH", library))
            .fails("run/runtime", &[library, "ORT_DYLIB_PATH"]);
    }
}

#[test]
fn a_pipe_is_written_through_and_a_private_file_stays_private() {
    let scratch = Scratch::empty();
    let sealed = fs::read_to_string(fixture("shapes/tensor_execution_manifest.json")).unwrap();
    let seal = r#""$0" seal "$1/tensor_execution_manifest.json" --write"#;
    let private = scratch.write("private.json", "old");
    fs::set_permissions(&private, fs::Permissions::from_mode(0o600)).unwrap();
    let line = format!("mkfifo pipe; timeout 60 cat pipe > piped.json & {seal} pipe && wait && {seal} private.json");
    assert_eq!(shell(&line, &scratch).0, Some(0));
    assert!(scratch.text("piped.json") == sealed && scratch.text("private.json") == sealed);
    assert!(fs::metadata(scratch.path("pipe")).unwrap().file_type().is_fifo());
    assert_eq!(fs::metadata(private).unwrap().permissions().mode() & 0o777, 0o600);
}

/// A library whose one entry point does what the C statements say, and then claims to be ONNX Runtime 1.16.
fn fake_runtime(scratch: &Scratch, statements: &str) -> String {
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        static const void *api(unsigned version) { return 0; }
        static const char *version(void) { return "1.16.3"; }
        static const void *base[] = {api, version};
        const void *OrtGetApiBase(void) { STATEMENTS return base; }"#;
    scratch.write("fake.c", source.replace("STATEMENTS", statements));
    assert_eq!(shell("cc -shared -fPIC fake.c -o fake.so", scratch).0, Some(0));
    scratch.path("fake.so")
}

#[test]
fn an_old_runtime_is_named_and_what_it_prints_waits_for_the_end() {
    let scratch = Scratch::empty();
    let library = fake_runtime(&scratch, r#"fputs("scribble\n", stderr);"#);
    answer(command(&["run", &fixture("shapes")]).env("ORT_DYLIB_PATH", &library))
        .fails("run/runtime", &["1.16.3", "1.22"]);
    let mut terminal = Terminal::open_with(&["demo"], (80, 24), &[("ORT_DYLIB_PATH", &library)]);
    terminal.see("paused").press("s").see("1.16.3");
    assert!(!String::from_utf8_lossy(&terminal.raw).contains("scribble"));
    terminal.press("q").ends_well();
    assert!(terminal.text().contains("scribble"));
}

#[test]
fn a_crash_in_the_runtime_restores_the_terminal() {
    for (statements, signal) in [("*(volatile int *)0 = 0;", "SIGSEGV"), ("abort();", "SIGABRT")] {
        let scratch = Scratch::empty();
        let library = fake_runtime(&scratch, statements);
        let variables = [("ORT_DYLIB_PATH", &*library)];
        let mut terminal = Terminal::open_with(&[&fixture("shapes")], (80, 24), &variables);
        // The pseudo-terminal's library gives 1 for any death by a signal.
        terminal.see("paused").press("s").ends_with(1);
        assert!(terminal.text().contains(&format!("crashed with {signal}")), "{}", terminal.text());
    }
}

#[test]
fn a_file_that_is_cut_while_it_is_open_ends_in_a_message() {
    let scratch = Scratch::of("trace");
    let mut terminal = Terminal::open(&[&scratch.path("model.gguf")]);
    terminal.see("Tensors");
    scratch.write("model.gguf", "");
    terminal.press("v").ends_with(2);
    assert!(terminal.text().contains("cut short"), "{}", terminal.text());
}

#[test]
fn a_closed_terminal_ends_the_program_even_if_no_hang_up_reaches_it() {
    let close = "import os, pty, subprocess, sys
ours, theirs = pty.openpty()
program = subprocess.Popen(sys.argv[1:], stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True)
os.read(ours, 1)
os.close(ours)
try: program.wait(60)
finally: program.kill()";
    let ran = Command::new("python3")
        .args(["-c", close, BINARY, &fixture("shapes")])
        .output()
        .unwrap();
    assert!(ran.status.success(), "{ran:?}");
}

#[test]
fn ctrl_z_gives_the_shell_its_terminal_until_fg() {
    let mut terminal = Terminal::running("bash", &["--norc", "-i"], (80, 24), &[("HISTFILE", "")]);
    terminal
        .press(&format!("'{BINARY}' demo\r"))
        .see("paused")
        .press("s")
        .see("1 invocation")
        .press("\x1a");
    terminal.until_any_byte("the shell", |terminal| terminal.text().contains("Stopped"));
    assert!(!terminal.parser.screen().alternate_screen());
    terminal
        .press("fg\r")
        .see("Steps")
        .see("1 invocation")
        .press("s")
        .see("2 invocations")
        .press("q");
    terminal.until_any_byte("the shell", |terminal| !terminal.parser.screen().alternate_screen());
}

#[test]
#[cfg(unix)]
fn a_stop_signal_restores_the_terminal_too() {
    let mut terminal = Terminal::running("bash", &["--norc", "-i"], (80, 24), &[("HISTFILE", "")]);
    terminal
        .press(&format!("sh -c 'echo $$ > pid; exec \"$0\" demo' '{BINARY}'\r"))
        .see("paused");
    let pid = std::fs::read_to_string(terminal.folder.path().join("pid")).unwrap();
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &format!("kill -TSTP {pid}")])
            .status()
            .unwrap()
            .success()
    );
    terminal.until_any_byte("the shell", |terminal| terminal.text().contains("Stopped"));
    assert!(!terminal.parser.screen().alternate_screen());
    terminal.press("fg\r").see("Steps").press("s").see("1 invocation").press("q");
}

#[test]
fn a_dumb_terminal_gets_plain_text() {
    let mut terminal = Terminal::open_with(&[&fixture("counter")], (80, 24), &[("TERM", "dumb")]);
    terminal.until_any_byte("the verdict", |terminal| terminal.text().contains("accepted"));
    assert!(!terminal.raw.contains(&0x1b));
}
