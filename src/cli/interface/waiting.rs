//! A line that says what is being opened, for a path that takes long to read.

use std::{
    io::{self, IsTerminal},
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use crossterm::{
    cursor::MoveToColumn,
    execute,
    style::Print,
    terminal::{Clear, ClearType},
};

use crate::engine::open::short_name;

/// Most paths open sooner, and get no line.
const PATIENCE: Duration = Duration::from_millis(50);

/// The terminal is not taken yet, so Ctrl-C works, and an error is printed as usual.
pub fn while_opening<T>(path: &Path, open: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return open();
    }
    let (opening, opened) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            if opened.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                _ = execute!(
                    io::stderr(),
                    Print(format!("opening {:.60} ...", short_name(path).escape_debug().to_string()))
                );
                _ = opened.recv();
                _ = execute!(io::stderr(), MoveToColumn(0), Clear(ClearType::CurrentLine));
            }
        });
        let _ends_the_line = opening;
        open()
    })
}
