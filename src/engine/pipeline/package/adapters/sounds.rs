//! The `audio-preprocess` adapter: from the bytes of a sound file to samples or a spectrogram, with their lengths.

use std::{iter::repeat_n, ops::Range};

use ndarray::{Array2, Axis};

use super::recipe::{self, Flaw, RecipeError, Section, choice, count, elements, needed};
use crate::{
    engine::{
        pipeline::media::{
            mel::{self, Mel},
            sounds::{EPSILON, MAX_SECONDS, resampled, standardised},
        },
        run::{Backend, Ports, RunError, Sessions},
    },
    format::{
        sound::SoundFile,
        workflow::preprocessing::{Product, Recipe, SoundTransform},
    },
    tensor::Tensor,
};

/// Whisper's, in samples.
const USUAL_WINDOW: usize = 400;
const USUAL_HOP: usize = 160;
const MAX_RATE: usize = 768_000;

pub struct Preprocess(pub Section);

#[derive(Clone)]
struct Wave {
    samples: Vec<f32>,
    rate: usize,
    /// What is not padding.
    valid: Range<usize>,
}

#[derive(Clone)]
enum Value {
    Wave(Wave),
    /// By band and frame, with the frames that are not padding.
    Spectrogram(Array2<f64>, Range<usize>),
    /// A length or a mask.
    Integers(Tensor),
}

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Right,
    Left,
    /// On the right, and a longer sound is cut.
    FixedWindow,
}

fn length(count: usize) -> Value {
    Value::Integers(Tensor::from_i64(vec![1], [count as i64]))
}

fn mask(valid: &Range<usize>, length: usize) -> Value {
    Value::Integers(Tensor::from_i64(
        vec![1, length],
        (0..length).map(|place| i64::from(valid.contains(&place))),
    ))
}

impl Wave {
    /// The frames that hold any valid sample.
    fn valid_frames(&self, hop: usize) -> Range<usize> {
        let frames = self.samples.len() / hop;
        (self.valid.start / hop).min(frames)..self.valid.end.div_ceil(hop).min(frames)
    }

    fn cut(mut self, length: usize) -> Self {
        self.samples.truncate(length);
        self.valid = self.valid.start.min(length)..self.valid.end.min(length);
        self
    }

    fn padded(self, transform: &SoundTransform) -> Result<Self, Flaw> {
        let modes = [
            ("right", Padding::Right),
            ("left", Padding::Left),
            ("fixed_window", Padding::FixedWindow),
        ];
        let padding = choice("mode", transform.mode.as_deref(), &modes)?;
        // Without a length it pads to the longest of a batch, and there is one sound.
        if transform.target_length.is_none() && padding != Padding::FixedWindow {
            return Ok(self);
        }
        let length = count("target_length", transform.target_length)?;
        let mut wave = if padding == Padding::FixedWindow {
            self.cut(length)
        } else {
            self
        };
        let added = length.saturating_sub(wave.samples.len());
        wave.samples.extend(repeat_n(transform.pad_value.unwrap_or(0.0), added));
        if padding == Padding::Left {
            wave.samples.rotate_right(added);
            wave.valid = wave.valid.start + added..wave.valid.end + added;
        }
        Ok(wave)
    }

    fn resampled(self, transform: &SoundTransform) -> Result<Self, Flaw> {
        let rate = needed("sample_rate", transform.sample_rate)?;
        if !(1000..=MAX_RATE).contains(&rate) {
            return Err(Flaw::Value {
                field: "sample_rate",
                wanted: format!("from 1000 to {MAX_RATE}"),
            });
        }
        elements(&[self.samples.len() * rate / self.rate])?;
        let samples = resampled(self.samples, self.rate, rate).map_err(|why| Flaw::Misfit(why.to_string()))?;
        let end = (self.valid.end * rate).div_ceil(self.rate).min(samples.len());
        Ok(Self {
            valid: (self.valid.start * rate / self.rate).min(end)..end,
            samples,
            rate,
        })
    }

    fn standardised(mut self, transform: &SoundTransform) -> Self {
        let valid = &mut self.samples[self.valid.clone()];
        valid.copy_from_slice(&standardised(valid, transform.epsilon.unwrap_or(EPSILON)));
        self
    }

    fn spectrogram(&self, transform: &SoundTransform) -> Result<Value, Flaw> {
        choice("window", transform.window.as_deref(), &[("hann", ())])?;
        choice("mel_scale", transform.mel_scale.as_deref(), &[("slaney", ())])?;
        if let Some(rate) = transform.sample_rate.filter(|&rate| rate != self.rate) {
            return Err(Flaw::Misfit(format!(
                "it takes {rate} Hz, and no `resample` brings {} Hz to that",
                self.rate
            )));
        }
        let window = count("n_fft", transform.n_fft.or(Some(USUAL_WINDOW)))?;
        if transform.win_length.is_some_and(|length| length != window) {
            return Err(Flaw::Value {
                field: "win_length",
                wanted: "`n_fft`, since no other is implemented".into(),
            });
        }
        if self.samples.len() < window {
            return Err(Flaw::Misfit(format!("its {} samples are fewer than one window", self.samples.len())));
        }
        let mel = Mel {
            bands: count("num_mel_bins", transform.num_mel_bins)?,
            hop: count("hop_length", transform.hop_length.or(Some(USUAL_HOP)))?,
            rate: self.rate,
            window,
            highest_frequency: self.rate as f64 / 2.0,
        };
        let frames = self.samples.len() / mel.hop;
        for extents in [[window, frames], [mel.bands, frames], [mel.bands, window]] {
            elements(&extents)?;
        }
        Ok(Value::Spectrogram(mel.levels(&self.samples), self.valid_frames(mel.hop)))
    }
}

