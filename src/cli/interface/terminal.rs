//! The terminal loop: input in, frames out.

use std::{
    io::{self, BufWriter, Stdout},
    mem::ManuallyDrop,
    sync::mpsc::Sender,
    thread,
};

use crossterm::event::{self, KeyEventKind, MouseEventKind};
use ratatui::{Frame, Terminal, backend::CrosstermBackend};

use super::{Driver, Message, graphics::Graphics, screen};
use crate::{
    app::{App, Event},
    cli::{
        args::Interface,
        look::look,
        signals::{self, Suspension},
    },
    engine::context::contain::vital,
    views::{self, Look, Reading},
};

/// The terminal while it is ours. It is given back on drop.
pub struct Console {
    /// Its drop would print to a terminal that may be gone; `restore` does its work.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    look: Look,
    graphics: Option<Graphics>,
}

impl Console {
    /// Input and the terminal's signals go to `sender`.
    pub fn take(options: &Interface, sender: &Sender<Message>) -> io::Result<Self> {
        let mut look = look();
        look.ascii |= options.ascii;
        let picker = super::find_protocol(options.pictures, look);
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
        let console = Self {
            terminal: ManuallyDrop::new(Terminal::new(backend)?),
            look,
            graphics: picker.map(|picker| Graphics::new(picker, sender.clone())),
        };
        screen::take()?;
        listen(sender);
        Ok(console)
    }

    pub fn show_reading(&mut self, reading: &Reading) -> io::Result<()> {
        self.terminal.draw(|frame| reading.draw(self.look, frame.buffer_mut()))?;
        Ok(())
    }

    /// Returns at `fg`.
    pub fn suspend(&mut self, whom: Suspension) -> io::Result<()> {
        screen::restore();
        signals::suspend(whom);
        screen::take()?;
        // Resizing forgets the last frame, so that the next is drawn whole.
        let area = self.terminal.size()?.into();
        self.terminal.resize(area)
    }

    fn serve(&mut self, driver: &mut Driver) -> io::Result<()> {
        while !driver.has_quit {
            self.terminal
                .draw(|frame| draw(frame, &mut driver.app, self.look, self.graphics.as_mut()))?;
            driver.take_in();
            driver.app.shell.messages.take_log();
            if let Some(whom) = driver.suspension.take() {
                self.suspend(whom)?;
            }
        }
        Ok(())
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        screen::restore();
    }
}

/// `taken` is the console of a path that took long to read.
pub fn run(driver: &mut Driver, options: &Interface, taken: Option<Console>) -> io::Result<()> {
    let mut console = match taken {
        Some(console) => console,
        None => Console::take(options, &driver.inbox.sender)?,
    };
    vital(|| console.serve(driver))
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
