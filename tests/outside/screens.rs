//! Snapshots of the main screens at 80×24, without colour.
//!
//! After a change to a screen, `INSTA_UPDATE=always cargo test screens` rewrites `snapshots/`. Review the diff.
//! The screens are chosen to show no path and no float that ONNX Runtime computed, since those vary by machine.

use std::{env, fs, time::Duration};

use crate::{support::fixture, terminal::Terminal};

const TIME_UNITS: [&str; 3] = ["µs", "ms", "s"];
/// A long time cuts the name before it, so the mask covers the longest time, a space and an ellipsis.
const TIME_MASK: &str = "    <time>";
const DIGEST_LENGTH: usize = 8;

/// When snapshots are being rewritten there is nothing to wait for, so a screen counts as finished after this silence.
const SILENCE_WHEN_UPDATING: Duration = Duration::from_secs(3);

fn open(arguments: &[&str]) -> Terminal {
    Terminal::open_with(arguments, (80, 24), &[("NO_COLOR", "1")])
}

/// Whether the text ends with a time, such as `1.5 ms`.
fn ends_with_time(text: &[char]) -> bool {
    let text = String::from_iter(text);
    let Some((before, unit)) = text.rsplit_once(' ') else {
        return false;
    };
    TIME_UNITS.contains(&unit) && before.ends_with(|c: char| c.is_ascii_digit())
}

/// Overwrites each time and digest in place. Times are aligned to the right, so the columns stay as they are.
fn masked_line(line: &str) -> String {
    let mut cells: Vec<char> = line.trim_end().chars().collect();
    for end in 1..=cells.len() {
        if cells.get(end).is_some_and(|next| next.is_alphanumeric()) {
            continue;
        }
        let word_length = cells[..end].iter().rev().take_while(|c| c.is_alphanumeric()).count();
        let word = &mut cells[end - word_length..end];
        if word_length == DIGEST_LENGTH && word.iter().all(char::is_ascii_hexdigit) {
            word.fill('#');
        } else if ends_with_time(&cells[..end]) {
            cells.splice(end - TIME_MASK.len()..end, TIME_MASK.chars());
        }
    }
    String::from_iter(cells)
}

fn masked(terminal: &Terminal) -> String {
    let rows = terminal.parser.screen().rows(0, 80.try_into().unwrap());
    rows.map(|row| masked_line(&row)).collect::<Vec<_>>().join("\n")
}

/// The screen in a snapshot's file, which comes after the header that insta writes.
fn stored_screen(name: &str) -> Option<String> {
    let path = format!("{}/tests/outside/snapshots/{name}.snap", env!("CARGO_MANIFEST_DIR"));
    let file = fs::read_to_string(path).ok()?;
    Some(file.split_once("\n---\n")?.1.trim_end().to_owned())
}

/// Statistics and other background work reach the screen late on a busy machine, so this waits for the stored screen.
#[track_caller]
fn assert_screen(terminal: &mut Terminal, name: &str) {
    let is_updating = env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always");
    let patience = if is_updating {
        SILENCE_WHEN_UPDATING
    } else {
        terminal.patience
    };
    let stored = stored_screen(name);
    while stored != Some(masked(terminal)) && terminal.take(patience) {}
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, masked(terminal));
    });
}

#[test]
fn the_demo_with_its_tabs_and_help() {
    let mut terminal = open(&["demo"]);
    assert_screen(terminal.see("paused"), "run_at_start");
    assert_screen(terminal.press("?").see("Help"), "help");

    let mut terminal = open(&["demo"]);
    assert_screen(terminal.see("paused").press("2").see("Sources"), "lineage");
    assert_screen(terminal.press("3").see("Overview"), "census");
}

#[test]
fn a_run_inside_its_loop() {
    let mut terminal = open(&[&fixture("counter"), "--input", "start=1"]);
    assert_screen(terminal.see("paused").press("s").see("1 invocation"), "run_in_loop");
}

#[test]
fn an_export_and_each_mode_of_the_viewer() {
    let noise = format!("noise={}", fixture("export-answers/noise.npy"));
    let mut terminal = open(&[&fixture("export"), "--prompt", "a cat", "--input", &noise]);
    assert_screen(terminal.see("paused"), "run_of_export");
    assert_screen(terminal.press(":view noise\r").see("[numbers]"), "viewer_numbers");
    assert_screen(terminal.press("m").see("[histogram]"), "viewer_histogram");
    assert_screen(terminal.press("m").see("[picture]"), "viewer_picture");
    assert_screen(terminal.press("m").see("[heat]"), "viewer_heat");
}

#[test]
fn a_record() {
    assert_screen(open(&[&fixture("records/version-1.run")]).see("Invocations"), "record");
}

#[test]
fn a_weight_file() {
    assert_screen(open(&[&fixture("trace/model.gguf")]).see("Tensors"), "weights");
}

#[test]
fn a_trace_with_faults() {
    let mut terminal = open(&["trace", &fixture("trace/checkpoint"), &fixture("trace/unpermuted.gguf")]);
    assert_screen(terminal.see("Worst first"), "trace");
}

#[test]
fn the_findings_of_a_refused_manifest() {
    assert_screen(open(&[&fixture("refused-manifest.json")]).see("Explanation"), "findings");
}
