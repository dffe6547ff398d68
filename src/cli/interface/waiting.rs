//! The interface before its path has been read: a large graph must not keep the first frame waiting.

use std::{
    io,
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::{Duration, Instant},
};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    inbox::{Inbox, Message},
    terminal::Console,
};
use crate::{
    app::{Action, Event, Scope, action_of_key},
    cli::{args::Interface, signals::Suspension},
    engine::{
        background::jobs::{Loaded, load},
        open::Source,
        pipeline::PathError,
    },
    views::Reading,
};

/// Most paths are read sooner. Their first frame is the whole interface, and their errors never take the terminal.
const PATIENCE: Duration = Duration::from_millis(50);
/// The header counts seconds.
const TICK: Duration = Duration::from_secs(1);
/// That of a main thread, where the subcommands read the same files.
const STACK_BYTES: usize = 8 << 20;

type LoadResult = Result<Loaded, PathError>;

pub struct Read {
    pub loaded: LoadResult,
    /// If it has been taken meanwhile.
    pub console: Option<Console>,
}

/// `None` if the user leaves first.
pub fn read_in_terminal(source: &Source, options: &Interface, inbox: &mut Inbox) -> io::Result<Option<Read>> {
    let started = Instant::now();
    let result = start_reading(source.clone(), inbox.sender.clone())?;
    if let Ok(loaded) = result.recv_timeout(PATIENCE) {
        return Ok(Some(Read { loaded, console: None }));
    }
    let mut console = Console::take(options, &inbox.sender)?;
    let name = source.name();
    let mut typed_ahead = Vec::new();
    loop {
        console.show_reading(&Reading { name: &name, elapsed: started.elapsed() })?;
        if let Ok(loaded) = result.try_recv() {
            inbox.put_back(typed_ahead);
            return Ok(Some(Read { loaded, console: Some(console) }));
        }
        match inbox.wait_at_most(TICK) {
            Some(Message::Terminate) => return Ok(None),
            Some(Message::Suspend) => console.suspend(Suspension::Process)?,
            Some(Message::App(Event::Key(key))) => match meaning(key, &typed_ahead) {
                Some(Action::Quit) => return Ok(None),
                Some(Action::Suspend) => console.suspend(Suspension::Job)?,
                _ => typed_ahead.push(Event::Key(key)),
            },
            Some(Message::App(pasted @ Event::Paste(_))) => typed_ahead.push(pasted),
            // A click was aimed at nothing that the next frame shows.
            Some(Message::App(_) | Message::Redraw) | None => {}
        }
    }
}

/// The thread is not joined: it only reads, and whoever leaves does not wait for it.
fn start_reading(source: Source, waker: Sender<Message>) -> io::Result<Receiver<LoadResult>> {
    let (sender, result) = mpsc::channel();
    thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        _ = sender.send(load(&source));
        _ = waker.send(Message::Redraw);
    })?;
    Ok(result)
}

/// A letter is text once a command or a search has been begun.
fn meaning(key: KeyEvent, typed_ahead: &[Event]) -> Option<Action> {
    let opens_line = |event: &Event| matches!(event, Event::Key(KeyEvent { code: KeyCode::Char(':' | '/'), .. }));
    let is_text = !key.modifiers.contains(KeyModifiers::CONTROL) && typed_ahead.iter().any(opens_line);
    action_of_key(key, &[Scope::Everywhere]).filter(|_| !is_text)
}
