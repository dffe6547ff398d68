//! The repair of one graph: the layers that it can keep in full precision, and those that it does.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;

use super::{Kept, Point, Remedy, RepairError, Score, Target, bench::Bench};
use crate::{
    engine::probe::Call,
    format::onnx::proto::ModelProto,
    graph::{
        operators::{NodeId, Operators},
        workflow::ComponentId,
    },
    tensor::byte_size,
};

/// A node, or the few around a quantised operator, that can be kept in full precision.
#[derive(Clone, Serialize)]
pub struct Layer {
    #[serde(skip)]
    pub(super) id: NodeId,
    #[serde(rename = "node")]
    pub name: String,
    pub op: String,
    pub why: String,
    /// The names that a converter or a quantiser must be given to leave it alone.
    #[serde(skip)]
    pub nodes: Vec<String>,
    /// What it does to the outputs when it alone is quantised.
    #[serde(flatten)]
    pub damage: Option<Score>,
    #[serde(skip)]
    pub spread: Option<Spread>,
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

#[derive(Clone)]
pub struct Part {
    pub component: String,
    /// Of a quantised graph, the worst first.
    pub layers: Arc<Vec<Layer>>,
    /// Each choice that was measured, the smallest model first.
    pub curve: Vec<Point>,
    /// The present choice, on the samples that it was chosen with.
    pub fitted: Point,
    /// The present choice, on the samples that were held out, if any were.
    pub(super) held_out: Option<Score>,
    pub source_bytes: u64,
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
            op: graph.proto(id).full_op(),
            why,
            nodes,
            damage: None,
            spread: None,
        }
    }
}

impl Part {
    pub(super) fn new(component: String, id: ComponentId, remedy: Arc<dyn Remedy>, calls: Vec<Call>) -> Self {
        Self {
            component,
            layers: Arc::default(),
            curve: Vec::new(),
            fitted: Point::default(),
            held_out: None,
            source_bytes: 0,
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

    /// What a converter or a quantiser must leave alone, each name once.
    pub fn nodes_to_exclude(&self) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let chosen = self.kept().flat_map(|layer| layer.nodes.clone());
        let names = chosen.chain(self.remedy.fixed_nodes());
        names.filter(|name| seen.insert(name.clone())).collect()
    }

    /// The figures to report: the worst on any sample.
    pub fn score(&self) -> Score {
        let mut score = self.fitted.score.clone();
        if let Some(held_out) = &self.held_out {
            score.lower_to(held_out);
        }
        score
    }

    pub(super) fn build(&self) -> Result<ModelProto, RepairError> {
        self.remedy.build(&self.kept)
    }

    /// Measures the nodes that are kept now, on the calls of the search.
    pub(super) fn measure(&mut self, bench: &Bench) -> Result<(), RepairError> {
        self.fitted = bench.measure(&*self.remedy, &self.kept, &self.calls)?;
        self.curve.push(self.fitted.clone());
        self.curve.sort_by_key(|point| (point.bytes, point.kept));
        self.curve.dedup_by_key(|point| (point.bytes, point.kept));
        Ok(())
    }

    pub fn summary(&self, target: Target) -> String {
        let bytes = self.fitted.bytes;
        let share = bytes as f64 / self.source_bytes as f64;
        format!("{}; {}, {share:.2}× the size", self.score().text(target), byte_size(bytes))
    }
}
