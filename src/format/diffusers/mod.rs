//! The files of a Stable Diffusion export folder, other than its graphs.

mod clip;

use std::path::Path;

pub use clip::ClipTokenizer;
use serde_json::{Map, Value};

use super::{
    files,
    workflow::{Folder, PathFault},
    yaml,
};
use crate::finding::{Finding, listed};

pub const INDEX: &str = "model_index.json";
/// Vocabularies and configurations are read whole.
const MAX_BYTES: usize = 64 << 20;
const CLASSES: [(&str, Family); 3] = [
    ("StableDiffusionPipeline", Family::StableDiffusion),
    ("StableDiffusionXLPipeline", Family::Xl),
    ("LatentConsistencyModelPipeline", Family::LatentConsistency),
];

pub type Config = Map<String, Value>;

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
    /// The latent's default side.
    pub sample_size: usize,
    pub scheduler: Config,
}

fn fault(name: &str, why: impl std::fmt::Display) -> Finding {
    Finding::error("export/file", format!("`{name}` {why}")).about(name)
}

/// `None` if the file is not there.
fn read_text(folder: &Folder, name: &str) -> Result<Option<String>, Finding> {
    let path = match folder.resolve(Path::new(name)) {
        Ok(path) => path,
        Err(PathFault::Missing(_)) if folder.path.join(name).symlink_metadata().is_err() => return Ok(None),
        Err(why) => return Err(fault(name, why)),
    };
    let bytes = files::read(&path, MAX_BYTES).map_err(|error| fault(name, format!("cannot be read: {error}")))?;
    match (files::impostor(&bytes), str::from_utf8(&bytes)) {
        (Some(impostor), _) => Err(fault(name, format!("is {impostor}"))),
        (None, Ok(text)) => Ok(Some(text.trim_start_matches('\u{feff}').into())),
        (None, Err(_)) => Err(fault(name, "is not UTF-8 text; save it as UTF-8")),
    }
}

/// Read as YAML, of which JSON is a part, because Python writes `-Infinity`. That becomes text.
fn read_config(folder: &Folder, name: &str) -> Result<Option<Config>, Finding> {
    let Some(text) = read_text(folder, name)? else { return Ok(None) };
    match yaml::parse(text.as_bytes()).map(|tree| to_json(&tree)) {
        Ok(Value::Object(config)) => Ok(Some(config)),
        Ok(_) => Err(fault(name, "is not a JSON object")),
        Err(yaml::SyntaxError(span, why)) => {
            let line = 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
            Err(fault(name, format!("is not JSON, at line {line}: {why}")))
        }
    }
}

fn to_json(node: &yaml::Node) -> Value {
    match &node.value {
        yaml::Value::Null => Value::Null,
        yaml::Value::Bool(flag) => (*flag).into(),
        yaml::Value::Int(n) => i64::try_from(*n).map_or(Value::from(*n as f64), Value::from),
        yaml::Value::Float(x) => (*x).into(),
        yaml::Value::Text(text) => (**text).into(),
        yaml::Value::List(items) => items.iter().map(to_json).collect(),
        yaml::Value::Map(_) => node.entries().map(|entry| (entry.key.to_string(), to_json(&entry.node))).collect(),
    }
}

impl Export {
    pub fn read(folder: Folder) -> Result<Self, Finding> {
        let needed = |name| read_config(&folder, name)?.ok_or_else(|| fault(name, "is missing"));
        let index = needed(INDEX)?;
        let class = index.get("_class_name").and_then(Value::as_str).unwrap_or_default();
        let family =
            CLASSES.iter().find(|(name, _)| *name == class.trim_start_matches("Onnx").trim_start_matches("ORT"));
        let &(_, family) = family.ok_or_else(|| {
            let message = format!(
                "the pipeline class `{class}` is not one that we run; we run {}",
                listed(CLASSES.map(|(name, _)| name))
            );
            Finding::error("export/pipeline", message)
                .about(class)
                .help("each of its graphs can still be opened as a file".to_owned())
        })?;
        let [decoder, unet] = ["vae_decoder/config.json", "unet/config.json"]
            .map(|name| read_config(&folder, name).map(|config| (name, config.unwrap_or_default())));
        let (decoder, unet) = (decoder?, unet?);
        if let Some(key) = ["latents_mean", "latents_std", "shift_factor"]
            .into_iter()
            .find(|&key| decoder.1.get(key).is_some_and(|value| !value.is_null()))
        {
            return Err(Finding::error(
                "export/setting",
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
            sample_size: field(&unet, "sample_size", 64, |value| {
                value.as_u64().filter(|side| (1..=4096).contains(side)).map(|side| side as usize)
            })?,
            scheduler: needed("scheduler/scheduler_config.json")?,
            folder,
        })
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
