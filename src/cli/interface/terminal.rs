//! The terminal loop: input in, frames out.

use std::{
    io::{self, BufWriter},
    mem::ManuallyDrop,
    sync::mpsc::Sender,
    thread,
};

use crossterm::event::{self, KeyEventKind, MouseEventKind};
use ratatui::{Frame, Terminal, backend::CrosstermBackend};

use super::{Driver, Message, graphics::Graphics, screen};
use crate::{
    app::{App, Event},
    cli::{args::Interface, look::look, signals},
    engine::context::contain::vital,
    views::{self, Look},
};

pub fn run(driver: &mut Driver, options: &Interface) -> io::Result<()> {
    let result = vital(|| serve(driver, options));
    screen::restore();
    result
}

fn serve(driver: &mut Driver, options: &Interface) -> io::Result<()> {
    let mut look = look();
    look.ascii |= options.ascii;
    let mut graphics =
        super::find_protocol(options.pictures, look).map(|picker| Graphics::new(picker, driver.sender.clone()));
    screen::take()?;
    let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
    // Its drop would print to a terminal that may be gone; `restore` does its work.
    let mut terminal = ManuallyDrop::new(Terminal::new(backend)?);
    listen(&driver.sender);

    while !driver.has_quit {
        terminal.draw(|frame| draw(frame, &mut driver.app, look, graphics.as_mut()))?;
        driver.take_in();
        driver.app.shell.messages.take_log();
        if let Some(whom) = driver.suspension.take() {
            screen::restore();
            signals::suspend(whom);
            screen::take()?;
            // Resizing forgets the last frame, so that the next is drawn whole.
            let area = terminal.size()?.into();
            terminal.resize(area)?;
        }
    }
    Ok(())
}

fn draw(frame: &mut Frame, app: &mut App, look: Look, graphics: Option<&mut Graphics>) {
    let drawn = views::draw(app, look, frame.buffer_mut());
    if let Some((graphics, (area, picture))) = graphics.zip(drawn.picture) {
        graphics.show(frame, area, picture);
    }
    if let Some(position) = drawn.text_cursor {
        frame.set_cursor_position(position);
    }
    for (pane, rows) in drawn.scrolls {
        app.shell.scrolled(pane, rows);
    }
    app.hits = drawn.hits;
}

/// From now on, input and the terminal's signals come as messages.
fn listen(sender: &Sender<Message>) {
    let input = sender.clone();
    thread::spawn(move || forward_input(&input));
    let lost = sender.clone();
    // crossterm reads a closed terminal for ever, and SIGHUP may be ignored.
    signals::on_lost_terminal(move || _ = lost.send(Message::Terminate));
    let stopped = sender.clone();
    signals::on_stop_request(move || _ = stopped.send(Message::Suspend));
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
