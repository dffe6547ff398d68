//! Whether a repair has reached its target, and what else there is to say of it.

use super::{
    Cure, Part, Repair, Rung,
    rules::{REPAIR_CHANNEL, REPAIR_TARGET, RUN_UNNAMED},
    score::decibels,
};
use crate::{
    finding::{Checks, Conclusion, Finding, Unchecked},
    tensor::{brief, byte_size, counted},
};

impl Part {
    fn miss(&self) -> Option<Finding> {
        let (target, score) = (self.target, &self.score());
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
        self.nodes_to_exclude()?;
        let count = self.kept().filter(|layer| layer.nodes.is_empty()).count();
        let message =
            format!("nodes_to_exclude lacks {} of `{}` with no name", counted(count, "layer"), self.component);
        (count > 0).then(|| Finding::warning(&RUN_UNNAMED, message).about(&self.component))
    }

    /// A target for each output as a whole may be met while a small channel is lost.
    fn lost_channel(&self) -> Option<Finding> {
        let (target, score) = (self.target, self.score());
        let message = format!("{} of `{}` has only {}", score.worst_channel, self.component, decibels(score.worst_snr));
        let is_lost = target.is_met(&score) && score.worst_snr < target.snr? / 2.0;
        is_lost.then(|| Finding::warning(&REPAIR_CHANNEL, message).about(&self.component))
    }

    /// Ten answers that all agree do not show that 99 of 100 would.
    fn too_few_answers(&self) -> Option<Unchecked> {
        let least = self.target.agreement.filter(|&least| least < 1.0)?;
        let rows: usize = [&self.fitted.score]
            .into_iter()
            .chain(&self.held_out)
            .filter_map(|score| Some(score.choices?.rows))
            .sum();
        let needed = (1.0 / (1.0 - least)).round() as usize;
        let why = format!("the samples give {}, and it takes {needed} to show that", counted(rows, "answer"));
        (rows < needed)
            .then(|| Unchecked::new(format!("an agreement of {}% on other inputs", brief(100.0 * least)), why))
    }
}

impl Repair {
    pub(super) fn is_too_large(&self) -> bool {
        self.question.limits.bytes.is_some_and(|most| self.bytes() > most)
    }

    pub(super) fn is_too_slow(&self) -> bool {
        self.question
            .limits
            .time
            .zip(self.times())
            .is_some_and(|(most, times)| times.ratio() > most)
    }

    /// The target with the limits, in words.
    fn goal(&self) -> String {
        let limits = self.question.limits;
        let parts = [
            (!self.target.is_empty()).then(|| self.target.to_string()),
            limits.bytes.map(|bytes| format!("at most {}", byte_size(bytes))),
            limits.time.map(|share| format!("at most {}× the time", brief(share))),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(" in ")
    }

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
        checks.unchecked.extend(self.parts.iter().filter_map(Part::too_few_answers));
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
        findings.extend(self.parts.iter().filter_map(Part::lost_channel));
        findings.extend(self.misses());
        findings
    }

    /// Each reason why the repair may not be written.
    pub fn misses(&self) -> Vec<Finding> {
        let target = self.target;
        let mut misses: Vec<_> = self.parts.iter().filter_map(Part::miss).collect();
        for output in self.run.iter().filter(|output| output.margin(target) < 0.0) {
            let message = format!("a whole run misses the target of {target}: {output}, {}", output.place);
            misses.push(Finding::error(&REPAIR_TARGET, message).about(&output.name));
        }
        let smallest = if self.target.is_empty() {
            "the smallest model".into()
        } else {
            format!("the model that reaches {target}")
        };
        if let Some(most) = self.question.limits.bytes
            && self.is_too_large()
        {
            let was_hurried = self.parts.iter().any(|part| part.haste > 0) && self.question.limits.time.is_some();
            let condition = if was_hurried { " within --max-time" } else { "" };
            let message = format!(
                "{smallest}{condition} takes {}, and --max-size is {}",
                byte_size(self.bytes()),
                byte_size(most)
            );
            misses.push(Finding::error(&REPAIR_TARGET, message).about("--max-size"));
        }
        if let Some((most, times)) = self.question.limits.time.zip(self.times())
            && self.is_too_slow()
        {
            let (own, most) = (brief(times.ratio()), brief(most));
            let message =
                format!("the fastest model that was found takes {own}× the original's time, and --max-time is {most}");
            misses.push(Finding::error(&REPAIR_TARGET, message).about("--max-time"));
        }
        if self.parts.iter().all(|part| part.remedy.is_futile(part)) {
            let message = format!("the target of {target} is reached only with nothing left in float16");
            misses.push(Finding::error(&REPAIR_TARGET, message));
        }
        misses
    }

    pub fn headline(&self) -> String {
        let mut headline = if self.is_reached() {
            self.what_reaches_target()
        } else {
            format!("the target of {} is not reached", self.goal())
        };
        let checks = self.checks();
        if checks.conclusion() == Conclusion::PassedInPart {
            headline += &format!(", but {} could not be made", counted(checks.unchecked.len(), "check"));
        }
        format!("{headline}; {}", self.samples)
    }

    fn what_reaches_target(&self) -> String {
        let goal = self.goal();
        let kept: usize = self.parts.iter().map(|part| part.kept.len()).sum();
        let is_as_given = self.parts.iter().all(|part| {
            part.fitted.bytes == part.source_bytes && part.kept.is_empty() && part.plan.contains(&Rung::Unchanged)
        });
        let size = byte_size(self.bytes());
        let mut text = match self.question.cure {
            Cure::Float16 => {
                format!("float16 reaches {goal} under emulation, with {} kept in float32", counted(kept, "node"))
            }
            _ if self.target.is_empty() => format!("the best model in {goal} takes {size}"),
            _ if is_as_given => format!("the model reaches {goal} as it is"),
            _ => format!("a model of {size} reaches {goal}"),
        };
        if (kept > 0 || self.has_ladder()) && self.parts.iter().all(|part| part.remedy.keeps_everything(part)) {
            text += ", which leaves all of it in full precision";
        }
        text
    }
}
