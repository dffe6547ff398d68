//! What lies over the tabs and takes their keys: a line to type in, a list to read, or both for a search.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use tui_input::{Input, InputRequest, backend::crossterm::EventHandler};

use super::{
    Action, App, Link, Motion, Pane, Row, Rows, Scope, Tab, commands, keys,
    search::{Choice, Choices, Search},
};

pub struct Popup {
    pub purpose: Purpose,
    pub input: Input,
    title: String,
    listing: Vec<Row>,
    search: Option<Search>,
}

#[derive(Clone, PartialEq)]
pub enum Purpose {
    Command,
    Search,
    /// A value for the input of this name.
    Answer(String),
    Reading,
}

impl Popup {
    pub fn pane(&self) -> Pane {
        if self.purpose == Purpose::Search { Pane::Choices } else { Pane::Page }
    }

    pub(super) fn title(&self) -> String {
        let is_searching = self.search.as_ref().is_some_and(|search| !search.is_done());
        format!("{}{}", self.title, if is_searching { " …" } else { "" })
    }

    pub(super) fn rows(&self) -> Rows<'_> {
        self.search
            .as_ref()
            .map_or_else(|| Rows::new(self.listing.len(), |index| self.listing[index].clone()), Search::rows)
    }
}

impl App {
    pub(super) fn ask(&mut self, purpose: Purpose, typed: &str) -> &mut Popup {
        self.cursors.retain(|pane, _| !matches!(pane, Pane::Choices | Pane::Page));
        let (input, title, listing) = (Input::new(typed.into()), String::new(), Vec::new());
        self.popup.insert(Popup { purpose, input, title, listing, search: None })
    }

    pub(super) fn list(&mut self, title: &str, rows: Vec<Row>) {
        self.ask_with(Purpose::Reading, title, rows);
    }

    pub(super) fn ask_with(&mut self, purpose: Purpose, title: &str, rows: Vec<Row>) {
        let popup = self.ask(purpose, "");
        (popup.title, popup.listing) = (title.into(), rows);
    }

    pub(super) fn search(&mut self) {
        let choices = match self.focus().tab() {
            Tab::Run => self.run.as_ref().map(|run| run.searchable()),
            Tab::Lineage => self.lineage.as_ref().map(|tab| tab.searchable()),
            Tab::Weights => self.weights.as_ref().map(|tab| tab.searchable()),
            Tab::Record => self.record.as_ref().map(|tab| tab.searchable()),
            Tab::Trace => self.trace.as_ref().map(|tab| tab.searchable()),
            Tab::Census => self.census.as_ref().map(|tab| tab.searchable()),
            Tab::Findings => Some(
                self.findings
                    .iter()
                    .zip(0..)
                    .map(|(finding, index)| {
                        Choice::new(&format!("{} {:.200}", finding.rule, finding.message), "", Link::Finding(index))
                    })
                    .collect(),
            ),
        };
        if let Some(choices) = choices {
            self.choose("Search".into(), choices);
        }
    }

    pub(super) fn choose(&mut self, title: String, choices: Choices) {
        let popup = self.ask(Purpose::Search, "");
        (popup.title, popup.search) = (title, Some(Search::new(choices)));
    }

    fn open_search(&mut self) -> Option<&mut Search> {
        self.popup.as_mut()?.search.as_mut()
    }

    /// Whether there is work for [`search_further`](Self::search_further), to be done while no event waits.
    pub fn is_searching(&mut self) -> bool {
        self.open_search().is_some_and(|search| !search.is_done())
    }

    pub fn search_further(&mut self) {
        self.open_search().into_iter().for_each(Search::go_on);
    }

    /// What to show under the command line: the usage of its command, and the words that could come next.
    pub fn command_hint(&self, line: &str) -> String {
        match (self.completions(line), commands::find(line)) {
            (words, _) if words.len() > 1 || (words.len() == 1 && line.contains(' ')) => words.join("  "),
            (_, Some(verb)) => format!("{} {}: {}", verb.name, verb.arguments, verb.help),
            (_, None) => String::new(),
        }
    }

    pub(super) fn popup_key(&mut self, key: KeyEvent) {
        let Some(popup) = &self.popup else { return };
        let (purpose, typed) = (popup.purpose.clone(), popup.input.value().to_owned());
        let is_interrupt = key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
        match (&purpose, key.code) {
            (_, KeyCode::Esc) => self.popup = None,
            _ if is_interrupt => self.popup = None,
            (_, KeyCode::Enter) => self.confirm(),
            (Purpose::Reading, _) => match keys::action(key, &[Scope::Everywhere]) {
                Some(Action::Move(motion)) => self.move_in(Pane::Page, motion),
                Some(Action::Quit | Action::Back | Action::Help | Action::Info) => self.popup = None,
                _ => {}
            },
            (_, KeyCode::Up) => self.move_in(Pane::Choices, Motion::Up),
            (_, KeyCode::Down) => self.move_in(Pane::Choices, Motion::Down),
            (Purpose::Command | Purpose::Search, KeyCode::Backspace) if typed.is_empty() => self.popup = None,
            (Purpose::Command, KeyCode::Tab) => {
                let words = self.completions(&typed);
                let Some(first) = words.first() else { return };
                let is_shared = |&end: &usize| {
                    first.is_char_boundary(end) && words.iter().all(|word| word.starts_with(&first[..end]))
                };
                let shared = &first[..(0..=first.len()).rfind(is_shared).unwrap_or(0)];
                let before = &typed[..commands::last_word(&typed)];
                self.ask(
                    purpose,
                    &format!(
                        "{before}{shared}{}",
                        if words.len() == 1 && !shared.ends_with(['=', '(']) { " " } else { "" }
                    ),
                );
            }
            _ => self.edit(|input| _ = input.handle_event(&Event::Key(key))),
        }
    }

    pub(super) fn paste(&mut self, text: &str) {
        let on_one_line = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
        self.edit(|input| on_one_line.take(1 << 16).for_each(|c| _ = input.handle(InputRequest::InsertChar(c))));
    }

    fn edit(&mut self, change: impl FnOnce(&mut Input)) {
        if let Some(popup) = &mut self.popup {
            change(&mut popup.input);
            popup.search.iter_mut().for_each(|search| search.look_for(popup.input.value()));
            self.cursors.remove(&Pane::Choices);
        }
    }

    pub(super) fn confirm(&mut self) {
        // A row that the user has moved to is meant as it stands; else the best match of all is.
        if self.cursor(Pane::Choices).selected == 0 {
            self.open_search().into_iter().for_each(Search::finish);
        }
        let link = self.selected(Pane::Choices).and_then(|row| row.link);
        let Some(Popup { purpose, input, .. }) = self.popup.take() else { return };
        self.message = None;
        let outcome = match (purpose, link) {
            (Purpose::Command, _) => self.execute(input.value()),
            (Purpose::Answer(name), _) => self.set_input(&name, input.value().trim()),
            (_, Some(link)) => self.follow(link),
            (Purpose::Search, None) => Err(format!("nothing matches `{}`", input.value())),
            (Purpose::Reading, None) => Ok(()),
        };
        self.complain(outcome);
    }
}
