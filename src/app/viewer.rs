//! The tensor viewer's state: how a tensor is shown, which plane of it, and the cursor in that plane.

use super::{Action, Motion, Subject};
use crate::tensor::{Picture, Scalar, Tensor, ValueRange, coordinates, dims, strides};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Picture,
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
}

#[derive(Clone)]
pub struct Viewer {
    pub subject: Subject,
    pub mode: Mode,
    /// An index on every axis. The tensor may change shape under it, so it is read through [`Viewer::plane`].
    cursor: Vec<usize>,
    /// The axes that run down and across, if they are not the last two.
    axes: Option<Vec<usize>>,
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
    steps: (usize, usize),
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
    /// `None` for a subject that follows the run.
    pub fn of_fixed(subject: &Subject) -> Option<Self> {
        let Subject::Fixed(name, tensor) = subject else {
            return None;
        };
        Some(Self {
            name: name.clone(),
            tensor: tensor.clone(),
            range: None,
        })
    }

    /// `None` if the shape is not a picture's, or its range is not known yet.
    pub fn picture(&self) -> Option<Picture> {
        Picture::new(&self.tensor, self.range.or_else(|| Picture::natural_range(&self.tensor))?)
    }

    pub fn modes(&self) -> &'static [Mode] {
        let all = &[Mode::Picture, Mode::Heat, Mode::Numbers, Mode::Histogram];
        if Picture::new(&self.tensor, ValueRange(0.0, 1.0)).is_some() {
            all
        } else {
            &all[1..]
        }
    }
}

impl Plane {
    pub fn at(&self, row: usize, column: usize) -> Scalar {
        self.tensor.scalar(self.start + row * self.steps.0 + column * self.steps.1)
    }

    /// The cursor's row and column.
    pub fn position(&self) -> (usize, usize) {
        let along = |axis: Option<usize>| axis.map_or(0, |axis| self.cursor[axis]);
        (along(self.down), along(self.across))
    }

    pub fn under_cursor(&self) -> Option<Scalar> {
        (!self.tensor.is_empty()).then(|| self.at(self.position().0, self.position().1))
    }
}

impl Viewer {
    pub fn new(subject: Subject, shown: &Shown) -> Self {
        let is_picture = shown.range.is_some() && shown.modes()[0] == Mode::Picture;
        Self {
            subject,
            mode: if is_picture { Mode::Picture } else { Mode::Numbers },
            cursor: Vec::new(),
            axes: None,
            marked: 0,
        }
    }

    pub fn plane(&self, tensor: &Tensor) -> Plane {
        let (shape, rank, strides) = (tensor.shape(), tensor.rank(), strides(tensor.shape()));
        let cursor: Vec<_> = (0..rank)
            .map(|axis| {
                self.cursor
                    .get(axis)
                    .map_or(0, |&index| index.min(shape[axis].saturating_sub(1)))
            })
            .collect();
        let chosen = self.axes.clone().filter(|axes| axes.iter().all(|&axis| axis < rank));
        let (down, across) = match chosen.unwrap_or_else(|| (rank.saturating_sub(2)..rank).collect())[..] {
            [down, across] => (Some(down), Some(across)),
            [down] => (Some(down), None),
            _ => (None, None),
        };
        let outside: Vec<_> = (0..rank)
            .rev()
            .filter(|&axis| Some(axis) != down && Some(axis) != across && shape[axis] > 1)
            .collect();
        let of = |axis: Option<usize>, table: &[usize]| axis.map_or(1, |axis| table[axis]);
        Plane {
            marked: outside.get(self.marked % outside.len().max(1)).copied(),
            start: outside.iter().map(|&axis| cursor[axis] * strides[axis]).sum(),
            steps: (of(down, &strides), of(across, &strides)),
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
        let (plane, modes) = (self.plane(&shown.tensor), shown.modes());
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
                self.mode = modes[modes
                    .iter()
                    .position(|&mode| mode == self.mode)
                    .map_or(0, |at| (at + 1) % modes.len())];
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
        let (mut cursor, mut axes) = (vec![0; shape.len()], Vec::new());
        for (axis, &extent) in shape.iter().enumerate() {
            match parts.get(axis).copied().unwrap_or(":") {
                ":" => axes.push(axis),
                part => {
                    let index = part
                        .parse::<isize>()
                        .ok()
                        .and_then(|index| if index < 0 { extent } else { 0 }.checked_add_signed(index));
                    cursor[axis] = index.filter(|&index| index < extent).ok_or_else(|| ViewerError::NotAnIndex {
                        text: part.into(),
                        axis,
                        extent,
                    })?;
                }
            }
        }
        if parts.len() > shape.len() || axes.len() > 2 {
            return Err(ViewerError::NotAPlane(shape.to_vec()));
        }
        (self.cursor, self.axes) = (cursor, (!axes.is_empty()).then_some(axes));
        self.show_plane();
        Ok(())
    }

    /// The plane alone where that is what is on screen.
    pub(super) fn as_seen(&self, shown: Shown) -> Shown {
        if self.mode != Mode::Heat && shown.modes()[0] == Mode::Picture {
            return shown;
        }
        let Plane { height, width, start, steps, .. } = self.plane(&shown.tensor);
        Shown {
            tensor: shown
                .tensor
                .strided(vec![height, width], start, &[steps.0 as isize, steps.1 as isize]),
            ..shown
        }
    }

    pub(super) fn copy(&self, Shown { name, tensor, .. }: &Shown) -> String {
        let plane = self.plane(tensor);
        match plane.under_cursor().filter(|_| matches!(self.mode, Mode::Numbers | Mode::Heat)) {
            Some(value) => format!("{name}{} = {value}", dims(&plane.cursor)),
            None => format!("{name} {tensor} {}", tensor.ready_digest().map(ToString::to_string).unwrap_or_default()),
        }
    }
}
