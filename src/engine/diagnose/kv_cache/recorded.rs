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
/// Each costs two passes over its text.
const MOST_LOOPS: usize = 4;
/// Each call is held against all that are open, so a long record must not open them without end.
const MOST_OPEN_LOOPS: usize = 64;
pub const WHAT: &str = "the KV cache";

/// The calls that decode one text.
struct Loop<'a> {
    /// The first reads the prompt.
    steps: Vec<TokenCall<'a>>,
    /// All that they read.
    text: Vec<i64>,
}

impl<'a> Loop<'a> {
    fn last(&self) -> &TokenCall<'a> {
        self.steps.last().expect("a loop begins with a step")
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
        if error.is_nan() {
            examined.leave(WHAT, "the logits are not finite");
        } else if error > cache::HARMLESS_ROUNDING {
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
            examined.pass(format!("rounding makes a difference of {}", percent(error)));
            return Ok(());
        } else {
            let proof = "fed the cache, the mask and the positions as they should be, it agrees".to_owned();
            let help =
                "the program is at fault: feed each `present` back unchanged, and count the mask and positions on";
            Finding::error(&INPUT_CACHE, symptom).proved(proof).help(help.to_owned())
        };
        examined
            .findings
            .push(finding.about(&step.call.name).in_scene(step.call.scene()));
        Ok(())
    }
}

/// The loops of one row with no padding that have more than one call. A program may take turns between them.
struct Loops<'a> {
    found: Vec<Loop<'a>>,
    /// All that read a cache, whether they are in one of those or not.
    cached_calls: usize,
}

impl<'a> Loops<'a> {
    fn of(calls: &'a [Observed], lab: &mut Lab) -> Self {
        let mut loops = Self { found: Vec::new(), cached_calls: 0 };
        for call in calls.iter().filter(|call| !call.has_failed()) {
            if let Some(tokens) = TokenCall::read(call, lab).filter(|tokens| tokens.is_decoder) {
                loops.add(tokens);
            }
        }
        loops.found.retain(|own| own.steps.len() > 1);
        loops
    }

    fn add(&mut self, tokens: TokenCall<'a>) {
        self.cached_calls += usize::from(tokens.cached > 0);
        let is_simple = tokens.ids.rows.len() == 1 && tokens.is_plain() && tokens.shown(0).iter().all(|&shown| shown);
        if !is_simple || tokens.total() > LONGEST_TEXT {
            return;
        }
        if tokens.cached == 0 {
            if self.found.len() == MOST_OPEN_LOOPS {
                self.found.retain(|own| own.steps.len() > 1);
            }
            if self.found.len() < MOST_OPEN_LOOPS {
                let text = tokens.ids.rows[0].clone();
                self.found.push(Loop { text, steps: vec![tokens] });
            }
        } else if let Some(own) = self.continued_by(&tokens) {
            own.text.extend(&tokens.ids.rows[0]);
            own.steps.push(tokens);
        }
    }

    /// A cache that the program has changed is known only by its length, so that must fit one loop alone.
    fn continued_by(&mut self, tokens: &TokenCall) -> Option<&mut Loop<'a>> {
        let source = tokens.cache_source();
        let mut fitting = self.found.iter_mut().filter(|own| {
            own.text.len() == tokens.cached && source.is_none_or(|source| source == own.last().call.index)
        });
        fitting.next().filter(|_| fitting.next().is_none())
    }
}

pub fn examine(calls: &[Observed], lab: &mut Lab) -> Outcome {
    let mut examined = Examined::new(Rank::Cache);
    let loops = Loops::of(calls, lab);
    let mut followed = 0;
    for own in loops.found.iter().take(MOST_LOOPS) {
        followed += own.steps.len() - 1;
        if let Err(error) = own.judge(lab, &mut examined) {
            examined.leave(WHAT, error.to_string());
        }
        lab.check_cancelled()?;
        if examined.has_failed() {
            return Ok(Some(examined));
        }
    }
    if followed > 0 && examined.unchecked.is_empty() {
        examined.pass(format!("a fresh pass gives the logits of {}", counted(followed, "cached call")));
    }
    if followed < loops.cached_calls {
        let what = format!("{WHAT} in {} of {}", loops.cached_calls - followed, counted(loops.cached_calls, "call"));
        let why = format!(
            "only {MOST_LOOPS} loops are followed, while each has one row, no padding, at most {LONGEST_TEXT} tokens \
             and the cache of its call before"
        );
        examined.leave(what, why);
    }
    Ok(examined.unless_idle())
}
