//! How far a model's outputs are from those in full precision.
//!
//! One figure over a whole tensor hides its small channels: a detector whose scores are all 0 still has its boxes. So
//! each channel is also measured against its own size. One figure over many invocations hides a bad one, so the
//! worst counts.

mod channels;
mod choices;
mod classes;
mod masks;
mod scorer;
mod target;

use channels::LEAST_CHANNEL;
pub use choices::{Choices, is_named_as_logits};
pub use classes::class_axis;
pub use scorer::{Scorer, judged_outputs, signal_to_noise};
use serde::Serialize;
pub use target::{Target, agreement_text};

use crate::{finding::Unchecked, tensor::brief};

#[derive(Clone, Default, Serialize)]
pub struct Score {
    /// In decibels: of the worst output of the worst invocation, as a whole.
    pub snr: f64,
    /// In decibels: of the mean over the channels, each against its own size.
    pub channel_snr: f64,
    /// In decibels: of the worst channel.
    #[serde(rename = "worst_channel_snr")]
    pub worst_snr: f64,
    #[serde(skip)]
    pub worst_channel: String,
    /// The mean KL divergence of logits, in nats.
    pub kl: Option<f64>,
    /// Of the outputs that are named as logits, or else of a lone output with a row for each sample.
    #[serde(skip)]
    pub choices: Option<Choices>,
    /// Whether an output is not even of the right shape. The error is infinite then.
    #[serde(skip)]
    pub is_misshapen: bool,
    /// The invocation that `snr` is of, where that has been noted.
    #[serde(skip)]
    pub place: Option<String>,
    /// An output whose channels have too few elements to be measured one by one.
    #[serde(skip)]
    thin_output: Option<String>,
}

/// In decibels, of an error that has this share of the signal's power.
pub fn snr_of(relative_power: f64) -> f64 {
    -10.0 * relative_power.log10()
}

pub fn decibels(snr: f64) -> String {
    match snr {
        f64::INFINITY => "exact".into(),
        f64::NEG_INFINITY => "not finite".into(),
        _ => format!("{snr:.1} dB"),
    }
}

impl Score {
    pub(super) fn of_failure() -> Self {
        let lost = f64::NEG_INFINITY;
        Self {
            snr: lost,
            channel_snr: lost,
            worst_snr: lost,
            ..Self::default()
        }
    }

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
        if target.is_by_channel && self.worst_snr < self.snr {
            text += &format!(", and {} in {}", decibels(self.worst_snr), self.worst_channel);
        }
        if let Some(choices) = self.shown_choices(target) {
            text += &format!(", KL {}", brief(choices.kl()));
            if target.agreement.is_some() {
                text += &format!(", {}", agreement_text(choices.agreement()));
            }
        }
        text
    }

    /// An output of another name counts as logits only for a user who asks for a figure of logits.
    pub fn shown_choices(&self, target: Target) -> Option<Choices> {
        if self.kl.is_some() || target.is_of_logits() {
            self.choices
        } else {
            None
        }
    }

    /// Takes the other's worst figures where they are worse. The means, which rank the layers, stay as they are.
    pub(super) fn lower_to(&mut self, other: &Self) {
        if other.snr <= self.snr || self.place.is_none() {
            self.place.clone_from(&other.place);
        }
        self.snr = self.snr.min(other.snr);
        self.is_misshapen |= other.is_misshapen;
        self.note_worst(other.worst_snr, || other.worst_channel.clone());
    }

    /// The same, with the worse of the two means too.
    pub(super) fn worst_of(mut self, other: &Self, target: Target) -> Self {
        let by_choices = |score: &Self| {
            let agreement = target.agreement.and(score.choices).map(|choices| choices.agreement());
            (
                target.margin_of(f64::INFINITY, score.choices),
                agreement,
                score.choices.map(|choices| -choices.kl()),
            )
        };
        if other.choices.is_some() && (self.choices.is_none() || by_choices(other) < by_choices(&self)) {
            (self.kl, self.choices) = (other.kl, other.choices);
        }
        self.lower_to(other);
        self
    }

    fn note_worst(&mut self, snr: f64, channel: impl FnOnce() -> String) {
        if snr < self.worst_snr {
            self.worst_snr = snr;
            self.worst_channel = channel();
        }
    }
}
