//! A fault that an input seems to have, and the experiment that says whether it matters.

use super::Inquest;
use crate::{
    engine::{
        context::Cancelled,
        diagnose::case::{Contrast, Focus, Form, LabError, Observed, Rank, changed},
    },
    finding::{Finding, Rule},
    tensor::{NamedTensors, compare::tolerance::cause::MAY_BE_ROUNDING},
};

/// A judge makes no more. A program with a harmless habit would else be run again whole.
const MOST_EXPERIMENTS: usize = 12;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Certainty {
    /// Sound inputs may look so too. It is a warning, whatever an experiment shows.
    Likely,
    /// It is not as it should be, but some models do not mind.
    IfItMatters,
    /// It is an error even if no experiment can be made, and a warning if one shows that it does no harm.
    Evident,
}

/// One thing that is wrong with an input.
#[derive(Clone)]
pub struct Mistake {
    pub rule: &'static Rule,
    pub message: String,
    pub help: String,
    /// Completes "with": `the channels swapped back`.
    pub undone: String,
    pub certainty: Certainty,
}

pub struct Suspicion {
    pub port: String,
    /// They are undone together, since each may hide what the others do.
    pub mistakes: Vec<Mistake>,
    /// The inputs as they should be. `None` if that is not known.
    pub changes: Option<NamedTensors>,
    pub focus: Focus,
}

impl Mistake {
    pub fn evident(rule: &'static Rule, message: String, help: impl Into<String>, undone: impl Into<String>) -> Self {
        Self {
            rule,
            message,
            help: help.into(),
            undone: undone.into(),
            certainty: Certainty::Evident,
        }
    }

    pub fn only(self, certainty: Certainty) -> Self {
        Self { certainty, ..self }
    }

    pub fn in_port(self, port: &str, changes: impl Into<Option<NamedTensors>>, focus: Focus) -> Suspicion {
        Suspicion {
            port: port.into(),
            mistakes: vec![self],
            changes: changes.into(),
            focus,
        }
    }
}

impl Inquest<'_> {
    /// Undoes it, makes the call again, and reports it unless that changes nothing. Gives whether it is an error.
    pub(super) fn settle(&mut self, call: &Observed, suspicion: Suspicion) -> Result<bool, Cancelled> {
        if self.experiments >= MOST_EXPERIMENTS {
            let what = format!("`{}` from {} on", suspicion.port, call.title());
            let why = "it looks wrong as in earlier calls, where that was no cause; no more were tried";
            if self.examined.unchecked.iter().all(|known| known.why != why) {
                self.examined.leave(what, why);
            }
            return Ok(false);
        }
        self.experiments += usize::from(suspicion.changes.is_some());
        let contrast = suspicion
            .changes
            .as_ref()
            .map(|changes| self.experiment(call, changes, &suspicion.focus));
        self.lab.check_cancelled()?;
        let is_evident = suspicion.mistakes.iter().any(|mistake| mistake.certainty == Certainty::Evident);
        let contrast = match contrast {
            Some(Ok(Some(contrast))) if !contrast.is_noticeable() && !is_evident => return Ok(false),
            Some(Ok(contrast)) => contrast,
            Some(Err(error)) => {
                self.examined
                    .leave(format!("what a right `{}` would change", suspicion.port), error.to_string());
                None
            }
            None => None,
        };
        Ok(self.report(call, suspicion, contrast))
    }

    fn experiment(
        &mut self,
        call: &Observed,
        changes: &NamedTensors,
        focus: &Focus,
    ) -> Result<Option<Contrast>, LabError> {
        let inputs = call.inputs().ok_or(LabError::NotKept)?;
        let right = changed(&inputs, changes);
        let mut contrast_in = |form: Form| {
            let after = self.lab.run(form, call, &right)?;
            // The recorded outputs may come from another provider, which would count as a change.
            let before = self.lab.run(form, call, &inputs).ok();
            Ok::<_, LabError>(Contrast::of(self.lab, call, before.as_ref(), &after, focus))
        };
        let Some(contrast) = contrast_in(Form::AsItIs)? else {
            return Ok(None);
        };
        let may_be_rounding = contrast.is_noticeable() && contrast.error < MAY_BE_ROUNDING;
        if may_be_rounding && self.lab.rounds(call) {
            let [before, after] = [&inputs, &right].map(|inputs| self.lab.run(Form::Unrounded, call, inputs).ok());
            let exact = after.and_then(|after| Contrast::of(self.lab, call, before.as_ref(), &after, focus));
            if let Some(exact) = exact.filter(|exact| !exact.is_noticeable()) {
                return Ok(Some(exact));
            }
        }
        Ok(Some(contrast))
    }

    fn report(&mut self, call: &Observed, suspicion: Suspicion, contrast: Option<Contrast>) -> bool {
        let Suspicion { port, mut mistakes, .. } = suspicion;
        let undone: Vec<_> = mistakes.iter().map(|mistake| &*mistake.undone).collect();
        let mut proof = contrast
            .as_ref()
            .map(|contrast| format!("with {}, {}", undone.join(" and "), contrast.text));
        let is_cure = contrast.as_ref().is_some_and(|contrast| contrast.error.is_infinite());
        let is_error = |mistake: &Mistake| match &contrast {
            Some(contrast) => is_cure || (contrast.is_noticeable() && mistake.certainty > Certainty::Likely),
            None => mistake.certainty == Certainty::Evident,
        };
        let has_nan = || call.input(&port).is_some_and(|tensor| tensor.stats().nonfinite() > 0);
        if is_cure || has_nan() {
            self.examined.rank = Rank::Fatal;
        }
        mistakes.sort_by_key(|mistake| !is_error(mistake));
        let has_error = is_error(&mistakes[0]);
        for mistake in mistakes {
            let is_warning = !is_error(&mistake);
            let Mistake { rule, message, help, .. } = mistake;
            let mut finding = Finding::error(rule, message).about(&port).help(help).proved(proof.take());
            if is_warning {
                let is_warned_of = |known: &Finding| std::ptr::eq(known.rule, rule) && known.subject == finding.subject;
                if self.examined.findings.iter().any(is_warned_of) {
                    continue;
                }
                finding = finding.lowered();
            }
            self.examined.findings.push(finding.in_scene(call.scene_at_port(&port)));
        }
        has_error
    }
}
