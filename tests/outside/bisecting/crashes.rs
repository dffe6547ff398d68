//! A trial that crashes or hangs is an answer. It does so in an `acoshf` of ours, which `Acosh` then calls.
#![cfg(target_os = "linux")]

use std::process::Command;

use serde_json::json;

use crate::{
    graphs::{F32, Graph},
    support::{Answer, Scratch, answer, command},
};

/// `MatMulScaleFusion` moves the factor after the product, by design, and so `product` overflows.
fn overflowing_when_fused() -> Graph {
    Graph::default()
        .input("x", F32, "1 1")
        .constant("w", F32, &[1, 1], &[1e20])
        .constant("factor", F32, &[], &[1e-30])
        .node("size = Abs x")
        .node("scaled = Mul size factor")
        .node("product = MatMul scaled w")
        .node("angle = Acosh product")
        .node("y = Neg angle")
        .output("y")
}

/// The statement is in C, and may read the operand `x`.
fn bisect_with(statement: &str, flags: &[&str]) -> Answer {
    let scratch = Scratch::empty();
    let headers = "#include <math.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>";
    scratch.write("kernel.c", format!("{headers}\nfloat acoshf(float x) {{ {statement} return 1; }}"));
    let mut compiler = Command::new("cc");
    compiler
        .args(["-shared", "-fPIC", "kernel.c", "-o", "kernel.so"])
        .current_dir(scratch.root());
    assert!(compiler.status().unwrap().success());

    let model = overflowing_when_fused().save(&scratch, "model");
    let mut bisect = command(&["bisect", &model, "--input", "x=[[1e20]]"]);
    bisect.args(flags);
    // The loader splits its list at spaces, and the folder's name has one.
    answer(bisect.current_dir(scratch.root()).env("LD_PRELOAD", "./kernel.so"))
}

#[test]
fn a_crash_is_cut_down_and_blamed_on_its_optimiser() {
    let found = bisect_with("if (isinf(x)) abort();", &[])
        .fails("bisect/fault", &["SIGABRT"])
        .json;
    assert_eq!([&found["symptom"], &found["level"]], ["crash", "extended"]);
    assert_eq!(found["culprits"], json!(["MatMulScaleFusion"]));
    assert_eq!(found["nodes"], json!(["n_scaled", "n_product", "n_angle"]));
}

#[test]
fn a_crash_that_does_not_come_again_is_blamed_on_nothing() {
    let found =
        bisect_with(r#"if (isinf(x) && fopen("crashed", "wx")) abort();"#, &[]).fails("bisect/fault", &["SIGABRT"]);
    assert_eq!(found.json["symptom"], "crash");
    assert_eq!(found.json["culprits"], json!([]));
    assert!(found.json.to_string().contains("comes and goes"), "{:#}", found.json);
}

#[test]
fn a_crash_with_the_optimisers_off_too_does_not_take_us_down() {
    let found = bisect_with("abort();", &[])
        .fails("bisect/error", &["optimisers off", "SIGABRT"])
        .json;
    assert_eq!(found["culprits"], json!([]));
    assert_eq!(found["nodes"], json!(["n_size", "n_scaled", "n_product", "n_angle"]));
}

/// Only the first trial hangs, which spares the wait for each of the others.
#[test]
fn a_trial_that_never_ends_is_a_hang() {
    let found = bisect_with(r#"if (fopen("hung", "wx")) for (;;) pause();"#, &["--time-limit", "1"]);
    found.fails("bisect/error", &["it hangs", "1 s"]);
}
