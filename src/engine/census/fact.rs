//! What is known of one value without running the model.

use std::fmt;

use crate::{
    graph::operators::{NodeId, ValueId},
    tensor::{DType, Scalar, Tensor, dims},
};

/// The first cause of something not being known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Blocker {
    Input(ValueId),
    Random(NodeId),
    /// An index into the census's free dimensions.
    Unpinned(usize),
    /// The node's shape follows the values that it is given.
    DataShape(NodeId),
    NoShapeRule(NodeId),
    Unregistered(NodeId),
    Guard(NodeId),
    Refused(NodeId),
    /// A weight or constant whose bytes cannot be had.
    Unreadable(ValueId),
}

/// Why a rule, a guard or a kernel has no answer.
#[derive(Clone, Debug)]
pub enum Lack {
    Unknown(Blocker),
    Invalid(String),
}

impl Lack {
    pub fn invalid(why: impl fmt::Display) -> Self {
        Self::Invalid(why.to_string())
    }
}

pub type Inferred<T> = Result<T, Lack>;

pub fn invalid<T>(why: impl Into<String>) -> Inferred<T> {
    Err(Lack::Invalid(why.into()))
}

pub fn require(holds: bool, why: impl FnOnce() -> String) -> Inferred<()> {
    if holds { Ok(()) } else { invalid(why()) }
}

impl From<Blocker> for Lack {
    fn from(blocker: Blocker) -> Self {
        Self::Unknown(blocker)
    }
}

/// A number that is not known.
#[derive(Clone, Copy, Debug)]
pub struct Open {
    /// Shared only by copies of one number. Zero until the pass has given it one.
    pub identity: u32,
    pub cause: Blocker,
    /// Whether it is some tensor's extent, and so not negative.
    pub is_extent: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Number<T> {
    Known(T),
    Open(Open),
}

/// Wider than ONNX's int64, so that a rule's arithmetic cannot overflow before its result is checked.
pub type Dim = Number<i128>;

/// One element of a small tensor, of which others may not be known.
pub type Part = Number<Scalar>;

pub type Shape = Vec<Dim>;

impl<T> Number<T> {
    pub fn open(cause: Blocker) -> Self {
        Self::Open(Open { identity: 0, cause, is_extent: false })
    }

    pub fn known(self) -> Result<T, Blocker> {
        match self {
            Self::Known(number) => Ok(number),
            Self::Open(open) => Err(open.cause),
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self, Self::Open(_))
    }
}

impl Dim {
    pub fn is(self, extent: i128) -> bool {
        self.known() == Ok(extent)
    }

    /// Whether the two are equal in every run.
    pub fn same(self, other: Self) -> bool {
        match (self, other) {
            (Self::Known(a), Self::Known(b)) => a == b,
            (Self::Open(a), Self::Open(b)) => a.identity != 0 && a.identity == b.identity,
            _ => false,
        }
    }

    pub fn map(self, change: impl FnOnce(i128) -> i128) -> Self {
        self.known().map_or_else(Self::open, |extent| Self::Known(change(extent)))
    }

    pub fn with(self, other: Self, combine: impl FnOnce(i128, i128) -> i128) -> Self {
        self.known()
            .map_or_else(Self::open, |first| other.map(|second| combine(first, second)))
    }

    /// Adding 0 keeps an open number's identity.
    pub fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Known(0), kept) | (kept, Self::Known(0)) => kept,
            _ => self.with(other, i128::saturating_add),
        }
    }

    /// Multiplying by 1 keeps an open number's identity, and by 0 makes it known.
    pub fn times(self, other: Self) -> Self {
        match (self, other) {
            (Self::Known(0), _) | (_, Self::Known(0)) => Self::Known(0),
            (Self::Known(1), kept) | (kept, Self::Known(1)) => kept,
            _ => self.with(other, i128::saturating_mul),
        }
    }

    pub fn product(dims: &[Self]) -> Self {
        dims.iter().copied().fold(Self::Known(1), Self::times)
    }

    /// For two extents that must be equal if the node is to run at all.
    pub fn unify(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Known(a), Self::Known(b)) if a != b => None,
            (Self::Open(_), Self::Known(_)) => Some(other),
            _ => Some(self),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Known(extent) => write!(f, "{extent}"),
            Self::Open(_) => f.write_str("?"),
        }
    }
}

