//! From a sound file to the samples that a model of waveforms takes.

use std::path::Path;

use rubato::{Fft, FixedSync, Resampler, WindowFunction, audioadapter_buffers::direct::InterleavedSlice};

use super::{
    error::MediaError,
    settings::{COUNT, Settings},
};
use crate::{
    engine::pipeline::{error::Cause, rules::MEDIA_FILE},
    finding::Finding,
    format::{
        files::typed_path,
        sound::{Sound, SoundFile},
        text::TextFolder,
        workflow::Media,
    },
};

/// Such a model attends over all of a sound at once, so its memory goes with the square of the length.
pub const MAX_SECONDS: usize = 180;
const RESAMPLER_CHUNK: usize = 256;
const WAVEFORM_CLASS: &str = "Wav2Vec2FeatureExtractor";
/// transformers adds it to the variance.
pub const EPSILON: f64 = 1e-7;

pub fn resampled(samples: Vec<f32>, rate: usize, wanted: usize) -> Result<Vec<f32>, Cause> {
    if rate == wanted {
        return Ok(samples);
    }
    // The resampler's delay is half a chunk. Unless that is whole samples at both rates, the sound is shifted.
    let period = (1..=rate)
        .find(|samples| (samples * wanted).is_multiple_of(rate))
        .unwrap_or(rate);
    let chunk = RESAMPLER_CHUNK.next_multiple_of(2 * period);
    let mut resampler =
        Fft::<f32>::new_custom(rate, wanted, chunk, 1, 1, WindowFunction::BlackmanHarris2, FixedSync::Input)?;
    let input = InterleavedSlice::new(&samples, 1, samples.len())?;
    let mut resampled = resampler.process_all(&input, samples.len(), None)?.take_data();
    // It counts in floats, and so may give one too many.
    resampled.truncate((samples.len() * wanted).div_ceil(rate));
    Ok(resampled)
}

pub fn read(file: &str, settings: &mut Settings) -> Result<Sound, MediaError> {
    let path = typed_path(Path::new(file));
    if path.is_dir() {
        return Err(MediaError::Samples(file.into()));
    }
    let sound = SoundFile::open(&path).and_then(|opened| opened.read_whole(MAX_SECONDS));
    let sound = sound.map_err(|why| MediaError::File { file: file.into(), why: why.into() })?;
    if sound.is_cut_short {
        let message = format!("{file} ends after {:.1} s, which is sooner than its header says", sound.seconds);
        settings.leave_unchecked("the end of the sound", Finding::warning(&MEDIA_FILE, message).about(file));
    }
    Ok(sound)
}

pub struct Hearing {
    pub rate: usize,
    pub normalises: bool,
}

impl Hearing {
    /// `own_rate` is that of the sound, which is kept where nothing says what the model takes.
    pub fn read(folder: &TextFolder, own_rate: usize, settings: &mut Settings) -> Result<Self, MediaError> {
        let is_described = !folder.preprocessor.is_empty();
        settings.add_file(folder.preprocessor_file, &folder.preprocessor);
        settings.refuse_unless("feature_extractor_type", |class| class == WAVEFORM_CLASS)?;
        settings.refuse_unless("feature_size", |size| size == 1)?;
        if !is_described && settings.has_none_of(&["sampling_rate"]) {
            let message =
                format!("no file beside the model says how it takes sound, so it gets the file's {own_rate} Hz");
            let help = "say how, as with --preprocessor-config sampling_rate=16000".to_owned();
            settings.leave_unchecked("the preparation", Finding::warning(&MEDIA_FILE, message).help(help));
        }
        let usual = if is_described { 16_000 } else { own_rate };
        Ok(Self {
            rate: settings
                .or("sampling_rate", usual, COUNT, |rate| (1000..=768_000).contains(&rate).then_some(rate))?,
            normalises: settings.switch("do_normalize", is_described)?,
        })
    }

    /// To a mean of 0 and a variance of 1, if the model wants that.
    pub fn normalised(&self, samples: &[f32]) -> Vec<f32> {
        if self.normalises {
            standardised(samples, EPSILON)
        } else {
            samples.into()
        }
    }
}

/// To a mean of 0 and a variance of 1. `epsilon` is added to the variance.
pub fn standardised(samples: &[f32], epsilon: f64) -> Vec<f32> {
    let values = || samples.iter().map(|&sample| f64::from(sample));
    let mean = values().sum::<f64>() / samples.len() as f64;
    let variance = values().map(|value| (value - mean).powi(2)).sum::<f64>() / samples.len() as f64;
    values()
        .map(|value| ((value - mean) / (variance + epsilon).sqrt()) as f32)
        .collect()
}

/// For an output that is one channel of samples.
pub fn as_media(rate: usize) -> Media {
    Media {
        is_wav: true,
        is_float: false,
        sample_rate: Some(rate),
        source_sample_rate: None,
        channels: Some(1),
        origin: Default::default(),
    }
}
