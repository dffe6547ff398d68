//! The files of a Stable Diffusion export folder, other than its graphs.

mod added_tokens;
mod clip;
pub mod rules;

use std::path::Path;

pub use clip::ClipTokenizer;
use serde_json::Value;

use super::{
    config::{self, Config},
    workflow::{Folder, PathFault},
};
use crate::finding::{Finding, listed};
use rules::{EXPORT_FILE, EXPORT_PIPELINE, EXPORT_SETTING};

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

fn fault(name: &str, why: impl std::fmt::Display) -> Finding {
    Finding::error(&EXPORT_FILE, format!("`{name}` {why}")).about(name)
}

/// `None` if the file is not there.
fn read_text(folder: &Folder, name: &str) -> Result<Option<String>, Finding> {
    let path = match folder.resolve(Path::new(name)) {
        Ok(path) => path,
        Err(PathFault::Missing(_)) if folder.path.join(name).symlink_metadata().is_err() => return Ok(None),
        Err(why) => return Err(fault(name, why)),
    };
    config::read_text(&path).map(Some).map_err(|why| fault(name, why))
}

fn read_config(folder: &Folder, name: &str) -> Result<Option<Config>, Finding> {
    read_text(folder, name)?
        .map(|text| config::parse(&text).map_err(|why| fault(name, why)))
        .transpose()
}

impl Export {
    pub fn read(folder: Folder) -> Result<Self, Finding> {
        let needed = |name| read_config(&folder, name)?.ok_or_else(|| fault(name, "is missing"));
        let index = needed(INDEX)?;
        let class = index.get("_class_name").and_then(Value::as_str).unwrap_or_default();
        let family = CLASSES
            .iter()
            .find(|(name, _)| *name == class.trim_start_matches("Onnx").trim_start_matches("ORT"));
        let &(_, family) = family.ok_or_else(|| {
            let message = format!(
                "the pipeline class `{class}` is not one that we run; we run {}",
                listed(CLASSES.map(|(name, _)| name))
            );
            Finding::error(&EXPORT_PIPELINE, message)
                .about(class)
                .help("each of its graphs can still be opened as a file".to_owned())
        })?;
        let [decoder, unet] = ["vae_decoder/config.json", "unet/config.json"]
            .map(|name| read_config(&folder, name).map(|config| (name, config.unwrap_or_default())));
        let (decoder, unet) = (decoder?, unet?);
        let is_set =
            |&(key, neutral): &(&str, f64)| decoder.1.get(key).is_some_and(|value| !is_neutral(value, neutral));
        if let Some((key, _)) = LATENT_SETTINGS.into_iter().find(is_set) {
            return Err(Finding::error(
                &EXPORT_SETTING,
                format!("`{}` sets `{key}`, which is not implemented", decoder.0),
            )
            .about(key));
        }
        Ok(Self {
            family,
            has_zero_negative: family == Family::Xl
                && index.get("force_zeros_for_empty_prompt").is_none_or(|flag| flag == true),
            scaling_factor: field(&decoder, "scaling_factor", 0.18215, |value| {
                value.as_f64().filter(|&factor| factor > 0.0)
            })?,
            downscale: field(&decoder, "block_out_channels", 8, |value| {
                Some(1 << value.as_array()?.len().checked_sub(1).filter(|&levels| levels < 12)?)
            })?,
            sample_size: field(&unet, "sample_size", [64; 2], sample_size)?,
            scheduler_class: index.get("scheduler").and_then(|entry| entry[1].as_str()).map(str::to_owned),
            scheduler: needed("scheduler/scheduler_config.json")?,
            folder,
        })
    }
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

fn field<T>(
    (file, config): &(&str, Config),
    key: &str,
    absent: T,
    read: impl Fn(&Value) -> Option<T>,
) -> Result<T, Finding> {
    let given = config.get(key).filter(|value| !value.is_null());
    given.map_or(Ok(absent), |value| {
        read(value).ok_or_else(|| fault(file, format!("has {value} for `{key}`, which cannot be used")))
    })
}
