//! The smallest model that meets a target.
//! Each layer has a ladder of forms, and bytes are spent where they buy the most.
//!
//! It starts from a float graph. If a quantised one is given too, each of its layers is one more rung.

mod path;
mod prepare;
mod rating;
mod search;
mod sensitivity;
mod speeds;
mod units;

use std::{collections::HashSet, sync::OnceLock};

pub use prepare::prepare;
pub use search::PRICES_OF_TIME;

use self::{speeds::Speeds, units::Unit};
use super::{
    Excluding, Kept, Layer, Part, Plan, Remedy, RepairError, Target,
    bench::Bench,
    forms::{Rung, Stock, Writer},
    quantised::{Matching, restore},
};
use crate::{
    format::onnx::{Model, proto::ModelProto},
    graph::edit::{Draft, Splice},
};

/// In decibels. Eight bits leave less, and float16 more.
const FULL_PRECISION: f64 = 60.0;

pub struct Ladder {
    stock: Stock,
    matching: Option<Matching>,
    /// In the order of the part's layers.
    units: Vec<Unit>,
    /// They are measured on models that it builds.
    speeds: OnceLock<Speeds>,
}

impl Ladder {
    fn source_model(&self) -> &Model {
        &self
            .matching
            .as_ref()
            .map_or(&self.stock.weights.graph, |matching| &matching.quantised)
            .model
    }

    fn weight_count(&self) -> usize {
        self.stock.weights.all.iter().map(|weight| weight.len()).sum()
    }

    fn progress_of_trial(&self) -> u64 {
        (self.units.len() / prepare::TRIALS_EXPECTED) as u64
    }

    fn work_of(&self, unit: &Unit) -> f64 {
        unit.weights.iter().map(|&id| self.stock.usages[id].work).sum()
    }

    /// The rung on which it is as in the float graph.
    fn top_of(&self, unit: &Unit) -> Rung {
        let own = unit.weights.iter().map(|&id| self.stock.weights.all[id].own_rung());
        own.max().unwrap_or(Rung::Float32)
    }

    /// Whether it gives the float graph again.
    fn is_float(&self, plan: &Plan) -> bool {
        let has_all_layers = self.matching.as_ref().is_none_or(|matching| matching.unchecked.is_empty());
        has_all_layers && self.units.iter().zip(plan).all(|(unit, &rung)| rung == self.top_of(unit))
    }

    /// The graph that the user gave. `None` if one of its layers cannot stay.
    fn plan_as_given(&self, layers: &[Layer]) -> Option<Plan> {
        self.plan_restoring(layers, |_| false)
    }

    /// The graph that the user gave, with some layers as in the float one.
    fn plan_restoring(&self, layers: &[Layer], is_restored: impl Fn(&Layer) -> bool) -> Option<Plan> {
        let rung_of = |(unit, layer): (&Unit, &Layer)| match unit.is_quantised && !is_restored(layer) {
            true => layer.rating(Rung::Unchanged).map(|rating| rating.rung),
            false => Some(self.top_of(unit)),
        };
        self.units.iter().zip(layers).map(rung_of).collect()
    }

    /// What the user's quantiser makes if it is told to skip the kept layers. `None` if it cannot be told so.
    fn plan_excluding(&self, part: &Part) -> Option<Plan> {
        let quantised = &self
            .matching
            .as_ref()
            .filter(|matching| matching.rescaling.is_empty())?
            .quantised;
        // With fixed ranges, a quantiser that skips a node still rounds what goes into it and comes out.
        let has_fixed_ranges = quantised
            .order
            .iter()
            .any(|&node| quantised.proto(node).op_type() == "QuantizeLinear");
        if has_fixed_ranges || part.kept().any(|layer| layer.nodes.is_empty()) {
            return None;
        }
        self.plan_restoring(&part.layers, |layer| part.is_kept(layer))
    }

    fn build_plan(&self, plan: &Plan) -> Result<ModelProto, RepairError> {
        let is_as_given = |unit: &Unit, rung: Rung| match unit.is_quantised {
            true => rung == Rung::Unchanged,
            false => rung == self.top_of(unit) && self.matching.is_some(),
        };
        let changed: Vec<_> = self
            .units
            .iter()
            .zip(plan)
            .filter(|&(unit, &rung)| !is_as_given(unit, rung))
            .collect();
        let rungs = changed
            .iter()
            .flat_map(|&(unit, &rung)| unit.weights.iter().map(move |&id| (id, rung)));
        let writer = Writer::new(&self.stock, rungs);
        let Some(matching) = &self.matching else {
            return self.rewrite_float(writer);
        };
        if changed.is_empty() {
            return Ok(self.source_model().to_proto());
        }
        let spans: HashSet<_> = changed.iter().flat_map(|(unit, _)| unit.spans.iter().copied()).collect();
        restore(matching, &spans, writer)
    }

