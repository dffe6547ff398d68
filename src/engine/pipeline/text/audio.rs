//! Whisper's input: a log-mel spectrogram, computed as transformers' `WhisperFeatureExtractor` does.

use std::{f64::consts::TAU, ops::RangeInclusive, path::Path};

use ndarray::{Array1, Array2};
use realfft::RealFftPlanner;
use rubato::{Fft, FixedSync, Resampler, audioadapter_buffers::direct::InterleavedSlice};

use crate::{
    finding::Finding,
    format::{
        text::{TextFolder, fault},
        wav::{self, Sound},
    },
    tensor::Tensor,
};

const RESAMPLER_CHUNK: usize = 4096;
const HIGHEST_FREQUENCY: f64 = 8000.0;

pub struct Features {
    bands: usize,
    rate: usize,
    window: usize,
    hop: usize,
    seconds: usize,
}

impl Features {
    pub fn of(folder: &TextFolder) -> Result<Self, Finding> {
        let size = |key: &str, default: usize, allowed: RangeInclusive<usize>| match folder.preprocessor.get(key) {
            None => Ok(default),
            Some(value) => value
                .as_u64()
                .map(|size| size as usize)
                .filter(|size| allowed.contains(size))
                .ok_or_else(|| {
                    let why = format!(
                        "has a `{key}` that is not a whole number from {} to {}",
                        allowed.start(),
                        allowed.end()
                    );
                    fault("preprocessor_config.json", why)
                }),
        };
        Ok(Self {
            bands: size(
                "feature_size",
                folder.size(&["num_mel_bins"]).map_or(80, |(_, bands)| bands.min(512)),
                1..=512,
            )?,
            rate: size("sampling_rate", 16_000, 8000..=48_000)?,
            window: size("n_fft", 400, 16..=2048)?,
            hop: size("hop_length", 160, 80..=2048)?,
            seconds: size("chunk_length", 30, 1..=60)?,
        })
    }
}

pub fn features_of(file: &Path, features: &Features, warnings: &mut Vec<Finding>) -> Result<Tensor, Finding> {
    let name = file.display().to_string();
    let unusable = |why: String| Finding::error("text/audio", format!("{name} cannot be used: {why}")).about(&name);
    // A second more, so that the resampler's filter does not see the cut.
    let sound = wav::read(file, features.seconds + 1).map_err(|why| unusable(why.to_string()))?;
    if sound.seconds > features.seconds as f64 {
        let message = format!(
            "{name} lasts {:.1} s, and the model hears only the first {} s",
            sound.seconds, features.seconds
        );
        warnings.push(Finding::warning("text/audio", message).about(&name));
    }
    let mut samples = resampled(sound, features.rate).map_err(|why| unusable(why.to_string()))?;
    samples.resize(features.seconds * features.rate, 0.0);
    Ok(Tensor::from_array(&log_mel(&samples, features).insert_axis(ndarray::Axis(0))))
}

fn resampled(Sound { rate, samples, .. }: Sound, wanted: usize) -> Result<Vec<f32>, Box<dyn std::error::Error>> {
    if rate as usize == wanted {
        return Ok(samples);
    }
    let mut resampler = Fft::<f32>::new(rate as usize, wanted, RESAMPLER_CHUNK, 1, FixedSync::Input)?;
    let input = InterleavedSlice::new(&samples, 1, samples.len())?;
    Ok(resampler.process_all(&input, samples.len(), None)?.take_data())
}

/// By band and frame.
fn log_mel(samples: &[f32], features: &Features) -> Array2<f64> {
    let spectrum = mel_filters(features).dot(&power_spectrogram(samples, features));
    let decibels = spectrum.mapv(|power| power.max(1e-10).log10());
    let floor = decibels.fold(f64::NEG_INFINITY, |a, &b| a.max(b)) - 8.0;
    decibels.mapv(|level| (level.max(floor) + 4.0) / 4.0)
}

/// By frequency and frame. Each frame is centred on its hop, with the sound mirrored at its ends.
fn power_spectrogram(samples: &[f32], &Features { window, hop, .. }: &Features) -> Array2<f64> {
    let hann = Array1::from_shape_fn(window, |index| 0.5 - 0.5 * (TAU * index as f64 / window as f64).cos());
    let transform = RealFftPlanner::<f64>::new().plan_fft_forward(window);
    let mut frame = transform.make_input_vec();
    let mut spectrum = transform.make_output_vec();
    let last = samples.len() - 1;
    let mut power = Array2::zeros((spectrum.len(), samples.len() / hop));
    for (index, mut column) in power.columns_mut().into_iter().enumerate() {
        for (offset, slot) in frame.iter_mut().enumerate() {
            let position = (index * hop + offset).abs_diff(window / 2);
            *slot = f64::from(samples[last - position.abs_diff(last)]) * hann[offset];
        }
        transform
            .process(&mut frame, &mut spectrum)
            .expect("the buffers are the transform's own");
        column
            .iter_mut()
            .zip(&spectrum)
            .for_each(|(power, bin)| *power = bin.norm_sqr());
    }
    power
}

/// By band and frequency: triangles of equal area on Slaney's mel scale, which is linear up to 1 kHz.
fn mel_filters(&Features { bands, rate, window, .. }: &Features) -> Array2<f64> {
    let log_step = 6.4f64.ln() / 27.0;
    let hertz = |mel: f64| {
        if mel < 15.0 {
            mel * 200.0 / 3.0
        } else {
            1000.0 * (log_step * (mel - 15.0)).exp()
        }
    };
    let highest_mel = 15.0 + (HIGHEST_FREQUENCY / 1000.0).ln() / log_step;
    let corners = Array1::linspace(0.0, highest_mel, bands + 2).mapv(hertz);
    let frequencies = Array1::linspace(0.0, (rate / 2) as f64, window / 2 + 1);
    Array2::from_shape_fn((bands, frequencies.len()), |(band, bin)| {
        let [low, centre, high] = [0, 1, 2].map(|corner| corners[band + corner]);
        let rising = (frequencies[bin] - low) / (centre - low);
        let falling = (high - frequencies[bin]) / (high - centre);
        rising.min(falling).max(0.0) * 2.0 / (high - low)
    })
}
