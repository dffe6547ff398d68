//! Choosing what to keep, verifying it, and choosing again with what the verification has shown.

use std::sync::Arc;

use super::{
    Kept, Part, Plan, Repair, RepairError, Target,
    bench::{Bench, Trial},
    ladder::PRICES_OF_TIME,
    verify::Verification,
};

const MAX_ROUNDS: usize = 6;
/// Where the search cannot see a miss, each invocation must gain the shortfall and this many decibels more.
const EXTRA_GAIN: f64 = 2.0;
/// The same on a ladder, whose steps are fine.
const EXTRA_GAIN_OF_RUNGS: f64 = 0.5;
/// The most that one round asks for. A run that has gone astray has no shortfall to go by.
const MOST_GAIN: f64 = 12.0;

impl Repair {
    /// The samples that were held out choose no layer, so that they stay a test of the choice.
    pub(super) fn fit(&mut self, bench: &Bench) -> Result<(), RepairError> {
        self.parts.iter_mut().try_for_each(|part| part.choose(bench))?;
        if self.has_ladder() && self.is_too_large() {
            // Speed has been bought with bytes that there is no room for.
            for part in &mut self.parts {
                part.haste = 0;
                part.choose(bench)?;
            }
        }
        for _ in 1..MAX_ROUNDS {
            let Some(verification) = self.verify(bench)? else {
                return Ok(());
            };
            let before = self.choice();
            let shortfall = -self.margin(&verification);
            if self.is_too_large() {
                return Ok(());
            }
            if shortfall > 0.0 {
                self.learn_misses(verification, bench)?;
                let extra = if self.has_ladder() {
                    EXTRA_GAIN_OF_RUNGS
                } else {
                    EXTRA_GAIN
                };
                if self.choice() == before {
                    self.aim_higher((shortfall + extra).min(MOST_GAIN), bench)?;
                }
            } else if self.is_too_slow() {
                self.hurry(bench)?;
            } else {
                return Ok(());
            }
            if self.choice() == before {
                break;
            }
        }
        self.verify(bench).map(drop)
    }

    /// What each part has chosen, and its size, which tells whose weights it keeps.
    fn choice(&self) -> Vec<(Kept, Plan, u64)> {
        let of_part = |part: &Part| (part.kept.clone(), part.plan.clone(), part.fitted.bytes);
        self.parts.iter().map(of_part).collect()
    }

    /// A ladder stops right at its aim, so any other sample is as likely to miss as not. There, one that was held out
    /// may say how much higher to aim.
    fn margin(&self, verification: &Verification) -> f64 {
        let has_say = self.has_ladder();
        let of_part = |part: &Part| {
            part.target.margin(&if has_say {
                part.score()
            } else {
                part.fitted.score.clone()
            })
        };
        let runs = verification
            .fitted_run
            .iter()
            .chain(if has_say { &verification.held_out_run[..] } else { &[] });
        let of_runs = runs.map(|output| output.margin(self.target));
        self.parts.iter().map(of_part).chain(of_runs).fold(f64::INFINITY, f64::min)
    }

    fn learn_misses(&mut self, verification: Verification, bench: &Bench) -> Result<(), RepairError> {
        for (part, measured) in self.parts.iter_mut().zip(verification.parts) {
            if !measured.misses.is_empty() {
                Arc::make_mut(&mut part.calls).extend(measured.misses.into_iter().map(|(_, call)| call));
                part.choose(bench)?;
            }
        }
        Ok(())
    }

    /// For a miss that the search does not see: in a whole run, in a channel over all invocations, or without
    /// emulation.
    fn aim_higher(&mut self, gain: f64, bench: &Bench) -> Result<(), RepairError> {
        self.parts.iter_mut().try_for_each(|part| part.measure(bench))?;
        let margins = self.parts.iter().map(|part| part.aim.margin(&part.fitted.score));
        let least = margins.fold(f64::INFINITY, f64::min);
        if !least.is_finite() {
            return Ok(());
        }
        for part in &mut self.parts {
            part.aim = part.aim.raised(least + gain);
            if !part.aim.is_met(&part.fitted.score) {
                part.choose(bench)?;
            }
        }
        Ok(())
    }

    /// Pays more bytes for time, until that changes the choice.
    fn hurry(&mut self, bench: &Bench) -> Result<(), RepairError> {
        let before = self.choice();
        while self.choice() == before && self.parts[0].haste + 1 < PRICES_OF_TIME.len() {
            for part in &mut self.parts {
                part.haste += 1;
                part.choose(bench)?;
            }
        }
        Ok(())
    }

    /// Puts the verified figures in place of the search's. `None` if the search's own figures miss the target.
    pub(super) fn verify(&mut self, bench: &Bench) -> Result<Option<Verification>, RepairError> {
        self.run.clear();
        for part in &mut self.parts {
            (part.held_out, part.times) = (None, None);
        }
        if !self.parts.iter().all(|part| part.target.is_met(&part.fitted.score)) {
            return Ok(None);
        }
        let verification = Verification::of_choice(self, bench)?;
        for (part, measured) in self.parts.iter_mut().zip(&verification.parts) {
            part.held_out.clone_from(&measured.held_out.score);
            part.times = measured.times;
            if let Some(score) = &measured.fitted.score {
                part.fitted.score = score.clone();
            }
        }
        self.run = verification.worst_run();
        Ok(Some(verification))
    }
}

impl Part {
    fn choose(&mut self, bench: &Bench) -> Result<(), RepairError> {
        let aim = self.aim;
        self.noisy_node = self.find_noisy_node(aim, bench)?;
        match self.noisy_node {
            Some(_) => self.measure(bench),
            None => self.remedy.clone().choose(self, aim, bench),
        }
    }

    /// The node that draws random numbers, if they alone keep the graph from the aim: it then misses its own outputs.
    fn find_noisy_node(&self, aim: Target, bench: &Bench) -> Result<Option<String>, RepairError> {
        let call = &self.calls[0];
        let graph = &call.graph;
        let Some(&node) = graph.order.iter().find(|&&node| graph.nodes[node].is_random) else {
            return Ok(None);
        };
        let mut original = Trial::load(&graph.model, graph.model.to_proto(), &bench.exact)?;
        // A new session may draw the first numbers again.
        original.score(std::slice::from_ref(call))?;
        let is_steady = aim.is_met(&original.score(&self.calls)?);
        // With a seed of its own, it draws the same in the repaired graph.
        let repaired = || bench.measure(self.remedy.source(), self.build()?, 0, &self.calls);
        if is_steady || aim.is_met(&repaired()?.score) {
            return Ok(None);
        }
        Ok(Some(graph.title(node)))
    }
}
