//! How fast a tensor runs through the sound of `--audio`: the sample rate at which the program has fed it.

use std::path::Path;

use crate::{
    engine::{
        diagnose::{
            case::percent,
            inputs::{
                rules::{INPUT_BYTES, INPUT_LAYOUT, INPUT_RATE, INPUT_SCALE},
                suspicion::{Certainty, Mistake},
            },
        },
        open::short_name,
        pipeline::{Features, Hearing, resampled},
    },
    format::sound::{Sound, SoundError, SoundFile},
    tensor::{Distance, Tensor, rows::cosine},
};

const USUAL_RATES: [usize; 7] = [16_000, 8000, 22_050, 24_000, 32_000, 44_100, 48_000];
/// So much of the sound is read. Whisper hears 30 s, which are 60 s of a sound at half its rate.
const SECONDS: usize = 60;
/// Loudness is measured over so many samples, and must be over this many such frames to say anything.
const FRAME: usize = 160;
const LEAST_FRAMES: usize = 20;
/// From this correlation on, two are the same sound.
const SAME: f64 = 0.9;
/// A resampler that delays the sound by a few samples leaves more.
const UNRELATED: f64 = 0.3;
/// The upper half of a float or of a quiet sample has little more than its sign.
const UPPER_HALF: f64 = 0.6;
/// Resamplers differ in what they leave at the top of the spectrum, and so in the features, by less than this.
const SAME_FEATURES: f64 = 0.15;
/// No control of volume goes this low. A second division by 32768 goes lower.
const FAINTEST_GAIN: f64 = 1e-3;
/// 40 dB, in the units of the features.
const LOUD_SPAN: f64 = 1.0;

/// What a port holds.
pub enum Heard<'a> {
    Samples {
        /// That which the model takes, if it is known.
        rate: Option<usize>,
        hearing: Option<&'a Hearing>,
    },
    Features(&'a Features),
}

pub struct Original {
    pub name: String,
    sound: Sound,
}

pub struct Pace {
    /// How many values the tensor has for each second of the sound, in each channel.
    pub rate: usize,
    /// How many channels lie interleaved in it.
    channels: usize,
    /// For features: their relative error against ours of the same samples.
    error: f64,
    /// Whether they are by frame and then by band.
    is_transposed: bool,
    /// Whether only the loudness or the length is the sound's, and not the samples themselves.
    is_only_outline: bool,
    has_its_samples: bool,
    /// Whether each sample has been read as two values of a type half as wide.
    is_split: bool,
    /// Whether not even the loudness is the sound's.
    pub is_only_length: bool,
    /// How many times as large its samples are.
    gain: f64,
}

impl Pace {
    /// Of a tensor that holds the very samples.
    fn plain(rate: usize, channels: usize) -> Self {
        Self {
            rate,
            channels,
            error: 0.0,
            is_transposed: false,
            is_only_outline: false,
            has_its_samples: true,
            is_split: false,
            is_only_length: false,
            gain: 1.0,
        }
    }
}

impl Heard<'_> {
    pub fn rate(&self) -> Option<usize> {
        match self {
            Self::Samples { rate, .. } => *rate,
            Self::Features(features) => Some(features.rate()),
        }
    }
}

fn correlation(a: &[f32], b: &[f32]) -> f64 {
    let count = a.len().min(b.len());
    let centred = |values: &[f32]| {
        let mean = values[..count].iter().sum::<f32>() / count as f32;
        Vec::from_iter(values[..count].iter().map(|value| value - mean))
    };
    cosine(&centred(a), &centred(b))
}

/// It does not mind a resampler's delay, as the samples themselves do.
fn loudness(samples: &[f32]) -> Vec<f32> {
    let of_frame = |frame: &[f32]| (frame.iter().map(|sample| sample * sample).sum::<f32>() / FRAME as f32).sqrt();
    samples.chunks_exact(FRAME).map(of_frame).collect()
}

fn peak(samples: &[f32]) -> f32 {
    samples.iter().fold(0.0, |most, sample| sample.abs().max(most))
}

/// By frame, the loudest band. That is the same whichever scale of frequencies the bands have.
fn peaks(features: &Tensor) -> Vec<f32> {
    let bands = features.float_rows();
    let frames = bands.first().map_or(0, Vec::len);
    Vec::from_iter((0..frames).map(|frame| bands.iter().map(|band| band[frame]).fold(f32::MIN, f32::max)))
}

/// As a share of their deviation. The faint part is left out, since it is mostly what a resampler has let through.
fn error_where_loud(ours: &Tensor, theirs: &Tensor) -> f64 {
    let least = (ours.stats().max - LOUD_SPAN) as f32;
    let cells = ours.to_f32().into_iter().zip(theirs.to_f32());
    let (loud, own): (Vec<_>, Vec<_>) = cells.filter(|&(level, _)| level > least).unzip();
    Distance::of_slices(&loud, &own).rms() / ours.stats().deviation
}

