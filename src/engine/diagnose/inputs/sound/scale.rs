//! The range and the byte order of a sound's samples, and the range of Whisper's features.

use super::LEAST_SAMPLES;
use crate::{
    engine::{
        diagnose::inputs::{
            rules::{INPUT_BYTES, INPUT_SCALE},
            suspicion::{Certainty, Mistake},
        },
        pipeline::Hearing,
    },
    tensor::{Tensor, brief, rows::cosine},
};

const FULL_SCALE: f32 = 32_768.0;
/// Samples lie within 1, and normalised ones within a few dozen. Even quiet 16-bit ones go further.
const LOUDEST: f64 = 64.0;
/// Whisper's features are a quarter of a logarithm of power, and 1. Samples within 1 give no more than this.
const HIGHEST_FEATURE: f64 = 2.3;
/// They are cut off 80 dB below their highest.
const FEATURE_SPAN: f64 = 2.0;

/// Whether it swings about 0, with each sample near the one before.
pub fn is_like_sound(samples: &[f32]) -> bool {
    let negative = samples.iter().filter(|&&sample| sample < 0.0).count();
    let swings = (samples.len() / 5..=samples.len() * 4 / 5).contains(&negative);
    swings && cosine(samples, &samples[1..]) > 0.6
}

/// Whether a sample says nothing of the next.
pub fn is_white_noise(samples: &[f32]) -> bool {
    samples.iter().any(|&sample| sample != 0.0) && cosine(samples, &samples[1..]).abs() < 0.2
}

/// 16-bit samples that were read in the other byte order, with the tensor as it should be.
pub fn byte_swapped(port: &str, tensor: &Tensor, hearing: Option<&Hearing>) -> Option<(Mistake, Option<Tensor>)> {
    let samples = tensor.to_f32();
    if samples.len() < LEAST_SAMPLES || is_like_sound(&samples) {
        return None;
    }
    let swapped_if_divided_by = |divisor: f32| {
        let swapped = |sample: &f32| {
            let level = sample * divisor;
            let is_whole = (level - level.round()).abs() < 0.01;
            is_whole.then(|| f32::from((level.round() as i16).swap_bytes()) / FULL_SCALE)
        };
        samples.iter().map(swapped).collect::<Option<Vec<_>>>()
    };
    let divisors = [1.0, FULL_SCALE, FULL_SCALE - 1.0];
    let right = divisors
        .into_iter()
        .find_map(swapped_if_divided_by)
        .filter(|right| is_like_sound(right))?;
    let message = format!("`{port}` is noise, and with each 16-bit sample's bytes in the other order it is a sound");
    let help = "read the samples in their own byte order, which in a WAV file is little-endian";
    let right = Tensor::from_f32(tensor.shape().to_vec(), right).cast(tensor.dtype());
    Some((
        Mistake::evident(&INPUT_BYTES, message, help, "the bytes swapped back"),
        Some(normalised(&right, hearing)),
    ))
}

fn normalised(tensor: &Tensor, hearing: Option<&Hearing>) -> Tensor {
    let rows = hearing.map(|hearing| tensor.map_rows(|row| hearing.normalised(row)));
    rows.unwrap_or_else(|| tensor.clone()).cast(tensor.dtype())
}

/// With the tensor as it should be.
pub fn unscaled(port: &str, tensor: &Tensor, hearing: Option<&Hearing>) -> Option<(Mistake, Option<Tensor>)> {
    let stats = tensor.stats();
    if stats.absmax() < LOUDEST || stats.nonfinite() > 0 {
        return None;
    }
    let are_whole = tensor.to_f32().iter().all(|sample| sample.fract() == 0.0);
    let is_of_16_bits = stats.absmax() <= f64::from(FULL_SCALE);
    let range = format!("from {} to {}", brief(stats.min), brief(stats.max));
    let divisor = if is_of_16_bits {
        FULL_SCALE
    } else {
        stats.absmax() as f32
    };
    let (message, certainty) = match (are_whole && is_of_16_bits, hearing) {
        (true, _) => (
            format!("`{port}` holds 16-bit samples that were not scaled: whole numbers {range}"),
            Certainty::IfItMatters,
        ),
        (false, Some(_)) => (
            format!("`{port}` holds samples {range}, far past those that the model takes"),
            Certainty::IfItMatters,
        ),
        (false, None) => (format!("`{port}` holds samples {range}, and most models take -1 to 1"), Certainty::Likely),
    };
    let help = match hearing {
        Some(hearing) if hearing.normalises => {
            "divide them by 32768, and bring each sound to a mean of 0 and a variance of 1"
        }
        _ => "divide them by 32768",
    };
    let scaled = tensor
        .map_rows(|row| row.iter().map(|sample| sample / divisor).collect())
        .cast(tensor.dtype());
    let mistake = Mistake::evident(&INPUT_SCALE, message, help, "the samples scaled").only(certainty);
    Some((mistake, Some(normalised(&scaled, hearing))))
}

pub fn is_unnormalised(tensor: &Tensor, hearing: &Hearing) -> bool {
    let deviation = tensor.stats().deviation;
    hearing.normalises && deviation > 0.0 && !(0.4..2.5).contains(&deviation)
}

pub fn unnormalised(port: &str, tensor: &Tensor, hearing: &Hearing) -> (Mistake, Tensor) {
    let deviation = brief(tensor.stats().deviation);
    let message = format!("`{port}` has a deviation of {deviation}, and with `do_normalize` the model takes 1");
    let help = "bring each sound to a mean of 0 and a variance of 1";
    let mistake = Mistake::evident(&INPUT_SCALE, message, help, "the sound normalised").only(Certainty::IfItMatters);
    (mistake, normalised(tensor, Some(hearing)))
}

pub fn of_features(port: &str, tensor: &Tensor) -> Option<(Mistake, Option<Tensor>)> {
    // Each sound of a batch has its own highest.
    let stats = *tensor.index_axis(0, 0).stats();
    let range = format!("`{port}` lies from {} to {}", brief(stats.min), brief(stats.max));
    let changed = |change: &dyn Fn(f32) -> f32| {
        Some(
            tensor
                .map_rows(|row| row.iter().copied().map(change).collect())
                .cast(tensor.dtype()),
        )
    };
    let shift = 2.0 * FULL_SCALE.log10() / 4.0;
    if stats.max - stats.min > FEATURE_SPAN + 0.05 {
        let message = format!("{range}, and Whisper's features never span more than {FEATURE_SPAN}");
        let help = "take log10 of the mel power, cut it off 8 below its highest, add 4 and divide by 4";
        // Features that are only padded with zeros have their other values as they should be.
        let is_padded = stats.min == 0.0 && stats.max - f64::from(shift) < HIGHEST_FEATURE;
        let lowest = (stats.max - 8.0) as f32;
        let right = if is_padded {
            None
        } else {
            changed(&|level| (level.max(lowest) + 4.0) / 4.0)
        };
        return Some((Mistake::evident(&INPUT_SCALE, message, help, "that scaling"), right));
    }
    (stats.max > HIGHEST_FEATURE).then(|| {
        let message = format!("{range}, as the features of 16-bit samples do if those were not scaled");
        let mistake = Mistake::evident(&INPUT_SCALE, message, "divide the samples by 32768", "the samples scaled");
        (mistake, changed(&|level| level - shift))
    })
}
