//! What a pane shows, in terms that say nothing of colours or sizes. Search, copy and links work on any row.

use std::sync::Arc;

use crate::{
    engine::{
        diagnose::{Diagnosis, trace::SourceId},
        probe::Call,
    },
    format::{onnx::Model, record::Port},
    graph::{
        lineage::Vertex,
        operators::{self, NodeId},
        workflow::{ComponentId, StepId, ValueId},
    },
    tensor::{Tensor, brief},
};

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
    /// One line of a bar chart as wide as the pane, with `below` of its `lines` beneath it. A negative point has no bar.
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

#[derive(Clone)]
pub enum Link {
    Step(StepId),
    /// The pause before the invocation with this index.
    Invocation(usize),
    Finding(usize),
    /// What the finding with this index is about.
    Cause(usize),
    Tensor(Subject),
    /// In the tree of tensors, the index is the tensor's.
    Row(super::Pane, usize),
    Vertex(Vertex),
    /// A node's values, or the error that an edge adds.
    Open(Vertex),
    /// The values of a weight file's tensor, or of a graph's initializer.
    Entry(usize),
    Initializer(Arc<Model>, usize),
    /// A node of the census subject with that index.
    Node(usize, NodeId),
    /// A tensor whose statistics are still to be made, with its name.
    Unmeasured(String, Tensor),
    /// An initializer of the graph on screen, by its value.
    Stored(operators::ValueId),
    /// A value inside the probed invocation, and a tensor in the record.
    Probed(operators::ValueId),
    Recorded(Box<Port>),
    /// Starts or stops watching the value of this name inside a component's graph.
    Watch(ComponentId, String),
    /// The same graph's initializer in the Results tab of its trace, and a tensor of that checkpoint.
    TracedWeight(usize),
    Source(SourceId),
    /// A traced tensor, or with `true` what its source gives.
    Traced(usize, bool),
    /// A question to ask in the background: of what is open, or of this invocation.
    Diagnose(&'static dyn Diagnosis, Option<Box<Call>>),
    /// A `:` command to carry out, and one to offer for editing.
    Command(String),
    Prompt(String),
    /// A title, and a text to read in full.
    Text(String, String),
}

/// A tensor to look at. All but the last follow the run as it moves.
#[derive(Clone, PartialEq)]
pub enum Subject {
    Value(ValueId),
    Output(String),
    Decoded,
    Fixed(String, Tensor),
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

impl Row {
    pub fn of(text: impl Into<String>, tone: Tone) -> Self {
        Self::default().below().then(text, tone)
    }

    pub fn prose(text: impl Into<String>, tone: Tone) -> Self {
        Self { wraps: true, ..Self::of(text, tone) }
    }

    pub fn heading(text: impl Into<String>) -> Self {
        Self { is_heading: true, ..Self::of(text, Tone::Accent) }
    }

    pub fn blank() -> Self {
        Self::heading("")
    }

    /// A label and its value.
    pub fn fact(label: &str, value: impl Into<String>) -> Self {
        Self::prose(format!("{label:<12} "), Tone::Dim).then(value, Tone::Plain)
    }

    /// A bar chart from 0 to the highest point, which is written beside it.
    pub fn plot(points: impl IntoIterator<Item = f64>, lines: u16) -> Self {
        let points: Arc<[f64]> = points.into_iter().collect();
        let highest = points.iter().copied().filter(|point| point.is_finite()).fold(0.0, f64::max);
        let line = |row: Self, below: u16| {
            let label = match below {
                _ if below + 1 == lines => brief(highest),
                0 => "0".into(),
                _ => String::new(),
            };
            row.below().then(format!("{label:>9}"), Tone::Dim).right_piece(Piece::Plot {
                points: points.clone(),
                below,
                lines,
            })
        };
        Self {
            is_heading: true,
            ..(0..lines).rev().fold(Self::default(), line)
        }
    }

    /// Starts another line.
    pub fn below(mut self) -> Self {
        self.lines.push(Line::default());
        self
    }

    pub fn then(mut self, text: impl Into<String>, tone: Tone) -> Self {
        if let Some(line) = self.lines.last_mut() {
            line.left.push(Piece::Text(text.into(), tone));
        }
        self
    }

    pub fn name(mut self, text: impl Into<String>, tone: Tone) -> Self {
        if let Some(line) = self.lines.last_mut() {
            line.left.push(Piece::Name(text.into(), tone));
        }
        self
    }

    /// A row that starts with a name.
    pub fn named(text: impl Into<String>, tone: Tone) -> Self {
        Self::default().below().name(text, tone)
    }

    pub fn right(self, text: impl Into<String>, tone: Tone) -> Self {
        self.right_piece(Piece::Text(text.into(), tone))
    }

    pub fn right_piece(mut self, piece: Piece) -> Self {
        if let Some(line) = self.lines.last_mut() {
            line.right.push(piece);
        }
        self
    }

    pub fn to(self, link: impl Into<Option<Link>>) -> Self {
        Self { link: link.into(), ..self }
    }

    /// The tensor that it leads to.
    pub fn subject(self) -> Option<Subject> {
        if let Link::Tensor(subject) = self.link? {
            Some(subject)
        } else {
            None
        }
    }

    /// The words alone, on one line.
    pub fn text(&self) -> String {
        let words = |pieces: &[Piece]| {
            pieces
                .iter()
                .filter_map(|piece| {
                    if let Piece::Text(text, _) | Piece::Name(text, _) = piece {
                        Some(&**text)
                    } else {
                        None
                    }
                })
                .collect()
        };
        let parts: Vec<String> = self
            .lines
            .iter()
            .flat_map(|line| [words(&line.left), words(&line.right)])
            .collect();
        parts.join(" ").split_whitespace().collect::<Vec<_>>().join(" ")
    }
}
