use crate::{support::*, terminal::Terminal};

const ESCAPE: &str = "\x1b";

fn digest_of(terminal: &Terminal, name: &str) -> Option<String> {
    let text = terminal.text();
    let line = text.lines().find(|line| line.contains(&format!("{name}  ")))?;
    line.split(|c: char| !c.is_ascii_alphanumeric())
        .rfind(|word| word.len() == 8 && word.chars().all(|c| c.is_ascii_hexdigit()))
        .map(str::to_owned)
}

fn red_cells(terminal: &Terminal) -> usize {
    let (screen, (rows, columns)) = (terminal.parser.screen(), terminal.parser.screen().size());
    let is_red = |cell: &&vt100::Cell| matches!(cell.fgcolor(), vt100::Color::Rgb(180.., ..80, ..80));
    (0..rows.get())
        .flat_map(|row| (0..columns.get()).filter_map(move |column| screen.cell(row, column)))
        .filter(is_red)
        .count()
}

#[test]
fn the_demo_steps_finishes_and_leaves_the_terminal_as_it_was() {
    let mut terminal = Terminal::open(&["demo"]);
    terminal
        .see("paused")
        .see("Next: latent_noise")
        .press("ssss")
        .see("4 invocations")
        .see("iteration 0/20");
    let first = digest_of(&terminal, "latent_state").expect("the cell has a digest");
    terminal.press("s").see("5 invocations").see("Next: unet");
    assert_eq!(digest_of(&terminal, "latent_state").unwrap(), first);
    terminal.press("n").see("iteration 1/20").see("* latent_state");
    assert_ne!(digest_of(&terminal, "latent_state").unwrap(), first);
    terminal.press("c").see("finished").see("107 invocations");
    assert!(red_cells(&terminal) > 10, "{}", terminal.text());
    terminal.press("r").see(" 0 invocations").press("q").ends_well();
}

#[test]
fn breakpoints_watches_and_the_decoder() {
    let mut terminal = Terminal::open_with(&["demo"], (160, 48), &[]);
    terminal
        .see("paused")
        .press("/guidance_comb\rbc")
        .see("breakpoint")
        .see("7 invocations")
        .see("from unet.velocity");
    terminal
        .press("c")
        .see("12 invocations")
        .press(":watch estim\t\r")
        .see("Watches")
        .press("b:next 18\r")
        .see("iteration 19/20");
    terminal
        .press("p")
        .see("decoded")
        .until("the decoded circle", |terminal| red_cells(terminal) > 100);
    assert!(terminal.text().contains("99 invocations"), "decoding must not move the run");
}

#[test]
fn the_viewer_slices_and_saves() {
    let (scratch, mut terminal) = (Scratch::empty(), Terminal::open(&["demo", "--steps", "2"]));
    terminal
        .see("paused")
        .press("c")
        .see("finished")
        .press(":view latent\r")
        .see("[numbers]")
        .press("]]jl")
        .see("[0,2,1,1] = ");
    terminal
        .press(&format!(":save {}\r", scratch.path("a.npy")))
        .see("saved latent");
    let (shape, values) = scratch.array::<f32>("a.npy");
    assert_eq!(shape, [1, 4, 16, 16]);
    terminal
        .see(&format!("= {:?}", values[2 * 256 + 17]))
        .press(":slice 0,:,3,:\r")
        .see("slice [0,:,<3>,:]");
    terminal
        .press("m")
        .see("tallest bar")
        .press("mm")
        .see("[heat]")
        .press(&format!(":save {}\r", scratch.path("a.png")))
        .see("a.png");
    terminal.until("the file", |_| {
        image::image_dimensions(scratch.path("a.png")).is_ok_and(|size| size == (16, 4))
    });
}

#[test]
fn a_missing_input_is_asked_for() {
    let mut terminal = Terminal::open(&[&fixture("counter")]);
    terminal
        .see("Input start")
        .press("[1,2]\r")
        .see("int64[2]")
        .press("[[40]]\r")
        .see("paused")
        .press("c")
        .see("finished")
        .see("46");
}

#[test]
fn a_billion_iterations_pause_and_quit() {
    let mut terminal = Terminal::open(&[&fixture("counter"), "--input", "start=0", "--steps", "1000000000"]);
    terminal
        .see("paused")
        .press("c")
        .see("running")
        .until("progress", |terminal| !terminal.text().contains(" 0 invocations"));
    terminal
        .press(ESCAPE)
        .see("paused")
        .press("c")
        .see("running")
        .press("q")
        .ends_well();
}

#[test]
fn a_signal_restores_the_terminal() {
    for signal in ["TERM", "INT", "HUP", "USR1"] {
        Terminal::open(&["demo"]).see("paused").signal(signal).ends_well();
    }
}

#[test]
fn a_failure_pauses_before_its_step() {
    let package = Scratch::of("counter").edit_file("add.textproto", "\"Add\"", "\"Gather\"");
    let mut terminal = Terminal::open(&[package.root(), "--input", "start=41"]);
    terminal
        .see("paused")
        .press("c")
        .see("failed")
        .see("✗ add")
        .see("Findings(1)")
        .press(":view total\r")
        .see("[0,0] = 41");
}

#[test]
fn a_refused_package_opens_and_reloads() {
    let package = Scratch::of("counter").edit("b: stride", "b: strde");
    let mut terminal = Terminal::open(&[package.root(), "--input", "start=1"]);
    terminal
        .see("workflow/undefined-value")
        .see("^^^^^")
        .see("Usual cause")
        .press("\r")
        .see("Ports: add")
        .see("not defined");
    terminal.press("s").see("refused, so it cannot run");
    let package = package.edit("strde", "stride");
    terminal.press("R").see("reloaded: 0 findings").press("c").see("finished");
    drop(package);
}

#[test]
fn ascii_and_no_colour_still_show_the_picture() {
    let mut terminal = Terminal::open_with(&["demo", "--ascii"], (80, 24), &[("NO_COLOR", "1")]);
    terminal
        .see("paused")
        .press("c")
        .see("finished")
        .press(":view image\r")
        .see("[picture]")
        .see("******");
    let raw = String::from_utf8_lossy(&terminal.raw).into_owned();
    assert!(
        raw.is_ascii()
            && !raw.contains("[38;")
            && !terminal.text().replace("? help", "").replace("(?)", "").contains('?')
    );
}

#[test]
fn a_terminal_with_a_graphics_protocol_gets_true_pictures() {
    let mut terminal = Terminal::open_with(&["demo", "--steps", "1"], (80, 24), &[("TERM", "xterm-kitty")]);
    let has = |bytes: &'static [u8]| {
        move |terminal: &Terminal| terminal.raw.windows(bytes.len()).any(|window| window == bytes)
    };
    terminal
        .until_any_byte("the query", has(b"\x1b[5n"))
        .press("\x1b_Gi=31;OK\x1b\\\x1b[?62;c\x1b[6;20;10t\x1b[0n");
    terminal
        .see("paused")
        .press("c")
        .see("finished")
        .until("a picture", has(b"a=T"));
}
