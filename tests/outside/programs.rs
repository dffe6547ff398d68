//! The record of a Python program, in version 2 of the format. `fixtures/scripts/cached_program.py` made it.

use std::fs;

use crate::{
    graphs::{F32, Graph, I64},
    support::{Scratch, call, command, fixture},
    terminal::Terminal,
};

fn sample() -> String {
    fixture("records/version-2.run")
}

#[test]
fn the_sample_opens_whole() {
    let checked = call(&["check", &sample(), "--strict"]).succeeds();
    assert!(checked.json["coverage"].to_string().contains("14 of 14"), "{:#}", checked.json);
}

#[test]
fn a_replay_rebuilds_the_cache_and_fails_where_the_program_did() {
    let replayed = call(&["run", &sample()]).fails("run/kernel", &["cached_program.py:31", "idx=9"]);
    assert_eq!(replayed.json["stopped"]["node"], "lookup");
    assert_eq!(replayed.json["invocations"], 3);
    assert!(!replayed.rules("warning").contains(&"record/differs"));

    // The first three rows of the table hold 0 to 191.
    let scratch = Scratch::empty();
    scratch
        .script(
            &sample(),
            &format!("step 2;into decoder;probe score;save {}", scratch.path("score.npy")),
            &[],
        )
        .succeeds();
    assert_eq!(scratch.array::<f32>("score.npy").1, [(191 * 192 / 2) as f32]);
}

#[test]
fn a_replay_on_another_model_says_where_it_differs() {
    let scratch = Scratch::empty();
    let other = Graph::default()
        .input("token", I64, "1")
        .input("past_key", F32, "1 past 64")
        .constant("score", F32, &[1], &[0.5])
        .node("present_key = Identity past_key")
        .output("present_key")
        .output("score")
        .save(&scratch, "other");
    let replayed = call(&["run", &sample(), "--model", &format!("decoder={other}")]);
    assert!(replayed.rules("warning").contains(&"record/differs"), "{:#}", replayed.json);
}

#[test]
fn a_changed_row_of_the_cache_is_noticed() {
    let mut bytes = fs::read(sample()).unwrap();
    let row: Vec<_> = [130f32, 131.0].iter().flat_map(|number| number.to_le_bytes()).collect();
    let at = bytes.windows(row.len()).rposition(|window| window == row).unwrap();
    bytes[at] ^= 1;
    let scratch = Scratch::empty();
    call(&["check", &scratch.write("a.run", &bytes)]).fails("record/damaged", &["present_key"]);
}

#[test]
#[cfg(unix)]
fn a_program_that_never_calls_the_runtime_keeps_its_output_and_status() {
    let scratch = Scratch::empty();
    let output = command(&[
        "record",
        "--write",
        &scratch.path("a.run"),
        "--",
        "sh",
        "-c",
        "echo hello; exit 7",
    ])
    .output()
    .unwrap();
    assert_eq!((output.status.code(), &*output.stdout), (Some(7), &b"hello\n"[..]));
    assert!(String::from_utf8_lossy(&output.stderr).contains("no call to ONNX Runtime was seen"));
    assert_eq!(fs::read_dir(scratch.root()).unwrap().count(), 0);
}

/// On one core such a program often ends before we have begun to wait for it.
#[test]
#[cfg(target_os = "linux")]
fn the_end_of_a_program_that_ends_at_once_is_never_missed() {
    let scratch = Scratch::empty();
    // SAFETY: the call takes nothing.
    let core = unsafe { libc::sched_getcpu() }.to_string();
    for _ in 0..20 {
        assert_cmd::Command::new("taskset")
            .args(["--cpu-list", &core, env!("CARGO_BIN_EXE_lineage-tui")])
            .args(["record", "--write", &scratch.path("a.run"), "--", "sh", "-c", "exit 7"])
            .timeout(std::time::Duration::from_secs(60))
            .assert()
            .code(7);
    }
}

#[test]
fn the_run_tab_shows_the_line_that_made_a_call() {
    Terminal::open_with(&[&sample()], (160, 48), &[])
        .see("paused")
        .press("s")
        .see("cached_program.py:29");
}
