//! How far a model's outputs are from those in full precision.
//!
//! One figure over a whole tensor hides its small channels: a detector whose scores are all 0 still has its boxes. So
//! each channel is also measured against its own size. One figure over many invocations hides a bad one, so the worst counts.

use std::{collections::BTreeMap, fmt};

use crate::{
    engine::probe::Call,
    finding::Unchecked,
    tensor::{
        DType, Squares, Tensor, brief,
        compare::{count_differing, kl_divergence},
    },
};

/// A channel with fewer elements says too little.
const LEAST_CHANNEL: usize = 16;
const MASK: &str = "attention_mask";
/// A number this low may be a masked logit. Counted as signal, it would drown the error of all the others.
const MASKED: f32 = -9e3;
/// A masked logit is at least so many times as large as the likeliest.
const MASKED_RATIO: f32 = 20.0;

/// In decibels of signal to noise.
#[derive(Clone, Copy)]
pub enum Target {
    Whole(f64),
    EachChannel(f64),
}

#[derive(Clone, Default)]
pub struct Score {
    /// In decibels: of the worst output of the worst invocation, as a whole.
    pub snr: f64,
    /// In decibels: of the mean over the channels, each against its own size.
    pub channel_snr: f64,
    /// In decibels: of the worst channel.
    pub worst_snr: f64,
    pub worst_channel: String,
    /// The mean KL divergence of logits, in nats.
    pub kl: Option<f64>,
    /// Whether an output is not even of the right shape. The error is infinite then.
    pub is_misshapen: bool,
    /// The invocation that `snr` is of, where that has been noted.
    pub place: Option<String>,
    /// An output whose channels have too few elements to be measured one by one.
    thin_output: Option<String>,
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
    place: Option<String>,
    /// The worst figures of the single invocations that it has absorbed.
    worst: Option<Score>,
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

    pub(super) fn decibels(self) -> f64 {
        let (Self::Whole(snr) | Self::EachChannel(snr)) = self;
        snr
    }

    /// The same kind of target at another level.
    pub(super) fn at(self, snr: f64) -> Self {
        match self {
            Self::Whole(_) => Self::Whole(snr),
            Self::EachChannel(_) => Self::EachChannel(snr),
        }
    }

    pub(super) fn raised(self, decibels: f64) -> Self {
        self.at(self.decibels() + decibels)
    }

