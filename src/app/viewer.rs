//! The tensor viewer's state: how a tensor is shown, which plane of it, and the cursor in that plane.

use super::{Action, Motion, Subject};
use crate::{
    engine::pipeline::Meaning,
    tensor::{Picture, Scalar, Tensor, ValueRange, coordinates, dims, strides},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Picture,
    Wave,
    Text,
    Heat,
    Numbers,
    Histogram,
}

/// A tensor with what is needed to show it.
#[derive(Clone)]
pub struct Shown {
    pub name: String,
    pub tensor: Tensor,
    /// Set if it is declared to be a picture.
    pub range: Option<ValueRange>,
    pub meaning: Option<Meaning>,
}

#[derive(Clone)]
pub struct Viewer {
    pub subject: Subject,
    pub mode: Mode,
    /// An index on every axis. The tensor may change shape under it, so it is read through [`Viewer::plane`].
    cursor: Vec<usize>,
    /// The axes that run down and across. With none chosen, they are the last two.
    axes: Vec<usize>,
    /// Counts the axes outside the plane, from the last.
    marked: usize,
}

/// The part of a tensor that is on screen.
pub struct Plane {
    pub cursor: Vec<usize>,
    pub down: Option<usize>,
    pub across: Option<usize>,
    /// The axis that `[` and `]` move along.
    pub marked: Option<usize>,
    pub height: usize,
    pub width: usize,
    tensor: Tensor,
    start: usize,
    row_stride: usize,
    column_stride: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum ViewerError {
    #[error("this plane is the whole tensor")]
    OnePlane,
    #[error("the statistics are still being computed")]
    NotReady,
    #[error("every element is finite")]
    AllFinite,
    #[error("`{text}` is not an index of axis {axis}, of size {extent}")]
    NotAnIndex { text: String, axis: usize, extent: usize },
    #[error("give an index or `:` for each axis of {}, with at most two `:`", dims(.0))]
    NotAPlane(Vec<usize>),
}

const PAGE: isize = 16;

impl Shown {
    pub fn new(name: &str, tensor: &Tensor, range: Option<ValueRange>) -> Self {
        let tensor = tensor.clone();
        Self { name: name.into(), tensor, range, meaning: None }
    }

    /// `None` for a subject that follows the run.
    pub fn of_fixed(subject: &Subject) -> Option<Self> {
        let Subject::Fixed(name, tensor) = subject else {
            return None;
        };
        Some(Self::new(name, tensor, None))
    }

    /// `None` if the shape is not a picture's, or its range is not known yet.
    pub fn picture(&self) -> Option<Picture> {
        if let Some(Meaning::Picture(ranges)) = self.meaning {
            return Some(Picture::new(&self.tensor, ranges[0])?.with_ranges(ranges));
        }
        let drawn = match &self.meaning {
            Some(Meaning::Latent(channels)) => channels,
            _ => &self.tensor,
        };
        Picture::new(drawn, self.range.or_else(|| Picture::natural_range(&self.tensor))?)
    }

    fn has_picture_shape(&self) -> bool {
        Picture::new(&self.tensor, ValueRange(0.0, 1.0)).is_some()
    }

    pub fn modes(&self) -> &'static [Mode] {
        let all = &[Mode::Picture, Mode::Heat, Mode::Numbers, Mode::Histogram];
        match self.meaning {
            Some(Meaning::Sound(_)) => &[Mode::Wave, Mode::Numbers, Mode::Histogram],
            Some(Meaning::Text(_)) => &[Mode::Text, Mode::Heat, Mode::Numbers, Mode::Histogram],
            Some(Meaning::Latent(_)) => all,
            _ if self.has_picture_shape() => all,
            _ => &all[1..],
        }
    }

    /// The mode that shows it as what it is known to be.
    pub fn own_mode(&self) -> Option<Mode> {
        let first = self.modes()[0];
        (first != Mode::Heat && (self.range.is_some() || self.meaning.is_some())).then_some(first)
    }
}

impl Plane {
    pub fn at(&self, row: usize, column: usize) -> Scalar {
        self.tensor
            .scalar(self.start + row * self.row_stride + column * self.column_stride)
    }

    /// The cursor's row and column.
    pub fn position(&self) -> (usize, usize) {
        let along = |axis: Option<usize>| axis.map_or(0, |axis| self.cursor[axis]);
        (along(self.down), along(self.across))
    }

    pub fn under_cursor(&self) -> Option<Scalar> {
        let (row, column) = self.position();
        (!self.tensor.is_empty()).then(|| self.at(row, column))
    }
}

impl Viewer {
    pub fn new(subject: Subject, shown: &Shown) -> Self {
        Self {
            subject,
            mode: shown.own_mode().unwrap_or(Mode::Numbers),
            cursor: Vec::new(),
            axes: Vec::new(),
            marked: 0,
        }
    }

