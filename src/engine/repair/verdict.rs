//! Whether a repair has reached its target, and what else there is to say of it.

use super::{
    Part, Repair, Target, decibels,
    rules::{REPAIR_CHANNEL, REPAIR_TARGET, RUN_UNNAMED},
};
use crate::{
    finding::{Checks, Conclusion, Finding},
    tensor::counted,
};

impl Part {
    fn miss(&self, target: Target) -> Option<Finding> {
        let score = &self.score();
        if target.is_met(score) {
            return None;
        }
        let is_only_held_out = target.is_met(&self.fitted.score);
        let mut message = format!("`{}` misses the target of {target}", self.component);
        if is_only_held_out {
            message += " on the samples that were held out";
        }
        message += &format!(": {}", score.text(target));
        if let Some(place) = &score.place {
            message += &format!(", in {place}");
        }
        let help = match &self.noisy_node {
            Some(node) => Some(format!(
                "{node} draws random numbers, so two runs of the original differ as much; if an input scales the \
                 noise, set it to 0"
            )),
            None if is_only_held_out => Some("the search saw no input like it; add more samples of that kind".into()),
            None => None,
        };
        Some(Finding::error(&REPAIR_TARGET, message).about(&self.component).help(help))
    }

    fn unnamed(&self) -> Option<Finding> {
        let count = self.kept().filter(|layer| layer.nodes.is_empty()).count();
        let message =
            format!("nodes_to_exclude lacks {} of `{}` with no name", counted(count, "layer"), self.component);
        (count > 0).then(|| Finding::warning(&RUN_UNNAMED, message).about(&self.component))
    }

    /// A target for each output as a whole may be met while a small channel is lost.
    fn lost_channel(&self, target: Target) -> Option<Finding> {
        let score = self.score();
        let message = format!("{} of `{}` has only {}", score.worst_channel, self.component, decibels(score.worst_snr));
        let is_lost = target.is_met(&score) && score.worst_snr < target.decibels / 2.0;
        is_lost.then(|| Finding::warning(&REPAIR_CHANNEL, message).about(&self.component))
    }
}

impl Repair {
    pub fn is_reached(&self) -> bool {
        self.misses().is_empty()
    }

    pub fn checks(&self) -> Checks {
        let mut checks = Checks {
            unchecked: self.unchecked.clone(),
            ..Checks::default()
        };
        if self.target.is_by_channel {
            let thin = self.parts.iter().filter_map(|part| part.fitted.score.thin_channels());
            checks.unchecked.extend(thin);
        }
        if self.is_reached() {
            checks.passed = 1;
        } else {
            checks.failed = 1;
        }
        checks
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.warnings.clone();
        findings.extend(self.parts.iter().filter_map(Part::unnamed));
        findings.extend(self.parts.iter().filter_map(|part| part.lost_channel(self.target)));
        findings.extend(self.misses());
        findings
    }

    /// Each reason why the repair may not be written.
    pub fn misses(&self) -> Vec<Finding> {
        let target = self.target;
        let mut misses: Vec<_> = self.parts.iter().filter_map(|part| part.miss(target)).collect();
        for output in self.run.iter().filter(|output| output.figure() < target.decibels) {
            let message = format!("a whole run misses the target of {target}: {output}, {}", output.place);
            misses.push(Finding::error(&REPAIR_TARGET, message).about(&output.name));
        }
        if self.parts.iter().all(|part| part.remedy.is_futile(&part.kept)) {
            let message = format!("the target of {target} is reached only with nothing left in float16");
            misses.push(Finding::error(&REPAIR_TARGET, message));
        }
        misses
    }

    pub fn headline(&self) -> String {
        let mut headline = if self.is_reached() {
            self.what_reaches_target()
        } else {
            format!("the target of {} is not reached", self.target)
        };
        let checks = self.checks();
        if checks.conclusion() == Conclusion::PassedInPart {
            headline += &format!(", but {} could not be made", counted(checks.unchecked.len(), "check"));
        }
        format!("{headline}; {}", self.samples)
    }

    fn what_reaches_target(&self) -> String {
        let target = self.target;
        let count: usize = self.parts.iter().map(|part| part.kept.len()).sum();
        let mut text = if !self.is_quantised() {
            format!(
                "float16 reaches {target} under emulation, with {} kept in float32",
                counted(count, "node")
            )
        } else if count == 0 {
            format!("the model reaches {target} as it is")
        } else {
            format!("restoring {} reaches {target}", counted(count, "layer"))
        };
        if count > 0 && self.parts.iter().all(|part| part.remedy.keeps_everything(&part.kept)) {
            text += ", which leaves all of it in full precision";
        }
        text
    }
}
