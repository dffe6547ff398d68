//! Reading a WAV file as one channel of samples from −1 to 1.

use std::{io, ops::RangeInclusive, path::Path};

use hound::{SampleFormat, WavReader};

use super::files;

const RATES: RangeInclusive<u32> = 1000..=768_000;

pub struct Sound {
    pub rate: u32,
    pub samples: Vec<f32>,
    /// Of the whole file, of which only the start may have been read.
    pub seconds: f64,
}

#[derive(Debug, thiserror::Error)]
pub enum WavError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is not a WAV file of PCM or float samples ({0}); convert it, as with `ffmpeg -i IN out.wav`")]
    Format(#[from] hound::Error),
    #[error("its sample rate, {0}, is not between 1,000 and 768,000")]
    Rate(u32),
    #[error("it has no samples")]
    Empty,
}

/// The channels are averaged.
pub fn read(path: &Path, most_seconds: usize) -> Result<Sound, WavError> {
    let mut reader = WavReader::new(io::Cursor::new(files::map(path)?))?;
    let spec = reader.spec();
    if !RATES.contains(&spec.sample_rate) {
        return Err(WavError::Rate(spec.sample_rate));
    }
    let channels = usize::from(spec.channels);
    let most = most_seconds * spec.sample_rate as usize * channels;
    let seconds = f64::from(reader.duration()) / f64::from(spec.sample_rate);
    let full_scale = 2f32.powi(i32::from(spec.bits_per_sample) - 1);
    let interleaved: Result<Vec<f32>, _> = match spec.sample_format {
        SampleFormat::Float => reader.samples::<f32>().take(most).collect(),
        SampleFormat::Int => reader
            .samples::<i32>()
            .take(most)
            .map(|sample| Ok(sample? as f32 / full_scale))
            .collect(),
    };
    let samples: Vec<_> = interleaved?
        .chunks_exact(channels)
        .map(|frame| frame.iter().sum::<f32>() / channels as f32)
        .collect();
    if samples.is_empty() {
        Err(WavError::Empty)
    } else {
        Ok(Sound { rate: spec.sample_rate, samples, seconds })
    }
}
