//! Each check in the interface keeps its own findings.

use crate::{
    graphs::{F32, Graph, I64},
    support::Scratch,
    terminal::Terminal,
};

const INPUT: [&str; 2] = ["--input", "x=2"];

fn model(scratch: &Scratch, name: &str, operator: &str) -> String {
    let graph = Graph::default().input("x", F32, "1");
    graph.node(&format!("y = {operator} x")).output("y").save(scratch, name)
}

#[test]
fn a_later_pass_does_not_erase_an_earlier_failure() {
    let scratch = Scratch::empty();
    let open = model(&scratch, "open", "Neg");
    let same = model(&scratch, "same", "Neg");
    let other = model(&scratch, "other", "Abs");
    let failed = scratch.script(&open, &format!("diff {other}"), &INPUT);
    assert!(!failed.rules("error").is_empty());

    for later in [
        format!("diff {same}"),
        "bisect".into(),
        "repair float16".into(),
        format!("diff {other}"),
    ] {
        let answer = scratch.script(&open, &format!("diff {other};{later}"), &INPUT);
        assert_eq!(answer.json["findings"], failed.json["findings"], "after `{later}`");
    }
}

#[test]
fn the_same_question_asked_again_gets_the_new_answer() {
    let scratch = Scratch::empty();
    let open = model(&scratch, "open", "Neg");
    let other = model(&scratch, "other", "Abs");
    let mut terminal = Terminal::open(&[&[open.as_str()], &INPUT[..]].concat());
    terminal.see("paused").press(&format!(":diff {other}\r")).see("Findings(1)");
    model(&scratch, "other", "Neg");
    terminal
        .press(&format!(":diff {other}\r"))
        .see("the runs agree")
        .press("4")
        .see("press d to diagnose")
        .see("Findings(?)");
}

#[test]
fn the_exit_status_is_that_of_the_check_that_was_asked_for() {
    let scratch = Scratch::empty();
    let open = model(&scratch, "open", "Neg");
    let same = model(&scratch, "same", "Neg");
    let other = model(&scratch, "other", "Abs");
    let mut terminal = Terminal::open(&[&["diff", &open, &other], &INPUT[..]].concat());
    terminal
        .see("Findings(1)")
        .press(&format!(":diff {same}\r"))
        .see("the runs agree");
    terminal.press("q").ends_with(1);
}

#[test]
fn a_finding_says_which_check_found_it_and_two_spellings_of_a_path_are_one_question() {
    let scratch = Scratch::empty();
    let open = model(&scratch, "open", "Neg");
    let other = model(&scratch, "other", "Abs");
    let respelled = other.replace("/other", "/./other");
    let once = scratch.script(&open, &format!("diff {other}"), &INPUT);
    let twice = scratch.script(&open, &format!("diff {other};diff {respelled}"), &INPUT);
    assert_eq!(twice.rules("error"), once.rules("error"));

    let mut terminal = Terminal::open(&[&[open.as_str()], &INPUT[..]].concat());
    terminal.see("paused").press(&format!(":diff {other}\r")).see("Findings(1)");
    terminal.press("4").see("found by").see("x=2");
}

/// It fails if `index` is not 0.
fn lookup(scratch: &Scratch) -> String {
    let graph = Graph::default().input("index", I64, "1").ints("table", &[7]);
    graph.node("y = Gather table index").output("y").save(scratch, "lookup")
}

#[test]
fn a_failure_of_the_run_stays_listed_until_the_inputs_change() {
    let scratch = Scratch::empty();
    let mut terminal = Terminal::open(&[&lookup(&scratch), "--input", "index=3"]);
    terminal.see("paused").press("1c").see("failed").press("r").see("paused");
    terminal.press("4").see("! run/kernel");
    terminal
        .press(":set index 0\r")
        .press("4")
        .see("press d to diagnose")
        .see("Findings(?)");
}

#[test]
fn what_stops_a_check_is_listed() {
    let scratch = Scratch::empty();
    for command in ["profile", "headroom"] {
        let answer = scratch.script(&lookup(&scratch), command, &["--input", "index=3"]);
        assert_eq!((answer.status, answer.rules("warning")), (1, vec!["run/kernel"]), "{command}");
    }
    let root = model(&scratch, "root", "Sqrt");
    let negative = ["--input", "x=-2"];
    assert_eq!(scratch.script(&root, "repair float16", &negative).rules("error"), ["repair/inputs"]);
    assert_eq!(
        scratch.script(&root, "nonfinite", &negative).succeeds().rules("warning"),
        ["run/nonfinite"]
    );
}

#[test]
fn a_row_of_a_lone_model_leads_to_its_node() {
    let scratch = Scratch::empty();
    let root = model(&scratch, "root", "Sqrt");
    let mut terminal = Terminal::open(&[&root, "--input", "x=4"]);
    terminal
        .see("Nodes of")
        .press(":headroom\r")
        .see("Largest magnitudes")
        .press("\r")
        .see("its value comes at run time");
}

#[test]
fn a_missing_operand_is_wrong_usage_in_a_terminal_too() {
    let scratch = Scratch::empty();
    let root = model(&scratch, "root", "Sqrt");
    let missing = scratch.path("missing");
    for arguments in [["diff", &root, &missing], ["trace", &missing, &root]] {
        let mut terminal = Terminal::open(&arguments);
        terminal.ends_with(2);
        assert!(terminal.text().contains("cannot open"), "{}", terminal.text());
    }
}