    fn rewrite_float(&self, mut writer: Writer) -> Result<ModelProto, RepairError> {
        let graph = &self.stock.weights.graph;
        let mut draft = Draft::of(&graph.model);
        let mut splice = Splice::beside(&draft.graph);
        for &node in &graph.order {
            if writer.changes(node) {
                writer.write(node, graph.proto(node).clone(), &mut splice);
                let mut nodes = splice.end_body();
                *draft.node_mut(graph, node) = nodes.pop().expect("something stands for the node");
                draft.body_mut(graph, graph.nodes[node].body).node.extend(nodes);
            }
        }
        writer.finish(&mut draft);
        draft.prune()?;
        Ok(draft.into_proto())
    }

    /// The layers that are better than the user's quantised ones, or of a float graph than on their lowest rung.
    fn improved(&self, layers: &[Layer], plan: &Plan) -> Kept {
        let is_improved = |&((unit, layer), &rung): &((&Unit, &Layer), &Rung)| {
            let damage_on = |rung| layer.rating(rung).map_or(f64::INFINITY, |rating| rating.damage);
            match self.matching {
                Some(_) => unit.is_quantised && damage_on(rung) < damage_on(Rung::Unchanged),
                None => rung != layer.ratings[0].rung,
            }
        };
        let improved = self.units.iter().zip(layers).zip(plan).filter(is_improved);
        improved.map(|((_, layer), _)| layer.id).collect()
    }

    fn adopt(&self, part: &mut Part, plan: Plan, bench: &Bench) -> Result<(), RepairError> {
        part.kept = self.improved(&part.layers, &plan);
        part.plan = plan;
        part.measure(bench)
    }

    /// The user's quantised graph, if it seems to need no repair and no verification has said otherwise.
    fn sound_as_given(&self, part: &Part, aim: Target) -> Option<Plan> {
        let point = part.curve.iter().find(|point| point.precision == Some(Rung::Unchanged))?;
        let suffices = !aim.is_empty() && Target { room: None, ..aim }.is_met(&point.score);
        let fits = part.most_bytes.is_none_or(|most| point.bytes <= most);
        (suffices && fits && !part.was_searched).then(|| self.plan_as_given(&part.layers))?
    }
}

impl Remedy for Ladder {
    fn source(&self) -> &Model {
        self.source_model()
    }

    fn build(&self, part: &Part) -> Result<ModelProto, RepairError> {
        self.build_plan(&part.plan)
    }

    fn choose(&self, part: &mut Part, aim: Target, bench: &Bench) -> Result<(), RepairError> {
        let as_given = self.sound_as_given(part, aim);
        part.was_searched = true;
        match (as_given, part.most_bytes) {
            (Some(plan), _) => self.adopt(part, plan, bench),
            (None, Some(most)) if aim.is_empty() => self.best_within(part, most, bench),
            (None, _) => self.cheapest(part, aim, bench),
        }
    }

    fn shift(&self, part: &mut Part, layer: usize, rung: Option<Rung>, bench: &Bench) -> Result<(), RepairError> {
        let ratings = &part.layers[layer].ratings;
        let place = ratings.iter().position(|rating| rating.rung == part.plan[layer]).unwrap_or(0);
        let mut plan = part.plan.clone();
        plan[layer] = rung.unwrap_or(ratings[(place + 1) % ratings.len()].rung);
        self.adopt(part, plan, bench)
    }

    fn exclusions(&self, part: &Part) -> Option<Vec<String>> {
        let is_same_model = self.plan_excluding(part)? == part.plan;
        let meets_target = part.with_exclusions.as_ref().is_some_and(|excluding| match excluding {
            Excluding::Everything => true,
            Excluding::Measured(point) => part.target.is_met(&point.score),
        });
        (is_same_model || meets_target).then(|| part.kept().flat_map(|layer| layer.nodes.clone()).collect())
    }

    fn measure_excluding(&self, part: &Part, bench: &Bench) -> Result<Option<Excluding>, RepairError> {
        let Some(plan) = self.plan_excluding(part).filter(|plan| *plan != part.plan) else {
            return Ok(None);
        };
        if self.is_float(&plan) {
            return Ok(Some(Excluding::Everything));
        }
        let point = bench.measure(self.source_model(), self.build_plan(&plan)?, part.kept.len(), &part.calls)?;
        Ok(Some(Excluding::Measured(point)))
    }

    fn keeps_everything(&self, part: &Part) -> bool {
        // The user's quantiser may have rounded a weight that is in no layer, such as one that is an output.
        self.is_float(&part.plan) && (self.matching.is_none() || part.fitted.score.snr > FULL_PRECISION)
    }
}
