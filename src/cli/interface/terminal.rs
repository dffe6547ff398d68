//! The terminal loop, and leaving the terminal as it was found.

use std::{
    env,
    io::{self, BufWriter, IsTerminal},
    panic,
    sync::mpsc::Sender,
    thread,
};

use crossterm::{
    cursor,
    event::{
        self, DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture, KeyEventKind,
        MouseEventKind,
    },
    execute,
    terminal::{self, EnterAlternateScreen, LeaveAlternateScreen},
};
use ratatui::{Terminal, backend::CrosstermBackend};

use super::{Driver, Message, graphics::Graphics};
use crate::{
    app::Event,
    cli::args::Interface,
    views::{self, Colours, Look},
};

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty()).map(|value| value.to_lowercase())
}

pub fn colour_is_unwanted() -> bool {
    variable("NO_COLOR").is_some() || variable("TERM").is_some_and(|term| term == "dumb")
}

pub fn look(ascii: bool) -> Look {
    let colours = match variable("COLORTERM").as_deref() {
        _ if colour_is_unwanted() => Colours::None,
        Some("truecolor" | "24bit") => Colours::True,
        _ => Colours::Indexed,
    };
    // Containers and SSH often set no locale at all, in terminals that show UTF-8 well.
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable);
    Look { colours, ascii: ascii || locale.is_some_and(|locale| !locale.contains("utf")) }
}

pub fn restore() {
    if io::stdout().is_terminal() && terminal::is_raw_mode_enabled().unwrap_or(false) {
        _ = execute!(io::stdout(), DisableMouseCapture, DisableBracketedPaste, LeaveAlternateScreen, cursor::Show);
        _ = terminal::disable_raw_mode();
    }
}

pub fn run(mut driver: Driver, options: &Interface) -> io::Result<()> {
    let report_panic = panic::take_hook();
    // A panic on any thread ends the program, since the others would wait for it for ever.
    panic::set_hook(Box::new(move |info| {
        restore();
        report_panic(info);
        signal_hook::low_level::exit(101);
    }));
    let result = serve(&mut driver, options);
    restore();
    result
}

fn serve(driver: &mut Driver, options: &Interface) -> io::Result<()> {
    let look = look(options.ascii);
    let mut graphics =
        super::find_protocol(options.pictures, look).map(|picker| Graphics::new(picker, driver.sender.clone()));
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, EnableMouseCapture, EnableBracketedPaste)?;
    // Its drop would print to a terminal that may be gone; `restore` does its work.
    let mut screen = std::mem::ManuallyDrop::new(Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(
        1 << 16,
        io::stdout(),
    )))?);
    let sender = driver.sender.clone();
    thread::spawn(move || forward_input(&sender));
    while !driver.has_quit {
        screen.draw(|frame| {
            let drawn = views::draw(&driver.app, look, frame.buffer_mut());
            graphics
                .iter_mut()
                .zip(drawn.picture)
                .for_each(|(graphics, (area, picture))| graphics.show(frame, area, picture));
            drawn.text_cursor.into_iter().for_each(|position| frame.set_cursor_position(position));
            drawn.scrolls.into_iter().for_each(|(pane, top, page)| driver.app.scrolled(pane, top, page));
            driver.app.hits = drawn.hits;
        })?;
        let mut next = Some(driver.wait());
        // All that has piled up is taken in before the next frame.
        while let Some(message) = next.filter(|_| !driver.has_quit) {
            match message {
                Message::App(event) => driver.handle(event),
                Message::Redraw => {}
                Message::Terminate => driver.has_quit = true,
            }
            next = driver.poll();
        }
        driver.app.said.clear();
    }
    Ok(())
}

fn forward_input(sender: &Sender<Message>) {
    while let Ok(input) = event::read() {
        _ = sender.send(match input {
            event::Event::Key(key) if key.kind != KeyEventKind::Release => Message::App(Event::Key(key)),
            event::Event::Mouse(mouse) if mouse.kind != MouseEventKind::Moved => Message::App(Event::Mouse(mouse)),
            event::Event::Paste(text) => Message::App(Event::Paste(text)),
            event::Event::Resize(..) => Message::Redraw,
            _ => continue,
        });
    }
    _ = sender.send(Message::Terminate);
}
