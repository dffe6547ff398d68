//! What a pane shows, in terms that say nothing of colours or sizes. Search, copy and links work on any row.

use std::sync::Arc;

use super::{Link, Subject};
use crate::tensor::brief;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Dim,
    Accent,
    Good,
    Warning,
    Bad,
    Changed,
    /// The faulty part of a source line.
    Marked,
}

#[derive(Clone)]
pub enum Piece {
    Text(String, Tone),
    /// Where room is short it loses its start, since names differ at their ends.
    Name(String, Tone),
    /// Drawn in whatever room is left on its line. NaN marks a point that was not finite.
    Spark(Vec<f64>),
    /// A fraction from 0 to 1.
    Bar(f64),
    /// A stretch of a line as wide as the pane, between two fractions of it.
    Stretch(f64, f64),
    /// Words at fractions of a line as wide as the pane. One that an earlier word leaves no room for has only its mark.
    Marks(Vec<(f64, &'static str)>),
    /// One line of a bar chart as wide as the pane, with `below` of its `lines` beneath it.
    /// A negative point has no bar.
    Plot {
        points: Arc<[f64]>,
        below: u16,
        lines: u16,
    },
}

#[derive(Clone, Default)]
pub struct Line {
    pub left: Vec<Piece>,
    pub right: Vec<Piece>,
}

#[derive(Clone, Default)]
pub struct Row {
    pub lines: Vec<Line>,
    /// Whether a long line goes on below, rather than being cut.
    pub wraps: bool,
    /// The cursor passes over it.
    pub is_heading: bool,
    /// Where `Enter` leads.
    pub link: Option<Link>,
    /// Where the row's value came from.
    pub producer: Option<Link>,
}

/// Rows that are made only when asked for, so that a long list costs what its visible part costs.
pub struct Rows<'a> {
    pub len: usize,
    make: Box<dyn Fn(usize) -> Row + 'a>,
}

impl<'a> Rows<'a> {
    pub fn new(len: usize, make: impl Fn(usize) -> Row + 'a) -> Self {
        Self { len, make: Box::new(make) }
    }

    pub fn get(&self, index: usize) -> Option<Row> {
        (index < self.len).then(|| (self.make)(index))
    }

    pub fn iter(&self) -> impl Iterator<Item = Row> {
        (0..self.len).map(&self.make)
    }
}

impl From<Vec<Row>> for Rows<'_> {
    fn from(rows: Vec<Row>) -> Self {
        Self::new(rows.len(), move |index| rows[index].clone())
    }
}

/// The highest finite point, and at least 0.
pub fn highest(points: &[f64]) -> f64 {
    points.iter().copied().filter(|point| point.is_finite()).fold(0.0, f64::max)
}

/// A ratio of signal to noise, or nothing where there is none.
pub fn decibels_text(decibels: Option<f64>) -> String {
    decibels.map_or(String::new(), |decibels| format!("{decibels:.1} dB"))
}

impl Piece {
    fn text(&self) -> &str {
        match self {
            Self::Text(text, _) | Self::Name(text, _) => text,
            _ => "",
        }
    }
}

impl Row {
    /// One line with nothing on it yet.
    pub fn empty() -> Self {
        Self::default().below()
    }

    pub fn of(text: impl Into<String>, tone: Tone) -> Self {
        Self::empty().then(text, tone)
    }

    pub fn plain(text: impl Into<String>) -> Self {
        Self::of(text, Tone::Plain)
    }

    /// A row that starts with a name.
    pub fn named(text: impl Into<String>, tone: Tone) -> Self {
        Self::empty().name(text, tone)
    }

    pub fn prose(text: impl Into<String>, tone: Tone) -> Self {
        Self { wraps: true, ..Self::of(text, tone) }
    }

    pub fn note(text: impl Into<String>) -> Self {
        Self::prose(text, Tone::Dim)
    }

    pub fn warning(text: impl Into<String>) -> Self {
        Self::prose(text, Tone::Warning)
    }

    pub fn heading(text: impl Into<String>) -> Self {
        Self::of(text, Tone::Accent).unselectable()
    }

    pub fn blank() -> Self {
        Self::heading("")
    }

    /// The rows under a heading, and nothing if there are none.
    pub fn section(title: impl Into<String>, rows: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut section = Vec::from_iter(rows);
        if !section.is_empty() {
            section.insert(0, Self::heading(title));
        }
        section
    }

    /// The start of a fact, whose value is still to come.
    pub fn label(label: &str) -> Self {
        Self::note(format!("{label:<12} "))
    }

    pub fn fact(label: &str, value: impl Into<String>) -> Self {
        Self::label(label).then(value, Tone::Plain)
    }

    /// The fact of what in a tensor is not finite.
    pub fn nonfinite(text: Option<String>) -> Self {
        let tone = if text.is_some() { Tone::Bad } else { Tone::Plain };
        Self::label("non-finite").then(text.unwrap_or("0".into()), tone)
    }

    /// A bar chart from 0 to the highest point, which is written beside it.
    pub fn plot(points: impl IntoIterator<Item = f64>, lines: u16) -> Self {
        let points: Arc<[f64]> = points.into_iter().collect();
        let mut row = Self::default().unselectable();
        for below in (0..lines).rev() {
            let label = match below {
                _ if below + 1 == lines => brief(highest(&points)),
                0 => "0".into(),
                _ => String::new(),
            };
            let bars = Piece::Plot { points: points.clone(), below, lines };
            row = row.below().then(format!("{label:>9}"), Tone::Dim).right_piece(bars);
        }
        row
    }

    /// Starts another line.
    pub fn below(mut self) -> Self {
        self.lines.push(Line::default());
        self
    }

    /// Adds a line about a tensor's values, with what is not finite first.
    pub fn values_below(self, nonfinite: Option<String>, values: String) -> Self {
        let nonfinite = nonfinite.map_or("  ".into(), |text| format!("  {text}  "));
        self.below().then(nonfinite, Tone::Bad).then(values, Tone::Dim)
    }

    pub fn then(self, text: impl Into<String>, tone: Tone) -> Self {
        self.on_last_line(|line| line.left.push(Piece::Text(text.into(), tone)))
    }

    pub fn name(self, text: impl Into<String>, tone: Tone) -> Self {
        self.on_last_line(|line| line.left.push(Piece::Name(text.into(), tone)))
    }

    pub fn right(self, text: impl Into<String>, tone: Tone) -> Self {
        self.right_piece(Piece::Text(text.into(), tone))
    }

    pub fn right_piece(self, piece: Piece) -> Self {
        self.on_last_line(|line| line.right.push(piece))
    }

    pub fn on_last_line(mut self, change: impl FnOnce(&mut Line)) -> Self {
        if let Some(line) = self.lines.last_mut() {
            change(line);
        }
        self
    }

    pub fn unselectable(self) -> Self {
        Self { is_heading: true, ..self }
    }

    pub fn to(self, link: impl Into<Option<Link>>) -> Self {
        Self { link: link.into(), ..self }
    }

    pub fn made_by(self, producer: Option<Link>) -> Self {
        Self { producer, ..self }
    }

    /// The tensor that it leads to.
    pub fn subject(self) -> Option<Subject> {
        let Link::Tensor(subject) = self.link? else { return None };
        Some(subject)
    }

    /// The words alone, on one line.
    pub fn text(&self) -> String {
        let sides = self.lines.iter().flat_map(|line| [&line.left, &line.right]);
        let texts: Vec<String> = sides.map(|pieces| pieces.iter().map(Piece::text).collect()).collect();
        texts.join(" ").split_whitespace().collect::<Vec<_>>().join(" ")
    }
}
