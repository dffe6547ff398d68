//! How far a model's outputs are from those in full precision.
//!
//! One figure over a whole tensor hides its small channels: a detector whose scores are all 0 still has its boxes. So
//! each channel is also measured against its own size.

use std::{collections::BTreeMap, fmt};

use ndarray::Array1;

use crate::{
    engine::{probe::Call, text::kl_divergence},
    tensor::{Squares, Tensor, brief},
};

/// A channel with fewer elements says too little.
const LEAST_CHANNEL: usize = 16;
const MASK: &str = "attention_mask";

/// In decibels of signal to noise.
#[derive(Clone, Copy)]
pub enum Target {
    Whole(f64),
    EachChannel(f64),
}

#[derive(Clone, Default)]
pub struct Score {
    /// Of the worst output as a whole, in decibels, as are the next two.
    pub snr: f64,
    /// Of the mean over the channels, each against its own size.
    pub channel_snr: f64,
    pub worst_snr: f64,
    pub worst_channel: String,
    /// The mean KL divergence of logits, in nats.
    pub kl: Option<f64>,
    /// Whether an output is not even of the right shape. The error is infinite then.
    pub is_misshapen: bool,
}

#[derive(Clone, Copy, Default)]
struct Channel {
    squares: Squares,
    count: usize,
}

#[derive(Default)]
struct Output {
    whole: Channel,
    /// By axis, and index along it.
    channels: BTreeMap<usize, Vec<Channel>>,
}

#[derive(Default)]
pub struct Scorer {
    outputs: BTreeMap<String, Output>,
    divergences: Vec<f64>,
    is_misshapen: bool,
}

impl Target {
    pub(super) fn of(min_snr: Option<f64>, is_quantised: bool) -> Self {
        match min_snr {
            Some(snr) => Self::Whole(snr),
            None if is_quantised => Self::EachChannel(30.0),
            None => Self::Whole(40.0),
        }
    }

    /// The figure that is compared with the target.
    pub fn figure(self, score: &Score) -> f64 {
        if matches!(self, Self::Whole(_)) {
            score.snr
        } else {
            score.worst_snr
        }
    }

    pub(super) fn is_met(self, score: &Score) -> bool {
        let (Self::Whole(snr) | Self::EachChannel(snr)) = self;
        self.figure(score) >= snr
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Whole(snr) => write!(f, "{} dB", brief(*snr)),
            Self::EachChannel(snr) => write!(f, "{} dB in each channel", brief(*snr)),
        }
    }
}

pub fn decibels(snr: f64) -> String {
    match snr {
        f64::INFINITY => "exact".into(),
        f64::NEG_INFINITY => "not finite".into(),
        _ => format!("{snr:.1} dB"),
    }
}

impl Score {
    pub fn is_finite(&self) -> bool {
        self.snr > f64::NEG_INFINITY
    }

    /// Larger is worse.
    pub fn damage(&self) -> f64 {
        self.kl.unwrap_or(10f64.powf(-self.channel_snr / 10.0))
    }

    pub fn damage_text(&self) -> String {
        self.kl
            .map_or_else(|| decibels(self.channel_snr), |kl| format!("KL {}", brief(kl)))
    }

    pub fn text(&self, target: Target) -> String {
        if self.is_misshapen {
            return "an output has another shape".into();
        }
        let mut text = decibels(self.snr);
        if matches!(target, Target::EachChannel(_)) && self.worst_snr < self.snr {
            text += &format!(", and {} in {}", decibels(self.worst_snr), self.worst_channel);
        }
        text.extend(self.kl.map(|kl| format!(", KL {}", brief(kl))));
        text
    }
}

/// The outputs that are judged. A KV cache matters only through the outputs that follow from it.
pub fn judged_outputs(call: &Call) -> Vec<(&str, &Tensor)> {
    let numeric = call.outputs.iter().filter(|(_, tensor)| tensor.dtype().is_numeric());
    let mut outputs: Vec<_> = numeric
        .map(|(&value, tensor)| (&*call.graph.values[value].name, tensor))
        .collect();
    outputs.sort_by_key(|&(name, _)| name);
    if outputs.iter().any(|(name, _)| !name.starts_with("present")) {
        outputs.retain(|(name, _)| !name.starts_with("present"));
    }
    outputs
}

/// By row of an output `[batch, sequence, width]`: whether the attention mask calls it padding.
fn padding(call: &Call, shape: &[usize]) -> Option<Vec<bool>> {
    let (_, mask) = call.named_inputs().find(|&(name, _)| name == MASK)?;
    let (&[batch, sequence, _], &[mask_batch, total]) = (shape, mask.shape()) else {
        return None;
    };
    // A decoder's mask covers its cache too.
    let cached = total.checked_sub(sequence).filter(|_| batch == mask_batch && total > 0)?;
    Some(
        mask.to_f32()
            .chunks(total)
            .flat_map(|row| &row[cached..])
            .map(|&weight| weight == 0.0)
            .collect(),
    )
}

