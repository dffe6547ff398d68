//! Seeded keys, commands, clicks and sizes down to 1x1, on every kind of path. `FUZZ=30` does 30 times as many.

use std::{fs, thread, time::Duration};

use fastrand::Rng;

use crate::{support::fixture, terminal::Terminal};

const EVENTS_PER_RUN: usize = 150;
/// Those that move about come more often.
const KEYS: &str = "sssnncSSNCiiobBwprtuemaallhhjjjjjkkkgGzz11223344IvLy!=fFHRW?[]/:\t\t\t\r\r\r\r\r\x7f\x04\x15é中";
const SEQUENCES: [&str; 7] = [
    "\x1b[A",
    "\x1b[B",
    "\x1b[Z",
    "\x1b[6~",
    "\x1b[F",
    "\x1b[27u",
    "\x1b[200~a\r\x07中\x1b[201~",
];
const ARGUMENTS: [&str; 24] = [
    "",
    "",
    "0",
    "7",
    "-1",
    "18446744073709551615",
    "unet",
    "latent_state",
    "image",
    "latent_state=0",
    "latent_state=nan",
    "seed=3",
    "steps 0",
    "changed(latent_state)",
    "nonfinite",
    "sample=1,4,8,8",
    "batch=0",
    "folded",
    "-finding",
    "0,:,1,:",
    "a.png",
    "a.npy",
    "a.run",
    "中\t",
];

/// Every `:` command that the manual lists, but the one that ends the run.
fn verbs() -> Vec<String> {
    let manual = fs::read_to_string(fixture("../docs/keys.md")).unwrap();
    let rows = manual
        .split_once("## Commands")
        .unwrap()
        .1
        .lines()
        .filter_map(|line| line.strip_prefix("| `"));
    rows.filter_map(|row| row.split([' ', '`']).next())
        .filter(|&verb| verb != "quit")
        .map(Into::into)
        .collect()
}

fn poke(terminal: &mut Terminal, verbs: &[String], random: &mut Rng) {
    let typed = match random.u8(..20) {
        0 => return terminal.resize(random.u16(1..26), random.u16(1..10)),
        1..=3 => return terminal.resize(random.u16(24..170), random.u16(8..50)),
        4..=6 => {
            let (button, end) = random
                .choice([(0, 'M'), (0, 'M'), (0, 'm'), (2, 'M'), (32, 'M'), (64, 'M'), (65, 'M')])
                .unwrap();
            format!("\x1b[<{button};{};{}{end}", random.u16(1..120), random.u16(1..36))
        }
        // Esc first, so that no pop-up takes the line.
        7..=9 => format!("\x1b[27u:{} {}\r", random.choice(verbs).unwrap(), random.choice(ARGUMENTS).unwrap()),
        10 | 11 => random.choice(SEQUENCES).unwrap().into(),
        _ => random.choice(Vec::from_iter(KEYS.chars())).unwrap().into(),
    };
    terminal.press(&typed);
}

#[test]
fn fuzz_the_interface() {
    let [export, model, manifest, weights, record, checkpoint, unpermuted] = [
        "export",
        "shapes/unet/model.onnx",
        "refused-manifest.json",
        "ggml/blocks.gguf",
        "records/version-1.run",
        "trace/checkpoint",
        "trace/unpermuted.gguf",
    ]
    .map(fixture);
    let ways: [&[&str]; 8] = [
        &["demo", "--steps", "3", "--history-budget", "50KiB"],
        &["demo", "--steps", "2", "--overflow", "--ascii"],
        &[&export, "--prompt", "a cat", "--steps", "2", "--size", "32x32"],
        &[&model],
        &[&manifest],
        &[&weights],
        &[&record],
        &["trace", &checkpoint, &unpermuted],
    ];
    let (verbs, factor) = (verbs(), std::env::var("FUZZ").map_or(1, |factor| factor.parse().unwrap()));
    let (runs, mut events) = (factor * ways.len(), 0);
    for (seed, arguments) in (0..runs as u64).zip(ways.iter().cycle()) {
        println!("seed {seed}: {arguments:?}");
        let (mut terminal, mut random) = (Terminal::open(arguments), Rng::with_seed(seed));
        terminal.see("Findings");
        for _ in 0..EVENTS_PER_RUN {
            events += usize::from(terminal.is_running());
            poke(&mut terminal, &verbs, &mut random);
            // Most events are answered by a frame, so that most states are drawn.
            terminal.take(Duration::from_millis(50));
            thread::sleep(Duration::from_millis(8));
            terminal.catch_up();
        }
        // A click on the footer may have ended it already, with the same status.
        if terminal.is_running() {
            terminal.signal("TERM");
        }
        terminal.ends_with(i32::from(arguments[0] == "trace"));
    }
    println!("the interface: {events} events in {runs} runs");
    assert!(events > runs * EVENTS_PER_RUN / 2, "most runs ended early");
}
