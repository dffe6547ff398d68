//! Every figure in `docs/performance.md`, each against a baseline measured in the same run.
//!
//! `cargo bench -- WORD` runs only the parts whose name has that word. Parts that need `../shared` are skipped without it.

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

mod census;
mod lineage;
mod process;
mod stepping;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use layers::*;

fn main() {
    let (root, scratch) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let (demo, shared, scratch) =
        (&root.join("fixtures/shapes").display().to_string(), &root.join("../shared"), scratch.path());
    let standin = shared.join("conformance/workflow/packages/bk-sdm-standin").display().to_string();
    let parts: &[(&str, bool, &dyn Fn())] = &[
        ("stepping the stand-in", shared.exists(), &|| stepping::cost_per_invocation(&standin)),
        ("stepping the demo", true, &|| stepping::cost_per_invocation(demo)),
        ("stepping under the interface", true, &|| stepping::demo_under_the_interface(demo)),
        ("manifests", shared.exists(), &|| lineage::large_manifests(shared, scratch)),
        ("verifying", true, &|| lineage::verifying(demo, scratch)),
        ("census of real models", true, &|| census::real_models(scratch)),
        ("census growth", true, &|| census::growth(demo, scratch)),
    ];
    let word = std::env::args().skip(1).find(|argument| !argument.starts_with("--")).unwrap_or_default();
    for (name, can_run, run) in parts.iter().filter(|(name, ..)| name.contains(&word)) {
        if *can_run { run() } else { println!("{name}: skipped, for want of ../shared") }
    }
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
