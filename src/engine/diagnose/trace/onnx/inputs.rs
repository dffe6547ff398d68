//! Opening the two sides: a checkpoint, and the graphs of an export.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    engine::{
        diagnose::trace::{checkpoint::Checkpoint, error::TraceError},
        open::short_name,
    },
    finding::Finding,
    format::{files::paths_in, onnx::is_model_name},
    graph::operators::Operators,
};

/// Where a repository on the Hugging Face Hub keeps its graphs.
const SUBFOLDER: &str = "onnx";

#[derive(Clone)]
pub struct OnnxInputs {
    pub(super) checkpoint: Arc<Checkpoint>,
    pub graphs: Vec<Arc<Operators>>,
}

/// The model itself, or the models in a folder or else in its `onnx` folder.
pub fn graph_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return Vec::from_iter(is_model_name(path).then(|| path.to_owned()));
    }
    let models_in = |folder: &Path| {
        let mut models = paths_in(folder);
        // macOS leaves `._model.onnx` beside a file that it has copied.
        models.retain(|file| is_model_name(file) && !file.is_dir() && !short_name(file).starts_with('.'));
        models
    };
    let models = models_in(path);
    if models.is_empty() {
        models_in(&path.join(SUBFOLDER))
    } else {
        models
    }
}

impl OnnxInputs {
    /// A missing or short file stops the trace, so that its weights are not taken for lacking or unchecked.
    pub fn open(checkpoint: &Path, graphs: Vec<Arc<Operators>>) -> Result<Self, TraceError> {
        let checkpoint = Checkpoint::open(checkpoint)?;
        if let Some(fault) = checkpoint.set.findings().into_iter().find(Finding::is_error) {
            return Err(TraceError::RefusedFile(fault));
        }
        for graph in &graphs {
            if let Some((tensor, cause)) = graph.model.external_faults().into_iter().next() {
                let file = short_name(&graph.model.path);
                return Err(TraceError::UnreadableWeight { tensor: tensor.into(), file, cause: cause.into() });
            }
        }
        Ok(Self { checkpoint: checkpoint.into(), graphs })
    }

    pub fn file_name(&self, graph: usize) -> String {
        short_name(&self.graphs[graph].model.path)
    }
}
