//! Why a layer loses accuracy: which of its tensors is rounded worst, and what is wrong with that one's range.

use super::matching::{Cut, Matching, Span};
use crate::{
    engine::{probe::Values, repair::score::decibels, weights::Dequantised},
    graph::operators::{Encoding, NodeId, Operators, ValueId},
    tensor::{DType, Squares, Tensor, brief, compare::tolerance::initializers::CORRECTED_STEPS},
};

const BINS: usize = 64;
/// A channel whose peak is this many times the typical one is an outlier.
const OUTLIER: f32 = 8.0;
/// A channel whose peak is under this share of the highest carries nothing, so nothing is lost in it.
const DEAD: f32 = 1e-6;

/// A tensor's histogram, with the range that the quantiser gave it.
#[derive(Clone)]
pub struct Spread {
    pub subject: String,
    /// Equal bins between the two ends, which take in both the values and the range.
    pub counts: Vec<usize>,
    pub ends: (f32, f32),
    pub range: (f32, f32),
}

#[derive(Default)]
pub struct Cause {
    pub why: String,
    pub spread: Option<Spread>,
    pub weights_compared: usize,
    /// The reference's weights of which the quantised ones are no rounding.
    pub foreign_weights: Vec<String>,
}

/// One tensor before and after it is quantised.
struct Rounding {
    subject: String,
    shape: Vec<usize>,
    exact: Vec<f32>,
    rounded: Vec<f32>,
    range: (f32, f32),
    bits: usize,
    /// Those along which it may have channels.
    axes: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Channel {
    error: f64,
    power: f64,
    peak: f32,
}

struct Channels {
    axis: usize,
    list: Vec<Channel>,
}

fn extremes(values: &[f32]) -> (f32, f32) {
    values
        .iter()
        .fold((0.0, 0.0), |(low, high), &value| (value.min(low), value.max(high)))
}

impl Cause {
    /// `exact` has the reference's values around the span.
    pub fn of(matching: &Matching, span: &Span, exact: &Values) -> Self {
        let mut cause = Self {
            why: "the rounding inside it".into(),
            ..Self::default()
        };
        let mut roundings = cause.weights(matching, span);
        for (cuts, role) in [(&span.reads, "input"), (&span.makes, "output")] {
            roundings.extend(
                cuts.iter()
                    .filter_map(|cut| activation(matching, span, cut, role, exact.get(&cut.original)?)),
            );
        }
        let measured = roundings
            .iter()
            .flat_map(|rounding| rounding.axes.iter().map(move |&axis| (rounding, rounding.channels(axis))));
        if let Some((rounding, channels)) = measured.max_by(|a, b| a.1.mean_error().total_cmp(&b.1.mean_error())) {
            cause.why = format!(
                "{}, {} per channel: {}",
                rounding.subject,
                decibels(-10.0 * channels.mean_error().log10()),
                rounding.diagnosis(&channels)
            );
            cause.spread = Some(rounding.spread());
        }
        cause
    }

    fn weights(&mut self, matching: &Matching, span: &Span) -> Vec<Rounding> {
        let reads = |graph: &Operators, nodes: &[NodeId]| {
            nodes
                .iter()
                .flat_map(|&node| graph.nodes[node].reads())
                .collect::<Vec<ValueId>>()
        };
        let originals = reads(&matching.reference, &span.original_nodes);
        let mut roundings = Vec::new();
        for value in reads(&matching.quantised, &span.quantised_nodes) {
            let Some(decoded) =
                Dequantised::of_initializer(&matching.quantised, value).filter(|decoded| decoded.values.len() > 1)
            else {
                continue;
            };
            // An exporter may store the matrix either way round.
            let layouts = originals
                .iter()
                .filter_map(|&value| Some((value, matching.reference.constant(value)?)))
                .flat_map(|(value, tensor)| {
                    let is_turned = tensor.rank() == 2 && tensor.shape().iter().rev().eq(&decoded.shape);
                    [is_turned.then(|| tensor.permuted(&[1, 0])), Some(tensor)]
                        .into_iter()
                        .flatten()
                        .map(move |tensor| (value, tensor))
                });
            let alike = layouts
                .filter(|(_, tensor)| tensor.dtype().is_float() && tensor.shape() == decoded.shape)
                .map(|(value, tensor)| (value, tensor.to_f32()));
            let scored = alike.map(|(value, exact)| (Squares::of(&exact, &decoded.values).error, value, exact));
            let Some((_, original, exact)) = scored.min_by(|a, b| a.0.total_cmp(&b.0)) else {
                continue;
            };

            let name = &matching.reference.values[original].name;
            let strays = exact
                .iter()
                .zip(&decoded.values)
                .zip(&decoded.grid.steps)
                .filter(|((exact, rounded), step)| (*exact - *rounded).abs() > CORRECTED_STEPS * **step);
            self.weights_compared += 1;
            self.foreign_weights
                .extend((strays.count() * 4 > exact.len()).then(|| name.to_string()));
            let step = decoded.grid.largest_step();
            let (low, high) = extremes(&decoded.values);
            roundings.push(Rounding {
                subject: format!("its weights `{name}`"),
                axes: if decoded.shape.len() > 1 { vec![0, 1] } else { vec![1] },
                range: (low - step / 2.0, high + step / 2.0),
                shape: decoded.shape,
                exact,
                rounded: decoded.values,
                bits: decoded.grid.bits,
            });
        }
        roundings
    }
}

/// `None` if the layer has the value as floats.
fn activation(matching: &Matching, span: &Span, cut: &Cut, role: &str, exact: &Tensor) -> Option<Rounding> {
    let quantised = &matching.quantised;
    let rounds_it = |&&node: &&NodeId| {
        quantised.nodes[node].input(0) == Some(cut.value) && quantised.proto(node).op_type().contains("Quantize")
    };
    let fixed = |encoding: &Encoding, integers: ValueId| {
        let dtype = matching.types[integers].unwrap_or(DType::U8);
        (
            encoding.decode(&encoding.encode(exact, dtype)).to_f32(),
            encoding.range(dtype),
            8 * dtype.size(),
        )
    };
    let values = Some(exact)
        .filter(|exact| exact.dtype().is_float() && !exact.is_empty())?
        .to_f32();
    let (rounded, range, bits) = match (&cut.encoding, span.quantised_nodes.iter().find(rounds_it)) {
        (Some(encoding), _) => fixed(encoding, cut.value),
        (None, Some(&node)) if quantised.proto(node).op_type().starts_with("Dynamic") => {
            let (low, high) = extremes(&values);
            let step = ((high - low) / 255.0).max(f32::MIN_POSITIVE);
            (
                values.iter().map(|value| (value / step).round_ties_even() * step).collect(),
                (low, high),
                8,
            )
        }
        (None, Some(&node)) => {
            let integers = quantised.nodes[node].makes().next()?;
            fixed(&quantised.encoding_of(integers)?, integers)
        }
        (None, None) => return None,
    };
    let axis = if exact.rank() > 3 { 1 } else { exact.rank().max(2) - 1 };
    let subject = format!("its {role} `{}`", matching.reference.values[cut.original].name);
    Some(Rounding {
        subject,
        shape: exact.shape().to_vec(),
        exact: values,
        rounded,
        range,
        bits,
        axes: vec![axis],
    })
}

impl Channel {
    fn relative(&self) -> f64 {
        if self.power > 0.0 { self.error / self.power } else { 0.0 }
    }
}

impl Channels {
    fn mean_error(&self) -> f64 {
        self.list.iter().map(Channel::relative).sum::<f64>() / self.list.len() as f64
    }