impl Channel {
    fn add(&mut self, squares: Squares, count: usize) {
        self.squares += squares;
        self.count += count;
    }
}

impl Scorer {
    pub fn add(&mut self, call: &Call, name: &str, expected: &Tensor, actual: &Tensor) {
        let output = self.outputs.entry(name.into()).or_default();
        let shape = expected.shape();
        if shape != actual.shape() {
            output.whole.squares.error = f64::INFINITY;
            self.is_misshapen = true;
            return;
        }
        if expected.is_empty() {
            return;
        }
        let width = shape.last().copied().unwrap_or(1);
        let is_logits = name.to_lowercase().contains("logits") && width > 1;
        let padding = padding(call, shape).unwrap_or_default();
        // Channels come last in a transformer and second in a convolution. The last axis of a picture is only its width.
        let rows_per_channel = shape
            .get(2..shape.len().saturating_sub(1))
            .map(|between| between.iter().product::<usize>());
        let has_last = matches!(shape.len(), 2 | 3) || (shape.len() > 3 && width < shape[1]);

        let (expected, actual) = (expected.to_f32(), actual.to_f32());
        for (row, (expected, actual)) in expected.chunks(width).zip(actual.chunks(width)).enumerate() {
            if padding.get(row) == Some(&true) {
                continue;
            }
            let squares = Squares::of(expected, actual);
            output.whole.add(squares, width);
            if let Some(rows) = rows_per_channel {
                output.along(1, shape[1])[row / rows % shape[1]].add(squares, width);
            }
            if has_last {
                for ((channel, &expected), &actual) in
                    output.along(shape.len() - 1, width).iter_mut().zip(expected).zip(actual)
                {
                    channel.squares.error += f64::from(actual - expected).powi(2);
                    channel.squares.reference += f64::from(expected).powi(2);
                    channel.count += 1;
                }
            }
            if is_logits {
                let widened = |logits: &[f32]| Array1::from_iter(logits.iter().copied().map(f64::from));
                self.divergences.push(kl_divergence(widened(expected), widened(actual)));
            }
        }
    }

    pub fn finish(self) -> Score {
        let kl = (!self.divergences.is_empty())
            .then(|| self.divergences.iter().sum::<f64>() / self.divergences.len() as f64);
        let mut score = Score {
            snr: f64::INFINITY,
            channel_snr: f64::INFINITY,
            worst_snr: f64::INFINITY,
            worst_channel: String::new(),
            kl,
            is_misshapen: self.is_misshapen,
        };
        for (name, output) in &self.outputs {
            let snr = output.whole.squares.signal_to_noise();
            score.snr = score.snr.min(snr);
            score.channel_snr = score.channel_snr.min(snr);
            score.note_worst(snr, || format!("`{name}`"));
            for (axis, channels) in &output.channels {
                let measured = channels
                    .iter()
                    .enumerate()
                    .filter(|(_, channel)| channel.count >= LEAST_CHANNEL);
                let errors: Vec<_> = measured
                    .map(|(index, channel)| (index, output.relative_power(channel)))
                    .collect();
                for &(index, error) in &errors {
                    score.note_worst(-10.0 * error.log10(), || format!("channel {index} of axis {axis} of `{name}`"));
                }
                let mean = errors.iter().map(|(_, error)| error).sum::<f64>() / errors.len().max(1) as f64;
                score.channel_snr = score.channel_snr.min(-10.0 * mean.log10());
            }
        }
        score
    }
}

impl Score {
    fn note_worst(&mut self, snr: f64, channel: impl FnOnce() -> String) {
        if snr < self.worst_snr {
            self.worst_snr = snr;
            self.worst_channel = channel();
        }
    }
}

impl Output {
    fn along(&mut self, axis: usize, extent: usize) -> &mut [Channel] {
        let channels = self.channels.entry(axis).or_default();
        channels.resize(channels.len().max(extent), Channel::default());
        channels
    }

    /// A channel that is all zeros has no size of its own, and is compared with the output's.
    fn relative_power(&self, channel: &Channel) -> f64 {
        let typical = self.whole.squares.reference * channel.count as f64 / self.whole.count as f64;
        let reference = if channel.squares.reference > 0.0 {
            channel.squares.reference
        } else {
            typical
        };
        if channel.squares.error == 0.0 {
            0.0
        } else {
            channel.squares.error / reference
        }
    }
}
