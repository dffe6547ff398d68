//! How soon the interface shows, and how soon it answers a key. Each is measured at the other end of a pseudo-terminal.

use std::{thread, time::Duration};

use crate::{process::prepared, terminal::Terminal, timed};

fn open(arguments: &[&str]) -> Terminal {
    Terminal::open_with(arguments, (160, 48), &[])
}

fn median_time_to(text: &str, arguments: &[&str]) -> Duration {
    let once = |_| {
        let mut kept = None;
        timed(|| _ = kept.insert(open(arguments)).see(text))
    };
    let mut times: Vec<_> = (0..11).map(once).collect();
    times.sort();
    times[5]
}

pub fn first_frame_of_the_demo() {
    println!("first frame of the demo: {:.1?}", median_time_to("Steps", &["demo"]));
}

pub fn first_frame_of_a_large_graph() {
    let unet = prepared("sd/unet/model.onnx");
    let [frame, census] = ["Overview", "coverage"].map(|text| median_time_to(text, &[&unet]));
    println!("first frame of the SD 1.x UNet: {frame:.1?}, and its census with advice: {census:.1?}");
}

/// The key zooms a pane or gives the screen back, which redraws all of it and cannot be taken for another frame.
pub fn key_to_frame(what: &str, terminal: &mut Terminal, other_pane: &str) {
    let mut answer = |turn: usize| {
        thread::sleep(Duration::from_millis(7));
        terminal.catch_up();
        timed(|| {
            _ = terminal
                .press("z")
                .until("the frame", |terminal| terminal.text().contains(other_pane) == (turn % 2 == 1))
        })
    };
    let mut times: Vec<_> = (0..300).map(&mut answer).collect();
    times.sort();
    println!("from key to frame {what}: median {:.1?}, 99th percentile {:.1?}", times[150], times[297]);
}

pub fn keys_in_the_demo() {
    let mut terminal = open(&["demo", "--steps", "100000"]);
    key_to_frame("while paused", terminal.see("paused").press("nn").see("iteration 1/"), "Values");
    key_to_frame("while running", terminal.press("c").see("running"), "Values");
}