    fn most(&self, figure: impl Fn(&Channel) -> f64) -> (String, Channel) {
        let (index, channel) = self
            .list
            .iter()
            .enumerate()
            .max_by(|a, b| figure(a.1).total_cmp(&figure(b.1)))
            .expect("a tensor has a channel");
        (format!("channel {index} of axis {}", self.axis), *channel)
    }
}

impl Rounding {
    /// A tensor without that axis is one channel.
    fn channels(&self, axis: usize) -> Channels {
        let inner = self.shape.iter().skip(axis + 1).product();
        let mut list = vec![Channel::default(); self.shape.get(axis).copied().unwrap_or(1)];
        for (index, (exact, rounded)) in (0..list.len())
            .cycle()
            .zip(self.exact.chunks(inner).zip(self.rounded.chunks(inner)))
        {
            let channel = &mut list[index];
            for (&exact, &rounded) in exact.iter().zip(rounded) {
                channel.error += f64::from(rounded - exact).powi(2);
                channel.power += f64::from(exact).powi(2);
                channel.peak = channel.peak.max(exact.abs());
            }
        }
        let highest = list.iter().map(|channel| channel.peak).fold(0.0, f32::max);
        for channel in list.iter_mut().filter(|channel| channel.peak < DEAD * highest) {
            *channel = Channel::default();
        }
        Channels { axis, list }
    }

    fn diagnosis(&self, channels: &Channels) -> String {
        let (low, high) = self.range;
        let clipped: f64 = self
            .exact
            .iter()
            .map(|&value| f64::from(value - value.min(high).max(low)).powi(2))
            .sum();
        let mut peaks: Vec<_> = channels
            .list
            .iter()
            .map(|channel| channel.peak)
            .filter(|&peak| peak > 0.0)
            .collect();
        peaks.sort_by(f32::total_cmp);
        let typical = peaks.get(peaks.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
        let (highest, Channel { peak, .. }) = channels.most(|channel| channel.peak.into());
        let (worst, lost) = channels.most(Channel::relative);
        let shown = |value: f32| brief(value.into());

        if clipped * 2.0 > channels.list.iter().map(|channel| channel.error).sum() {
            format!(
                "clipping: {highest} reaches {}, and the range is {}…{}",
                shown(peak),
                shown(low),
                shown(high)
            )
        } else if peak > OUTLIER * typical {
            format!(
                "an outlier of {} in {highest} wastes the range; a typical channel ends at {}",
                shown(peak),
                shown(typical)
            )
        } else if lost.peak * OUTLIER < high.max(-low) && lost.error > 0.0 {
            format!(
                "{worst} ends at {}, too small for the range {}…{}",
                shown(lost.peak),
                shown(low),
                shown(high)
            )
        } else {
            format!("plain rounding to {} bits", self.bits)
        }
    }

    fn spread(&self) -> Spread {
        let (low, high) = extremes(&self.exact);
        let ends = (low.min(self.range.0), high.max(self.range.1));
        let mut counts = vec![0; BINS];
        for value in &self.exact {
            counts[(((value - ends.0) / (ends.1 - ends.0) * BINS as f32) as usize).min(BINS - 1)] += 1;
        }
        Spread {
            subject: self.subject.clone(),
            counts,
            ends,
            range: self.range,
        }
    }
}
