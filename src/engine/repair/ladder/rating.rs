//! Each layer's rungs, with what each would take and what it would do to the outputs.
//!
//! A layer gets one experiment, on its lowest rung. The damage on the others follows from how much less they round.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
};

use prost::Message;
use typed_index_collections::{TiVec, ti_vec};

use super::{Ladder, sensitivity::OpenWeights, units::Unit};
use crate::{
    engine::{
        context::Note,
        probe::{Call, ProbeError, Values, each_node},
        repair::{
            Layer, Rating, RepairError, Score, Target,
            bench::Bench,
            forms::{Rung, Usage, WeightId, Weights},
            quantised::{Explainer, Explanations, Matching, Switchboard},
        },
    },
    graph::operators::{NodeId, NodePath},
};

/// The experiments on one graph read about so many weights in all: those of the graph, for each layer and each call.
const WEIGHT_READS: usize = 40_000_000_000;
const MOST_CALLS: usize = 8;
/// Even a layer that the calls show no damage of has some, so that a search can still move it up.
const LEAST_DAMAGE: f64 = 1e-14;
/// Outputs that are lost altogether say only that the layer is delicate.
const MOST_DAMAGE: f64 = 1e3;

fn bounded(damage: f64) -> f64 {
    if damage.is_nan() {
        MOST_DAMAGE
    } else {
        damage.clamp(LEAST_DAMAGE, MOST_DAMAGE)
    }
}
/// About what the nodes and names take that decode a weight.
const BYTES_OF_NODES: usize = 400;

/// The few calls that each layer is tried on. The largest show the most.
pub fn calls_for_experiments(weights: &Weights, layers: usize, calls: &[Call]) -> Vec<Call> {
    let reads_per_call = layers * weights.all.iter().map(|weight| weight.len()).sum::<usize>();
    let room = (WEIGHT_READS / reads_per_call.max(1)).clamp(1, MOST_CALLS);
    let size = |call: &&Call| call.outputs.values().map(|output| output.len()).sum::<usize>();
    let mut sorted: Vec<_> = calls.iter().collect();
    sorted.sort_by_key(|call| std::cmp::Reverse(size(call)));
    let rest = sorted.split_off(room.min(sorted.len()));
    // A merged decoder takes its other branch for a single token.
    let has_branches = weights.graph.bodies.len() > 1;
    sorted.extend(
        rest.last()
            .filter(|&smallest| has_branches && size(smallest) < size(&sorted[sorted.len() - 1])),
    );
    sorted.into_iter().cloned().collect()
}

/// Shows every node of the float graph to the weights that it reads, and to the explainer.
pub fn sweep(
    weights: &Weights,
    calls: &[Call],
    mut explainer: Option<&mut Explainer>,
    bench: &Bench,
) -> Result<TiVec<WeightId, Usage>, RepairError> {
    bench.progress.note("measuring what each layer reads".into());
    let graph = &weights.graph;
    let mut usages = ti_vec![Usage::default(); weights.all.len()];
    let mut prober = calls[0].on(graph).exact_prober(&bench.exact.uncounted())?;
    for call in calls {
        let mut visitor = each_node(|path: &NodePath, values: &Values| {
            for (id, read) in weights.read_by(path.node) {
                usages[id].observe(graph, &weights.all[id], read, values);
            }
            explainer.iter_mut().for_each(|explainer| explainer.observe(path.node, values));
            ControlFlow::Continue(())
        });
        prober.sweep_call(&call.on(graph), &mut visitor).map_err(ProbeError::from)?;
    }
    Ok(usages)
}

/// What the experiments have shown of one unit.
struct Measured {
    layer: Layer,
    /// Of the user's own quantised layer.
    as_quantised: Option<Score>,
}

fn show_ranking<'a>(layers: impl Iterator<Item = &'a Layer>, bench: &Bench) {
    let mut ranked: Vec<_> = layers.filter_map(|layer| Some((layer, layer.damage.as_ref()?))).collect();
    ranked.sort_by(|(_, a), (_, b)| b.damage().total_cmp(&a.damage()));
    let note = |(layer, damage): (&Layer, &Score)| Note {
        subject: layer.name.clone(),
        result: Some(damage.damage_text()),
    };
    bench.progress.show(ranked.into_iter().map(note));
}