pub fn known_shape(extents: &[usize]) -> Shape {
    extents.iter().map(|&extent| Dim::Known(extent as i128)).collect()
}

pub fn complete(shape: &[Dim]) -> Result<Vec<usize>, Blocker> {
    let extent = |dim: &Dim| Ok(usize::try_from(dim.known()?).unwrap_or(usize::MAX));
    shape.iter().map(extent).collect()
}

/// NumPy's rule. An open extent beside a known one above 1 must be that one or 1, so the result is known.
pub fn broadcast(a: &[Dim], b: &[Dim]) -> Inferred<Shape> {
    let rank = a.len().max(b.len());
    let at = |shape: &[Dim], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(Dim::Known(1), |at| shape[at]);
    let join = |axis| match (at(a, axis), at(b, axis)) {
        (one, other) | (other, one) if one.is(1) || one.same(other) => Ok(other),
        (Dim::Known(_), Dim::Known(_)) => invalid(format!("the shapes {} and {} do not broadcast", dims(a), dims(b))),
        (Dim::Open(open), Dim::Open(_)) => Ok(Dim::open(open.cause)),
        (known @ Dim::Known(_), _) | (_, known) => Ok(known),
    };
    (0..rank).map(join).collect()
}

#[derive(Clone)]
pub enum Content {
    Unknown,
    /// An initializer, which is read only if a rule or a kernel asks.
    Stored,
    Value(Tensor),
    Parts(Vec<Part>),
}

/// A later one outranks an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependence {
    Invariant,
    Symbolic,
    Runtime,
}

#[derive(Clone)]
pub struct Fact {
    pub dtype: Option<DType>,
    /// The error says why not even the rank is known.
    pub shape: Result<Shape, Blocker>,
    pub content: Content,
    pub dependence: Dependence,
    /// `None` if the value is known.
    pub blocker: Option<Blocker>,
    /// How many nodes lie between it and its blocker.
    pub distance: usize,
    /// Whether its last bits may differ from ONNX Runtime's.
    pub is_inexact: bool,
}

impl Fact {
    pub fn new(dtype: Option<DType>, shape: Result<Shape, Blocker>) -> Self {
        Self {
            dtype,
            shape,
            content: Content::Unknown,
            dependence: Dependence::Invariant,
            blocker: None,
            distance: 0,
            is_inexact: false,
        }
    }

    pub fn of(tensor: Tensor) -> Self {
        let fact = Self::new(Some(tensor.dtype()), Ok(known_shape(tensor.shape())));
        Self { content: Content::Value(tensor), ..fact }
    }

    /// Of a value that is given at run time.
    pub fn of_input(input: ValueId, dtype: Option<DType>, shape: Result<Shape, Blocker>) -> Self {
        Self {
            dependence: Dependence::Runtime,
            blocker: Some(Blocker::Input(input)),
            ..Self::new(dtype, shape)
        }
    }

    pub fn unreadable(self, value: ValueId) -> Self {
        Self { blocker: Some(Blocker::Unreadable(value)), ..self }
    }

    pub fn value(&self) -> Option<&Tensor> {
        match &self.content {
            Content::Value(tensor) => Some(tensor),
            _ => None,
        }
    }

    pub fn complete_shape(&self) -> Option<Vec<usize>> {
        complete(self.shape.as_ref().ok()?).ok()
    }

    /// `None` for an extent that is not known.
    pub fn extents(&self) -> Option<Vec<Option<usize>>> {
        let shape = self.shape.as_ref().ok()?;
        Some(shape.iter().map(|dim| dim.known().ok().map(|extent| extent as usize)).collect())
    }

    /// `float32[1,?,384]`, with each extent in the words of `extent_text`.
    pub(super) fn text(&self, extent_text: impl Fn(&Dim) -> String) -> String {
        let shape = match &self.shape {
            Ok(shape) => dims(&shape.iter().map(extent_text).collect::<Vec<_>>()),
            Err(_) => "[…]".into(),
        };
        format!("{}{shape}", self.dtype.map_or("?", DType::name))
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text(Dim::to_string))
    }
}
