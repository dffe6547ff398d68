//! The commands of the manual, run as they are written.

use std::{env, fs, path::Path, process::Command};

use crate::support::{BINARY, Scratch, command, fixture};

#[test]
#[cfg(unix)]
fn each_command_of_a_task_page_ends_as_the_page_says() {
    let path = env::join_paths(
        [Path::new(BINARY).with_file_name("")].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())),
    )
    .unwrap();
    for page in ["running", "exports", "nan", "compare", "lineage", "census", "trace", "check"] {
        let (text, scratch) = (fs::read_to_string(fixture(&format!("../docs/{page}.md"))).unwrap(), Scratch::empty());
        std::os::unix::fs::symlink(fixture(""), scratch.path("fixtures")).unwrap();
        let lines: Vec<_> =
            text.split("```sh\n").skip(1).flat_map(|block| block.lines().take_while(|line| *line != "```")).collect();
        assert!(!lines.is_empty(), "{page} has no command");
        for line in lines {
            let output =
                Command::new("sh").args(["-c", line]).env("PATH", &path).current_dir(scratch.root()).output().unwrap();
            assert_eq!(output.status.code(), Some(line.contains("# exits 1").into()), "{line}: {output:?}");
        }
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