impl Ladder {
    /// A layer for each unit, in their order. `allowed` is empty if every rung is.
    pub(super) fn rate(
        &self,
        mut explanations: Explanations,
        calls: &[Call],
        (target, allowed): (Target, &[Rung]),
        bench: &Bench,
    ) -> Result<Vec<Layer>, RepairError> {
        let mut all: Vec<_> = self.units.iter().map(|unit| self.describe(unit, &mut explanations)).collect();
        if let Some(matching) = &self.matching {
            self.try_as_quantised(matching, &mut all, calls, bench)?;
        }
        let is_allowed = |rung: &Rung| allowed.is_empty() || allowed.contains(rung);
        let mut open = OpenWeights::load(&self.stock.weights, bench)?;
        for (index, unit) in self.units.iter().enumerate() {
            let measured = &mut all[index];
            let mut damages = BTreeMap::new();
            if measured.layer.is_reached && unit.can_shrink(&self.stock.weights) {
                let (score, estimates) = self.try_lowest(unit, &mut open, calls, target)?;
                damages.extend(
                    estimates
                        .into_iter()
                        .filter(|(rung, damage)| is_allowed(rung) && damage.is_finite()),
                );
                if self.matching.is_none() {
                    measured.layer.damage = Some(score);
                }
            }
            damages.insert(self.top_of(unit), 0.0);
            measured.layer.ratings = self.ratings(unit, damages, measured.as_quantised.as_ref(), target);
            match self.matching {
                Some(_) => bench.progress.note(format!("trying the rungs of {}", measured.layer.name)),
                None => show_ranking(all.iter().map(|measured| &measured.layer), bench),
            }
            bench.progress.advance(1)?;
        }
        Ok(all.into_iter().map(|measured| measured.layer).collect())
    }

    fn describe(&self, unit: &Unit, explanations: &mut Explanations) -> Measured {
        let graph = &self.stock.weights.graph;
        let mut layer = Layer::new(graph, unit.nodes[0], String::new(), self.names_for_quantiser(unit));
        layer.labels = Vec::from_iter(unit.nodes.iter().map(|&node| graph.label(node)).collect::<BTreeSet<_>>());
        let explained = explanations.take(&unit.spans);
        let is_reached = explained.is_some() || unit.weights.iter().any(|&id| self.stock.usages[id].is_reached);
        layer.why = match (explained.flatten(), &unit.weights[..]) {
            _ if !is_reached => "none of the calls that were tried reaches it".into(),
            (Some(explanation), _) => {
                layer.spread = Some(explanation.spread);
                explanation.why
            }
            (None, &[id, ..]) if !unit.is_quantised => {
                let weight = &self.stock.weights.all[id];
                format!("its weights `{}`, {}×{}", weight.name, weight.rows, weight.width)
            }
            (None, _) => "the rounding inside it".into(),
        };
        layer.is_reached = is_reached;
        Measured { layer, as_quantised: None }
    }

    fn try_as_quantised(
        &self,
        matching: &Matching,
        all: &mut [Measured],
        calls: &[Call],
        bench: &Bench,
    ) -> Result<(), RepairError> {
        bench.progress.note("loading each layer in both forms".into());
        let spans: Vec<_> = self.units.iter().map(|unit| &unit.spans[..]).collect();
        let mut switchboard = Switchboard::load(matching, &spans, bench)?;
        switchboard.check_rest(matching, calls)?;
        for (index, unit) in self.units.iter().enumerate() {
            if unit.is_quantised && all[index].layer.is_reached {
                let score = switchboard.damage_of(index, calls)?;
                all[index].layer.damage = Some(score.clone());
                all[index].as_quantised = Some(score);
                show_ranking(all.iter().map(|measured| &measured.layer), bench);
            }
            bench.progress.advance(1)?;
        }
        Ok(())
    }

