//! The commands of the manual, run as they are written.
#![cfg(unix)]

mod figures;

use std::{env, fs, os::unix::fs::symlink, path::Path, process::Command};

use figures::fits;

use crate::support::{BINARY, Scratch, command, fixture};

/// The tutorial and the page on optimisers have tests of their own.
const PAGES: [&str; 16] = [
    "diagnose",
    "running",
    "exports",
    "nan",
    "text",
    "recording",
    "compare",
    "float16",
    "quantised",
    "lineage",
    "census",
    "gguf",
    "trace",
    "trace-onnx",
    "check",
    "profile",
];
/// In a page's output, it stands for any number of lines, or at the end of a line for the rest of it.
const GAP: &str = "…";

/// Each command of a page, with the output that the page shows.
fn transcripts(page: &str) -> Vec<(&str, Vec<&str>)> {
    let mut transcripts: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in page
        .split("```console\n")
        .skip(1)
        .flat_map(|block| block.lines().take_while(|line| *line != "```"))
        .filter(|line| !line.trim().is_empty())
    {
        match line.strip_prefix("$ ") {
            Some(command) => transcripts.push((command, Vec::new())),
            None => transcripts.last_mut().unwrap().1.push(line),
        }
    }
    transcripts
}

fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match shown {
        [] => printed.is_empty(),
        [GAP, rest @ ..] => (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..])),
        [line, rest @ ..] => printed.first().is_some_and(|first| fits(line, first)) && matches(rest, &printed[1..]),
    }
}

/// The first command of the page that prints something else, with what it prints.
fn first_out_of_date(page: &str, scratch: &Scratch) -> Option<String> {
    let mut folders = vec![Path::new(BINARY).with_file_name("")];
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap()));
    let path = env::join_paths(folders).unwrap();
    assert!(!transcripts(page).is_empty(), "a page has no command");
    for (command, shown) in transcripts(page) {
        let output = Command::new("sh")
            .args(["-c", &format!("exec 2>&1; {command}")])
            .env("PATH", &path)
            .current_dir(scratch.root())
            .output()
            .unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        let lines: Vec<_> = printed.lines().filter(|line| !line.trim().is_empty()).collect();
        let status = i32::from(command.contains("# exits 1"));
        if output.status.code() != Some(status) || !matches(&shown, &lines) {
            return Some(format!("$ {command}\n{printed}{}", output.status));
        }
    }
    None
}

fn page(name: &str) -> String {
    fs::read_to_string(fixture(&format!("../docs/{name}.md"))).unwrap()
}

fn checkout() -> Scratch {
    let scratch = Scratch::empty();
    symlink(fixture(""), scratch.path("fixtures")).unwrap();
    scratch
}

#[test]
fn each_command_of_a_task_page_prints_what_the_page_shows() {
    for name in PAGES {
        if let Some(transcript) = first_out_of_date(&page(name), &checkout()) {
            panic!("docs/{name}.md is out of date:\n{transcript}");
        }
    }
}

#[test]
fn the_tutorial_works_outside_a_checkout() {
    if let Some(transcript) = first_out_of_date(&page("tutorial"), &Scratch::empty()) {
        panic!("docs/tutorial.md is out of date:\n{transcript}");
    }
}

/// The one test that needs a bug of ONNX Runtime, since the page shows a real one.
#[test]
fn the_page_on_optimisers_shows_a_bug_that_the_runtime_still_has() {
    let Some(transcript) = first_out_of_date(&page("optimisers"), &checkout()) else {
        return;
    };
    assert!(
        !transcript.contains("no fault was found"),
        "if the tests of `bisect` pass, ONNX Runtime has mended DivMulFusion, and docs/optimisers.md needs a new example"
    );
    panic!("docs/optimisers.md is out of date:\n{transcript}");
}

#[test]
fn a_wrong_figure_on_a_page_is_seen() {
    let page = page("trace-onnx");
    let wrong = page.replace(" 21.3 dB", " 22.3 dB");
    assert_ne!(wrong, page, "the page no longer has the figure that this test changes");
    assert!(first_out_of_date(&wrong, &checkout()).is_some());
}

#[test]
fn a_folder_that_does_not_run_is_told_what_would() {
    for (file, advice) in [
        ("pytorch_model.bin", "optimum-cli export onnx"),
        ("model.safetensors", "optimum-cli export onnx"),
        ("a.gguf", "a.gguf`"),
        ("app.py", "record --write"),
        ("models/a.onnx", "a.onnx`"),
    ] {
        let scratch = Scratch::empty();
        scratch.write(file, "");
        let output = command(&["run", scratch.root()]).assert().code(2).get_output().stderr.clone();
        assert!(
            String::from_utf8_lossy(&output).contains(advice),
            "{file}: {}",
            String::from_utf8_lossy(&output)
        );
    }
}

#[test]
fn completions_and_the_man_page_know_the_commands() {
    for (arguments, word) in [
        (&["completions", "bash"][..], "--scheduler-config"),
        (&["completions", "zsh"], "census"),
        (&["man"], ".TH lineage-tui 1"),
    ] {
        let output = command(arguments).assert().success().get_output().stdout.clone();
        assert!(String::from_utf8(output).unwrap().contains(word), "{arguments:?}");
    }
    let scratch = Scratch::empty();
    command(&["man", "--write", scratch.root()]).assert().success();
    assert!(scratch.text("lineage-tui-trace.1").contains("CHECKPOINT"));
}

#[test]
fn the_help_fits_two_small_screens_and_names_every_flag() {
    let help = |arguments: &[&str]| {
        String::from_utf8(command(arguments).assert().success().get_output().stdout.clone()).unwrap()
    };
    let overview = help(&["--help"]);
    assert!(
        overview.lines().count() <= 48 && overview.lines().all(|line| line.len() <= 80),
        "{overview}"
    );
    let of_run = help(&["run", "--help"]);
    for flag in of_run
        .lines()
        .filter_map(|line| line.split_whitespace().next())
        .filter(|word| word.starts_with("--"))
    {
        assert!(overview.contains(flag), "{flag}");
    }
}

#[test]
fn the_help_of_a_command_is_wrapped_to_the_terminal() {
    let mut terminal = crate::terminal::Terminal::open(&["repair", "--help"]);
    terminal.ends_well();
    let help = String::from_utf8_lossy(&terminal.raw);
    let mut wide = vt100::Parser::new(400.try_into().unwrap(), 200.try_into().unwrap(), 0);
    wide.process(help.as_bytes());
    let lines: Vec<_> = wide.screen().rows(0, 200).collect();
    assert!(lines.iter().any(|line| line.contains("--min-snr")));
    assert!(lines.iter().all(|line| line.trim_end().chars().count() <= 80), "{help}");
}

#[test]
fn the_binary_carries_the_notices_of_its_dependencies() {
    let output = command(&["licenses"]).assert().success().get_output().stdout.clone();
    let notices = fs::read_to_string(fixture("../THIRD-PARTY-NOTICES.txt")).unwrap();
    assert!(notices.contains("nucleo-matcher (MPL-2.0)"));
    assert!(String::from_utf8(output).unwrap().contains(notices.trim_end()));
}
