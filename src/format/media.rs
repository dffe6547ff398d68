//! Writing tensors as pictures and sound.

use std::io::{self, Write};

use hound::{SampleFormat, WavSpec, WavWriter};

use super::{files::Sink, workflow::Media};
use crate::tensor::{DType, Picture, Tensor};

pub fn write_png(file: &mut Sink, picture: &Picture) -> io::Result<()> {
    picture
        .to_image()
        .write_to(file, image::ImageFormat::Png)
        .map_err(io::Error::other)
}

/// Whether the tensor is float samples, or the bytes of a WAV file that an adapter has already encoded.
pub fn is_sound(tensor: &Tensor, media: &Media) -> bool {
    tensor.dtype().is_float() || (tensor.dtype() == DType::U8 && media.is_wav)
}

/// Samples lie on the last axis and channels on the one before; further rows follow one another.
/// Nothing is resampled: the file states the rate at which the model made the samples.
pub fn write_wav(file: &mut Sink, tensor: &Tensor, media: &Media) -> io::Result<()> {
    if tensor.dtype() == DType::U8 {
        return file.write_all(tensor.bytes());
    }
    let (channels, frames) = match *tensor.shape() {
        [.., channels, frames] if Some(channels) == media.channels => (channels, frames),
        _ => (1, tensor.len()),
    };

    let rate = media.source_sample_rate.or(media.sample_rate).unwrap_or(0);
    if !(1..=64).contains(&channels) || !(1..=10_000_000).contains(&rate) {
        return Err(io::Error::other(format!("{channels} channels at {rate} Hz do not make a WAV file")));
    }
    let (bits_per_sample, sample_format) = if media.is_float {
        (32, SampleFormat::Float)
    } else {
        (16, SampleFormat::Int)
    };
    let spec = WavSpec {
        channels: channels as u16,
        sample_rate: rate as u32,
        bits_per_sample,
        sample_format,
    };
    let mut writer = WavWriter::new(file, spec).map_err(io::Error::other)?;
    for index in 0..tensor.len() {
        let row = index / (channels * frames);
        let within = index % (channels * frames);
        let sample = tensor
            .scalar((row * channels + within % channels) * frames + within / channels)
            .to_f64();
        let written = match sample_format {
            SampleFormat::Float => writer.write_sample(sample as f32),
            SampleFormat::Int => writer.write_sample((sample * 32767.0).round() as i16),
        };
        written.map_err(io::Error::other)?;
    }
    writer.finalize().map_err(io::Error::other)
}
