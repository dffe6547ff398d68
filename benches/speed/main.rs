//! Every figure in `docs/performance.md`, each against a baseline measured in the same run.
//!
//! `cargo bench -- WORD…` runs only the parts whose name has one of the words. Parts that need `../shared` are skipped without it.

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
mod interface;
mod lineage;
mod process;
mod real;
mod stepping;
mod travel;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use layers::*;

/// The demo's usual number, and ten times that.
const STEPS: [usize; 2] = [20, 200];

fn main() {
    let (root, scratch) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let (demo, shared, scratch) =
        (&root.join("fixtures/shapes").display().to_string(), &root.join("../shared"), scratch.path());
    let standin = shared.join("conformance/workflow/packages/bk-sdm-standin").display().to_string();
    let parts: &[(&str, bool, &dyn Fn())] = &[
        ("stepping the stand-in", shared.exists(), &|| stepping::cost_per_invocation(&standin, 10)),
        ("stepping the demo", true, &|| STEPS.into_iter().for_each(|steps| stepping::cost_per_invocation(demo, steps))),
        ("stepping under the interface", true, &|| {
            STEPS.into_iter().for_each(|steps| stepping::demo_under_the_interface(demo, steps))
        }),
        ("history time", true, &|| STEPS.into_iter().for_each(|steps| travel::history_time(demo, steps))),
        ("history memory", true, &|| travel::history_memory(&root.join("fixtures"), scratch)),
        ("first frame of the demo", true, &interface::first_frame_of_the_demo),
        ("keys", true, &interface::keys_in_the_demo),
        ("manifests", shared.exists(), &|| lineage::large_manifests(shared, scratch)),
        ("verifying", true, &|| lineage::verifying(demo, scratch)),
        ("census of real models", true, &|| census::real_models(scratch)),
        ("census growth", true, &|| census::growth(demo, scratch)),
        ("probing a real model", true, &|| travel::probe_memory(scratch)),
        ("first frame of a real model", true, &interface::first_frame_of_a_large_graph),
        ("trace of a real model", true, &|| real::trace(scratch)),
        ("stepping a real UNet", true, &|| real::large_unet(scratch)),
    ];
    let words: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    for (name, can_run, run) in
        parts.iter().filter(|(name, ..)| words.is_empty() || words.iter().any(|word| name.contains(word)))
    {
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
