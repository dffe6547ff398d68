//! One value in a record: its type, its statistics, and where its contents are.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::part_of;
use crate::tensor::{DType, Stats, Tensor, byte_count, dims, element_count};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    /// The workflow's name for what is bound to it.
    pub value: String,
    pub dtype: String,
    pub shape: Vec<usize>,
    /// Ports that have the same hold the same values. It is their digest, or in a journal the tensor's id.
    #[serde(rename = "sha256")]
    pub identity: String,
    /// Over the finite elements. `None` if there is none, and in a journal until the port is measured.
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub mean: Option<f64>,
    pub deviation: Option<f64>,
    pub nans: usize,
    pub infinities: usize,
    /// Where its numbers start in the file, if they were kept.
    pub offset: Option<usize>,
    /// In place of `offset`: where each index of its first axis starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub row_offsets: Vec<usize>,
    /// Set if it is an earlier tensor with more rows. Only those are at `offset`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extends: Option<Base>,
    /// Of a tensor of strings, if they were kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strings: Option<Vec<String>>,
    /// The elements of a sequence, or the keys and the values of a map.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Self>,
    /// Of an empty sequence, which could not be given to a graph without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item_dtype: Option<String>,
    /// In a journal, this stands in place of `offset` and `extends`.
    #[serde(skip)]
    pub(super) stored: Option<TensorId>,
}

/// A place among a journal's tensors.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct TensorId(pub usize);

#[derive(Clone, Serialize, Deserialize)]
pub struct Base {
    pub sha256: String,
    pub axis: usize,
    /// Its extent on that axis.
    pub rows: usize,
}

pub(super) fn dtype_named(name: &str) -> Option<DType> {
    let others = [DType::String, DType::Sequence, DType::Map, DType::Absent];
    DType::from_name(name).or_else(|| others.into_iter().find(|dtype| dtype.name() == name))
}

/// A value that holds no numbers itself. `None` if its parts do not fit its type.
pub(super) fn compound(
    dtype: DType,
    shape: &[usize],
    strings: Option<&[String]>,
    items: Vec<Tensor>,
) -> Option<Tensor> {
    match dtype {
        DType::Absent => Some(Tensor::absent()),
        DType::Sequence => Some(Tensor::sequence(items)),
        DType::Map => <[_; 2]>::try_from(items).ok().map(|[keys, values]| Tensor::map(keys, values)),
        _ => {
            let strings = strings.filter(|strings| element_count(shape) == Some(strings.len()))?;
            Some(Tensor::from_strings(shape.to_vec(), strings.to_vec()))
        }
    }
}

impl Port {
    /// With none of its contents.
    pub(super) fn describing(name: &str, value: &str, tensor: &Tensor) -> Self {
        let stats = tensor.stats();
        let item_dtype = if tensor.items().is_empty() {
            tensor.item_dtype()
        } else {
            None
        };
        let finite = |x: f64| x.is_finite().then_some(x);
        Self {
            name: name.into(),
            value: value.into(),
            dtype: tensor.dtype().name().into(),
            shape: tensor.shape().to_vec(),
            identity: tensor.digest().to_string(),
            min: finite(stats.min),
            max: finite(stats.max),
            mean: finite(stats.mean),
            deviation: finite(stats.deviation),
            nans: stats.nans,
            infinities: stats.infinities,
            item_dtype: item_dtype.map(|dtype| dtype.name().into()),
            ..Self::default()
        }
    }

    /// A value of which only the type is known.
    pub fn unseen(name: &str, dtype: String, shape: Vec<usize>) -> Self {
        Self {
            dtype,
            shape,
            identity: String::new(),
            ..Self::describing(name, name, &Tensor::absent())
        }
    }

    pub fn is_unseen(&self) -> bool {
        self.identity.is_empty()
    }

    pub fn dtype(&self) -> Option<DType> {
        dtype_named(&self.dtype)
    }

    pub fn type_text(&self) -> String {
        match self.dtype() {
            Some(DType::Absent) => self.dtype.clone(),
            dtype => format!("{}{}", dtype.map_or(&*self.dtype, |dtype| dtype.name()), dims(&self.shape)),
        }
    }

    pub fn stats(&self) -> Stats {
        let [min, max, mean, deviation] =
            [self.min, self.max, self.mean, self.deviation].map(|x| x.unwrap_or(f64::NAN));
        Stats {
            min,
            max,
            mean,
            deviation,
            nans: self.nans,
            infinities: self.infinities.min(usize::MAX - self.nans),
            first_nonfinite: None,
        }
    }

    pub fn is_kept(&self) -> bool {
        match self.dtype() {
            _ if self.is_unseen() => false,
            Some(DType::String) => self.strings.is_some(),
            Some(DType::Sequence | DType::Map | DType::Absent) => self.items.iter().all(Self::is_kept),
            _ => self.offset.is_some() || self.stored.is_some() || !self.row_offsets.is_empty(),
        }
    }

    /// Only the new rows of one that extends another. `None` if its contents do not fit its type.
    pub(super) fn read(&self, file: &Bytes) -> Option<Tensor> {
        let items: Vec<_> = self.items.iter().map(|item| item.read(file)).collect::<Option<_>>()?;
        match self.dtype()? {
            DType::Sequence if items.is_empty() => {
                Some(Tensor::empty_sequence(self.item_dtype.as_deref().and_then(dtype_named)))
            }
            dtype if !dtype.is_numeric() => compound(dtype, &self.shape, self.strings.as_deref(), items),
            dtype if !self.row_offsets.is_empty() => {
                let total = byte_count(dtype, &self.shape).filter(|&total| total <= file.len())?;
                let rows = self
                    .row_offsets
                    .iter()
                    .map(|&offset| part_of(file, offset, total / self.row_offsets.len()));
                Tensor::new(dtype, self.shape.clone(), rows.collect::<Option<Vec<_>>>()?.concat()).ok()
            }
            dtype => {
                let mut shape = self.shape.clone();
                if let Some(base) = &self.extends {
                    shape[base.axis] = shape.get(base.axis)?.checked_sub(base.rows)?;
                }
                let bytes = part_of(file, self.offset?, byte_count(dtype, &shape)?)?;
                Tensor::new(dtype, shape, bytes).ok()
            }
        }
    }
}
