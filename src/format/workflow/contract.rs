//! What a document promises about a tensor.

use std::{fmt, sync::Arc};

use super::{Name, field::Field, rules::WORKFLOW_MISSING_FIELD};
use crate::{
    finding::Origin,
    format::yaml::Value,
    tensor::{DType, dims},
};

#[derive(Clone, Debug, Default)]
pub struct Contract {
    /// `None` if `dtype_name` is not one of the format's.
    pub dtype: Option<DType>,
    pub dtype_name: Name,
    pub rank: usize,
    pub shape: Option<Vec<Dim>>,
    pub optional: bool,
    pub layout: Layout,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Dim {
    Fixed(usize),
    Any,
    Symbol(Arc<str>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Layout {
    #[default]
    Shared,
    Aligned {
        axis: usize,
    },
    Expanded {
        axis: usize,
        factor: usize,
    },
    Packed {
        axis: usize,
    },
    SequenceState,
}

impl Layout {
    /// The axis on which the rows of different requests lie.
    pub fn request_axis(&self) -> Option<usize> {
        match *self {
            Self::Aligned { axis } | Self::Expanded { axis, .. } => Some(axis),
            _ => None,
        }
    }

    /// How many rows of this axis one request has.
    pub fn factor_on(&self, axis: usize) -> usize {
        match *self {
            Self::Expanded { axis: expanded, factor } if expanded == axis => factor.max(1),
            _ => 1,
        }
    }
}

impl Contract {
    /// Each word of the shape is a size or a symbol: `1 4 height width`.
    pub fn of(dtype: DType, shape: &str) -> Arc<Self> {
        let dim = |word: &str| word.parse().map_or_else(|_| Dim::Symbol(word.into()), Dim::Fixed);
        let shape: Vec<_> = shape.split_whitespace().map(dim).collect();
        Arc::new(Self {
            dtype: Some(dtype),
            rank: shape.len(),
            shape: Some(shape),
            ..Self::described(dtype.name())
        })
    }

    /// One that is shown as this text, and that every tensor passes.
    pub fn described(text: &str) -> Self {
        Self { dtype_name: text.into(), ..Self::default() }
    }

    pub fn presence_flag(origin: &Origin) -> Self {
        Self {
            origin: origin.clone(),
            ..Arc::unwrap_or_clone(Self::of(DType::Bool, ""))
        }
    }

    pub fn dim(&self, axis: usize) -> &Dim {
        self.shape.as_ref().and_then(|shape| shape.get(axis)).unwrap_or(&Dim::Any)
    }

    pub fn fixed(&self, axis: usize) -> Option<usize> {
        if let Dim::Fixed(extent) = *self.dim(axis) {
            Some(extent)
        } else {
            None
        }
    }

    /// A contract that is itself refused tells nothing, so checks against it pass.
    pub fn is_sound(&self) -> bool {
        self.dtype.is_some() && self.shape.as_ref().is_none_or(|shape| shape.len() == self.rank)
    }

    /// Why the two are not compatible, leaving out the extents of one axis.
    pub fn conflict(&self, other: &Self, skipped: Option<usize>) -> Option<String> {
        if !self.is_sound() || !other.is_sound() {
            return None;
        }
        if self.dtype != other.dtype {
            return Some("the dtypes differ".into());
        }
        if self.rank != other.rank {
            return Some("the ranks differ".into());
        }
        let clashes = |&axis: &usize| self.fixed(axis).zip(other.fixed(axis)).is_some_and(|(a, b)| a != b);
        let mut axes = (0..self.shape.as_ref()?.len()).filter(|&axis| Some(axis) != skipped);
        axes.find(clashes).map(|axis| format!("axis {axis} differs"))
    }

    pub(super) fn read(field: &Field) -> Arc<Self> {
        field.only("dtype rank shape optional batch_layout padding");
        let dtype_name = field.need("dtype").name();
        let shape = field.optional("shape", |shape| shape.list(read_dim));
        let rank = field
            .optional("rank", Field::count)
            .or(shape.as_ref().map(Vec::len))
            .unwrap_or_else(|| {
                field.fault(&WORKFLOW_MISSING_FIELD, "a contract needs `rank` or `shape`".into());
                0
            });
        field.or_empty("padding").list(|padding| {
            padding.only("dimension valid_lengths").need("dimension").scalar();
            padding.need("valid_lengths").name();
        });
        Arc::new(Self {
            dtype: read_dtype(&dtype_name),
            dtype_name,
            rank,
            shape,
            optional: field.optional("optional", Field::flag).unwrap_or(false),
            layout: field.optional("batch_layout", read_layout).unwrap_or_default(),
            origin: field.origin(),
        })
    }
}

fn read_dtype(name: &str) -> Option<DType> {
    match name {
        "fp32" => Some(DType::F32),
        "fp16" => Some(DType::F16),
        "bf16" => Some(DType::BF16),
        "fp8_e4m3fn" | "float8_e4m3" | "fp8_e4m3" => Some(DType::F8E4M3),
        "fp8_e5m2" => Some(DType::F8E5M2),
        _ => DType::from_name(name).filter(|&dtype| dtype != DType::F64),
    }
}

fn read_dim(field: &Field) -> Dim {
    match &field.node.value {
        Value::Text(text) if &**text == "Any" => Dim::Any,
        Value::Text(text) if !text.is_empty() => Dim::Symbol(text.clone()),
        Value::Int(_) => Dim::Fixed(field.count()),
        _ => {
            field.refuse("a list of sizes and symbols");
            Dim::Any
        }
    }
}

fn read_layout(field: &Field) -> Layout {
    let axis = || field.need("axis").count();
    match field.tagged(&[
        ("shared", ""),
        ("request_aligned", "axis"),
        ("request_expanded", "axis factor"),
        ("token_packed", "axis offsets owner levels"),
        ("runtime_sequence_state", ""),
    ]) {
        "request_aligned" => Layout::Aligned { axis: axis() },
        "request_expanded" => Layout::Expanded { axis: axis(), factor: field.need("factor").count() },
        "token_packed" => Layout::Packed { axis: axis() },
        "runtime_sequence_state" => Layout::SequenceState,
        _ => Layout::Shared,
    }
}

/// `float32[batch,4,64,64]`
impl fmt::Display for Contract {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let dtype = self.dtype.map_or(&*self.dtype_name, |dtype| dtype.name());
        match &self.shape {
            Some(shape) => write!(f, "{dtype}{}", dims(shape)),
            None if self.dtype.is_none() && self.rank == 0 => f.write_str(dtype),
            None => write!(f, "{dtype} of rank {}", self.rank),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed(extent) => write!(f, "{extent}"),
            Self::Any => f.write_str("Any"),
            Self::Symbol(symbol) => f.write_str(symbol),
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Shared => f.write_str("shared"),
            Self::Aligned { axis } => write!(f, "request_aligned(axis {axis})"),
            Self::Expanded { axis, factor } => write!(f, "request_expanded(axis {axis}, factor {factor})"),
            Self::Packed { axis } => write!(f, "token_packed(axis {axis})"),
            Self::SequenceState => f.write_str("runtime_sequence_state"),
        }
    }
}
