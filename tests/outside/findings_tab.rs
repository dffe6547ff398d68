//! Each check in the interface keeps its own findings.

use crate::{
    graphs::{F32, Graph},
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
        .see("No findings");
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
