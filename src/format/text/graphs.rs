//! Which files of a folder are the model's graphs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use serde_json::Value;

use super::{CONFIG, FolderError, GENAI_CONFIG, TextFolder};
use crate::format::files::has_extension;

/// A stem that starts another comes after it.
const STEMS: [&str; 5] = [
    "decoder_model_merged",
    "decoder_with_past_model",
    "decoder_model",
    "encoder_model",
    "model",
];
/// The name of the variant whose files have no suffix.
const DEFAULT: &str = "default";

/// Relative to the folder.
#[derive(Clone)]
pub struct GraphFiles {
    pub encoder: Option<String>,
    pub decoder: String,
    /// In a split export: the decoder for the first token, which takes no cache.
    pub first_decoder: Option<String>,
}

/// Relative to the folder, in the order of their names, and those under `onnx` last.
pub fn onnx_files(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for prefix in ["", "onnx/"] {
        let entries = fs::read_dir(folder.join(prefix)).into_iter().flatten().flatten();
        let models = entries.filter(|entry| has_extension(&entry.path(), "onnx"));
        files.extend(models.map(|entry| format!("{prefix}{}", entry.file_name().to_string_lossy())));
    }
    files.sort_by_key(|file| (file.contains('/'), file.clone()));
    files
}

pub fn is_text_folder(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).symlink_metadata().is_ok();
    has(GENAI_CONFIG) || (has(CONFIG) && !onnx_files(folder).is_empty())
}

/// `onnx/model_q4.onnx` has the stem `model` and the variant `q4`. An unknown stem is taken for a variant of `model`.
fn stem_and_variant(file: &str) -> (&'static str, String) {
    let name = Path::new(file).file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let known = STEMS
        .iter()
        .find_map(|&stem| Some((stem, name.strip_prefix(stem)?.trim_start_matches(['_', '-', '.']))));
    match known {
        Some((stem, "")) => (stem, DEFAULT.into()),
        Some((stem, variant)) => (stem, variant.into()),
        None => ("model", name),
    }
}

impl GraphFiles {
    pub fn find(text: &TextFolder, variant: Option<&str>) -> Result<Self, FolderError> {
        let stages = text
            .genai_table(&["model", "decoder"])
            .and_then(|decoder| decoder.get("pipeline"));
        if stages.and_then(Value::as_array).is_some_and(|stages| !stages.is_empty()) {
            return Err(FolderError::DecoderInStages);
        }
        let named = |part: &str| Some(text.genai_table(&["model", part])?.get("filename")?.as_str()?.to_owned());
        match (variant, named("decoder")) {
            (None, Some(decoder)) => Ok(Self {
                encoder: named("encoder"),
                decoder,
                first_decoder: None,
            }),
            _ => Self::by_file_name(&text.folder.path, variant),
        }
    }

    fn by_file_name(folder: &Path, variant: Option<&str>) -> Result<Self, FolderError> {
        let mut files = BTreeMap::new();
        for file in onnx_files(folder) {
            files.entry(stem_and_variant(&file)).or_insert(file);
        }
        let decoders = files.keys().filter(|(stem, _)| *stem != "encoder_model");
        let variants = Vec::from_iter(decoders.map(|(_, variant)| variant.clone()).collect::<BTreeSet<_>>());
        let chosen = match (variant, &variants[..]) {
            (Some(asked), _) => asked.to_lowercase(),
            (None, [only]) => only.clone(),
            (None, _) => DEFAULT.into(),
        };
        let file = |stem: &'static str| files.get(&(stem, chosen.clone())).cloned();
        let encoder = file("encoder_model").or_else(|| files.get(&("encoder_model", DEFAULT.into())).cloned());
        if let Some(decoder) = file("decoder_model_merged").or(file("model")) {
            return Ok(Self { encoder, decoder, first_decoder: None });
        }
        match (file("decoder_model"), file("decoder_with_past_model")) {
            (first_decoder, Some(decoder)) => Ok(Self { encoder, decoder, first_decoder }),
            (Some(decoder), None) => Ok(Self { encoder, decoder, first_decoder: None }),
            (None, None) => Err(FolderError::NoSuchVariant { chosen, variants }),
        }
    }
}
