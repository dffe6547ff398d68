//! Whisper's input: the log-mel spectrogram that its folder describes.

use std::{fs, ops::RangeInclusive, path::Path};

use serde_json::Value;

use super::{
    error::{FileFault, TextError},
    settings::SettingsReader,
    timestamps::Timestamps,
};
use crate::{
    engine::pipeline::{
        error::Cause,
        media::{
            mel::{self, Mel},
            sounds::resampled,
        },
        rules::TEXT_AUDIO,
    },
    finding::Finding,
    format::{
        config::Config,
        onnx::Signature,
        sound::SoundFile,
        text::{GENAI_AUDIO_CONFIG, TextFolder},
        tokenizer::Tokenizer,
    },
    tensor::Tensor,
};

const MAX_SECONDS: usize = 1800;
const RATE: usize = 16_000;
const HOP: usize = 160;
const SECONDS: usize = 30;
const HIGHEST_FREQUENCY: f64 = 8000.0;

pub struct Features {
    bands: usize,
    rate: usize,
    window: usize,
    hop: usize,
    seconds: usize,
}

/// The numbers of the folder's file about sound, by transformers' names for them.
fn feature_settings(folder: &TextFolder) -> Config {
    if folder.preprocessor_file != GENAI_AUDIO_CONFIG {
        return folder.preprocessor.clone();
    }
    let extraction = folder.preprocessor.get("feature_extraction");
    let steps = extraction.and_then(|extraction| extraction["sequence"].as_array());
    let attributes = steps
        .into_iter()
        .flatten()
        .filter_map(|step| step["operation"]["attrs"].as_object());
    let renamed = |(key, value): (&String, &Value)| {
        let key = match &**key {
            "n_mel" => "feature_size",
            "chunk_size" => "chunk_length",
            "target_sample_rate" => "sampling_rate",
            same => same,
        };
        (key.to_owned(), value.clone())
    };
    attributes.flatten().map(renamed).collect()
}

impl Features {
    /// `port` is the encoder's input.
    pub fn of(folder: &TextFolder, port: &Signature, settings: &mut SettingsReader) -> Result<Self, TextError> {
        let (features, unapplied) = Self::read(folder, port)?;
        for key in unapplied {
            settings.leave_unapplied(key, folder.preprocessor_file, None);
        }
        Ok(features)
    }

    /// With the keys of the folder's file that are set, and that we do not apply.
    pub fn read(folder: &TextFolder, port: &Signature) -> Result<(Self, Vec<&'static str>), TextError> {
        let file = folder.preprocessor_file;
        let config = feature_settings(folder);
        let given = |key: &str| config.get(key).filter(|value| !value.is_null());
        if let Some(other) = given("feature_extractor_type").filter(|&class| class != "WhisperFeatureExtractor") {
            return Err(FileFault::OtherFeatures { class: other.to_string() }.of(file));
        }
        let size = |key: &'static str, default: usize, allowed: RangeInclusive<usize>| {
            let size = given(key).map_or(Some(default), |value| Some(value.as_u64()? as usize));
            size.filter(|size| allowed.contains(size))
                .ok_or_else(|| FileFault::FeatureSize { key, allowed }.of(file))
        };
        let bands_of_port = port.shape.as_ref().and_then(|shape| shape.get(1)?.fixed());
        let bands_of_model = folder.size(&["num_mel_bins"]).map(|(_, bands)| bands);
        let features = Self {
            bands: size("feature_size", bands_of_port.or(bands_of_model).unwrap_or(80), 1..=512)?,
            rate: size("sampling_rate", RATE, 8000..=48_000)?,
            window: size("n_fft", 400, 16..=2048)?,
            hop: size("hop_length", HOP, 80..=2048)?,
            seconds: size("chunk_length", SECONDS, 1..=60)?,
        };

