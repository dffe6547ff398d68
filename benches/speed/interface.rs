//! How soon the interface shows, and how soon it answers a key, at the other end of a pseudo-terminal.

use std::{
    path::Path,
    thread,
    time::{Duration, Instant},
};

use crate::{
    figure::{self, Target, milliseconds},
    graphs, in_turns, lineage, medians,
    terminal::Terminal,
};

const SIZE: (u16, u16) = (160, 48);
const PRESSES: usize = 500;
/// Nodes, and gigabytes of weights.
const GRAPHS: [(usize, usize); 2] = [(8_000, 2), (80_000, 20)];

/// Answers each key at once with a frame of its own, of about the size of ours.
const ECHO: &str = "import os, tty; tty.setraw(0); frame = b'\\x1b[H' + b'\\x1b[2mx\\x1b[0mtext' * 1200 + b'\\x1b[?25l'\n\
    while os.write(1, frame): os.read(0, 1)";

pub fn open(arguments: &[&str]) -> Terminal {
    Terminal::open_with(arguments, SIZE, &[])
}

/// From the start of the process to the first frame that has the text. The baseline is the time to print `--version`.
pub fn time_to(what: &str, text: &str, arguments: &[&str], target: Target) {
    let ours = || {
        let started = Instant::now();
        open(arguments).see(text).arrival - started
    };
    let baseline = || {
        let started = Instant::now();
        open(&["--version"])
            .until_any_byte("the version", |terminal| !terminal.raw.is_empty())
            .arrival
            - started
    };
    figure::times(what, medians(11, ours, baseline), target);
}

pub fn first_frames(scratch: &Path) {
    let target = Target::AtMost(milliseconds(100));
    time_to("the demo", "Steps", &["demo"], target);
    for (nodes, gigabytes) in GRAPHS {
        let what = format!("{nodes} nodes with {gigabytes} GB of weights");
        let path = graphs::save(scratch, nodes, gigabytes);
        // Every frame offers this key.
        time_to(&what, "q quit", &[&path], target);
        time_to("the same, until its nodes are listed", "Overview", &[&path], Target::None);
    }
}

/// From the key to the last byte of the first whole frame for which `answers` holds.
pub fn answer(terminal: &mut Terminal, key: &str, answers: impl Fn(&Terminal) -> bool) -> Duration {
    thread::sleep(Duration::from_millis(7));
    terminal.catch_up();
    let (seen, pressed) = (terminal.raw.len(), Instant::now());
    let arrival = terminal
        .press(key)
        .until("the frame", |terminal| terminal.raw.len() > seen && answers(terminal))
        .arrival;
    arrival.saturating_duration_since(pressed)
}

/// `press` is given the number of the press. The baseline is `ECHO`, under the same load.
fn slowest_percent(what: &str, mut press: impl FnMut(usize) -> Duration) {
    let (mut echo, mut turns) = (Terminal::running("python3", &["-c", ECHO], SIZE, &[]), 0..);
    echo.see("text");
    let sides = in_turns(PRESSES, || press(turns.next().unwrap()), || answer(&mut echo, "z", |_| true));
    figure::times(what, sides.map(|times| times[PRESSES * 99 / 100]), Target::AtMost(milliseconds(16)));
}

/// The key zooms a pane or gives the screen back, which redraws all of it and cannot be taken for another frame.
fn zoom(terminal: &mut Terminal, turn: usize, other_pane: &str) -> Duration {
    answer(terminal, "z", |terminal| terminal.text().contains(other_pane) == (turn % 2 == 1))
}

fn zooming(what: &str, terminal: &mut Terminal, other_pane: &str) {
    slowest_percent(what, |turn| zoom(terminal, turn, other_pane));
}

/// Opens the search, types the text, and rubs it out until the search closes; over and over.
fn searching(what: &str, terminal: &mut Terminal, text: &str) {
    let line = format!("/{text}");
    slowest_percent(what, |turn| {
        let at = turn % (2 * line.len());
        let (key, typed) = match line.get(at..=at) {
            Some(key) => (key, &line[..=at]),
            None => ("\x7f", &line[..2 * line.len() - at - 1]),
        };
        answer(terminal, key, |terminal| {
            terminal
                .parser
                .screen()
                .rows(0, SIZE.0)
                .nth(usize::from(SIZE.1) - 2)
                .is_some_and(|row| row.trim() == typed)
        })
    });
}

pub fn keys(scratch: &Path) {
    let mut terminal = open(&["demo", "--steps", "100000"]);
    zooming("the demo, paused", terminal.see("paused").press("nn").see("iteration 1/"), "Values");
    zooming("the demo, running", terminal.press("c").see("running"), "Values");
    assert!(terminal.text().contains("running"));
    drop(terminal);

    let mut terminal = open(&[&lineage::manifest_of_a_sparse_file(scratch, 4096)]);
    terminal.see("Sources");
    slowest_percent("verifying 4 GiB", |turn| {
        // A fast machine verifies the file several times over.
        if !terminal.text().contains("verifying") {
            terminal.press("v").see("verifying");
        }
        zoom(&mut terminal, turn, "Details")
    });
    drop(terminal);

    for (nodes, gigabytes) in GRAPHS {
        let mut terminal = open(&[&graphs::save(scratch, nodes, gigabytes)]);
        zooming(&format!("the census of {nodes} nodes"), terminal.see("to fold"), "Nodes of");
        searching(&format!("searching {nodes} nodes"), &mut terminal, "7/unet/attention/MatMul");
    }
    for (sources, path) in lineage::large_manifests(scratch) {
        let mut terminal = open(&[&path]);
        terminal.see("Sources").press("/layers.7.experts.100.up\r\t\t").see("Slice of");
        let key = |turn: usize| if turn % 200 < 100 { "j" } else { "k" };
        slowest_percent(&format!("scrolling {sources} sources"), |turn| answer(&mut terminal, key(turn), |_| true));
        searching(&format!("searching {sources} sources"), &mut terminal, "layers.7.experts.100.up");
    }
}
