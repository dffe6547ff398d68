//! Finding places in a JSON text by their path. This is a second pass, made only when there are faults to show.

use std::{
    borrow::Cow,
    collections::{HashMap, hash_map::Entry},
    rc::Rc,
};

use serde_json::value::RawValue;

use crate::finding::Span;

/// Each level is parsed again as it is entered.
const MAX_DEPTH: usize = 8;

pub struct Locator<'a> {
    text: &'a str,
    /// The members of each array and object that has been entered, by where it starts.
    opened: HashMap<usize, Rc<Members<'a>>>,
}

enum Members<'a> {
    Array(Vec<&'a RawValue>),
    Object(HashMap<Cow<'a, str>, &'a RawValue>),
}

impl<'a> Locator<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, opened: HashMap::new() }
    }

    fn span(&self, part: &str) -> Span {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        start..start + part.len()
    }

    fn members(&mut self, value: &'a str) -> Option<Rc<Members<'a>>> {
        let start = self.span(value).start;
        let members = match self.opened.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) if value.starts_with('[') => {
                place.insert(Rc::new(Members::Array(serde_json::from_str(value).ok()?)))
            }
            Entry::Vacant(place) => place.insert(Rc::new(Members::Object(serde_json::from_str(value).ok()?))),
        };
        Some(Rc::clone(members))
    }

    /// The value at a path such as `nodes[3].shape`, or the nearest one above it that is there.
    pub fn find(&mut self, path: &str) -> Span {
        let mut value = self.text.trim();
        for key in path.split(['.', '[', ']']).filter(|key| !key.is_empty()) {
            let member = self.members(value).and_then(|members| match &*members {
                Members::Array(items) => items.get(key.parse::<usize>().ok()?).copied(),
                Members::Object(fields) => fields.get(key).copied(),
            });
            let Some(member) = member else { break };
            value = member.get();
        }
        self.span(value)
    }

    /// The path and span of the innermost value that holds this byte, to a depth that bounds the work.
    pub fn path_at(&mut self, offset: usize) -> (String, Span) {
        let mut path = String::new();
        let mut value = self.text.trim();
        for _ in 0..MAX_DEPTH {
            let members = self.members(value);
            let holds = |member: &RawValue| self.span(member.get()).contains(&offset);
            let found = members.and_then(|members| match &*members {
                Members::Array(items) => items
                    .iter()
                    .position(|item| holds(item))
                    .map(|index| (format!("[{index}]"), items[index])),
                Members::Object(fields) => fields
                    .iter()
                    .find(|(_, field)| holds(field))
                    .map(|(key, field)| (format!(".{key}"), *field)),
            });
            let Some((step, member)) = found else { break };
            path += &step;
            value = member.get();
        }
        (path.trim_start_matches('.').to_owned(), self.span(value))
    }
}
