//! Opening a graph that lies in a pipeline's folder.

use std::path::Path;

use crate::format::{
    onnx::{Model, ModelError},
    workflow::{Folder, PathFault},
};

/// Each completes a sentence about the file.
#[derive(Debug, thiserror::Error)]
pub enum GraphFileError {
    #[error(transparent)]
    Path(#[from] PathFault),
    #[error("cannot be read: {0}")]
    Unreadable(#[from] ModelError),
}

pub fn open_graph(folder: &Folder, file: &str) -> Result<Model, GraphFileError> {
    Ok(Model::open(&folder.resolve(Path::new(file))?)?)
}
