//! How close to full precision a repair must come.

use std::fmt;

use super::{Choices, Score, snr_of};
use crate::tensor::brief;

/// Even for full agreement, so many changes may be expected over all the rows. Only exact logits expect none.
const FEWEST_EXPECTED_CHANGES: f64 = 0.1;

/// All that it has must hold. One that has nothing is always met.
#[derive(Clone, Copy, Debug, Default)]
pub struct Target {
    /// Signal to noise, in decibels.
    pub snr: Option<f64>,
    /// Whether each channel must reach it, and not only each output as a whole.
    pub is_by_channel: bool,
    /// The mean over the rows of logits, in nats.
    pub kl: Option<f64>,
    /// The share of those rows whose likeliest class or token stays.
    pub agreement: Option<f64>,
    /// In decibels: how far past it a search aims. `None` for the target that a repair is judged by.
    pub room: Option<f64>,
}

impl Target {
    pub fn of_decibels(snr: f64) -> Self {
        Self { snr: Some(snr), ..Self::default() }
    }

    pub fn usual_for_float16() -> Self {
        Self::of_decibels(40.0)
    }

    pub fn usual_for_integers() -> Self {
        Self { is_by_channel: true, ..Self::of_decibels(30.0) }
    }

    pub fn is_of_logits(self) -> bool {
        self.kl.is_some() || self.agreement.is_some()
    }

    pub fn is_empty(self) -> bool {
        self.snr.is_none() && !self.is_of_logits()
    }

    /// What is left of it for a graph that gives no logits.
    pub fn without_logits(self) -> Self {
        Self { kl: None, agreement: None, ..self }
    }

    /// The signal to noise that is compared with it.
    pub fn figure(self, score: &Score) -> f64 {
        if self.is_by_channel { score.worst_snr } else { score.snr }
    }

    /// For a search, which then allows so many decibels less error.
    pub fn raised(self, more: f64) -> Self {
        Self {
            room: Some(self.room.unwrap_or(0.0) + more),
            ..self
        }
    }

    /// By how many decibels the error's power may grow. It is negative for a miss.
    pub fn margin(self, score: &Score) -> f64 {
        if score.is_misshapen {
            return f64::NEG_INFINITY;
        }
        self.margin_of(self.figure(score), score.choices)
    }

    pub fn margin_of(self, snr: f64, choices: Option<Choices>) -> f64 {
        let of_snr = self.snr.map(|least| snr - least);
        let of_kl = self.kl.zip(choices).map(|(most, choices)| snr_of(choices.kl() / most));
        let of_agreement = self
            .agreement
            .zip(choices)
            .map(|(least, choices)| self.margin_in_changes(least, choices));
        let margins = [of_snr, of_kl, of_agreement].into_iter().flatten();
        margins.fold(f64::INFINITY, f64::min) - self.room.unwrap_or(0.0)
    }

    /// The number of changes grows with the size of the error, and so with the root of its power.
    fn margin_in_changes(self, least: f64, choices: Choices) -> f64 {
        let allowed = (1.0 - least) * choices.rows as f64;
        // The slack keeps 99 of 100 from missing 99% by rounding.
        let is_met = choices.agreement() >= least - 1e-9;
        let of_count = match is_met {
            true => f64::INFINITY,
            false => 2.0 * snr_of((choices.changed as f64 + 0.5) / (allowed + 0.5)),
        };
        let of_chance = 2.0 * snr_of(choices.expected_changes / allowed.max(FEWEST_EXPECTED_CHANGES));
        if self.room.is_some() {
            of_count.min(of_chance)
        } else {
            of_count
        }
    }

    pub fn is_met(self, score: &Score) -> bool {
        self.margin(score) >= 0.0
    }

    /// A figure in which the errors of several layers add up. Larger is worse.
    pub fn damage(self, score: &Score) -> f64 {
        match score.choices {
            Some(choices) if self.is_of_logits() => choices.kl(),
            _ if self.snr.is_some() => 10f64.powf(-self.figure(score) / 10.0),
            _ => score.damage(),
        }
    }

    /// Such a figure in words. `like` is any score of the same graph.
    pub fn damage_text(self, damage: f64, like: &Score) -> String {
        let is_kl = like.choices.is_some() && (self.is_of_logits() || (self.snr.is_none() && like.kl.is_some()));
        if is_kl {
            format!("KL {}", brief(damage))
        } else {
            super::decibels(snr_of(damage))
        }
    }
}

pub fn agreement_text(share: f64) -> String {
    format!("{}% agreement", brief(100.0 * share))
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scope = if self.is_by_channel { " in each channel" } else { "" };
        let parts = [
            self.snr.map(|snr| format!("{} dB{scope}", brief(snr))),
            self.kl.map(|kl| format!("KL {}", brief(kl))),
            self.agreement.map(agreement_text),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(" and "))
    }
}
