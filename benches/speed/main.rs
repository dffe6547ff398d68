//! Every figure in `docs/performance.md`, each against a baseline measured in the same run.
//!
//! `cargo bench -- WORD…` runs only the parts whose title has one of the words.

#[path = "../../tests/outside/terminal.rs"]
#[allow(unused)]
mod terminal;

mod census;
mod figure;
mod graphs;
mod interface;
mod lineage;
mod process;
mod stepping;
mod trace;
mod travel;
mod unet;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// The demo's usual number, and ten times that.
const STEPS: [usize; 2] = [20, 200];

/// Each is given a folder of its own to work in.
type Part = (&'static str, fn(&Path));

const PARTS: [Part; 11] = [
    ("Stepping", stepping::all),
    ("History", travel::history),
    ("Probing", travel::probing),
    ("First frame", interface::first_frames),
    ("Key to frame", interface::keys),
    ("Manifests", lineage::checking),
    ("Verifying", lineage::verifying),
    ("Census", census::real_models),
    ("Growth of the census", census::growth),
    ("Tracing", trace::all),
    ("A real UNet", unet::all),
];

fn main() {
    let words: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with("--"))
        .collect();
    let is_asked = |title: &str| words.is_empty() || words.iter().any(|word| title.to_lowercase().contains(word));
    for (title, measure) in PARTS.into_iter().filter(|(title, _)| is_asked(title)) {
        figure::heading(title);
        measure(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().path());
    }
}

fn in_project(name: &str) -> String {
    format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn shared(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(in_project(&format!("../shared/{name}")));
    if !path.exists() {
        eprintln!("skipping what needs ../shared/{name}");
    }
    path.exists().then_some(path)
}

fn text_of(path: &Path) -> String {
    path.display().to_string()
}

fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

/// Two measures take turns, so that a slow spell of the machine falls on both. Each side's times come sorted.
fn in_turns(
    rounds: usize,
    mut ours: impl FnMut() -> Duration,
    mut baseline: impl FnMut() -> Duration,
) -> [Vec<Duration>; 2] {
    let mut sides: [Vec<_>; 2] = (0..rounds).map(|_| (ours(), baseline())).unzip().into();
    sides.iter_mut().for_each(|times| times.sort());
    sides
}

fn medians(rounds: usize, ours: impl FnMut() -> Duration, baseline: impl FnMut() -> Duration) -> [Duration; 2] {
    in_turns(rounds, ours, baseline).map(|times| times[rounds / 2])
}