    /// The outputs with only this unit's weights on their lowest rung, and from them the damage on each rung.
    fn try_lowest(
        &self,
        unit: &Unit,
        open: &mut OpenWeights,
        calls: &[Call],
        target: Target,
    ) -> Result<(Score, BTreeMap<Rung, f64>), RepairError> {
        let weights = &self.stock.weights.all;
        let is_offered = |rung: &Rung| unit.weights.iter().any(|&id| weights[id].nearest(*rung) == *rung);
        let mut errors: BTreeMap<_, _> = Rung::OURS.into_iter().filter(is_offered).map(|rung| (rung, 0.0)).collect();
        let mut tried_error = 0.0;
        let mut changed = Vec::new();
        for &id in &unit.weights {
            let roundings = self.stock.roundings(id);
            errors
                .iter_mut()
                .for_each(|(&rung, sum)| *sum += roundings.errors[&weights[id].nearest(rung)]);
            tried_error += roundings.coarse_error;
            changed.push((id, roundings.coarse_values));
        }
        let score = match open.score_with(changed, calls) {
            // Its values may be indices or sizes, which must stay exact.
            Err(RepairError::CopyFails { .. }) => return Ok((Score::of_failure(), BTreeMap::new())),
            scored => scored?,
        };
        let damage = bounded(target.damage(&score));
        let per_error = if tried_error.is_normal() {
            damage / tried_error
        } else {
            1.0
        };
        errors.values_mut().for_each(|error| *error *= per_error);
        Ok((score, errors))
    }

    /// From the smallest to the largest.
    fn ratings(
        &self,
        unit: &Unit,
        damages: BTreeMap<Rung, f64>,
        as_quantised: Option<&Score>,
        target: Target,
    ) -> Vec<Rating> {
        let bytes_on = |rung: Rung| {
            let of_weight = |&id: &WeightId| {
                let weight = &self.stock.weights.all[id];
                let of_nodes = if weight.stays_on(rung) { 0 } else { BYTES_OF_NODES };
                weight.bytes(weight.nearest(rung).storage()) + of_nodes
            };
            unit.weights.iter().map(of_weight).sum::<usize>() as u64
        };
        let rating = |(rung, damage)| Rating { rung, bytes: bytes_on(rung), damage };
        let mut ratings: Vec<_> = damages.into_iter().map(rating).collect();
        if let Some(matching) = &self.matching
            && unit.is_quantised
            && unit.spans.iter().all(|&span| matching.can_stay(&matching.spans[span]))
        {
            let damage = as_quantised.map_or(0.0, |score| target.damage(score));
            ratings.push(Rating {
                rung: Rung::Unchanged,
                bytes: if unit.weights.is_empty() {
                    0
                } else {
                    quantised_bytes(matching, unit)
                },
                damage: bounded(damage),
            });
        }
        ratings.sort_by(|a, b| a.bytes.cmp(&b.bytes).then(b.damage.total_cmp(&a.damage)));
        ratings
    }

    /// What a quantiser must be given to leave the unit alone.
    fn names_for_quantiser(&self, unit: &Unit) -> Vec<String> {
        let Some(Matching { reference, quantised, spans, .. }) = &self.matching else {
            return Vec::new();
        };
        let nodes = unit.spans.iter().flat_map(|&span| &spans[span].original_nodes).copied();
        let computes =
            |&node: &NodeId| !["Constant", "Identity", "Transpose"].contains(&reference.proto(node).op_type());
        let mut names = Vec::new();
        for proto in nodes
            .filter(computes)
            .map(|node| reference.proto(node))
            .filter(|proto| !proto.name().is_empty())
        {
            names.push(proto.name().to_owned());
            // `quantize_dynamic` turns a `Gemm` into a `MatMul` with this suffix, before it looks at its list.
            let renamed = format!("{}_MatMul", proto.name());
            let has_new_name = |&node: &NodeId| quantised.proto(node).name().starts_with(&renamed);
            if proto.is("Gemm") && quantised.order.iter().any(has_new_name) {
                names.push(renamed);
            }
        }
        names
    }
}

/// Of the constants that the unit's quantised nodes read, and of those nodes.
fn quantised_bytes(matching: &Matching, unit: &Unit) -> u64 {
    let graph = &matching.quantised;
    let nodes = unit.spans.iter().flat_map(|&span| &matching.spans[span].quantised_nodes);
    let operands: BTreeSet<_> = nodes.clone().flat_map(|&node| graph.nodes[node].reads()).collect();
    let of_nodes = nodes.map(|&node| graph.proto(node).encoded_len() as u64).sum::<u64>();
    let stored = operands.into_iter().filter_map(|value| graph.initializer(value)?.byte_len());
    stored.sum::<usize>() as u64 + of_nodes
}
