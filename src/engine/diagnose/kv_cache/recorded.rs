//! The cache check of a program's own decoding loop.
//!
//! The recorded logits of a token are held against a fresh pass over the text up to it.
//! If they differ, one step that we feed ourselves says whether the graph is at fault or the program.

use super::rules::TEXT_CACHE;
use crate::{
    engine::diagnose::{
        case::{Examined, Form, Lab, LabError, Observed, Outcome, Rank, TokenCall, changed, named, percent},
        inputs::rules::INPUT_CACHE,
    },
    finding::Finding,
    tensor::{
        NamedTensors,
        compare::{
            logit_error,
            tolerance::{cache, cause},
        },
        counted,
    },
};

/// A fresh pass over a longer text gives more logits than is worth holding.
const LONGEST_TEXT: usize = 512;
pub const WHAT: &str = "the KV cache";

/// The calls that decode one text.
struct Loop<'a> {
    /// The first reads the prompt.
    steps: Vec<TokenCall<'a>>,
    /// All that they read.
    text: Vec<i64>,
}

impl<'a> Loop<'a> {
    /// The first that has more than one call, of one row with no padding.
    fn find(calls: &'a [Observed], lab: &mut Lab) -> Option<Self> {
        let mut found: Option<Self> = None;
        for call in calls.iter().filter(|call| !call.has_failed()) {
            let Some(tokens) = TokenCall::read(call, lab).filter(|tokens| tokens.is_decoder) else {
                continue;
            };
            let is_simple =
                tokens.ids.rows.len() == 1 && tokens.is_plain() && tokens.shown(0).iter().all(|&shown| shown);
            match &mut found {
                Some(own) if is_simple && tokens.cached == own.text.len() && tokens.total() <= LONGEST_TEXT => {
                    own.text.extend(&tokens.ids.rows[0]);
                    own.steps.push(tokens);
                }
                Some(own) if own.steps.len() > 1 => break,
                _ if is_simple && tokens.cached == 0 => {
                    found = Some(Self {
                        text: tokens.ids.rows[0].clone(),
                        steps: vec![tokens],
                    })
                }
                _ => found = None,
            }
        }
        found.filter(|own| own.steps.len() > 1)
    }

    /// The outputs of the first call's graph for the first `length` tokens.
    fn fresh(&self, lab: &mut Lab, form: Form, length: usize) -> Result<NamedTensors, LabError> {
        let first = &self.steps[0];
        let inputs = first.call.inputs().ok_or(LabError::NotKept)?;
        lab.run(form, first.call, &changed(&inputs, &first.reading_afresh(&self.text[..length])))
    }

    /// How far a step's logits are from those that a fresh pass gives `from_end` tokens before its end.
    fn error(logits: &NamedTensors, fresh: &NamedTensors, from_end: usize) -> Option<f64> {
        let own = TokenCall::logits_at(named(logits, "logits")?, 0, 0)?;
        Some(logit_error(&TokenCall::logits_at(named(fresh, "logits")?, 0, from_end)?, &own))
    }

    /// Of a step that we feed with the cache of a fresh pass.
    fn error_of_own_step(&self, lab: &mut Lab, form: Form, step: &TokenCall) -> Result<Option<f64>, LabError> {
        let before = self.fresh(lab, form, step.cached)?;
        let Some(changes) = step.going_on_from(&before, step.cached, &step.ids.rows) else {
            return Ok(None);
        };
        let inputs = changed(&step.call.inputs().ok_or(LabError::NotKept)?, &changes);
        let outputs = lab.run(form, step.call, &inputs)?;
        Ok(Self::error(&outputs, &self.fresh(lab, form, step.total())?, 0))
    }

