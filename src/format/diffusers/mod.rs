//! The files of a Stable Diffusion export folder, other than its graphs.

mod added_tokens;
mod clip;
mod error;
pub mod rules;

pub use clip::ClipTokenizer;
pub use error::ExportError;
use serde_json::Value;

use super::{
    config::{Config, ConfigError, FileError},
    workflow::Folder,
};

pub const INDEX: &str = "model_index.json";
const CLASSES: [(&str, Family); 3] = [
    ("StableDiffusionPipeline", Family::StableDiffusion),
    ("StableDiffusionXLPipeline", Family::Xl),
    ("LatentConsistencyModelPipeline", Family::LatentConsistency),
];

/// The decoder's settings that we do not implement, each with the value at which it changes nothing.
const LATENT_SETTINGS: [(&str, f64); 3] = [("latents_mean", 0.0), ("latents_std", 1.0), ("shift_factor", 0.0)];

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    StableDiffusion,
    Xl,
    LatentConsistency,
}

pub struct Export {
    pub folder: Folder,
    pub family: Family,
    /// Whether an absent negative prompt is zeros, and not the empty text.
    pub has_zero_negative: bool,
    pub scaling_factor: f64,
    /// Pixels along each side of one element of the latent.
    pub downscale: usize,
    /// The latent's default height and width.
    pub sample_size: [usize; 2],
    /// The index's word for it, which diffusers takes over that of the scheduler's own file.
    pub scheduler_class: Option<String>,
    pub scheduler: Config,
}

/// The configuration of one part of the export.
struct Settings {
    file: &'static str,
    config: Config,
}

impl Settings {
    fn read(folder: &Folder, file: &'static str) -> Result<Self, FileError> {
        Ok(Self { file, config: folder.read_config(file)? })
    }

    /// `None` if it is absent or null. `read` gives `None` for a value that cannot be used.
    fn get<T>(&self, key: &'static str, read: fn(&Value) -> Option<T>) -> Result<Option<T>, FileError> {
        let given = self.config.get(key).filter(|value| !value.is_null());
        let unusable =
            |value: &Value| FileError::new(self.file, ConfigError::BadValue { key, value: value.to_string() });
        given.map(|value| read(value).ok_or_else(|| unusable(value))).transpose()
    }
}

fn read_required(folder: &Folder, file: &str) -> Result<Config, FileError> {
    if !folder.has(file) {
        return Err(FileError::new(file, ConfigError::Missing));
    }
    folder.read_config(file)
}

fn family_of(index: &Config) -> Result<Family, ExportError> {
    let class = index.get("_class_name").and_then(Value::as_str).unwrap_or_default();
    let plain_class = class.trim_start_matches("Onnx").trim_start_matches("ORT");
    match CLASSES.into_iter().find(|&(name, _)| name == plain_class) {
        Some((_, family)) => Ok(family),
        None => Err(ExportError::UnknownClass { class: class.into() }),
    }
}

impl Export {
    pub fn read(folder: Folder) -> Result<Self, ExportError> {
        let index = read_required(&folder, INDEX)?;
        let family = family_of(&index)?;
        let decoder = Settings::read(&folder, "vae_decoder/config.json")?;
        let unet = Settings::read(&folder, "unet/config.json")?;
        for (key, neutral) in LATENT_SETTINGS {
            if decoder.config.get(key).is_some_and(|value| !is_neutral(value, neutral)) {
                return Err(ExportError::Unimplemented { file: decoder.file, key });
            }
        }
        let forces_zeros = index.get("force_zeros_for_empty_prompt").is_none_or(|flag| flag == true);
        Ok(Self {
            family,
            has_zero_negative: family == Family::Xl && forces_zeros,
            scaling_factor: decoder.get("scaling_factor", positive)?.unwrap_or(0.18215),
            downscale: decoder.get("block_out_channels", downscale)?.unwrap_or(8),
            sample_size: unet.get("sample_size", sample_size)?.unwrap_or([64; 2]),
            scheduler_class: index.get("scheduler").and_then(|entry| entry[1].as_str()).map(str::to_owned),
            scheduler: read_required(&folder, "scheduler/scheduler_config.json")?,
            folder,
        })
    }
}

fn positive(value: &Value) -> Option<f64> {
    value.as_f64().filter(|&number| number > 0.0)
}

/// Each block after the first doubles the size.
fn downscale(blocks: &Value) -> Option<usize> {
    let doublings = blocks.as_array()?.len().checked_sub(1)?;
    (doublings < 12).then(|| 1 << doublings)
}

fn is_neutral(setting: &Value, neutral: f64) -> bool {
    match setting {
        Value::Null => true,
        Value::Array(channels) => channels.iter().all(|channel| channel.as_f64() == Some(neutral)),
        _ => setting.as_f64() == Some(neutral),
    }
}

/// One side, or a height and a width.
fn sample_size(value: &Value) -> Option<[usize; 2]> {
    let side = |value: &Value| {
        value
            .as_u64()
            .filter(|side| (1..=4096).contains(side))
            .map(|side| side as usize)
    };
    match value.as_array().map(Vec::as_slice) {
        Some([height, width]) => Some([side(height)?, side(width)?]),
        _ => side(value).map(|side| [side; 2]),
    }
}
