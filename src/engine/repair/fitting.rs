//! Choosing what to keep, verifying it, and choosing again with what the verification has shown.

use std::sync::Arc;

use super::{
    Kept, Part, Repair, RepairError, Target,
    bench::{Bench, Trial},
    verify::Verification,
};

const MAX_ROUNDS: usize = 6;
/// In decibels. A choice that only just suits the samples of the search would often miss on those that are held out.
const ROOM_FOR_HELD_OUT: f64 = 1.0;
/// Where the search cannot see a miss, each invocation must gain the shortfall and this many decibels more.
const EXTRA_GAIN: f64 = 2.0;
/// The most that one round asks for. A run that has gone astray has no shortfall to go by.
const MOST_GAIN: f64 = 12.0;

impl Repair {
    /// The samples that were held out steer nothing here, so that they stay a test of the choice.
    pub(super) fn fit(&mut self, bench: &Bench) -> Result<(), RepairError> {
        let aim = match self.samples.held_out() {
            0 => self.target,
            _ => self.target.raised(ROOM_FOR_HELD_OUT),
        };
        for part in &mut self.parts {
            part.choose(aim, bench)?;
        }
        for _ in 1..MAX_ROUNDS {
            let Some(verification) = self.verify(bench)? else {
                return Ok(());
            };
            let shortfall = self.target.decibels - self.lowest_figure().min(verification.fitted_run);
            if shortfall <= 0.0 {
                return Ok(());
            }
            let before = self.choice();
            self.learn_misses(verification, aim, bench)?;
            if self.choice() == before {
                self.aim_higher((shortfall + EXTRA_GAIN).min(MOST_GAIN), bench)?;
            }
            if self.choice() == before {
                break;
            }
        }
        self.verify(bench).map(drop)
    }

    /// The nodes that each part keeps, and its size, which tells whose weights it keeps.
    fn choice(&self) -> Vec<(Kept, u64)> {
        self.parts.iter().map(|part| (part.kept.clone(), part.fitted.bytes)).collect()
    }

    fn lowest_figure(&self) -> f64 {
        let figures = self.parts.iter().map(|part| self.target.figure(&part.fitted.score));
        figures.fold(f64::INFINITY, f64::min)
    }

    fn learn_misses(&mut self, verification: Verification, aim: Target, bench: &Bench) -> Result<(), RepairError> {
        for (part, measured) in self.parts.iter_mut().zip(verification.parts) {
            if !measured.misses.is_empty() {
                Arc::make_mut(&mut part.calls).extend(measured.misses.into_iter().map(|(_, call)| call));
                part.choose(aim, bench)?;
            }
        }
        Ok(())
    }

    /// For a miss that the search does not see: in a whole run, in a channel over all invocations, or without
    /// emulation.
    fn aim_higher(&mut self, gain: f64, bench: &Bench) -> Result<(), RepairError> {
        self.parts.iter_mut().try_for_each(|part| part.measure(bench))?;
        let decibels = self.lowest_figure() + gain;
        let aim = Target { decibels, ..self.target };
        for part in self.parts.iter_mut().filter(|part| !aim.is_met(&part.fitted.score)) {
            part.choose(aim, bench)?;
        }
        Ok(())
    }

    /// Puts the verified figures in place of the search's. `None` if the search's own figures miss the target.
    pub(super) fn verify(&mut self, bench: &Bench) -> Result<Option<Verification>, RepairError> {
        self.run.clear();
        for part in &mut self.parts {
            part.held_out = None;
        }
        if !self.parts.iter().all(|part| self.target.is_met(&part.fitted.score)) {
            return Ok(None);
        }
        let verification = Verification::of(self, bench)?;
        for (part, measured) in self.parts.iter_mut().zip(&verification.parts) {
            part.held_out.clone_from(&measured.held_out.score);
            if let Some(score) = &measured.fitted.score {
                part.fitted.score = score.clone();
            }
        }
        self.run.clone_from(&verification.run);
        Ok(Some(verification))
    }
}

impl Part {
    fn choose(&mut self, aim: Target, bench: &Bench) -> Result<(), RepairError> {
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
        if is_steady || aim.is_met(&bench.measure(&*self.remedy, &self.kept, &self.calls)?.score) {
            return Ok(None);
        }
        Ok(Some(graph.title(node)))
    }
}