impl Original {
    pub fn read(file: &Path) -> Result<Self, SoundError> {
        let sound = SoundFile::open(file)?.read_start(SECONDS)?;
        Ok(Self { name: short_name(file), sound })
    }

    /// In values, at the highest rate that we try.
    pub fn longest_when_heard(&self) -> usize {
        self.sound.samples.len() * self.sound.channels * 6
    }

    /// Interleaved channels sound like one channel at a multiple of the rate.
    fn samples_at(&self, rate: usize, channels: usize) -> Option<Vec<f32>> {
        let samples = resampled(self.sound.samples.clone(), self.sound.rate as usize, rate).ok()?;
        Some(
            samples
                .into_iter()
                .flat_map(|sample| std::iter::repeat_n(sample, channels))
                .collect(),
        )
    }

    /// How well the clip is the sound at this pace.
    fn try_pace(&self, clip: &Tensor, heard: &Heard, rate: usize, channels: usize) -> Option<(f64, Pace)> {
        let samples = self.samples_at(rate, channels)?;
        let pace = Pace::plain(rate, channels);
        let Heard::Features(features) = heard else {
            let own = clip.to_f32();
            let [own_loudness, loudness] = [&own, &samples].map(|samples| loudness(samples));
            let is_long = own_loudness.len().min(loudness.len()) >= LEAST_FRAMES;
            let by_loudness = if is_long {
                correlation(&own_loudness, &loudness)
            } else {
                0.0
            };
            // A steady tone has no loudness to go by, and another channel of it may have any phase.
            let has_its_length = own.len().abs_diff(samples.len()) <= 2 * channels && is_long;
            let by_length = if has_its_length { SAME } else { 0.0 };
            let by_samples = correlation(&own, &samples);
            let pace = Pace {
                is_only_outline: by_samples.abs() < UNRELATED,
                has_its_samples: by_samples >= SAME,
                is_only_length: by_samples.abs().max(by_loudness) < SAME,
                gain: f64::from(peak(&own) / peak(&samples[..own.len().min(samples.len())])),
                ..pace
            };
            return Some((by_samples.max(by_loudness).max(by_length), pace));
        };
        let length = features.window_samples();
        let heard_share = (samples.len() as f64 / length as f64).min(1.0);
        let ours = features.of_samples(samples, length);
        let &[1, bands, frames] = ours.shape() else { return None };
        if clip.shape() != ours.shape() {
            return None;
        }
        // The padding is left out, since its start alone would make any two sounds of one length alike.
        let heard_frames = ((frames as f64 * heard_share) as usize).max(1);
        let ours = ours.slice(2, 0..heard_frames);
        let transposed = clip.reshaped(vec![1, frames, bands]).permuted(&[0, 2, 1]);
        let readings = [(clip.clone(), false), (transposed, true)].map(|(reading, is_transposed)| {
            let reading = reading.slice(2, 0..heard_frames);
            let error = error_where_loud(&ours, &reading);
            (correlation(&peaks(&reading), &peaks(&ours)), Pace { error, is_transposed, ..pace })
        });
        readings.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// Whether every second value follows the sound at this rate, and those between, the lower halves, do not.
    fn has_split_samples(&self, clip: &Tensor, rate: usize) -> bool {
        let Some(samples) = self.samples_at(rate, 1) else {
            return false;
        };
        let own = clip.to_f32();
        let [lower, upper] = [0, 1].map(|first| Vec::from_iter(own.iter().copied().skip(first).step_by(2)));
        let signs = Vec::from_iter(samples.iter().map(|sample| sample.signum()));
        let follows = |half: &[f32]| correlation(half, &samples).max(correlation(half, &signs));
        upper.len() >= FRAME * LEAST_FRAMES && follows(&upper) >= UPPER_HALF && follows(&lower) < UNRELATED
    }

    /// `None` if the clip is not the start of the sound.
    pub fn pace_of(&self, clip: &Tensor, heard: &Heard) -> Option<Pace> {
        // What the file itself explains comes first: 16 kHz in stereo sounds like 32 kHz.
        let likeliest: Vec<_> = heard.rate().into_iter().chain([self.sound.rate as usize]).collect();
        let mut paces: Vec<_> = likeliest
            .iter()
            .flat_map(|&rate| [(rate, 1), (rate, self.sound.channels)])
            .collect();
        paces.extend(USUAL_RATES.map(|rate| (rate, 1)));
        let mut tried = Vec::new();
        let mut best: Option<(f64, Pace)> = None;
        for (rate, channels) in paces {
            if tried.contains(&(rate * channels)) || best.as_ref().is_some_and(|(likeness, _)| *likeness > 0.99) {
                continue;
            }
            tried.push(rate * channels);
            let Some((likeness, pace)) = self.try_pace(clip, heard, rate, channels) else {
                continue;
            };
            // Another sound may be as long by chance, so an outline counts only at a pace that the file explains.
            let is_explained = likeliest.contains(&rate) || rate == 2 * self.sound.rate as usize;
            if pace.is_only_outline && !is_explained {
                continue;
            }
            if likeness >= SAME && best.as_ref().is_none_or(|(kept, _)| likeness > kept + 0.01) {
                best = Some((likeness, pace));
            }
        }
        let pace = best.map(|(_, pace)| pace);
        let is_found = pace.as_ref().is_some_and(|pace| pace.has_its_samples || pace.channels > 1);
        if is_found || matches!(heard, Heard::Features(_)) {
            return pace;
        }
        let split_rate = likeliest.into_iter().find(|&rate| self.has_split_samples(clip, rate));
        split_rate.map(|rate| Pace { is_split: true, ..Pace::plain(rate, 1) }).or(pace)
    }

    pub fn mistake(&self, port: &str, pace: &Pace, heard: &Heard) -> Option<Mistake> {
        let name = &self.name;
        if pace.channels > 1 {
            let message =
                format!("`{port}` has the {} channels of {name} interleaved, as if they were one", pace.channels);
            return Some(Mistake::evident(
                &INPUT_LAYOUT,
                message,
                "average the channels, or take one",
                "one channel",
            ));
        }
        let own_rate = self.sound.rate as usize;
        // A resampler's delay hides the halves, and then only the length tells.
        let is_twice_as_long = pace.rate == 2 * own_rate && heard.rate() != Some(pace.rate);
        if pace.is_split || (is_twice_as_long && !pace.has_its_samples) {
            let message =
                format!("`{port}` has two values for each sample of {name}, as if read as a type half as wide");
            let help = "read the samples as the type that the file or the decoder gives";
            return Some(Mistake::evident(&INPUT_BYTES, message, help, "the samples read whole"));
        }
        if heard.rate() == Some(own_rate) && 2 * pace.rate == own_rate {
            let message =
                format!("`{port}` has only every second sample of {name}, whose {own_rate} Hz the model takes");
            let help =
                "do not resample it; and read the samples as their own type, since one twice as wide does the same";
            return Some(Mistake::evident(&INPUT_RATE, message, help, "all its samples"));
        }
        if let Some(right) = heard.rate().filter(|&right| right != pace.rate) {
            let message = format!("`{port}` has {name} at {} Hz, and the model takes {right} Hz", pace.rate);
            return Some(Mistake::evident(
                &INPUT_RATE,
                message,
                format!("resample it to {right} Hz"),
                "the sound resampled",
            ));
        }
        if pace.gain < FAINTEST_GAIN && !pace.is_only_length {
            let message = format!("`{port}` has the samples of {name} divided by {:.0}", 1.0 / pace.gain);
            let help = "a decoder that gives floats has scaled them already";
            return Some(Mistake::evident(&INPUT_SCALE, message, help, "the sound at its own scale"));
        }
        if pace.is_only_length && peak(&self.sound.samples) > 0.0 {
            let message = format!("`{port}` has the length of {name}, and neither its samples nor its loudness");
            let help =
                "see that the buffer is filled, and that the samples are read signed and in the file's byte order";
            return Some(Mistake::evident(&INPUT_BYTES, message, help, "its samples").only(Certainty::Likely));
        }
        if pace.is_transposed {
            let message =
                format!("`{port}` has the bands of each frame together, and the model takes a row for each band");
            let help = "transpose the features; a reshape does not move values";
            return Some(Mistake::evident(&INPUT_LAYOUT, message, help, "the features transposed"));
        }
        (pace.error > SAME_FEATURES).then(|| {
            let message = format!("`{port}` is {} off the features that Whisper makes of {name}", percent(pace.error));
            let help =
                "use Slaney's mel filters on the power of a centred Hann window, and log10, as transformers does";
            Mistake::evident(&INPUT_SCALE, message, help, "those features").only(Certainty::IfItMatters)
        })
    }

    /// What the port should have had in place of `given`. A `chunk` of a stream keeps its length.
    pub fn in_place_of(&self, given: &Tensor, pace: &Pace, heard: &Heard, is_chunk: bool) -> Option<Tensor> {
        let length = *given.shape().last()?;
        let mut samples = self.samples_at(heard.rate().unwrap_or(pace.rate), 1)?;
        let right = match heard {
            Heard::Features(features) => features.of_samples(samples, features.window_samples()),
            Heard::Samples { hearing, .. } => {
                if is_chunk || samples.len() > length * 6 {
                    samples.resize(length, 0.0);
                }
                let samples = hearing.map_or(samples.clone(), |hearing| hearing.normalised(&samples));
                let shape = [vec![1; given.rank() - 1], vec![samples.len()]].concat();
                Tensor::from_f32(shape, samples)
            }
        };
        let is_one_row = given.rank() == 1 || given.shape()[0] == 1;
        is_one_row.then(|| right.cast(given.dtype()))
    }
}
