//! Taking the terminal, and leaving it as it was found.

use std::io::{self, IsTerminal};

use crossterm::{
    cursor,
    event::{DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture},
    execute,
    terminal::{self, EnterAlternateScreen, LeaveAlternateScreen},
};

pub fn take() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    #[cfg(unix)]
    super::held_errors::hold();
    execute!(io::stdout(), EnterAlternateScreen, EnableMouseCapture, EnableBracketedPaste)
}

/// Does nothing unless the terminal is taken.
pub fn restore() {
    if io::stdout().is_terminal() && terminal::is_raw_mode_enabled().unwrap_or(false) {
        _ = execute!(
            io::stdout(),
            DisableMouseCapture,
            DisableBracketedPaste,
            LeaveAlternateScreen,
            cursor::Show
        );
        _ = terminal::disable_raw_mode();
    }
    #[cfg(unix)]
    super::held_errors::release();
}
