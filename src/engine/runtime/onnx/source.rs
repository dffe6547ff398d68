//! What ONNX Runtime is given to load: a model's file, or its bytes with the folder of its external data.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use prost::Message;

use crate::format::{
    onnx::{
        Model,
        proto::{ModelProto, TensorProto},
    },
    workflow::Folder,
};

pub enum Source {
    File,
    Memory { bytes: Bytes, data_folder: PathBuf },
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SourceError {
    #[error("its external data `{location}` {why}")]
    Data { location: String, why: String },
    #[error(transparent)]
    Decode(#[from] prost::DecodeError),
}

impl Source {
    pub fn of(model: &Model) -> Result<Self, SourceError> {
        let folder = Folder::new(&model.path.with_file_name(""));
        if folder.is_in_hub_cache()
            && let Some(source) = Self::without_links(model, &folder)?
        {
            return Ok(source);
        }
        Ok(match &model.encoded {
            Some(bytes) => Self::Memory { bytes: bytes.clone(), data_folder: folder.path },
            None => Self::File,
        })
    }

    /// ONNX Runtime refuses external data behind a link that leaves the model's folder, as each link in a Hugging Face
    /// cache does. So we check the links ourselves, and name their targets. `None` if there are no external data.
    fn without_links(model: &Model, folder: &Folder) -> Result<Option<Self>, SourceError> {
        let mut proto = match &model.encoded {
            Some(bytes) => ModelProto::decode(bytes.clone())?,
            None => model.to_proto(),
        };
        let mut targets = HashMap::new();
        visit_locations(&mut proto, |location| _ = targets.insert(location.clone(), PathBuf::new()));
        for (location, target) in &mut targets {
            *target = target_of(folder, location)?;
        }
        let Some(data_folder) = common_folder(targets.values()) else {
            return Ok(None);
        };
        visit_locations(&mut proto, |location| {
            let target = &targets[location];
            let relative = target.strip_prefix(&data_folder).unwrap_or(target);
            *location = relative.to_string_lossy().into_owned();
        });
        Ok(Some(Self::Memory { bytes: proto.encode_to_vec().into(), data_folder }))
    }
}

fn visit_locations(model: &mut ModelProto, mut visit: impl FnMut(&mut String)) {
    model.visit_tensors(&mut |tensor: &mut TensorProto| {
        if tensor.external().is_some() {
            let entries = tensor.external_data.iter_mut().filter(|entry| entry.key() == "location");
            entries.filter_map(|entry| entry.value.as_mut()).for_each(&mut visit);
        }
    });
}

fn target_of(folder: &Folder, location: &str) -> Result<PathBuf, SourceError> {
    let fault = |why: String| SourceError::Data { location: location.into(), why };
    let link = folder.resolve(Path::new(location)).map_err(|why| fault(why.to_string()))?;
    fs::canonicalize(link).map_err(|error| fault(format!("cannot be opened: {error}")))
}

/// The innermost folder that holds all the files.
fn common_folder<'a>(files: impl Iterator<Item = &'a PathBuf> + Clone) -> Option<PathBuf> {
    let mut folders = files.clone().next()?.ancestors().skip(1);
    folders
        .find(|folder| files.clone().all(|file| file.starts_with(folder)))
        .map(Path::to_owned)
}
