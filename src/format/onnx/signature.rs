//! The type that a graph declares for one of its values.

use std::fmt;

use super::proto::{
    TensorShapeProto, TypeProto, ValueInfoProto,
    tensor_shape_proto::{Dimension, dimension},
    type_proto,
};
use crate::tensor::{DType, Tensor, dims};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature {
    pub dtype: Option<DType>,
    pub shape: Option<Vec<GraphDim>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GraphDim {
    Fixed(usize),
    Symbol(String),
    Unknown,
}

impl GraphDim {
    fn of(axis: &Dimension) -> Self {
        match &axis.value {
            // Some exporters write -1 for an extent that varies.
            Some(dimension::Value::DimValue(extent)) => usize::try_from(*extent).map_or(Self::Unknown, Self::Fixed),
            Some(dimension::Value::DimParam(symbol)) if !symbol.is_empty() => Self::Symbol(symbol.clone()),
            _ => Self::Unknown,
        }
    }

    fn to_proto(&self) -> Dimension {
        let value = match self {
            Self::Fixed(extent) => Some(dimension::Value::DimValue(*extent as i64)),
            Self::Symbol(symbol) => Some(dimension::Value::DimParam(symbol.clone())),
            Self::Unknown => None,
        };
        Dimension { value, denotation: None }
    }

    pub fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(extent) = *self {
            Some(extent)
        } else {
            None
        }
    }
}

impl ValueInfoProto {
    /// Does nothing unless it declares a tensor.
    pub fn set_dtype(&mut self, dtype: DType) {
        if let Some(type_proto::Value::TensorType(tensor)) =
            self.r#type.as_mut().and_then(|declared| declared.value.as_mut())
        {
            tensor.elem_type = Some(dtype.onnx_code());
        }
    }

    pub fn signature(&self) -> Signature {
        self.r#type.as_ref().map(TypeProto::signature).unwrap_or_default()
    }
}

impl From<type_proto::Value> for TypeProto {
    fn from(value: type_proto::Value) -> Self {
        Self { value: Some(value), denotation: None }
    }
}

impl TypeProto {
    fn sequence_of(element: Self) -> Self {
        let sequence = type_proto::Sequence { elem_type: Some(element.into()) };
        type_proto::Value::SequenceType(sequence.into()).into()
    }

    pub fn optional_of(content: Self) -> Self {
        let optional = type_proto::Optional { elem_type: Some(content.into()) };
        type_proto::Value::OptionalType(optional.into()).into()
    }

    /// The type of a value, with no shape. `None` where the value does not tell it.
    pub fn of(tensor: &Tensor) -> Option<Self> {
        let dense = |dtype| Signature { dtype: Some(dtype), shape: None }.to_proto();
        match (tensor.dtype(), tensor.item_dtype()) {
            (DType::Sequence, Some(item)) if item.onnx_code() != 0 => Some(Self::sequence_of(dense(item))),
            (DType::Sequence | DType::Map | DType::Absent, _) => None,
            (dtype, _) => Some(dense(dtype)),
        }
    }

    pub fn is_optional(&self) -> bool {
        matches!(self.value, Some(type_proto::Value::OptionalType(_)))
    }

    /// What an optional may hold, and else the type itself.
    pub fn content(&self) -> &Self {
        match &self.value {
            Some(type_proto::Value::OptionalType(optional)) => optional.elem_type.as_deref().unwrap_or(self),
            _ => self,
        }
    }

    /// The type of a sequence's elements.
    pub fn element(&self) -> Option<&Self> {
        let type_proto::Value::SequenceType(sequence) = self.value.as_ref()? else {
            return None;
        };
        sequence.elem_type.as_deref()
    }

    pub fn is_string(&self) -> bool {
        matches!(&self.value, Some(type_proto::Value::TensorType(of)) if of.elem_type() == DType::String.onnx_code())
    }

    /// Whether nothing that the type says is untrue of the value.
    pub fn admits(&self, tensor: &Tensor) -> bool {
        if self.is_optional() {
            return tensor.is_absent() || (!self.content().is_optional() && self.content().admits(tensor));
        }
        match (&self.value, self.element()) {
            (_, Some(element)) => {
                tensor.dtype() == DType::Sequence && tensor.items().iter().all(|item| element.admits(item))
            }
            (Some(type_proto::Value::MapType(_)), _) => tensor.dtype() == DType::Map,
            _ => self.is_string() == (tensor.dtype() == DType::String) && self.signature().admits(tensor),
        }
    }

    /// `float32[batch,4]`, `sequence of string[2]`
    pub fn text(&self) -> String {
        let inner = |inner: &Option<Box<Self>>| inner.as_deref().map_or("?".into(), Self::text);
        match &self.value {
            Some(type_proto::Value::SequenceType(of)) => format!("sequence of {}", inner(&of.elem_type)),
            Some(type_proto::Value::OptionalType(of)) => format!("optional {}", inner(&of.elem_type)),
            Some(type_proto::Value::MapType(of)) => format!("map to {}", inner(&of.value_type)),
            _ if self.is_string() => Signature { dtype: Some(DType::String), ..self.signature() }.to_string(),
            _ => self.signature().to_string(),
        }
    }

    /// Empty unless it is a tensor's type. Only a numeric dtype is given.
    pub fn signature(&self) -> Signature {
        let Some(type_proto::Value::TensorType(tensor)) = &self.value else {
            return Signature::default();
        };
        let shape = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(GraphDim::of).collect());
        Signature {
            dtype: DType::from_onnx_code(tensor.elem_type()),
            shape,
        }
    }
}

impl Signature {
    /// Whether nothing that both sides know differs.
    pub fn allows(&self, dtype: Option<DType>, rank: usize, extent: impl Fn(usize) -> Option<usize>) -> bool {
        let agree = |(axis, dim): (usize, &GraphDim)| dim.fixed().zip(extent(axis)).is_none_or(|(a, b)| a == b);
        self.dtype.zip(dtype).is_none_or(|(a, b)| a == b)
            && self
                .shape
                .as_ref()
                .is_none_or(|shape| shape.len() == rank && shape.iter().enumerate().all(agree))
    }

    pub fn to_proto(&self) -> TypeProto {
        let axes = |shape: &[GraphDim]| TensorShapeProto {
            dim: shape.iter().map(GraphDim::to_proto).collect(),
        };
        let shape = self.shape.as_deref().map(axes);
        let tensor = type_proto::Tensor { elem_type: self.dtype.map(DType::onnx_code), shape };
        type_proto::Value::TensorType(tensor).into()
    }

    pub fn admits(&self, tensor: &Tensor) -> bool {
        self.allows(Some(tensor.dtype()), tensor.rank(), |axis| Some(tensor.shape()[axis]))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shape = self.shape.as_ref().map_or(" of any shape".into(), |shape| dims(shape));
        write!(f, "{}{shape}", self.dtype.map_or("?", DType::name))
    }
}

impl fmt::Display for GraphDim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed(extent) => write!(f, "{extent}"),
            Self::Symbol(symbol) => f.write_str(symbol),
            Self::Unknown => f.write_str("?"),
        }
    }
}

impl super::Model {
    /// `None` if the graph has no such input.
    pub fn input_signature(&self, name: &str) -> Option<Signature> {
        Some(self.graph.input.iter().find(|input| input.name() == name)?.signature())
    }
}