    pub(super) fn is_met(self, score: &Score) -> bool {
        self.figure(score) >= self.decibels()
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
    /// Larger is worse.
    pub fn damage(&self) -> f64 {
        self.kl.unwrap_or(10f64.powf(-self.channel_snr / 10.0))
    }

    pub(super) fn thin_channels(&self) -> Option<Unchecked> {
        let why =
            format!("the samples give each fewer than {LEAST_CHANNEL} elements, so only their median is measured");
        Some(Unchecked::new(format!("the channels of `{}`", self.thin_output.as_ref()?), why))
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

/// In the order of their names.
pub fn judged_outputs(call: &Call) -> Vec<(&str, &Tensor)> {
    let present = call.outputs.iter().filter(|(_, tensor)| !tensor.is_absent());
    let mut outputs: Vec<_> = present
        .map(|(&value, tensor)| (&*call.graph.values[value].name, tensor))
        .collect();
    outputs.sort_by_key(|&(name, _)| name);
    outputs
}

/// Of two tensors as a whole, by the rules that hold for an invocation's outputs.
pub fn signal_to_noise(expected: &Tensor, actual: &Tensor) -> f64 {
    let mut scorer = Scorer::default();
    scorer.add(None, "", expected, actual);
    scorer.score().snr
}

/// Whether its elements are labels or indices, of which a near one is as wrong as a far one. Narrow integers are
/// pixels or sound.
fn is_categorical(dtype: DType) -> bool {
    matches!(dtype, DType::Bool | DType::String) || (dtype.is_integer() && dtype.size() > 2)
}

/// As floats, with 0 in both where they agree that an element is masked.
fn unmasked(expected: &Tensor, actual: &Tensor) -> (Vec<f32>, Vec<f32>) {
    let (mut expected, mut actual) = (expected.to_f32(), actual.to_f32());
    let highest = expected.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let threshold = MASKED.min(-highest.abs() * MASKED_RATIO);
    for (expected, actual) in expected.iter_mut().zip(&mut actual) {
        if *expected <= threshold && (*expected == *actual || (*actual / *expected - 1.0).abs() < 1e-3) {
            (*expected, *actual) = (0.0, 0.0);
        }
    }
    (expected, actual)
}

/// By row of an output `[batch, sequence, width]`: whether the attention mask calls it padding.
fn padding(call: &Call, shape: &[usize]) -> Option<Vec<bool>> {
    let (_, mask) = call.named_inputs().find(|&(name, _)| name == MASK)?;
    let (&[batch, sequence, _], &[mask_batch, total]) = (shape, mask.shape()) else {
        return None;
    };
    // A pooled output has rows of its own, which the mask says nothing of.
    let is_by_token = |(_, input): (&str, &Tensor)| input.shape().starts_with(&[batch, sequence]);
    if !call.named_inputs().any(is_by_token) {
        return None;
    }
    // A decoder's mask covers its cache too.
    let cached = total.checked_sub(sequence).filter(|_| batch == mask_batch && total > 0)?;
    let weights = mask.to_f32();
    // In a mask that is added, 0 stands for a real token.
    if weights.iter().any(|&weight| weight != 0.0 && weight != 1.0) {
        return None;
    }
    let rows = weights.chunks(total).flat_map(|row| &row[cached..]);
    let padding: Vec<_> = rows.map(|&weight| weight == 0.0).collect();
    padding.contains(&false).then_some(padding)
}

impl Channel {
    fn add(&mut self, squares: Squares, count: usize) {
        self.squares += squares;
        self.count += count;
    }
}

impl Scorer {
    /// `actual` is in the order of [`judged_outputs`].
    pub fn of_call(call: &Call, actual: &[Tensor]) -> Self {
        let mut scorer = Self::default();
        for ((name, expected), actual) in judged_outputs(call).into_iter().zip(actual) {
            scorer.add(Some(call), name, expected, actual);
        }
        scorer
    }

    /// `call` tells which rows are padding.
    pub fn add(&mut self, call: Option<&Call>, name: &str, expected: &Tensor, actual: &Tensor) {
        let output = self.outputs.entry(name.into()).or_default();
        let shape = expected.shape();
        if shape != actual.shape() || expected.items().len() != actual.items().len() {
            output.whole.squares.error = f64::INFINITY;
            self.is_misshapen = true;
            return;
        }
        if !expected.dtype().is_dense() {
            for (index, (expected, actual)) in expected.items().iter().zip(actual.items()).enumerate() {
                self.add(call, &format!("{name}.{index}"), expected, actual);
            }
            return;
        }
        if expected.is_empty() {
            return;
        }
        if is_categorical(expected.dtype()) {
            return output.add_labels(expected, actual);
        }
        let width = shape.last().copied().unwrap_or(1);
        let is_logits = name.to_lowercase().contains("logits") && width > 1;
        let padding = call.and_then(|call| padding(call, shape)).unwrap_or_default();
        // Channels come last in a transformer and second in a convolution. The last axis of a picture is only its width.
        let rows_per_channel = shape
            .get(2..shape.len().saturating_sub(1))
            .map(|between| between.iter().product::<usize>());
        let has_last = matches!(shape.len(), 2 | 3) || (shape.len() > 3 && width < shape[1]);

        let (expected, actual) = unmasked(expected, actual);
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
                self.divergences.push(kl_divergence(expected, actual));
            }
        }
    }

    pub fn at(self, place: String) -> Self {
        Self { place: Some(place), ..self }
    }

    /// Takes in the scorer of one invocation.
    pub fn absorb(&mut self, single: Self) {
        let score = single.score();
        match &mut self.worst {
            Some(worst) => worst.lower_to(&score),
            None => self.worst = Some(score),
        }
        self.divergences.extend(single.divergences);
        for (name, output) in single.outputs {
            let total = self.outputs.entry(name).or_default();
            total.whole.add(output.whole.squares, output.whole.count);
            for (axis, channels) in output.channels {
                for (sum, channel) in total.along(axis, channels.len()).iter_mut().zip(channels) {
                    sum.add(channel.squares, channel.count);
                }
            }
        }
    }

    pub fn score(&self) -> Score {
        let kl = (!self.divergences.is_empty())
            .then(|| self.divergences.iter().sum::<f64>() / self.divergences.len() as f64);
        let mut score = Score {
            snr: f64::INFINITY,
            channel_snr: f64::INFINITY,
            worst_snr: f64::INFINITY,
            worst_channel: String::new(),
            kl,
            is_misshapen: self.is_misshapen,
            place: self.place.clone(),
            thin_output: None,
        };
        for (name, output) in &self.outputs {
            let snr = output.whole.squares.signal_to_noise();
            score.snr = score.snr.min(snr);
            score.channel_snr = score.channel_snr.min(snr);
            score.note_worst(snr, || format!("`{name}`"));
            for (axis, channels) in &output.channels {
                if let Some(error) = output.median_of_thin(channels) {
                    score
                        .note_worst(-10.0 * error.log10(), || format!("the median channel of axis {axis} of `{name}`"));
                    score.thin_output = Some(name.clone());
                }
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
        if let Some(worst) = &self.worst {
            score.lower_to(worst);
        }
        score
    }
}

impl Score {
    /// The means, which rank the layers, stay as they are.
    pub(super) fn lower_to(&mut self, other: &Self) {
        if other.snr <= self.snr || self.place.is_none() {
            self.place.clone_from(&other.place);
        }
        self.snr = self.snr.min(other.snr);
        self.is_misshapen |= other.is_misshapen;
        self.note_worst(other.worst_snr, || other.worst_channel.clone());
    }

    fn note_worst(&mut self, snr: f64, channel: impl FnOnce() -> String) {
        if snr < self.worst_snr {
            self.worst_snr = snr;
            self.worst_channel = channel();
        }
    }
}

impl Output {
    /// The error is the share of the elements that differ, so 40 dB is one in 10,000.
    fn add_labels(&mut self, expected: &Tensor, actual: &Tensor) {
        self.whole.squares.error += count_differing(expected, actual) as f64;
        self.whole.squares.reference += expected.len() as f64;
        self.whole.count += expected.len();
    }

    fn along(&mut self, axis: usize, extent: usize) -> &mut [Channel] {
        let channels = self.channels.entry(axis).or_default();
        channels.resize(channels.len().max(extent), Channel::default());
        channels
    }

    /// Channels of a few elements may be near 0 by chance, but not most of them. `None` if they have enough elements.
    fn median_of_thin(&self, channels: &[Channel]) -> Option<f64> {
        if channels.len() < 2 || channels.iter().any(|channel| channel.count >= LEAST_CHANNEL) {
            return None;
        }
        let mut errors: Vec<_> = channels.iter().map(|channel| self.relative_power(channel)).collect();
        Some(*errors.select_nth_unstable_by((channels.len() - 1) / 2, f64::total_cmp).1)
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