        let is_other_than = |key: &str, neutral: f64| given(key).is_some_and(|value| value.as_f64() != Some(neutral));
        let unapplied = [
            ("dither", is_other_than("dither", 0.0)),
            ("padding_value", is_other_than("padding_value", 0.0)),
            ("padding_side", given("padding_side").is_some_and(|side| side != "right")),
            ("frame_length", is_other_than("frame_length", features.window as f64)),
        ];
        let keys = unapplied.into_iter().filter(|&(_, is_set)| is_set).map(|(key, _)| key);
        Ok((features, keys.collect()))
    }

    pub fn rate(&self) -> usize {
        self.rate
    }

    /// How many samples the model hears at once.
    pub fn window_samples(&self) -> usize {
        self.seconds * self.rate
    }

    /// The samples are at the model's rate. They are cut or padded to `length`.
    pub fn of_samples(&self, mut samples: Vec<f32>, length: usize) -> Tensor {
        samples.resize(length, 0.0);
        let Self { bands, rate, window, hop, .. } = *self;
        let levels = Mel {
            bands,
            rate,
            window,
            hop,
            highest_frequency: HIGHEST_FREQUENCY,
        }
        .levels(&samples);
        Tensor::from_array(&mel::normalised(&levels).insert_axis(ndarray::Axis(0)))
    }
}

/// `None` unless the model has tokens for timestamps, and the folder's numbers about sound can be read.
pub fn timestamps_of(folder: &TextFolder, tokenizer: &Tokenizer) -> Option<Timestamps> {
    let number = |config: &Config, key: &str| config.get(key).and_then(Value::as_u64).map(|number| number as usize);
    let stated = number(&folder.generation, "no_timestamps_token_id");
    let zero = stated
        .or_else(|| Some(tokenizer.id_of("<|notimestamps|>")? as usize))?
        .checked_add(1)?;
    let config = feature_settings(folder);
    let [rate, hop, seconds] = [("sampling_rate", RATE), ("hop_length", HOP), ("chunk_length", SECONDS)]
        .map(|(key, usual)| number(&config, key).unwrap_or(usual));
    (folder.size(&["vocab_size"])?.1 > zero).then_some(Timestamps {
        zero,
        latest_start: number(&folder.generation, "max_initial_timestamp_index"),
        window_frames: seconds.checked_mul(rate)?.checked_div(hop)?,
        seconds_per_frame: hop as f64 / rate as f64,
    })
}

/// Whether the sound, or any in a folder, lasts longer than one window. What cannot be read is left to the run.
pub fn outlasts_window(path: &Path, timestamps: &Timestamps) -> bool {
    let window = (timestamps.window_frames as f64 * timestamps.seconds_per_frame).min(MAX_SECONDS as f64);
    let is_longer = |file: &Path| {
        let start = SoundFile::open(file).and_then(|sound| sound.read_start(window as usize + 1));
        start.is_ok_and(|sound| sound.seconds > window)
    };
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| is_longer(&entry.path())),
        Err(_) => is_longer(path),
    }
}

/// Of all the sound if `is_whole`, and else of its first window.
pub fn features_of(
    file: &Path,
    features: &Features,
    is_whole: bool,
    settings: &mut SettingsReader,
) -> Result<Tensor, TextError> {
    let name = file.display().to_string();
    let unusable = |why: Cause| TextError::Sound { file: name.clone(), why };
    // A second more, so that the resampler's filter does not see the cut.
    let read = |sound: SoundFile| {
        if is_whole {
            sound.read_whole(MAX_SECONDS)
        } else {
            sound.read_start(features.seconds + 1)
        }
    };
    let sound = SoundFile::open(file).and_then(read).map_err(|why| unusable(why.into()))?;
    if sound.seconds > features.seconds as f64 && !is_whole {
        let message = format!(
            "{name} lasts {:.1} s, and the model hears only the first {} s",
            sound.seconds, features.seconds
        );
        settings.leave_unchecked("the rest of the sound", Finding::warning(&TEXT_AUDIO, message).about(&name));
    }
    if sound.is_cut_short {
        let message = format!("{name} ends after {:.1} s, which is sooner than its header says", sound.seconds);
        settings.leave_unchecked("the end of the sound", Finding::warning(&TEXT_AUDIO, message).about(&name));
    }
    let samples = resampled(sound.samples, sound.rate as usize, features.rate).map_err(unusable)?;
    let window = features.window_samples();
    let length = if is_whole { samples.len().max(window) } else { window };
    Ok(features.of_samples(samples, length))
}