    fn judge(&self, lab: &mut Lab, examined: &mut Examined) -> Result<(), LabError> {
        let whole = self.fresh(lab, Form::AsItIs, self.text.len())?;
        let recorded =
            |step: &TokenCall| Vec::from_iter(step.call.output("logits").map(|logits| ("logits".to_owned(), logits)));
        let mut worst: Option<(&TokenCall, f64)> = None;
        for step in &self.steps[1..] {
            // A decoder that gives only its last position's logits is judged by its last step.
            let Some(error) = Self::error(&recorded(step), &whole, self.text.len() - step.total()) else {
                continue;
            };
            let is_settled = worst.is_some_and(|(_, kept)| kept > cause::OTHER_PROVIDER || kept >= error);
            if !is_settled {
                worst = Some((step, error));
            }
        }
        let Some((step, _)) = worst else {
            examined.leave(WHAT, "the record has no `logits` of the decoder");
            return Ok(());
        };
        // Under LongRoPE a longer pass gives every token other logits, so only the token's own pass counts.
        let own_pass = self.fresh(lab, Form::AsItIs, step.total())?;
        let error = Self::error(&recorded(step), &own_pass, 0).unwrap_or(0.0);
        let agrees = format!("the logits of {} agree with a fresh pass", counted(self.steps.len() - 1, "cached call"));
        if error.is_nan() {
            examined.leave(WHAT, "the logits are not finite");
        } else if error <= cache::HARMLESS_ROUNDING {
            examined.pass(agrees);
        } else {
            self.blame(lab, step, error, examined)?;
        }
        Ok(())
    }

    fn blame(&self, lab: &mut Lab, step: &TokenCall, error: f64, examined: &mut Examined) -> Result<(), LabError> {
        let rounds = lab.rounds(step.call);
        let form = if rounds { Form::Unrounded } else { Form::AsItIs };
        let symptom = format!("the logits of this call are {} off those of a fresh pass over the text", percent(error));
        let Some(exact) = self.error_of_own_step(lab, form, step)? else {
            examined.leave(WHAT, format!("{symptom}, and its ports are not named so that we could feed it"));
            return Ok(());
        };
        let noise = match rounds {
            true => self.error_of_own_step(lab, Form::AsItIs, step)?.unwrap_or(0.0),
            false => 0.0,
        };
        let finding = if exact > cache::HARMLESS_ROUNDING {
            let proof = format!(
                "fed the cache, the mask and the positions as they should be, it is {} off",
                percent(exact)
            );
            let help = "the graph is at fault, and `run FOLDER --check-cache` names the layer".to_owned();
            Finding::error(&TEXT_CACHE, symptom).proved(proof).help(help)
        } else if rounds && error < cause::MAY_BE_ROUNDING.max(2.0 * noise) {
            let agrees =
                format!("but for rounding, which makes {}, a cached call agrees with a fresh pass", percent(error));
            examined.pass(agrees);
            return Ok(());
        } else {
            let proof = "fed the cache, the mask and the positions as they should be, it agrees".to_owned();
            let help = "the program is at fault: feed each `present` output, as it is, to its `past` input".to_owned();
            Finding::error(&INPUT_CACHE, symptom).proved(proof).help(help)
        };
        examined
            .findings
            .push(finding.about(&step.call.name).in_scene(step.call.scene()));
        Ok(())
    }
}

pub fn examine(calls: &[Observed], lab: &mut Lab) -> Outcome {
    let mut examined = Examined::new(Rank::Cache);
    match Loop::find(calls, lab) {
        Some(found) => {
            if let Err(error) = found.judge(lab, &mut examined) {
                examined.leave(WHAT, error.to_string());
            }
        }
        None if calls
            .iter()
            .any(|call| TokenCall::read(call, lab).is_some_and(|tokens| tokens.cached > 0)) =>
        {
            let why = format!("only a loop of one row, with no padding and at most {LONGEST_TEXT} tokens, is followed");
            examined.leave(WHAT, why);
        }
        None => {}
    }
    lab.check_cancelled()?;
    Ok(examined.unless_idle())
}
