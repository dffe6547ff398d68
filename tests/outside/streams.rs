//! Named streams, and the emit modes `retract` and `finalize`.

use crate::support::{Answer, Scratch};

const LAST: &str = "    - {kind: emit, value: total, output: last, mode: replace}";

/// The counter, whose `trail` holds 3, 5 and 7 before these further emits into it.
fn count_and_then(emits: &[&str]) -> (Scratch, Answer) {
    let steps = emits
        .iter()
        .map(|fields| format!("\n    - {{kind: emit, output: trail, {fields}}}"));
    let package = Scratch::of("counter")
        .edit("schema_version: v1", "schema_version: v1.5")
        .edit("*rows, role: tensor,", "*rows, role: tensor, family: {kind: materialized},")
        .edit(
            "*aligned}, role: tensor,",
            "*aligned}, role: tensor, family: {kind: revisions, version: '1'},",
        )
        .edit(LAST, &format!("{LAST}{}", String::from_iter(steps)));
    let answer = package.run(&["--input", "start=1"]);
    (package, answer)
}

fn slots(answer: &Answer) -> Vec<&String> {
    answer.json["outputs"].as_object().unwrap().keys().collect()
}

#[test]
fn a_retract_takes_back_all_of_its_own_stream() {
    let draft = "value: total, mode: append, stream: draft";
    let (package, answer) = count_and_then(&[
        draft,
        draft,
        "mode: retract",
        "value: start, mode: append, stream: trail",
    ]);
    answer.succeeds();
    assert_eq!((package.integers("trail"), package.integers("trail.stream.draft")), (vec![1], vec![7, 7]));

    let (_, answer) = count_and_then(&[draft, "mode: retract, stream: draft"]);
    assert_eq!(slots(&answer.succeeds()), ["last", "trail"]);
    let (_, answer) = count_and_then(&["mode: retract", "mode: retract"]);
    answer.fails("run/emit", &["nothing to retract"]);
}

#[test]
fn a_finalized_stream_keeps_its_value_and_takes_no_more() {
    let (package, answer) = count_and_then(&["mode: finalize", "value: total, mode: replace, stream: other"]);
    assert_eq!(slots(&answer.succeeds()), ["last", "trail", "trail.stream.other"]);
    assert_eq!(package.integers("trail"), [3, 5, 7]);
    for late in ["value: total, mode: append", "mode: retract", "mode: finalize"] {
        count_and_then(&["mode: finalize", late])
            .1
            .fails("run/emit", &["has been finalized"]);
    }
}
