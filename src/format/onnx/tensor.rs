//! The values of a tensor in a model, wherever and however they are kept.

use std::{collections::BTreeMap, path::Path};

use bytes::Bytes;

use super::{
    External, GraphDim, Model, ModelError, Signature, ValuesError,
    proto::{
        SparseTensorProto, StringStringEntryProto, TensorProto, ValueInfoProto,
        tensor_proto::{DataLocation, DataType},
    },
};
use crate::{
    format::{
        files,
        workflow::{Folder, PathFault},
    },
    tensor::{DType, Tensor, dims, element_count},
};

impl TensorProto {
    pub fn of(name: &str, tensor: &Tensor) -> Self {
        Self {
            name: Some(name.into()),
            dims: tensor.shape().iter().map(|&extent| extent as i64).collect(),
            data_type: Some(tensor.dtype().onnx_code()),
            raw_data: tensor.dtype().is_numeric().then(|| tensor.bytes().clone()),
            string_data: tensor.strings().iter().map(|text| text.clone().into_bytes().into()).collect(),
            ..Self::default()
        }
    }

    pub fn as_input(&self) -> ValueInfoProto {
        let shape = self.shape().map(|shape| shape.into_iter().map(GraphDim::Fixed).collect());
        let dtype = if self.is_string() {
            Some(DType::String)
        } else {
            self.dtype()
        };
        let signature = Signature { dtype, shape };
        ValueInfoProto {
            name: self.name.clone(),
            r#type: Some(signature.to_proto()),
            ..Default::default()
        }
    }

    /// Says that its bytes lie in another file.
    pub fn move_to(&mut self, location: &str, offset: usize, length: usize) {
        let entries = [
            ("location", location.into()),
            ("offset", offset.to_string()),
            ("length", length.to_string()),
        ];
        self.external_data = entries
            .map(|(key, value)| StringStringEntryProto { key: Some(key.into()), value: Some(value) })
            .into();
        self.raw_data = None;
        self.set_data_location(DataLocation::External);
    }

    pub fn dtype(&self) -> Option<DType> {
        DType::from_onnx_code(self.data_type())
    }

    fn is_string(&self) -> bool {
        self.data_type() == DType::String.onnx_code()
    }

    /// `None` if an extent is negative.
    pub fn shape(&self) -> Option<Vec<usize>> {
        extents(&self.dims)
    }

    /// `float32[64,32]`
    pub fn type_text(&self) -> String {
        self.dtype().map_or_else(|| self.type_name(), |dtype| dtype.to_string()) + &dims(&self.dims)
    }

    pub fn type_name(&self) -> String {
        let other =
            || DataType::try_from(self.data_type()).map_or("?".into(), |kind| kind.as_str_name().to_lowercase());
        self.dtype().map_or_else(other, |dtype| dtype.short_name().into())
    }

    /// The length of its raw form, for the types that we know.
    pub fn byte_len(&self) -> Option<usize> {
        let count = element_count(&self.shape()?)?;
        match DataType::try_from(self.data_type()).ok()? {
            DataType::Int4 | DataType::Uint4 | DataType::Float4e2m1 => Some(count.div_ceil(2)),
            _ => count.checked_mul(self.dtype()?.size()),
        }
    }

    /// How its data disagree with its shape. No data are read.
    pub fn data_fault(&self) -> Option<String> {
        let Some(count) = self.shape().and_then(|shape| element_count(&shape)) else {
            return Some(format!("its shape {} is negative or too large to exist", dims(&self.dims)));
        };
        let listed = [
            self.float_data.len(),
            self.double_data.len(),
            self.int64_data.len(),
            self.uint64_data.len(),
            self.int32_data.len(),
        ];
        let (needed, found, unit) = match (self.external(), self.raw_data.as_ref().filter(|raw| !raw.is_empty())) {
            (Some(external), _) => (self.byte_len()?, external.length.filter(|&length| length > 0)? as usize, "bytes"),
            (None, Some(raw)) => (self.byte_len().or(self.dtype().map(|_| usize::MAX))?, raw.len(), "bytes"),
            (None, None) => (self.dtype().map(|_| count)?, listed.iter().sum(), "elements"),
        };
        (needed != found).then(|| format!("{} takes {needed} {unit}, but its data have {found}", self.type_text()))
    }
}

impl Model {
    /// Mapped, not read.
    pub fn external_bytes(&self, tensor: &TensorProto) -> Result<Bytes, ValuesError> {
        tensor.external_bytes(&self.path)
    }

    /// A whole file of external data, mapped.
    pub fn data_file(&self, location: &str) -> Result<Bytes, ValuesError> {
        map_beside(&self.path, location)
    }

