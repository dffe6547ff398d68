//! The commands of the manual, run as they are written.

use std::{env, fs, path::Path, process::Command};

use crate::support::{BINARY, Scratch, command, fixture};

const PAGES: [&str; 16] = [
    "tutorial",
    "running",
    "exports",
    "nan",
    "text",
    "python",
    "compare",
    "optimisers",
    "float16",
    "quantised",
    "lineage",
    "census",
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
    {
        match line.strip_prefix("$ ") {
            Some(command) => transcripts.push((command, Vec::new())),
            None => transcripts.last_mut().unwrap().1.push(line),
        }
    }
    transcripts
}

/// Without what varies by machine: fractions, times, sizes and digests. Whole numbers stay.
fn steady(line: &str) -> String {
    let words: Vec<_> = line.split_whitespace().collect();
    let is_unit = |word: &str| ["µs", "ms", "s"].contains(&word.trim_end_matches([',', ';']));
    let is_digest = |word: &str| word.len() == 8 && word.chars().all(|c| c.is_ascii_hexdigit());
    let is_measure = |index: usize| {
        let word = words[index].trim_start_matches(['(', '-']);
        let is_fraction =
            word.starts_with(|c: char| c.is_ascii_digit()) && word.trim_end_matches('.').contains(['.', 'e', '%']);
        is_fraction
            || is_digest(word)
            || is_unit(word)
            || words
                .get(index + 1)
                .is_some_and(|next| is_unit(next) || next.starts_with("trial"))
    };
    (0..words.len())
        .map(|index| if is_measure(index) { "#" } else { words[index] })
        .collect::<Vec<_>>()
        .join(" ")
}

fn matches(shown: &[String], printed: &[String]) -> bool {
    let fits = |shown: &str, printed: &str| {
        shown
            .strip_suffix(GAP)
            .map_or(shown == printed, |start| printed.starts_with(start.trim_end()))
    };
    match shown {
        [] => printed.is_empty(),
        [gap, rest @ ..] if gap == GAP => (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..])),
        [line, rest @ ..] => printed.first().is_some_and(|first| fits(line, first)) && matches(rest, &printed[1..]),
    }
}

#[test]
#[cfg(unix)]
fn each_command_of_a_task_page_prints_what_the_page_shows() {
    let path = [Path::new(BINARY).with_file_name("")]
        .into_iter()
        .chain(env::split_paths(&env::var_os("PATH").unwrap()))
        .collect::<Vec<_>>();
    let path = env::join_paths(path).unwrap();
    for name in PAGES {
        let (page, scratch) = (fs::read_to_string(fixture(&format!("../docs/{name}.md"))).unwrap(), Scratch::empty());
        // The tutorial must work outside a checkout.
        if name != "tutorial" {
            std::os::unix::fs::symlink(fixture(""), scratch.path("fixtures")).unwrap();
        }
        assert!(!transcripts(&page).is_empty(), "{name} has no command");
        for (command, shown) in transcripts(&page) {
            let output = Command::new("sh")
                .args(["-c", &format!("exec 2>&1; {command}")])
                .env("PATH", &path)
                .current_dir(scratch.root())
                .output()
                .unwrap();
            let printed = String::from_utf8(output.stdout).unwrap();
            assert_eq!(output.status.code(), Some(command.contains("# exits 1").into()), "{command}:\n{printed}");
            let lines = |lines: Vec<&str>| {
                lines
                    .into_iter()
                    .map(steady)
                    .filter(|line| !line.is_empty())
                    .collect::<Vec<_>>()
            };
            assert!(
                matches(&lines(shown), &lines(printed.lines().collect())),
                "docs/{name}.md is out of date: {command}\n{printed}"
            );
        }
    }
}

#[test]
fn a_folder_that_does_not_run_is_told_what_would() {
    for (file, advice) in [
        ("pytorch_model.bin", "optimum-cli export onnx"),
        ("model.safetensors", "optimum-cli export onnx"),
        ("a.gguf", "llama.cpp"),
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
fn the_binary_carries_the_notices_of_its_dependencies() {
    let output = command(&["licenses"]).assert().success().get_output().stdout.clone();
    let notices = fs::read_to_string(fixture("../THIRD-PARTY-NOTICES.txt")).unwrap();
    assert!(notices.contains("nucleo-matcher (MPL-2.0)"));
    assert!(String::from_utf8(output).unwrap().contains(notices.trim_end()));
}
