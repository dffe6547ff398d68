//! The values of a tensor in a model, wherever and however they are kept.

use std::path::Path;

use super::{Model, proto::TensorProto};
use crate::{
    format::{
        files,
        workflow::{Folder, PathFault},
    },
    tensor::{DType, Tensor, byte_count, dims},
};

impl TensorProto {
    pub fn dtype(&self) -> Option<DType> {
        DType::from_onnx_code(self.data_type())
    }

    /// `None` if an extent is negative.
    pub fn shape(&self) -> Option<Vec<usize>> {
        self.dims.iter().map(|&extent| usize::try_from(extent).ok()).collect()
    }

    /// `f32[64,32]`
    pub fn type_text(&self) -> String {
        format!("{}{}", self.dtype().map_or("?", DType::short_name), dims(&self.dims))
    }
}

impl Model {
    /// Raw and external data are mapped, not copied.
    pub fn values(&self, tensor: &TensorProto) -> Result<Tensor, String> {
        let dtype = tensor
            .dtype()
            .ok_or_else(|| format!("its type, number {}, is not one that we read", tensor.data_type()))?;
        let shape = tensor.shape().ok_or_else(|| format!("its shape {} is negative", dims(&tensor.dims)))?;
        let data = if let Some(external) = tensor.external() {
            let unreadable = |why: String| format!("its external data `{}` cannot be read: {why}", external.location);
            let path =
                Folder::new(&self.path.with_file_name("")).resolve(Path::new(external.location)).map_err(|fault| {
                    match fault {
                        PathFault::Missing(why) => unreadable(why),
                        PathFault::Escapes(_) => unreadable("it lies outside the model's folder".into()),
                    }
                })?;
            let file = files::map(&path).map_err(|error| unreadable(error.to_string()))?;
            let length = external.length.or(byte_count(dtype, &shape).map(|size| size as u64));
            let end =
                length.and_then(|length| length.checked_add(external.offset)).filter(|&end| end <= file.len() as u64);
            file.slice(
                external.offset as usize..end.ok_or_else(|| unreadable("the file is cut short".into()))? as usize,
            )
        } else if let Some(raw) = tensor.raw_data.as_ref().filter(|raw| !raw.is_empty()) {
            raw.clone()
        } else {
            // Narrow types, f16 among them, are kept as their bits in the low bytes of a wider field.
            let size = dtype.size();
            match dtype {
                DType::F32 => tensor.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
                DType::F64 => tensor.double_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
                DType::I64 => tensor.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
                DType::U32 | DType::U64 => {
                    tensor.uint64_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect()
                }
                _ => tensor.int32_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect(),
            }
        };
        Tensor::new(dtype, shape, data)
    }
}
