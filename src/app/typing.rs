//! What keys do while a pop-up is open.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use tui_input::backend::crossterm::EventHandler;

use super::{Acted, Action, App, Motion, Pane, Popup, Purpose, Scope, commands, keys};

impl App {
    pub(super) fn popup_key(&mut self, key: KeyEvent) -> Acted {
        let Some(popup) = &self.shell.popup else { return Ok(()) };
        let typed = popup.input.value().to_owned();
        let is_interrupt = key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
        match (&popup.purpose, key.code) {
            (_, KeyCode::Esc) => self.shell.popup = None,
            _ if is_interrupt => self.shell.popup = None,
            (_, KeyCode::Enter) => self.confirm()?,
            (Purpose::Reading, _) => match keys::action(key, &[Scope::Everywhere]) {
                Some(Action::Move(motion)) => self.move_in(Pane::Page, motion),
                Some(Action::Quit | Action::Back | Action::Help | Action::Info) => self.shell.popup = None,
                _ => {}
            },
            (_, KeyCode::Up) => self.move_in(Pane::Choices, Motion::Up),
            (_, KeyCode::Down) => self.move_in(Pane::Choices, Motion::Down),
            (Purpose::Command | Purpose::Search, KeyCode::Backspace) if typed.is_empty() => self.shell.popup = None,
            (Purpose::Command, KeyCode::Tab) => self.complete(&typed),
            _ => self.shell.edit(|input| _ = input.handle_event(&Event::Key(key))),
        }
        Ok(())
    }

    /// Extends the last word as far as all its completions agree.
    fn complete(&mut self, typed: &str) {
        let words = commands::completions(self, typed);
        let Some(first) = words.first() else { return };
        let is_shared =
            |&end: &usize| first.is_char_boundary(end) && words.iter().all(|word| word.starts_with(&first[..end]));
        let shared = &first[..(0..=first.len()).rfind(is_shared).unwrap_or(0)];
        let is_whole = words.len() == 1 && !shared.ends_with(['=', '(']);
        let space = if is_whole { " " } else { "" };
        let before = &typed[..commands::last_word(typed)];
        self.shell.offer(&format!("{before}{shared}{space}"));
    }

    /// What to show under the command line: the usage of its command, and the words that could come next.
    pub fn command_hint(&self, line: &str) -> String {
        let words = commands::completions(self, line);
        if words.len() > 1 || (words.len() == 1 && line.contains(' ')) {
            return words.join("  ");
        }
        commands::find(line).map_or(String::new(), |verb| format!("{} {}: {}", verb.name, verb.arguments, verb.help))
    }

    pub(super) fn confirm(&mut self) -> Acted {
        // A row that the user has moved to is meant as it stands; else the best match of all is.
        if self.shell.selected(Pane::Choices) == 0
            && let Some(search) = self.shell.open_search()
        {
            search.finish();
        }
        let link = self.selected_row(Pane::Choices).and_then(|row| row.link);
        let Some(Popup { purpose, input, .. }) = self.shell.popup.take() else {
            return Ok(());
        };
        self.shell.messages.clear();
        match (purpose, link) {
            (Purpose::Command, _) => self.execute(input.value()),
            (Purpose::Answer(name), _) => self.tabs.run()?.set_input(&name, input.value().trim()),
            (_, Some(link)) => self.follow(link),
            (Purpose::Search, None) => Err(format!("nothing matches `{}`", input.value()).into()),
            (Purpose::Reading, None) => Ok(()),
        }
    }
}