    pub fn plane(&self, tensor: &Tensor) -> Plane {
        let shape = tensor.shape();
        let rank = shape.len();
        let strides = strides(shape);
        let index_on = |axis: usize| self.cursor.get(axis).map_or(0, |&at| at.min(shape[axis].saturating_sub(1)));
        let cursor: Vec<_> = (0..rank).map(index_on).collect();
        let last_two = Vec::from_iter(rank.saturating_sub(2)..rank);
        let choice_fits = self.axes.last().is_some_and(|&last| last < rank);
        let axes = if choice_fits { &self.axes } else { &last_two };
        let [down, across] = [0, 1].map(|at| axes.get(at).copied());
        let outside: Vec<_> = (0..rank)
            .rev()
            .filter(|axis| !axes.contains(axis) && shape[*axis] > 1)
            .collect();
        let of = |axis: Option<usize>, table: &[usize]| axis.map_or(1, |axis| table[axis]);
        Plane {
            marked: outside.get(self.marked % outside.len().max(1)).copied(),
            start: outside.iter().map(|&axis| cursor[axis] * strides[axis]).sum(),
            row_stride: of(down, &strides),
            column_stride: of(across, &strides),
            height: if tensor.is_empty() { 0 } else { of(down, shape) },
            width: if tensor.is_empty() { 0 } else { of(across, shape) },
            tensor: tensor.clone(),
            cursor,
            down,
            across,
        }
    }

    /// `None` if the action is not the viewer's.
    pub(super) fn act(&mut self, action: Action, shown: &Shown) -> Option<Result<(), ViewerError>> {
        let plane = self.plane(&shown.tensor);
        let (axis, by) = match action {
            Action::Move(Motion::Up) => (plane.down, -1),
            Action::Move(Motion::Down) => (plane.down, 1),
            Action::Move(Motion::Left) => (plane.across, -1),
            Action::Move(Motion::Right) => (plane.across, 1),
            Action::Move(Motion::PageUp) => (plane.down, -PAGE),
            Action::Move(Motion::PageDown) => (plane.down, PAGE),
            Action::Move(Motion::First) => (plane.down, isize::MIN),
            Action::Move(Motion::Last) => (plane.down, isize::MAX),
            Action::Slide(_) | Action::NextAxis if plane.marked.is_none() => {
                return Some(Err(ViewerError::OnePlane));
            }
            Action::Slide(by) => (plane.marked, by),
            Action::NextAxis => {
                self.marked += 1;
                (None, 0)
            }
            Action::NextMode => {
                let mut later = shown.modes().iter().skip_while(|&&mode| mode != self.mode).skip(1);
                self.mode = *later.next().unwrap_or(&shown.modes()[0]);
                (None, 0)
            }
            Action::FirstNonfinite => return Some(self.find_nonfinite(&shown.tensor)),
            _ => return None,
        };
        self.cursor = plane.cursor;
        if let Some(axis) = axis {
            self.cursor[axis] = self.cursor[axis].saturating_add_signed(by);
        }
        if matches!(action, Action::Slide(_) | Action::NextAxis) {
            self.show_plane();
        }
        Some(Ok(()))
    }

    fn show_plane(&mut self) {
        if self.mode != Mode::Numbers {
            self.mode = Mode::Heat;
        }
    }

    fn find_nonfinite(&mut self, tensor: &Tensor) -> Result<(), ViewerError> {
        let stats = tensor.ready_stats().ok_or(ViewerError::NotReady)?;
        self.cursor = coordinates(stats.first_nonfinite.ok_or(ViewerError::AllFinite)?, tensor.shape());
        self.mode = Mode::Numbers;
        Ok(())
    }

    /// Takes an index or `:` for each axis; axes left out at the end count as `:`.
    pub(super) fn slice(&mut self, text: &str, shape: &[usize]) -> Result<(), ViewerError> {
        let parts: Vec<_> = text.trim_matches(['[', ']']).split(',').map(str::trim).collect();
        let mut cursor = vec![0; shape.len()];
        let mut axes = Vec::new();
        for (axis, &extent) in shape.iter().enumerate() {
            match parts.get(axis).copied().unwrap_or(":") {
                ":" => axes.push(axis),
                part => {
                    let fault = || ViewerError::NotAnIndex { text: part.into(), axis, extent };
                    cursor[axis] = parse_index(part, extent).ok_or_else(fault)?;
                }
            }
        }
        if parts.len() > shape.len() || axes.len() > 2 {
            return Err(ViewerError::NotAPlane(shape.to_vec()));
        }
        self.cursor = cursor;
        self.axes = axes;
        self.show_plane();
        Ok(())
    }

    /// The plane alone where that is what is on screen.
    pub(super) fn as_seen(&self, shown: Shown) -> Shown {
        if self.mode != Mode::Heat && shown.has_picture_shape() {
            return shown;
        }
        let plane = self.plane(&shown.tensor);
        let strides = [plane.row_stride as isize, plane.column_stride as isize];
        let tensor = shown.tensor.strided(vec![plane.height, plane.width], plane.start, &strides);
        Shown { tensor, ..shown }
    }

    pub(super) fn copy(&self, Shown { name, tensor, .. }: &Shown) -> String {
        let plane = self.plane(tensor);
        match (self.mode, plane.under_cursor()) {
            (Mode::Numbers | Mode::Heat, Some(value)) => format!("{name}{} = {value}", dims(&plane.cursor)),
            _ => format!("{name} {tensor} {}", tensor.ready_digest().map(ToString::to_string).unwrap_or_default()),
        }
    }
}

/// A negative index counts from the end.
fn parse_index(text: &str, extent: usize) -> Option<usize> {
    let index: isize = text.parse().ok()?;
    let origin = if index < 0 { extent } else { 0 };
    origin.checked_add_signed(index).filter(|&index| index < extent)
}
