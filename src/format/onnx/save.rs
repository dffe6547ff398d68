//! Saving a model, with its weights inside it or in a file beside it.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use prost::Message;

use super::{
    Model, ValuesError,
    proto::{ModelProto, TensorProto, tensor_proto::DataLocation},
};
use crate::format::{
    files::{Batch, Content, WriteError},
    workflow::Folder,
};

/// In a model with external data, a tensor larger than this is external too.
pub const INLINE_BYTES: usize = 1024;
/// So that ONNX Runtime can map a tensor, and need not copy it.
const ALIGNMENT: usize = 4096;

/// The external data of a new model, gathered without being copied.
pub struct DataFile {
    pub path: PathBuf,
    chunks: Vec<Bytes>,
    len: usize,
}

impl DataFile {
    pub fn beside(model: &Path) -> Self {
        Self {
            path: model.with_added_extension("data"),
            chunks: Vec::new(),
            len: 0,
        }
    }

    pub fn take(&mut self, tensor: &mut TensorProto, bytes: Bytes) {
        let offset = self.len.next_multiple_of(ALIGNMENT);
        tensor.move_to(&self.path.file_name().unwrap_or_default().to_string_lossy(), offset, bytes.len());
        self.chunks
            .push(Bytes::from_static(&[0; ALIGNMENT][..]).slice(..offset - self.len));
        self.len = offset + bytes.len();
        self.chunks.push(bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn stage(&self, batch: &mut Batch) -> Result<(), WriteError> {
        if self.is_empty() {
            return Ok(());
        }
        batch.add(&self.path, Content::Onnx, |out| {
            self.chunks.iter().try_for_each(|chunk| out.write_all(chunk))
        })
    }
}

impl Model {
    /// The tensor with its external data in it. They are mapped, not read.
    pub fn resolved(&self, tensor: &TensorProto) -> Result<TensorProto, ValuesError> {
        let mut resolved = tensor.clone();
        if tensor.external().is_some() {
            resolved.raw_data = Some(self.external_bytes(tensor)?);
            resolved.external_data.clear();
            resolved.set_data_location(DataLocation::Default);
        }
        Ok(resolved)
    }

    /// The whole model in one message, which may be too large to encode.
    pub fn self_contained(&self) -> Result<ModelProto, ValuesError> {
        self.resolve_all(self.to_proto())
    }

    /// Puts the external data into a changed copy. They lie beside this model.
    pub fn resolve_all(&self, mut proto: ModelProto) -> Result<ModelProto, ValuesError> {
        let mut read = Ok(());
        proto.visit_tensors(&mut |tensor| match self.resolved(tensor) {
            Ok(resolved) => *tensor = resolved,
            Err(error) => read = Err(error),
        });
        read.map(|()| proto)
    }

    /// What makes a large tensor of this model's own file a reference to it, so that a changed copy does not copy it.
    ///
    /// It does nothing if that file is a link out of its folder, since external data may not lie there.
    pub fn referrer(&self) -> impl Fn(&mut TensorProto) {
        let folder = Folder::new(&self.path.with_file_name(""));
        let is_in_its_folder = self.path.file_name().is_some_and(|file| folder.resolve(file.as_ref()).is_ok());
        move |tensor| {
            if is_in_its_folder
                && tensor.external().is_none()
                && let Some((file, offset, length)) =
                    self.place_of(tensor).filter(|&(.., length)| length > INLINE_BYTES)
            {
                tensor.move_to(&file, offset as usize, length);
            }
        }
    }
}

impl ModelProto {
    /// Protobuf's limit is 2 GiB.
    pub fn is_too_large(&self) -> bool {
        self.encoded_len() > i32::MAX as usize
    }

    /// It must be [self-contained](Model::self_contained).
    pub fn stage(self, path: &Path, batch: &mut Batch) -> Result<(), WriteError> {
        if self.is_too_large() {
            return self.stage_with_data_file(path, batch);
        }
        batch.add(path, Content::Onnx, |out| out.write_all(&self.encode_to_vec()))
    }

    /// With external data, whatever its size. It must be [self-contained](Model::self_contained).
    pub fn stage_with_data_file(mut self, path: &Path, batch: &mut Batch) -> Result<(), WriteError> {
        let mut data = DataFile::beside(path);
        self.visit_tensors(&mut |tensor| {
            if let Some(raw) = tensor.raw_data.clone().filter(|raw| raw.len() > INLINE_BYTES) {
                data.take(tensor, raw);
            }
        });
        data.stage(batch)?;
        batch.add(path, Content::Onnx, |out| out.write_all(&self.encode_to_vec()))
    }
}
