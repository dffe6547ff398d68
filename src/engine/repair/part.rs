//! The repair of one graph: what each of its layers can become, and what it does.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;

use super::{
    Kept, Plan, Point, Remedy, RepairError, Rung, Score, Target,
    bench::Bench,
    timing::{Times, Workload},
};
use crate::{
    engine::probe::Call,
    format::onnx::proto::ModelProto,
    graph::{
        operators::{NodeId, Operators},
        workflow::ComponentId,
    },
    tensor::{byte_size, counted},
};

pub(super) const USUAL_HASTE: usize = 1;

/// A node, or the few that share a weight or make up a quantised operator.
#[derive(Clone, Serialize)]
pub struct Layer {
    #[serde(skip)]
    pub(super) id: NodeId,
    #[serde(rename = "node")]
    pub name: String,
    /// Of all its nodes.
    #[serde(skip)]
    pub labels: Vec<String>,
    pub op: String,
    pub why: String,
    /// The names that a converter or a quantiser must be given to leave it alone.
    #[serde(skip)]
    pub nodes: Vec<String>,
    /// What it does to the outputs when it alone is quantised: as the user has it, or else on its lowest rung.
    #[serde(flatten)]
    pub damage: Option<Score>,
    #[serde(skip)]
    pub spread: Option<Spread>,
    /// Its rungs, from the smallest to the largest. In float16 it has none.
    #[serde(skip)]
    pub ratings: Vec<Rating>,
    #[serde(skip)]
    pub(super) is_reached: bool,
}

#[derive(Clone, Copy)]
pub struct Rating {
    pub rung: Rung,
    pub bytes: u64,
    /// An estimate of [`Target::damage`], with only this layer on this rung.
    pub damage: f64,
}

/// A tensor's histogram, with the range that the quantiser gave it.
#[derive(Clone)]
pub struct Spread {
    pub subject: String,
    /// Equal bins between the two ends, which take in both the values and the range.
    pub counts: Vec<usize>,
    pub ends: (f32, f32),
    pub range: (f32, f32),
}

/// What a quantiser makes if it skips some layers.
#[derive(Clone)]
pub enum Excluding {
    /// It has nothing left to quantise.
    Everything,
    Measured(Point),
}

#[derive(Clone)]
pub struct Part {
    pub component: String,
    /// Of a quantised graph, the worst first.
    pub layers: Arc<Vec<Layer>>,
    /// Each choice that was measured, the smallest model first.
    pub curve: Vec<Point>,
    /// The present choice, on the samples that it was chosen with.
    pub fitted: Point,
    /// What the user's quantiser makes if it skips the kept layers, where that is another model.
    pub with_exclusions: Option<Excluding>,
    /// The present choice, on the samples that were held out, if any were.
    pub(super) held_out: Option<Score>,
    /// Of the present choice, once it is verified.
    pub(super) times: Option<Times>,
    pub source_bytes: u64,
    pub(super) float_bytes: u64,
    pub(super) weight_count: usize,
    /// What this graph is judged by.
    pub target: Target,
    /// What its search aims at.
    pub(super) aim: Target,
    /// Its share of the limit on the size.
    pub(super) most_bytes: Option<u64>,
    /// How much its time counts against its size: a place in [`PRICES_OF_TIME`](super::ladder::PRICES_OF_TIME).
    pub(super) haste: usize,
    pub(super) was_searched: bool,
    /// Empty in float16.
    pub plan: Plan,
    pub(super) workload: Workload,
    pub(super) id: ComponentId,
    /// The component that it has in the reference's pipeline.
    pub(super) reference_id: ComponentId,
    pub(super) kept: Kept,
    pub(super) remedy: Arc<dyn Remedy>,
    /// What a search measures with.
    pub(super) calls: Arc<Vec<Call>>,
    /// The title of the node whose random numbers keep the graph from the target.
    pub(super) noisy_node: Option<String>,
}

impl Layer {
    pub(super) fn new(graph: &Operators, id: NodeId, why: String, nodes: Vec<String>) -> Self {
        Self {
            id,
            name: graph.label(id),
            labels: vec![graph.label(id)],
            op: graph.proto(id).full_op(),
            why,
            nodes,
            damage: None,
            spread: None,
            ratings: Vec::new(),
            is_reached: true,
        }
    }

    pub fn rating(&self, rung: Rung) -> Option<&Rating> {
        self.ratings.iter().find(|rating| rating.rung == rung)
    }
}

impl Part {
    pub(super) fn new(
        component: String,
        id: ComponentId,
        remedy: Arc<dyn Remedy>,
        target: Target,
        calls: Vec<Call>,
    ) -> Self {
        Self {
            component,
            layers: Arc::default(),
            curve: Vec::new(),
            fitted: Point::default(),
            with_exclusions: None,
            held_out: None,
            times: None,
            source_bytes: 0,
            float_bytes: 0,
            weight_count: 0,
            target,
            aim: target,
            most_bytes: None,
            haste: USUAL_HASTE,
            was_searched: false,
            plan: Plan::new(),
            workload: Workload::default(),
            id,
            reference_id: id,
            kept: Kept::new(),
            remedy,
            calls: calls.into(),
            noisy_node: None,
        }
    }

    pub fn is_kept(&self, layer: &Layer) -> bool {
        self.kept.contains(&layer.id)
    }

    pub fn kept(&self) -> impl Iterator<Item = &Layer> {
        self.layers.iter().filter(|layer| self.is_kept(layer))
    }

    pub(super) fn kept_and(&self, more: &[NodeId]) -> Kept {
        self.kept.iter().chain(more).copied().collect()
    }

    /// What a converter or a quantiser must leave alone, each name once. `None` if no such list would do.
    pub fn nodes_to_exclude(&self) -> Option<Vec<String>> {
        let mut seen = BTreeSet::new();
        let mut names = self.remedy.exclusions(self)?;
        names.retain(|name| seen.insert(name.clone()));
        Some(names)
    }

    /// The figures to report: the worst on any sample.
    pub fn score(&self) -> Score {
        let fitted = self.fitted.score.clone();
        self.held_out
            .iter()
            .fold(fitted, |score, held_out| score.worst_of(held_out, self.target))
    }

    pub(super) fn build(&self) -> Result<ModelProto, RepairError> {
        self.remedy.build(self)
    }

    /// Measures what is chosen now, on the calls of the search.
    pub(super) fn measure(&mut self, bench: &Bench) -> Result<(), RepairError> {
        self.fitted = bench.measure(self.remedy.source(), self.build()?, self.kept.len(), &self.calls)?;
        self.with_exclusions = None;
        self.note(self.fitted.clone());
        Ok(())
    }

    pub(super) fn note(&mut self, point: Point) {
        self.curve.push(point);
        self.curve.sort_by_key(|point| (point.bytes, point.kept));
        self.curve.dedup_by_key(|point| (point.bytes, point.kept));
    }

    pub fn summary(&self) -> String {
        let bytes = self.fitted.bytes;
        let score = self.score().text(self.target);
        if self.plan.is_empty() {
            let share = bytes as f64 / self.source_bytes as f64;
            return format!("{score}; {}, {share:.2}× the size", byte_size(bytes));
        }
        let mut counts = BTreeMap::<Rung, usize>::new();
        self.plan.iter().for_each(|&rung| *counts.entry(rung).or_default() += 1);
        let counts: Vec<_> = counts.iter().map(|(rung, count)| format!("{count} {rung}")).collect();
        format!(
            "{score}; {}; {}: {}",
            byte_size(bytes),
            counted(self.plan.len(), "layer"),
            counts.join(", ")
        )
    }
}
