//! What lies over the tabs and takes their keys: a line to type in, a list to read, or both for a search.

use tui_input::{Input, InputRequest};

use super::Shell;
use crate::app::{
    Pane, Row, Rows,
    search::{Choices, Search},
};

const MAX_PASTED_CHARS: usize = 1 << 16;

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
        match self.purpose {
            Purpose::Search => Pane::Choices,
            _ => Pane::Page,
        }
    }

    pub fn title(&self) -> String {
        let is_searching = self.search.as_ref().is_some_and(|search| !search.is_done());
        format!("{}{}", self.title, if is_searching { " …" } else { "" })
    }

    pub fn rows(&self) -> Rows<'_> {
        match &self.search {
            Some(search) => search.rows(),
            None => Rows::new(self.listing.len(), |index| self.listing[index].clone()),
        }
    }
}

impl Shell {
    fn open_popup(&mut self, purpose: Purpose, title: &str) -> &mut Popup {
        self.forget_cursors(&[Pane::Choices, Pane::Page]);
        self.popup.insert(Popup {
            purpose,
            input: Input::default(),
            title: title.into(),
            listing: Vec::new(),
            search: None,
        })
    }

    /// Opens the command line with this text in it.
    pub fn offer(&mut self, line: &str) {
        self.open_popup(Purpose::Command, "").input = Input::new(line.into());
    }

    pub fn list(&mut self, title: &str, rows: Vec<Row>) {
        self.open_popup(Purpose::Reading, title).listing = rows;
    }

    pub fn ask(&mut self, name: &str, title: &str, rows: Vec<Row>) {
        self.open_popup(Purpose::Answer(name.into()), title).listing = rows;
    }

    pub fn choose(&mut self, title: &str, choices: Choices) {
        self.open_popup(Purpose::Search, title).search = Some(Search::new(choices));
    }

    pub fn open_search(&mut self) -> Option<&mut Search> {
        self.popup.as_mut()?.search.as_mut()
    }

    /// Whether there is work for [`search_further`](Self::search_further), to be done while no event waits.
    pub fn is_searching(&mut self) -> bool {
        self.open_search().is_some_and(|search| !search.is_done())
    }

    pub fn search_further(&mut self) {
        if let Some(search) = self.open_search() {
            search.go_on();
        }
    }

    pub fn paste(&mut self, text: &str) {
        let on_one_line = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
        self.edit(|input| {
            for c in on_one_line.take(MAX_PASTED_CHARS) {
                input.handle(InputRequest::InsertChar(c));
            }
        });
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Input)) {
        let Some(popup) = &mut self.popup else { return };
        change(&mut popup.input);
        if let Some(search) = &mut popup.search {
            search.look_for(popup.input.value());
        }
        self.forget_cursors(&[Pane::Choices]);
    }
}
