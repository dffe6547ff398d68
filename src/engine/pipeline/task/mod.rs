//! A folder whose one graph takes a picture, sentences or a sound. What it does is read from its ports.

mod model;
mod picture;
mod sentences;
mod speech;
mod voice;

use std::path::{Path, PathBuf};

use super::{
    Kind, Opening, Request,
    flags::{AUDIO, IMAGE, PHONEMES, PREPROCESSOR_CONFIG, PROMPT, PROMPT_NAME, SEED, VARIANT},
    media::{
        folder::{ModelFolder, voice_config},
        pictures,
    },
    single,
};
use crate::format::text::{CONFIG, GENAI_CONFIG, GraphFiles, TextFolder, onnx_files};

/// What it opens has a kind of its own, with fewer flags.
pub const KIND: Kind = Kind {
    noun: "a model's folder",
    marker: None,
    flags: &[
        &IMAGE,
        &AUDIO,
        &PROMPT,
        &PROMPT_NAME,
        &PHONEMES,
        &PREPROCESSOR_CONFIG,
        &SEED,
        &VARIANT,
    ],
    takes_pins: false,
    recognise,
    open,
    read_metadata: None,
};

/// How the names end of the architectures that generate.
const GENERATIVE: [&str; 3] = ["ForCausalLM", "LMHeadModel", "ForConditionalGeneration"];
/// These have logits for each token, as a language model has.
const TAGGING: [&str; 3] = ["ForMaskedLM", "ForTokenClassification", "ForPreTraining"];

enum Job {
    Generating,
    Seeing,
    Reading,
    Hearing,
    Unknown,
}

fn ends_as(files: &TextFolder, endings: &[&str]) -> bool {
    endings.iter().any(|ending| ModelFolder::architecture(files).ends_with(ending))
}

impl Job {
    fn of(folder: &ModelFolder) -> Self {
        let files = &folder.files;
        let takes_tokens = folder.input("input_ids").is_some();
        let has_logits_by_token = folder
            .output(&["logits"])
            .is_some_and(|port| port.rank().is_none_or(|rank| rank == 3));
        if takes_tokens
            && has_logits_by_token
            && !ends_as(files, &TAGGING)
            && !ends_as(files, &["ForSequenceClassification"])
        {
            Self::Generating
        } else if sentences::takes(folder) {
            Self::Reading
        } else if !takes_tokens && picture::port_of(folder).is_some() && pictures::is_described(files) {
            Self::Seeing
        } else if speech::takes(folder) {
            Self::Hearing
        } else if ends_as(files, &GENERATIVE) {
            Self::Generating
        } else {
            Self::Unknown
        }
    }
}

/// Whatever generates text is left to that kind, and so is a folder that cannot be read, for it to say why.
fn recognise(path: &Path) -> Option<PathBuf> {
    let path = if path.ends_with(CONFIG) {
        &path.with_file_name(".")
    } else {
        path
    };
    if path.is_file() && !voice_config(path).is_empty() {
        return Some(path.into());
    }
    let graphs = path.is_dir().then(|| onnx_files(path))?;
    if voice_among(path, &graphs).is_some() {
        return Some(path.into());
    }
    let has_decoder = graphs
        .iter()
        .any(|file| file.contains("decoder_model") || file.contains("decoder_with_past"));
    if graphs.is_empty() || has_decoder || !path.join(CONFIG).exists() || path.join(GENAI_CONFIG).exists() {
        return None;
    }
    let files = TextFolder::read(path).ok()?;
    // A language model's graph is large, and need not be read for this.
    if ends_as(&files, &GENERATIVE) && !files.folder.has(sentences::MODULES) {
        return None;
    }
    let file = GraphFiles::find(&files, None).map_or_else(|_| graphs[0].clone(), |found| found.decoder);
    let job = Job::of(&ModelFolder::open(files, file).ok()?);
    (!matches!(job, Job::Generating)).then(|| path.into())
}

/// The only voice of Piper's.
fn voice_among(folder: &Path, graphs: &[String]) -> Option<PathBuf> {
    let [only] = graphs else { return None };
    Some(folder.join(only)).filter(|graph| !voice_config(graph).is_empty())
}

fn open(path: &Path, request: &Request) -> Opening {
    if path.is_file() {
        let is_asked_to_speak = request.get(&PHONEMES).or(request.get(&PROMPT)).is_some();
        return if is_asked_to_speak {
            voice::open(path)
        } else {
            single::open_among(path, None)
        };
    }
    let graphs = onnx_files(path);
    if let Some(graph) = voice_among(path, &graphs) {
        return voice::open(&graph);
    }
    let files = TextFolder::read(path)?;
    let as_graphs = |first: &str| {
        let others = graphs.iter().filter(|file| *file != first).map(|file| path.join(file));
        single::open_among(&path.join(first), Some(others.collect()))
    };
    let file = match (GraphFiles::find(&files, request.variant()), request.variant(), graphs.first()) {
        (Err(_), None, Some(first)) => return as_graphs(first),
        (found, ..) => found?.decoder,
    };
    let folder = ModelFolder::open(files, file)?;
    match Job::of(&folder) {
        Job::Seeing => picture::open(folder),
        Job::Reading => sentences::open(folder),
        Job::Hearing => speech::open(folder),
        Job::Generating | Job::Unknown => as_graphs(&folder.graph_file),
    }
}

impl Kind {
    /// One that only [`KIND`] opens.
    pub(super) const fn of_task(noun: &'static str, flags: &'static [&'static super::Flag]) -> Self {
        Self { noun, flags, ..KIND }
    }
}
