//! The original, the quantised and the repaired model side by side.

use std::time::Duration;

use serde::Serialize;

use super::{
    Repair, RepairError, Score, Substitutes,
    bench::Bench,
    score::{agreement_text, decibels},
    timing::Times,
    verify::Verification,
};
use crate::tensor::{brief, byte_size, duration};

/// The user's quantised model, measured as the repaired one is.
#[derive(Clone)]
pub struct Baseline {
    /// By part.
    scores: Vec<Score>,
    times: Option<Times>,
}

/// Each figure of quality is that of the worst graph. One that is exact, or was not measured, is `None`.
#[derive(Clone, Serialize)]
pub struct Version {
    pub name: &'static str,
    pub bytes: u64,
    pub snr: Option<f64>,
    pub kl: Option<f64>,
    pub agreement: Option<f64>,
    /// Of the graphs' calls for the first sample.
    pub seconds: Option<f64>,
}

fn total(mut times: impl Iterator<Item = Option<Times>>) -> Option<Times> {
    times.try_fold(Times::default(), |sum, times| Some(sum.plus(times?)))
}

impl Baseline {
    pub fn of(repair: &Repair, bench: &Bench) -> Result<Self, RepairError> {
        let verification = Verification::of(repair, &Substitutes::new(), "measuring the quantised model", bench)?;
        let mut scores = Vec::new();
        for (part, measured) in repair.parts.iter().zip(&verification.parts) {
            let both = measured.fitted.score.iter().chain(&measured.held_out.score).cloned();
            scores.extend(both.reduce(|fitted, held_out| fitted.worst_of(&held_out, part.target)));
        }
        Ok(Self {
            scores,
            times: total(verification.parts.iter().map(|measured| measured.times)),
        })
    }
}

impl Repair {
    /// Of all its graphs, as they are written.
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.fitted.bytes).sum::<u64>() + self.untouched_bytes()
    }

    pub(super) fn times(&self) -> Option<Times> {
        total(self.parts.iter().map(|part| part.times))
    }

    /// The original comes first, and the repaired one last.
    pub fn versions(&self) -> Vec<Version> {
        let untouched = self.untouched_bytes();
        let of_baseline = self.baseline.as_ref().and_then(|baseline| baseline.times);
        let float_seconds = self.times().or(of_baseline).map(|times| times.float);
        // Each was timed in turns with the original, whose own time drifts.
        let seconds = |times: Option<Times>| Some(times?.ratio() * float_seconds?);
        let version = |name, bytes: u64, scores: &[Score], seconds| {
            let with_targets = || scores.iter().zip(&self.parts);
            let choices = || with_targets().filter_map(|(score, part)| score.shown_choices(part.target));
            Version {
                name,
                bytes: bytes + untouched,
                snr: scores.iter().map(|score| score.snr).reduce(f64::min),
                kl: choices().map(|choices| choices.kl()).reduce(f64::max),
                agreement: choices().map(|choices| choices.agreement()).reduce(f64::min),
                seconds,
            }
        };
        let parts = || self.parts.iter();
        let mut versions = vec![version(
            "original",
            parts().map(|part| part.float_bytes).sum(),
            &[],
            float_seconds,
        )];
        if let Some(baseline) = &self.baseline {
            let bytes = parts().map(|part| part.source_bytes).sum();
            versions.push(version("quantised", bytes, &baseline.scores, seconds(of_baseline)));
        }
        let scores: Vec<_> = parts().map(|part| part.score()).collect();
        versions.push(version(
            "repaired",
            parts().map(|part| part.fitted.bytes).sum(),
            &scores,
            seconds(self.times()),
        ));
        versions
    }

    /// A line for each version, in columns.
    pub fn comparison_lines(&self) -> Vec<String> {
        let versions = self.versions();
        let original = &versions[0];
        let line = |version: &Version| {
            let size = format!("{:>9} {:.2}×", byte_size(version.bytes), version.bytes as f64 / original.bytes as f64);
            let time = version
                .seconds
                .zip(original.seconds)
                .map_or("not timed".into(), |(own, float)| {
                    format!("{} {:.2}×", duration(Duration::from_secs_f64(own)), own / float)
                });
            let quality = [
                version.snr.map(decibels),
                version.kl.map(|kl| format!("KL {}", brief(kl))),
                self.target.agreement.and(version.agreement).map(agreement_text),
            ];
            let quality = Vec::from_iter(quality.into_iter().flatten()).join(", ");
            format!("{:9}  {size}  {time:>14}  {quality}", version.name)
                .trim_end()
                .to_owned()
        };
        let heading = format!("{:9}  {:>15}  {:>14}  quality", "", "size", "time");
        [heading].into_iter().chain(versions.iter().map(line)).collect()
    }
}
