//! One side of a comparison.

use crate::{
    finding::Finding,
    format::record::{Port, Record},
    tensor::{DType, Stats, Tensor},
};

/// A record made with `--no-tensors` gives only a summary.
#[derive(Clone)]
pub enum Side<'a> {
    Tensor(Tensor),
    Summary(&'a Port),
}

impl<'a> Side<'a> {
    pub fn recorded(record: &Record, port: &'a Port) -> Result<Self, Finding> {
        Ok(record.tensor(port)?.map_or(Self::Summary(port), Self::Tensor))
    }

    /// An element of a sequence.
    pub fn item(&self, index: usize) -> Option<Self> {
        match self {
            Self::Tensor(tensor) => tensor.items().get(index).cloned().map(Self::Tensor),
            Self::Summary(port) => port.items.get(index).map(Self::Summary),
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Tensor(tensor) => tensor.shape(),
            Self::Summary(port) => &port.shape,
        }
    }

    pub fn dtype(&self) -> Option<DType> {
        match self {
            Self::Tensor(tensor) => Some(tensor.dtype()),
            Self::Summary(port) => port.dtype(),
        }
    }

    pub fn type_text(&self) -> String {
        match self {
            Self::Tensor(tensor) => tensor.to_string(),
            Self::Summary(port) => port.type_text(),
        }
    }

    pub fn digest(&self) -> String {
        match self {
            Self::Tensor(tensor) => tensor.digest().to_string(),
            Self::Summary(port) => port.sha256.clone(),
        }
    }

    pub fn stats(&self) -> Stats {
        match self {
            Self::Tensor(tensor) => *tensor.stats(),
            Self::Summary(port) => port.stats(),
        }
    }
}
