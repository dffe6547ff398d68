//! A folder with one graph that does the whole of a task.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;

use super::{error::MediaError, pictures::has_channels_last};
use crate::{
    engine::pipeline::graph_file::open_graph,
    finding::{Unchecked, listed},
    format::{
        config::Config,
        onnx::{Model, Signature},
        text::{TextFolder, onnx_files},
        workflow::Folder,
    },
};

pub struct ModelFolder {
    pub files: TextFolder,
    /// Relative to the folder.
    pub graph_file: String,
    pub model: Arc<Model>,
}

pub struct Port {
    pub name: String,
    pub signature: Signature,
}

impl Port {
    pub fn rank(&self) -> Option<usize> {
        self.signature.shape.as_ref().map(Vec::len)
    }

    pub fn takes_pictures(&self) -> bool {
        has_channels_last(&self.signature).is_some()
    }

    pub fn is_cache(&self) -> bool {
        self.name.starts_with("past_key_values")
    }

    pub fn extent(&self, axis: usize) -> Option<usize> {
        self.signature.shape.as_ref()?.get(axis)?.fixed()
    }
}

/// The folder that has the files about this graph. Many publish their graphs in a folder `onnx` below it.
pub fn home_of(graph: &Path) -> PathBuf {
    let absolute = std::path::absolute(graph).unwrap_or_else(|_| graph.into());
    let own = absolute.parent().unwrap_or(Path::new("."));
    match own.parent() {
        Some(above) if own.ends_with("onnx") && !own.join("config.json").exists() => above.into(),
        _ => own.into(),
    }
}

/// Piper's `VOICE.onnx.json`. It is empty for any other graph.
pub fn voice_config(graph: &Path) -> Config {
    let name = format!("{}.json", graph.file_name().unwrap_or_default().to_string_lossy());
    let config = Folder::new(&graph.with_file_name("")).read_config(&name).unwrap_or_default();
    if config.contains_key("phoneme_id_map") {
        config
    } else {
        Config::new()
    }
}

/// The sample rate of what the graph gives, if the files beside it say that this is sound.
pub fn spoken_rate(graph: &Path) -> Option<usize> {
    let of_voice = voice_config(graph).get("audio").and_then(|audio| audio["sample_rate"].as_u64());
    let of_folder = || {
        let config = Folder::new(&home_of(graph)).read_config("config.json").ok()?;
        config.get("sampling_rate").and_then(Value::as_u64)
    };
    Some(of_voice.or_else(of_folder)? as usize)
}

/// The names under which models give sound.
pub fn is_sound_output(name: &str) -> bool {
    ["output", "waveform", "audio", "audio_values"].contains(&name)
}

/// One that has a default is left to it.
pub fn required_inputs(model: &Model) -> Vec<Port> {
    let defaults: HashSet<_> = model.graph.initializer.iter().map(|default| default.name()).collect();
    let required = model.graph.input.iter().filter(|input| !defaults.contains(input.name()));
    required
        .map(|input| Port {
            name: input.name().into(),
            signature: input.signature(),
        })
        .collect()
}

impl ModelFolder {
    pub fn open(files: TextFolder, graph_file: String) -> Result<Self, MediaError> {
        match open_graph(&files.folder, &graph_file) {
            Ok(model) => Ok(Self { files, graph_file, model: model.into() }),
            Err(why) => Err(MediaError::Graph { file: graph_file, why }),
        }
    }

    pub fn inputs(&self) -> Vec<Port> {
        required_inputs(&self.model)
    }

    /// Without a KV cache, for which one call has no use.
    pub fn outputs(&self) -> Vec<Port> {
        let outputs = self
            .model
            .graph
            .output
            .iter()
            .filter(|output| !output.name().starts_with("present"));
        outputs
            .map(|output| Port {
                name: output.name().into(),
                signature: output.signature(),
            })
            .collect()
    }

    pub fn input(&self, name: &str) -> Option<Port> {
        self.inputs().into_iter().find(|port| port.name == name)
    }

    /// The first of these names that it has.
    pub fn output(&self, names: &[&str]) -> Option<Port> {
        names
            .iter()
            .find_map(|name| self.outputs().into_iter().find(|port| port.name == *name))
    }

    /// The folder's other graphs, which are most often variants of this one.
    pub fn unopened_graphs(&self) -> Option<Unchecked> {
        let others: Vec<_> = onnx_files(&self.files.folder.path)
            .into_iter()
            .filter(|file| *file != self.graph_file)
            .collect();
        (!others.is_empty())
            .then(|| Unchecked::new(listed(others), "one graph is opened at a time; choose it with --variant"))
    }

    /// `ResNetForImageClassification`
    pub fn architecture(files: &TextFolder) -> &str {
        files
            .config
            .get("architectures")
            .and_then(|all| all[0].as_str())
            .unwrap_or_default()
    }
}