/// `None` for a transform that we do not know.
fn apply(transform: &SoundTransform, input: &Value) -> Result<Option<Value>, Flaw> {
    let wave = || match input {
        Value::Wave(wave) => Ok(wave.clone()),
        _ => Err(Flaw::Lacks("samples")),
    };
    let mode = transform.mode.as_deref();
    let made = match (&*transform.op, input) {
        ("resample", _) => Value::Wave(wave()?.resampled(transform)?),
        // Decoding has taken the mean of the channels.
        ("downmix", _) if transform.channels.is_none_or(|channels| channels == 1) => Value::Wave(wave()?),
        ("downmix", _) => return Err(Flaw::Value { field: "channels", wanted: "1".into() }),
        ("rescale", _) => {
            let (mut wave, scale) = (wave()?, needed("scale", transform.scale)?);
            wave.samples.iter_mut().for_each(|sample| *sample *= scale);
            Value::Wave(wave)
        }
        ("zero_mean_unit_variance", _) => Value::Wave(wave()?.standardised(transform)),
        ("normalize", _) => match (
            choice("mode", mode, &[("whisper_log_mel", true), ("zero_mean_unit_variance", false)])?,
            input,
        ) {
            (true, Value::Spectrogram(levels, valid)) => Value::Spectrogram(mel::normalised(levels), valid.clone()),
            (true, _) => return Err(Flaw::Lacks("`log_mel`")),
            (false, _) => Value::Wave(wave()?.standardised(transform)),
        },
        ("pad", _) => Value::Wave(wave()?.padded(transform)?),
        ("trim", _) => {
            choice("mode", mode, &[("right", ())])?;
            Value::Wave(wave()?.cut(count("target_length", transform.target_length)?))
        }
        ("log_mel", _) => wave()?.spectrogram(transform)?,
        ("emit_valid_samples" | "emit_sample_lengths", _) => length(wave()?.valid.len()),
        ("emit_valid_frames", Value::Spectrogram(_, valid)) => length(valid.len()),
        ("emit_valid_frames", _) => length(wave()?.valid_frames(count("hop_length", transform.hop_length)?).len()),
        ("emit_validity_mask", Value::Spectrogram(levels, valid)) => mask(valid, levels.ncols()),
        ("emit_validity_mask", _) => wave().map(|wave| mask(&wave.valid, wave.samples.len()))?,
        _ => return Ok(None),
    };
    Ok(Some(made))
}

/// What each transform has made so far, in their order.
struct Made<'a>(Vec<(&'a SoundTransform, Value)>);

impl Made<'_> {
    fn named(&self, name: &str) -> Result<&Value, Flaw> {
        let found = self
            .0
            .iter()
            .find(|(transform, _)| transform.outputs.iter().any(|output| output == name));
        found.map(|(_, value)| value).ok_or_else(|| Flaw::UnknownValue(name.into()))
    }

    /// One that names no input reads what the one before it made.
    fn input_of(&self, transform: &SoundTransform) -> Result<&Value, Flaw> {
        match &transform.inputs[..] {
            [] => self.0.last().map(|(_, value)| value).ok_or(Flaw::Lacks("`decode`")),
            [name] => self.named(name),
            _ => Err(Flaw::Value { field: "inputs", wanted: "one name".into() }),
        }
    }

    fn tensor(&self, product: &Product) -> Result<Tensor, Flaw> {
        Ok(match self.named(needed("source", product.source.as_ref())?)? {
            Value::Wave(wave) => Tensor::from_f32(vec![1, wave.samples.len()], wave.samples.iter().copied()),
            Value::Spectrogram(levels, _) => Tensor::from_array(&levels.view().insert_axis(Axis(0))),
            Value::Integers(tensor) => tensor.clone(),
        })
    }
}

fn decode(ports: &Ports) -> Result<Value, RecipeError> {
    let sound = SoundFile::of_bytes(recipe::encoded(ports)?).and_then(|file| file.read_whole(MAX_SECONDS));
    let sound = sound.map_err(|why| RecipeError::Undecodable(why.into()))?;
    if sound.is_cut_short {
        return Err(RecipeError::Undecodable("it ends sooner than its header says".into()));
    }
    Ok(Value::Wave(Wave {
        valid: 0..sound.samples.len(),
        samples: sound.samples,
        rate: sound.rate as usize,
    }))
}

impl Preprocess {
    fn run(&self, ports: &Ports) -> Result<Vec<Tensor>, RecipeError> {
        let Recipe { transforms, outputs } = self.0.read::<SoundTransform>()?;
        let mut made = Made(Vec::new());
        for transform in &transforms {
            let op = &transform.op;
            let value = if op == "decode" {
                decode(ports)?
            } else {
                let value = made.input_of(transform).and_then(|input| apply(transform, input));
                value
                    .map_err(|why| why.of(op))?
                    .ok_or_else(|| RecipeError::UnknownTransform(op.clone()))?
            };
            made.0.push((transform, value));
        }
        let products = recipe::products(ports, &outputs)?.into_iter();
        products
            .map(|product| recipe::finished(product, made.tensor(product)))
            .collect()
    }
}

impl Backend for Preprocess {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        self.run(ports).map_err(|why| ports.adapter_error(why))
    }
}
