//! Fuzzy search, done a slice at a time so that no key waits for a long list.

use std::{borrow::Cow, cmp::Reverse, collections::VecDeque};

use nucleo_matcher::{
    Config, Matcher, Utf32Str,
    pattern::{AtomKind, CaseMatching, Normalization, Pattern},
};

use super::{Link, Row, Rows, Tone};

/// About 2 ms of matching.
const SLICE: usize = 1000;

#[derive(Clone)]
pub struct Choice {
    /// What a search looks through.
    text: String,
    note: Cow<'static, str>,
    link: Link,
}

impl Choice {
    pub fn new(text: &str, note: impl Into<Cow<'static, str>>, link: Link) -> Self {
        Self { text: text.into(), note: note.into(), link }
    }
}

/// Each is made only when it is matched or shown. `None` leaves a gap.
pub struct Choices {
    len: usize,
    make: Box<dyn Fn(usize) -> Option<Choice>>,
}

impl Choices {
    pub fn new(len: usize, make: impl Fn(usize) -> Option<Choice> + 'static) -> Self {
        Self { len, make: Box::new(make) }
    }
}

impl FromIterator<Choice> for Choices {
    fn from_iter<I: IntoIterator<Item = Choice>>(choices: I) -> Self {
        let choices = Vec::from_iter(choices);
        Self::new(choices.len(), move |index| choices.get(index).cloned())
    }
}

pub struct Search {
    choices: Choices,
    typed: String,
    /// The score and the index of each choice that matches, the best first.
    matches: Vec<(Reverse<u32>, u32)>,
    untried: VecDeque<u32>,
}

impl Search {
    pub fn new(choices: Choices) -> Self {
        let mut search = Self {
            untried: (0..choices.len as u32).collect(),
            choices,
            typed: String::new(),
            matches: Vec::new(),
        };
        search.go_on();
        search
    }

    pub fn look_for(&mut self, typed: &str) {
        if typed == self.typed {
            return;
        }
        // A longer text matches nothing new, unless it turns a backslash into an escaped space.
        if typed.starts_with(&self.typed) && !typed.contains('\\') {
            self.matches.iter().rev().for_each(|&(_, index)| self.untried.push_front(index));
        } else {
            self.untried = (0..self.choices.len as u32).collect();
        }
        self.matches.clear();
        self.typed = typed.into();
        self.go_on();
    }

    pub fn is_done(&self) -> bool {
        self.untried.is_empty()
    }

    pub fn go_on(&mut self) {
        self.try_next(SLICE);
    }

    pub fn finish(&mut self) {
        self.try_next(usize::MAX);
    }

    fn try_next(&mut self, most: usize) {
        let pattern = Pattern::new(&self.typed, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
        let mut matcher = Matcher::new(Config::DEFAULT);
        let mut buffer = Vec::new();
        for index in self.untried.drain(..most.min(self.untried.len())) {
            let choice = (self.choices.make)(index as usize);
            let score = choice.and_then(|choice| pattern.score(Utf32Str::new(&choice.text, &mut buffer), &mut matcher));
            self.matches.extend(score.map(|score| (Reverse(score), index)));
        }
        // The stable sort merges into the part that is in order already.
        self.matches.sort();
    }

    pub fn rows(&self) -> Rows<'_> {
        Rows::new(self.matches.len(), |row| {
            let (_, index) = self.matches[row];
            let choice = (self.choices.make)(index as usize);
            choice
                .map_or_else(Row::blank, |choice| Row::plain(choice.text).right(choice.note, Tone::Dim).to(choice.link))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn numbers() -> Search {
        Search::new(
            (0..3 * SLICE)
                .map(|index| Choice::new(&format!("layer.{index}"), "", Link::Finding(index)))
                .collect(),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn typing_ahead_of_the_search_finds_what_a_search_of_the_whole_text_finds(keys in "[123a. <]{1,7}") {
            let mut typed = String::new();
            let mut hurried = numbers();
            let mut whole = numbers();
            for key in keys.chars() {
                if key == '<' { _ = typed.pop() } else { typed.push(key) }
                hurried.look_for(&typed);
            }
            whole.look_for(&typed);
            hurried.finish();
            whole.finish();
            prop_assert_eq!(hurried.matches, whole.matches);
        }
    }
}
