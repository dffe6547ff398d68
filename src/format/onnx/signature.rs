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
    pub fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(extent) = *self { Some(extent) } else { None }
    }
}

impl ValueInfoProto {
    pub fn signature(&self) -> Signature {
        let Some(type_proto::Value::TensorType(tensor)) = self.r#type.as_ref().and_then(|of| of.value.as_ref()) else {
            return Signature::default();
        };
        let dim = |dim: &Option<dimension::Value>| match dim {
            // Some exporters write -1 for an extent that varies.
            Some(dimension::Value::DimValue(extent)) => {
                usize::try_from(*extent).map_or(GraphDim::Unknown, GraphDim::Fixed)
            }
            Some(dimension::Value::DimParam(symbol)) if !symbol.is_empty() => GraphDim::Symbol(symbol.clone()),
            _ => GraphDim::Unknown,
        };
        Signature {
            dtype: DType::from_onnx_code(tensor.elem_type()),
            shape: tensor.shape.as_ref().map(|shape| shape.dim.iter().map(|axis| dim(&axis.value)).collect()),
        }
    }
}

impl Signature {
    /// Whether nothing that both sides know differs.
    pub fn allows(&self, dtype: Option<DType>, rank: usize, extent: impl Fn(usize) -> Option<usize>) -> bool {
        let agree = |(axis, dim): (usize, &GraphDim)| dim.fixed().zip(extent(axis)).is_none_or(|(a, b)| a == b);
        self.dtype.zip(dtype).is_none_or(|(a, b)| a == b)
            && self.shape.as_ref().is_none_or(|shape| shape.len() == rank && shape.iter().enumerate().all(agree))
    }

    pub fn to_proto(&self) -> TypeProto {
        let dim = |dim: &GraphDim| {
            let value = match dim {
                GraphDim::Fixed(extent) => Some(dimension::Value::DimValue(*extent as i64)),
                GraphDim::Symbol(symbol) => Some(dimension::Value::DimParam(symbol.clone())),
                GraphDim::Unknown => None,
            };
            Dimension { value, denotation: None }
        };
        let shape = self.shape.as_ref().map(|shape| TensorShapeProto { dim: shape.iter().map(dim).collect() });
        let tensor = type_proto::Tensor { elem_type: self.dtype.map(DType::onnx_code), shape };
        TypeProto { value: Some(type_proto::Value::TensorType(tensor)), denotation: None }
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
