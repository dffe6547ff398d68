//! Every figure in `docs/performance.md`, each against a baseline measured in the same run.
//!
//! `cargo bench -- [PACKAGE]...` adds packages to the measure of our cost per invocation.

// The library keeps its layers private, so they are compiled in here once more.
#[path = "../../src"]
#[allow(unused)]
mod layers {
    pub mod engine;
    pub mod finding;
    pub mod format;
    pub mod graph;
    pub mod tensor;
}
#[path = "../../tests/outside/terminal.rs"]
#[allow(unused)]
mod terminal;

mod stepping;

use std::time::{Duration, Instant};

use layers::*;

fn main() {
    let demo = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/shapes");
    let packages = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    for package in packages.chain([demo.to_owned()]) {
        stepping::cost_per_invocation(&package);
    }
    stepping::demo_under_the_interface(demo);
}

fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

/// The medians, in seconds, of two measures that take turns, so that a slow spell of the machine falls on both.
fn in_turns(rounds: usize, mut ours: impl FnMut() -> Duration, mut baseline: impl FnMut() -> Duration) -> (f64, f64) {
    let (mut first, mut second): (Vec<_>, Vec<_>) = (0..rounds).map(|_| (ours(), baseline())).unzip();
    first.sort();
    second.sort();
    (first[rounds / 2].as_secs_f64(), second[rounds / 2].as_secs_f64())
}
