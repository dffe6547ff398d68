//! Sharing the user's target out among the graphs.
//! An encoder has no logits, yet its errors end in those of the decoder.

use super::{
    Part, Repair, RepairError, Rung, Substitutes, Target,
    bench::{Bench, Candidate, bytes_with_data},
    graphs,
    score::{Choices, Scorer, is_named_as_logits, judged_outputs, snr_of},
    substituting, whole_run,
};
use crate::{
    engine::probe::Call,
    finding::{Unchecked, listed},
};

/// In decibels. A choice that only just suits the samples of the search would often miss on those that are held out.
const ROOM_FOR_HELD_OUT: f64 = 1.0;
/// What a graph's errors do to another's logits is measured on so many samples.
const SAMPLES_TO_FOLLOW: usize = 4;

impl Repair {
    /// What each graph is judged by, given one call of each.
    pub(super) fn targets_by_graph(&mut self, calls: &[&Call]) -> Result<Vec<Target>, RepairError> {
        let target = self.target;
        if !target.is_of_logits() {
            return Ok(vec![target; calls.len()]);
        }
        let exact_score = |call: &&Call| {
            let outputs: Vec<_> = judged_outputs(call).into_iter().map(|(_, tensor)| tensor.clone()).collect();
            Scorer::of_call(call, &outputs).score()
        };
        let scores: Vec<_> = calls.iter().map(exact_score).collect();
        let has_logits: Vec<_> = match &scores[..] {
            [lone] => vec![lone.choices.is_some()],
            _ => scores.iter().map(|score| score.kl.is_some()).collect(),
        };
        if !has_logits.contains(&true) {
            let outputs = calls.iter().flat_map(|call| judged_outputs(call)).map(|(name, _)| name);
            return Err(RepairError::NoLogits { outputs: listed(outputs) });
        }
        if target.snr.is_none() {
            let with_logits = calls.iter().zip(&has_logits).filter(|(_, has_logits)| **has_logits);
            self.unchecked.extend(with_logits.filter_map(|(call, _)| beside_logits(call)));
        }
        let can_follow = self.has_ladder() && self.reference.as_token_generator().is_some();
        let without_logits = match target.without_logits() {
            rest if rest.is_empty() && !self.has_ladder() => Target::usual_for_float16(),
            rest if rest.is_empty() && !can_follow => Target::usual_for_integers(),
            rest => rest,
        };
        Ok(has_logits
            .into_iter()
            .map(|has_logits| if has_logits { target } else { without_logits })
            .collect())
    }

    pub(super) fn set_aims(&mut self, bench: &Bench) -> Result<(), RepairError> {
        let room = if self.samples.held_out() == 0 {
            0.0
        } else {
            ROOM_FOR_HELD_OUT
        };
        let all_weights: usize = self.parts.iter().map(|part| part.weight_count).sum();
        let share_of = |count: usize| count.max(1) as f64 / all_weights.max(1) as f64;
        let is_upstream = |part: &Part| self.target.is_of_logits() && part.target.is_empty();
        let of_logits: usize = self
            .parts
            .iter()
            .filter(|part| !is_upstream(part))
            .map(|part| part.weight_count)
            .sum();
        let bytes_to_share = self
            .question
            .limits
            .bytes
            .map(|most| most.saturating_sub(self.untouched_bytes()));

        let mut aims = Vec::new();
        for part in &self.parts {
            // Each graph may make its share of the error, by its share of the weights.
            aims.push(match is_upstream(part) {
                true => self
                    .equivalent_aim(part, bench)?
                    .raised(room + snr_of(share_of(part.weight_count))),
                false => part.target.raised(room + snr_of(share_of(of_logits))),
            });
        }
        for (part, aim) in self.parts.iter_mut().zip(aims) {
            part.aim = aim;
            part.most_bytes = bytes_to_share.map(|bytes| (bytes as f64 * share_of(part.weight_count)) as u64);
        }
        Ok(())
    }

    /// The signal to noise at which this graph's errors alone would just meet the target, in the logits of a whole run.
    fn equivalent_aim(&self, part: &Part, bench: &Bench) -> Result<Target, RepairError> {
        bench
            .progress
            .note(format!("following the errors of {} to the logits", part.component));
        let mut rounded = part.clone();
        for (rung, layer) in rounded.plan.iter_mut().zip(part.layers.iter()) {
            let rungs = || layer.ratings.iter().map(|rating| rating.rung);
            *rung = rungs().filter(|&rung| rung >= Rung::Int8Block).min().unwrap_or(*rung);
        }
        rounded.measure(bench)?;
        let candidate = Candidate::of(part.remedy.source(), rounded.build()?)?;
        let models = Substitutes::from([(part.reference_id, candidate.model.clone())]);
        let mut changed = substituting(&self.reference, &models, &bench.repaired);
        let mut exact = self.exact_debugger(bench);
        let mut choices = Choices::default();
        for sample in self.samples.iter().filter(|sample| !sample.is_held_out).take(SAMPLES_TO_FOLLOW) {
            exact.run(&sample.request)?;
            let outputs = whole_run::compare(&exact, &mut changed, &sample.request)?;
            choices += outputs.iter().find_map(|output| output.choices).unwrap_or_default();
        }
        // A count of changes says too little, and the chance of one says more.
        choices.changed = 0;
        let snr = rounded.fitted.score.snr - self.target.raised(0.0).margin_of(f64::INFINITY, Some(choices));
        Ok(if snr.is_finite() && choices.rows > 0 {
            Target::of_decibels(snr)
        } else {
            Target::usual_for_integers()
        })
    }

    /// Of the graphs that stay as they are.
    pub(super) fn untouched_bytes(&self) -> u64 {
        let others = graphs(self.pipeline.program()).filter(|(id, _)| self.parts.iter().all(|part| part.id != *id));
        others.map(|(_, graph)| bytes_with_data(&mut graph.model.to_proto())).sum()
    }
}

/// A target for logits says nothing of the boxes or the embeddings beside them.
fn beside_logits(call: &Call) -> Option<Unchecked> {
    let names = judged_outputs(call).into_iter().map(|(name, _)| name);
    let others: Vec<_> = names.filter(|name| !is_named_as_logits(name)).collect();
    let why = "the target is only about logits; add --min-snr";
    (call.outputs.len() > 1 && !others.is_empty()).then(|| Unchecked::new(listed(others), why))
}
