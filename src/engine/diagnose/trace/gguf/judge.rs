//! Grading one stored tensor.

use std::sync::{Arc, OnceLock};

use super::{
    inputs::GgufInputs,
    name,
    noise::{Comparison, Noise},
    outcome::{Excerpt, Outcome, Reason},
    recipe::{Change, Recipe},
};
use crate::engine::{
    context::{Cancelled, Progress},
    diagnose::trace::Grade,
    weights::{Shortlist, Values},
};

/// Of a float tensor, this many values around the worst one are kept to be shown.
const NEIGHBOURS: usize = 16;

pub struct Judge<'a> {
    pub inputs: &'a GgufInputs,
    pub recipes: &'a [Recipe],
    pub progress: &'a Progress,
    /// The stored tensors by what they should hold. Made when the first one is looked for.
    pub expected: OnceLock<Shortlist<usize>>,
}

struct Sides {
    source: Arc<Values>,
    stored: Arc<Values>,
}

impl Judge<'_> {
    pub fn outcome(&self, tensor: usize) -> Result<Outcome, Cancelled> {
        match self.sides(tensor) {
            Ok(sides) => self.compare(tensor, &sides),
            Err(reason) => self.without_comparing(tensor, reason),
        }
    }

    fn sides(&self, tensor: usize) -> Result<Sides, Reason> {
        let GgufInputs { checkpoint, gguf, .. } = self.inputs;
        let entry = gguf.entry(tensor);
        let recipe = &self.recipes[tensor];
        if recipe.parts.is_empty() {
            return Err(if name::is_rope_table(&entry.name) {
                Reason::Computed
            } else {
                Reason::NoSource
            });
        }
        if recipe.sources().any(|source| checkpoint.is_packed(source)) {
            return Err(Reason::QuantisedSource);
        }
        if recipe.change() == Change::NotReplayed {
            return Err(Reason::NotReplayed);
        }
        if !recipe.fits(checkpoint, &entry.shape) {
            return Err(self.cause_of_wrong_shape(tensor));
        }
        if entry.codec.is_none() {
            return Err(Reason::UnknownType(entry.type_name.clone()));
        }
        let stored = self.inputs.stored(tensor).ok_or(Reason::Truncated)?;
        let source = recipe.values(checkpoint).ok_or(Reason::UnreadableSource)?;
        Ok(Sides { source, stored })
    }

    /// Even with no source to compare with, some values are plainly wrong.
    fn without_comparing(&self, tensor: usize, reason: Reason) -> Result<Outcome, Cancelled> {
        let is_rope_table = matches!(reason, Reason::Computed);
        let outcome = Outcome::uncompared(reason);
        let (Grade::Unchecked, Some(stored)) = (outcome.grade, self.inputs.stored(tensor)) else {
            return Ok(outcome);
        };
        let mut nonfinite = 0;
        let mut nonpositive = 0;
        stored.scan(self.progress, |_, values| {
            nonfinite += values.iter().filter(|value| !value.is_finite()).count();
            nonpositive += values.iter().filter(|&&value| value <= 0.0).count();
        })?;
        Ok(if nonfinite > 0 {
            Outcome::uncompared(Reason::NonFiniteValues(nonfinite))
        } else if is_rope_table && nonpositive > 0 {
            Outcome::uncompared(Reason::NonPositiveFactors(nonpositive))
        } else {
            outcome
        })
    }

    fn compare(&self, tensor: usize, sides: &Sides) -> Result<Outcome, Cancelled> {
        let noise = self.inputs.noise_of(tensor);
        let mut comparison = noise.compare_rounded(&sides.source, &sides.stored, self.progress)?;
        let detour = comparison.detour;
        let mut reason = None;
        if !noise.explains(&comparison) {
            reason = Some(self.cause_of_wrong_values(tensor, &comparison));
        } else if comparison.has_nonfinite_values()
            && let Some(dtype) = detour.or(noise.float_type)
        {
            // The rounded source is as infinite as the stored values, so only the source itself tells who made them so.
            let overflows = Comparison::of_overflows(&sides.source, &sides.stored, self.progress)?;
            if overflows.bad > 0 {
                comparison = overflows;
                reason = Some(Reason::Overflow { count: overflows.bad, dtype });
            }
        }
        let grade = match reason {
            Some(_) => Grade::Differs,
            None if noise.is_quantised() || detour.is_some() => Grade::Consistent,
            None => Grade::Identical,
        };
        let worst = sides.excerpt(noise, comparison.worst.block);
        Ok(Outcome {
            grade,
            reason,
            comparison: Some(comparison),
            detour,
            worst,
        })
    }
}

impl Sides {
    fn excerpt(&self, noise: Noise, block: usize) -> Excerpt {
        let len = noise.block.max(NEIGHBOURS);
        let start = block * noise.block / len * len;
        let [source, stored] = [&self.source, &self.stored].map(|values| values.floats(start..start + len));
        self.source.release();
        self.stored.release();
        Excerpt { start, source, stored }
    }
}
