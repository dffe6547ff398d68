//! The files of a diffusers export folder, other than its graphs.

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
use crate::finding::Finding;

pub const INDEX: &str = "model_index.json";
/// A class that starts from a picture has the same name, with one of `FROM_PICTURE` before `Pipeline`.
const CLASSES: [(&str, Family); 5] = [
    ("StableDiffusionPipeline", Family::StableDiffusion),
    ("StableDiffusionXLPipeline", Family::Xl),
    ("LatentConsistencyModelPipeline", Family::LatentConsistency),
    ("StableDiffusion3Pipeline", Family::Sd3),
    ("FluxPipeline", Family::Flux),
];
const DECODER_CONFIG: &str = "vae_decoder/config.json";
const FROM_PICTURE: [&str; 2] = ["Img2Img", "Inpaint"];

/// The decoder's settings that we do not implement, each with the value at which it changes nothing.
const LATENT_SETTINGS: [(&str, f64); 2] = [("latents_mean", 0.0), ("latents_std", 1.0)];
/// Only the pipelines of flow matching apply it.
const SHIFT: (&str, f64) = ("shift_factor", 0.0);

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    StableDiffusion,
    Xl,
    LatentConsistency,
    /// SD 3 and 3.5.
    Sd3,
    Flux,
}

pub struct Export {
    pub folder: Folder,
    pub family: Family,
    /// Whether an absent negative prompt is zeros, and not the empty text.
    pub has_zero_negative: bool,
    /// Whether SD 3's third text encoder is there. It is the largest part, and may be left out.
    pub has_third_encoder: bool,
    pub latent: LatentSpace,
    /// The latent's default height and width.
    pub sample_size: [usize; 2],
    /// A transformer reads the latent in squares of this side.
    pub patch_size: usize,
    /// The most patches along a side for which SD 3 has positions.
    pub max_patches: Option<usize>,
    /// The width of the text's states, where the configuration gives it.
    pub text_width: Option<usize>,
    /// The index's word for it, which diffusers takes over that of the scheduler's own file.
    pub scheduler_class: Option<String>,
    pub scheduler: Config,
}

/// How the VAE's latents stand to the denoiser's, and to pixels.
#[derive(Clone, Copy)]
pub struct LatentSpace {
    pub channels: usize,
    /// Pixels along each side of one element of the latent.
    pub downscale: usize,
    /// The denoiser's latent is the VAE's less the shift, times the scaling factor.
    pub scaling_factor: f64,
    pub shift_factor: f64,
}

impl Family {
    pub fn is_flow_matching(self) -> bool {
        matches!(self, Self::Sd3 | Self::Flux)
    }

    /// The component that the loop calls.
    pub fn denoiser(self) -> &'static str {
        if self.is_flow_matching() { "transformer" } else { "unet" }
    }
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
    let unprefixed = class.trim_start_matches("Onnx").trim_start_matches("ORT");
    let plain_class = FROM_PICTURE
        .iter()
        .fold(unprefixed.to_owned(), |name, word| name.replace(word, ""));
    match CLASSES.into_iter().find(|&(name, _)| name == plain_class) {
        Some((_, family)) => Ok(family),
        None => Err(ExportError::UnknownClass { class: class.into() }),
    }
}

impl Export {
    pub fn read(folder: Folder) -> Result<Self, ExportError> {
        let index = read_required(&folder, INDEX)?;
        let family = family_of(&index)?;
        let denoiser_file = if family.is_flow_matching() {
            "transformer/config.json"
        } else {
            "unet/config.json"
        };
        let denoiser = Settings::read(&folder, denoiser_file)?;
        if index.get("requires_aesthetics_score").is_some_and(|flag| flag == true) {
            return Err(ExportError::Unimplemented { file: INDEX, key: "requires_aesthetics_score" });
        }
        let forces_zeros = index.get("force_zeros_for_empty_prompt").is_none_or(|flag| flag == true);
        let class_of = |part: &str| index.get(part).and_then(|entry| entry[1].as_str());
        let (usual_side, patch_size) = match family {
            Family::Sd3 => (128, denoiser.get("patch_size", count)?.unwrap_or(2)),
            // Its configuration says 1, since the pipeline makes the patches.
            Family::Flux => (128, 2),
            _ => (64, 1),
        };
        Ok(Self {
            family,
            has_zero_negative: family == Family::Xl && forces_zeros,
            has_third_encoder: family == Family::Sd3 && class_of("text_encoder_3").is_some(),
            latent: LatentSpace::read(&folder, family)?,
            sample_size: denoiser.get("sample_size", sample_size)?.unwrap_or([usual_side; 2]),
            patch_size,
            max_patches: denoiser.get("pos_embed_max_size", count)?,
            text_width: denoiser.get("joint_attention_dim", count)?,
            scheduler_class: class_of("scheduler").map(str::to_owned),
            scheduler: read_required(&folder, "scheduler/scheduler_config.json")?,
            folder,
        })
    }

    /// The two halves of the VAE have copies of one configuration, and we go by the decoder's.
    pub fn vae_conflicts(&self) -> Result<Vec<Finding>, ExportError> {
        let [encoder, decoder] = ["vae_encoder/config.json", DECODER_CONFIG].map(|file| self.folder.read_config(file));
        let (encoder, decoder) = (encoder?, decoder?);
        let conflict = |key: &str| {
            let (of_encoder, of_decoder) = encoder.get(key).zip(decoder.get(key))?;
            let message = format!("the VAE's `{key}` is {of_encoder} for its encoder and {of_decoder} for its decoder");
            let finding = Finding::warning(&rules::EXPORT_SETTING, message).about(key);
            let differs = of_encoder.as_f64().unwrap_or(0.0) != of_decoder.as_f64().unwrap_or(0.0);
            differs.then(|| finding.help("one is wrong, and we use the decoder's for both".to_owned()))
        };
        Ok(["scaling_factor", SHIFT.0].into_iter().filter_map(conflict).collect())
    }
}

impl LatentSpace {
    fn read(folder: &Folder, family: Family) -> Result<Self, ExportError> {
        let file = DECODER_CONFIG;
        let is_flow = family.is_flow_matching();
        // The usual values are those of Stable Diffusion. Each later family has its own.
        let decoder = match is_flow {
            true => Settings { file, config: read_required(folder, file)? },
            false => Settings::read(folder, file)?,
        };
        for (key, neutral) in LATENT_SETTINGS.into_iter().chain((!is_flow).then_some(SHIFT)) {
            if decoder.config.get(key).is_some_and(|value| !is_neutral(value, neutral)) {
                return Err(ExportError::Unimplemented { file, key });
            }
        }
        let shift_factor = if is_flow {
            decoder.get(SHIFT.0, Value::as_f64)?
        } else {
            None
        };
        Ok(Self {
            channels: decoder.get("latent_channels", count)?.unwrap_or(4),
            downscale: decoder.get("block_out_channels", downscale)?.unwrap_or(8),
            scaling_factor: decoder.get("scaling_factor", positive)?.unwrap_or(0.18215),
            shift_factor: shift_factor.unwrap_or(0.0),
        })
    }
}

fn positive(value: &Value) -> Option<f64> {
    value.as_f64().filter(|&number| number > 0.0)
}

fn count(value: &Value) -> Option<usize> {
    value
        .as_u64()
        .filter(|count| (1..=1 << 16).contains(count))
        .map(|count| count as usize)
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
