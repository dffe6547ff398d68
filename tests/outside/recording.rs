//! `record`, and version 3 of the format. `fixtures/scripts/supplied_program.py` made the sample.
//!
//! The program that is recorded here is our own, which opens ONNX Runtime as any Rust program may. `tests/recording`
//! has the programs that need Python or a C compiler.

use std::fs;

use crate::{
    support::{Scratch, call, command, fixture},
    terminal::Terminal,
};

fn sample() -> String {
    fixture("records/version-3.run")
}

#[test]
fn the_sample_opens_whole() {
    let checked = call(&["check", &sample(), "--strict"]).succeeds();
    assert!(checked.json["coverage"].to_string().contains("33 of 33"), "{:#}", checked.json);
    assert!(
        checked.json["holds"]
            .to_string()
            .contains("the whole model of `decoder`, `writer`")
    );
}

#[test]
fn a_replay_has_the_program_s_level_weights_and_adapter() {
    let scratch = Scratch::empty();
    let replayed = call(&["run", &sample(), "--out", scratch.root()]).succeeds();
    assert_eq!(replayed.rules("warning"), ["record/load"]);
    // The rows hold 1, 2 and 3. The supplied gain is 2, and the adapter's bias is a half.
    assert_eq!(scratch.array::<f32>("decoder.score.npy").1, [6.0 * 64.0 * 2.0 + 0.5]);
    let ring = scratch.array::<f32>("writer.written.npy").1;
    assert_eq!([ring[5], ring[500], ring[1000], ring.iter().sum()], [5.0, 500.0, 1000.0, 1505.0]);
}

#[test]
fn a_copy_that_is_cut_anywhere_has_only_whole_calls() {
    let bytes = fs::read(sample()).unwrap();
    let scratch = Scratch::empty();
    let mut calls_before = 0;
    for len in (40..bytes.len()).step_by(bytes.len() / 25) {
        let cut = scratch.write("cut.run", &bytes[..len]);
        let replayed = call(&["run", &cut]);
        let mut warnings = replayed.rules("warning");
        warnings.retain(|&rule| rule != "record/load");
        assert_eq!(warnings, ["record/cut"], "at {len}");
        assert!(!replayed.json["unchecked"][0].is_null(), "at {len}");
        let calls = replayed.json["invocations"].as_u64().unwrap();
        assert!(calls >= calls_before, "at {len}");
        calls_before = calls;
    }
    assert_eq!(calls_before, 5);
}

#[test]
fn a_changed_or_blanked_part_is_noticed() {
    let bytes = fs::read(sample()).unwrap();
    let place_of = |part: &[u8]| bytes.windows(part.len()).rposition(|window| window == part).unwrap();
    let scratch = Scratch::empty();
    for part in [&500f32.to_le_bytes()[..], b"ScatterND", b"TORT", b"microseconds"] {
        let mut damaged = bytes.clone();
        damaged[place_of(part)] ^= 1;
        call(&["check", &scratch.write("a.run", damaged)]).fails("record/damaged", &["is damaged"]);
    }
    // Zeros are what a killed writer leaves, but the record says how many it had.
    let mut blanked = bytes.clone();
    blanked[place_of(br#"{"call":{"id""#) - 24..place_of(br#"{"return""#) - 24].fill(0);
    call(&["check", &scratch.write("a.run", blanked)]).fails("record/damaged", &["blanked"]);
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_rust_program_is_recorded_and_replayed_at_its_own_level() {
    let scratch = Scratch::empty();
    let record = scratch.path("a.run");
    let program = [
        env!("CARGO_BIN_EXE_lineage-tui"),
        "run",
        &fixture("shapes"),
        "--steps=2",
        "--optimize=basic",
    ];
    let output = command(&[&["record", "--write", &record, "--"], &program[..]].concat())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let replayed = call(&["run", &record]).succeeds();
    assert_eq!(replayed.json["findings"], serde_json::json!([]));
    assert!(replayed.json["outputs"]["vae_decoder.sample"].is_object(), "{:#}", replayed.json);
    let text = String::from_utf8_lossy(&fs::read(&record).unwrap()).into_owned();
    assert!(text.contains(r#""optimization_level":1"#) && !text.contains("/ort-2"));
    assert!(text.contains("onnx/session.rs:") && !text.contains("--steps"));
}

#[test]
fn the_record_tab_shows_the_sessions_and_what_the_record_holds() {
    Terminal::open_with(&[&sample()], (160, 48), &[("ORT_DYLIB_PATH", "absent")])
        .see("Record")
        .press("2")
        .see("failed to load")
        .see("optimize none")
        .see("It holds")
        .see("= 128.5");
}