    /// `None` if it is ill-formed, or would take more than `max_bytes`.
    pub fn densified(&self, sparse: &SparseTensorProto, max_bytes: usize) -> Option<Tensor> {
        let values = self.values(sparse.values.as_ref()?).ok()?;
        let indices = self.values(sparse.indices.as_ref()?).ok()?;
        let shape = extents(&sparse.dims)?;
        let size = values.dtype().size();
        if size == 0 {
            return None;
        }
        let numbers = indices.integers()?;
        let mut bytes = vec![0; element_count(&shape)?.checked_mul(size).filter(|&len| len <= max_bytes)?];
        // An element is placed by one flat index, or by one index for each axis.
        let extents = if indices.rank() == 1 {
            vec![bytes.len() / size]
        } else {
            shape.clone()
        };
        if extents.is_empty() || numbers.len() != values.len() * extents.len() {
            return None;
        }
        for (place, element) in numbers.chunks(extents.len()).zip(values.bytes().chunks(size)) {
            let step = |flat: usize, (&index, &extent): (&i64, &usize)| {
                Some(flat * extent + usize::try_from(index).ok().filter(|&index| index < extent)?)
            };
            bytes[place.iter().zip(&extents).try_fold(0, step)? * size..][..size].copy_from_slice(element);
        }
        Tensor::new(values.dtype(), shape, bytes).ok()
    }

    /// For each external file that is absent or short, its last tensor and what is wrong.
    pub fn external_faults(&self) -> Vec<(&str, ValuesError)> {
        let mut external: Vec<_> = self.external_tensors().collect();
        external.sort_by_key(|(place, _)| place.offset);
        let last: BTreeMap<_, _> = external.into_iter().map(|(place, tensor)| (place.location, tensor)).collect();
        last.into_values()
            .filter_map(|tensor| Some((tensor.name(), self.external_bytes(tensor).err()?)))
            .collect()
    }

    /// Raw and external data are mapped, not copied.
    pub fn values(&self, tensor: &TensorProto) -> Result<Tensor, ValuesError> {
        tensor.numbers(&self.path)
    }
}

fn extents(dims: &[i64]) -> Option<Vec<usize>> {
    dims.iter().map(|&extent| usize::try_from(extent).ok()).collect()
}

fn unreadable(location: &str, why: impl ToString) -> ValuesError {
    ValuesError::External { location: location.into(), why: why.to_string() }
}

fn map_beside(model: &Path, location: &str) -> Result<Bytes, ValuesError> {
    match Folder::new(&model.with_file_name("")).resolve(Path::new(location)) {
        Ok(path) => files::map(&path).map_err(|error| unreadable(location, error)),
        Err(PathFault::Missing(why)) => Err(unreadable(location, why)),
        Err(PathFault::Escapes(_)) => Err(unreadable(location, "it lies outside the model's folder")),
    }
}

/// A file of one tensor with its name, as in ONNX's test data.
pub fn read_tensor(path: &Path) -> Result<(String, Tensor), ModelError> {
    let bytes = files::map(path)?;
    let proto = <TensorProto as prost::Message>::decode(bytes).map_err(|_| ModelError::NotATensor)?;
    let tensor = proto.read_beside(path)?;
    Ok((proto.name().into(), tensor))
}

/// Any external data lie beside `path`.
impl TensorProto {
    /// Its numbers or strings.
    pub fn read_beside(&self, path: &Path) -> Result<Tensor, ValuesError> {
        if self.is_string()
            && let Some(shape) = self.shape()
            && element_count(&shape) == Some(self.string_data.len())
        {
            let strings = self.string_data.iter().map(|text| String::from_utf8_lossy(text).into_owned());
            return Ok(Tensor::from_strings(shape, strings.collect()));
        }
        self.numbers(path)
    }

    fn numbers(&self, path: &Path) -> Result<Tensor, ValuesError> {
        let dtype = self.dtype().ok_or(ValuesError::UnknownType(self.data_type()))?;
        let shape = self.shape().ok_or_else(|| ValuesError::NegativeShape(self.dims.clone()))?;
        let data = match &self.raw_data {
            _ if self.external().is_some() => self.external_bytes(path)?,
            Some(raw) if !raw.is_empty() => raw.clone(),
            _ => self.listed_bytes(dtype),
        };
        Ok(Tensor::new(dtype, shape, data)?)
    }

    /// Narrow types, f16 among them, are kept as their bits in the low bytes of a wider field.
    fn listed_bytes(&self, dtype: DType) -> Bytes {
        fn low_bytes<T: Copy, const N: usize>(values: &[T], bytes_of: impl Fn(T) -> [u8; N], size: usize) -> Bytes {
            values
                .iter()
                .flat_map(|&value| bytes_of(value).into_iter().take(size))
                .collect()
        }
        match dtype {
            DType::F32 => low_bytes(&self.float_data, f32::to_le_bytes, 4),
            DType::F64 => low_bytes(&self.double_data, f64::to_le_bytes, 8),
            DType::I64 => low_bytes(&self.int64_data, i64::to_le_bytes, 8),
            DType::U32 | DType::U64 => low_bytes(&self.uint64_data, u64::to_le_bytes, dtype.size()),
            _ => low_bytes(&self.int32_data, i32::to_le_bytes, dtype.size()),
        }
    }

    fn external_bytes(&self, path: &Path) -> Result<Bytes, ValuesError> {
        let External { location, offset, length } = self.external().ok_or(ValuesError::NotExternal)?;
        let file = map_beside(path, location)?;
        let end = match length.filter(|&length| length > 0).or(self.byte_len().map(|size| size as u64)) {
            Some(length) => offset.saturating_add(length),
            None => offset.max(file.len() as u64),
        };
        files::check_length(&file, end).map_err(|short| unreadable(location, format!("it is {short}")))?;
        Ok(file.slice(offset as usize..end as usize))
    }
}
