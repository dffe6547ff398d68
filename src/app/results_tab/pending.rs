//! A job that has not answered yet, with what it has found so far.

use super::Results;
use crate::{
    app::{Piece, Row, Rows, Tone, shell::Shell},
    engine::{
        background::jobs::{Activity, JobError},
        context::{Note, Progress},
    },
};

const NOTES_SHOWN: usize = 500;

pub struct Pending {
    pub activity: Activity,
    pub progress: Progress,
}

fn note_row(note: Note) -> Row {
    match note.result {
        Some(result) => Row::named(note.subject, Tone::Plain).right(result, Tone::Dim),
        None => Row::plain(note.subject),
    }
}

impl Results for Pending {
    fn titles(&self) -> [&'static str; 2] {
        ["So far", "In full"]
    }

    fn summary(&self, shell: &Shell) -> Vec<Row> {
        let (initial, rest) = self.activity.word.split_at(1);
        let row = if shell.jobs.has(self.activity) {
            Row::of(format!("{}{rest}; Esc stops it.", initial.to_uppercase()), Tone::Accent)
                .right_piece(Piece::Bar(self.progress.percent() as f64 / 100.0))
        } else {
            Row::of("It did not come to its end.", Tone::Warning)
        };
        vec![row]
    }

    fn items(&self) -> Rows<'_> {
        let rows: Vec<_> = self.progress.notes(NOTES_SHOWN).into_iter().map(note_row).collect();
        rows.into()
    }

    fn details(&self, item: usize) -> Vec<Row> {
        let note = self.progress.notes(item + 1).pop();
        Vec::from_iter(note.map(|note| Row::prose(note.to_string(), Tone::Plain)))
    }

    fn take_failure(&mut self, error: &JobError) {
        self.progress.note(error.to_string());
    }
}
