//! The `grammar-guidance` adapter. The expected values are worked out from the table below.

use crate::support::{Answer, Scratch};

/// State 0 allows the tokens 0 (stay) and 1 (to state 1). State 1 allows only 2 (to state 2). State 2 allows nothing.
const TABLE: &str = "table=[[0,1,-1],[-1,-1,2],[-1,-1,-1]]";

/// Each field is a literal with one entry for each row of the batch.
struct Rows {
    state: &'static str,
    tokens: &'static str,
    valid_length: &'static str,
}

fn with_action(action: &str) -> Scratch {
    Scratch::of("grammar").edit("action: lookahead", &format!("action: {action}"))
}

fn feed(package: &Scratch, rows: Rows) -> Answer {
    package.run(&[
        &format!("--input={TABLE}"),
        &format!("--input=state={}", rows.state),
        &format!("--input=tokens={}", rows.tokens),
        &format!("--input=valid_length={}", rows.valid_length),
    ])
}

#[test]
fn lookahead_stops_each_row_at_the_first_token_that_is_not_allowed() {
    let package = with_action("lookahead");
    // The rows end at: the last token, `valid_length`, a token that the state forbids, a token past the vocabulary.
    let rows = Rows {
        state: "[0,0,0,1]",
        tokens: "[[0,1,2],[0,1,2],[0,2,1],[7,2,0]]",
        valid_length: "[3,2,3,3]",
    };
    feed(&package, rows).succeeds();
    assert_eq!(package.integers("next_state"), [2, 1, 0, 1]);
    assert_eq!(package.integers("consumed_length"), [3, 2, 1, 0]);
    assert_eq!(package.integers("forced_tokens"), [0, 2, 0, 2]);
    assert_eq!(package.integers("forced_length"), [0, 1, 0, 1]);
    let allowed = [
        [false, false, false],
        [false, false, true],
        [true, true, false],
        [false, false, true],
    ];
    assert_eq!(package.array::<bool>("out/logits_mask.npy"), (vec![4, 3], allowed.concat()));
}

#[test]
fn commit_fails_on_a_token_that_is_not_allowed() {
    let package = with_action("commit");
    feed(
        &package,
        Rows {
            state: "[0,1]",
            tokens: "[[1,2],[2,0]]",
            valid_length: "[2,1]",
        },
    )
    .succeeds();
    assert_eq!(package.integers("next_state"), [2, 2]);
    assert_eq!(package.integers("consumed_length"), [2, 1]);
    feed(
        &package,
        Rows {
            state: "[0,1]",
            tokens: "[[1,2],[2,0]]",
            valid_length: "[2,2]",
        },
    )
    .fails("run/adapter", &["row 1", "token 0", "state 2"]);
}

#[test]
fn clone_consumes_nothing() {
    let package = with_action("clone");
    feed(
        &package,
        Rows {
            state: "[0,1]",
            tokens: "[[1],[2]]",
            valid_length: "[1,1]",
        },
    )
    .succeeds();
    assert_eq!(package.integers("next_state"), [0, 1]);
    assert_eq!(package.integers("consumed_length"), [0, 0]);
}

#[test]
fn input_outside_the_table_is_an_error() {
    let package = with_action("lookahead");
    feed(&package, Rows { state: "[3]", tokens: "[[0]]", valid_length: "[1]" }).fails("run/adapter", &["state 3"]);
    feed(
        &package,
        Rows {
            state: "[0]",
            tokens: "[[-1]]",
            valid_length: "[1]",
        },
    )
    .fails("run/adapter", &["token -1"]);
    feed(&package, Rows { state: "[0]", tokens: "[[0]]", valid_length: "[2]" }).fails("run/adapter", &["valid_length"]);
}
