//! What each rung does to the time of a run, on this machine.

use std::collections::HashMap;

use super::Ladder;
use crate::engine::repair::{
    Layer, Part, Plan, Point, RepairError,
    bench::{Bench, Trial, bytes_with_data},
    forms::{Role, Rung},
};

/// A graph with fewer weights runs too briefly for its kernels to be told apart, and would get another repair each
/// time.
const FEWEST_TIMED_WEIGHTS: usize = 1 << 20;
/// Those with integer kernels for a graph of matrix products, and else the others, which take the time of floats.
const MEASURED: [Rung; 6] = [
    Rung::Unchanged,
    Rung::Int4Block,
    Rung::Int4Weights,
    Rung::Int8Channel,
    Rung::Int8Weights,
    Rung::Int8Block,
];

/// By rung: the share of the float graph's time that is added for each multiplication that is put there.
#[derive(Default)]
pub struct Speeds(HashMap<Rung, f64>);

impl Speeds {
    /// It is negative for a rung that is faster.
    pub fn time_added(&self, rung: Rung, work: f64) -> f64 {
        self.0.get(&rung).map_or(0.0, |per_work| per_work * work)
    }
}

/// Each layer gets the rung, or else its first that is as large. `None` if no layer has it.
fn all_on(rung: Rung, layers: &[Layer]) -> Option<Plan> {
    let nearest = |layer: &Layer| {
        let rungs = || layer.ratings.iter().map(|rating| rating.rung);
        let above = rungs().filter(|&own| own == rung || (own > rung && rung != Rung::Unchanged));
        above.min().or(rungs().max())
    };
    let plan: Plan = layers.iter().filter_map(nearest).collect();
    plan.contains(&rung).then_some(plan)
}

impl Ladder {
    /// Measures the graph with all its layers on each of several rungs. Those are the first points of the part's curve.
    pub(super) fn survey(&self, part: &mut Part, is_time_bounded: bool, bench: &Bench) -> Result<Speeds, RepairError> {
        let graph = &self.stock.weights.graph;
        let is_timed = is_time_bounded || self.weight_count() >= FEWEST_TIMED_WEIGHTS;
        let load_float = || Trial::load(&graph.model, graph.model.to_proto(), &bench.exact);
        let mut float = is_timed.then(load_float).transpose()?;
        let mut speeds = Speeds::default();
        let weights = || self.stock.weights.all.iter();
        let in_products: usize = weights()
            .filter(|weight| weight.has_role(Role::Product))
            .map(|weight| weight.len())
            .sum();
        let is_mostly_products = 4 * in_products > self.weight_count();
        for rung in MEASURED
            .into_iter()
            .filter(|&rung| rung == Rung::Unchanged || rung.has_integer_kernel() == is_mostly_products)
        {
            let Some(plan) = all_on(rung, &part.layers) else {
                continue;
            };
            let mut proto = self.build_plan(&plan)?;
            let bytes = bytes_with_data(&mut proto);
            let mut trial = Trial::load(self.source_model(), proto, &bench.repaired)?;
            let score = trial.score(&part.calls)?;
            bench.progress.note_result(format!("all {rung}"), score.text(part.target));
            bench.progress.advance(self.progress_of_trial())?;
            part.note(Point {
                kept: self.improved(&part.layers, &plan).len(),
                bytes,
                precision: Some(rung),
                score,
            });

            let on_it = self.units.iter().zip(&plan).filter(|&(_, &own)| own == rung);
            let work: f64 = on_it.map(|(unit, _)| self.work_of(unit)).sum();
            if let Some(float) = &mut float
                && (rung.has_integer_kernel() || rung == Rung::Unchanged)
                && work > 0.0
            {
                let times = part.workload.time(float.session(), trial.session(), &bench.progress)?;
                speeds.0.insert(rung, (times.ratio() - 1.0) / work);
            }
        }
        Ok(speeds)
    }
}
