//! Seeing the values inside a graph, by running excerpts of it in ONNX Runtime. The model's file is never changed.

mod blame;
mod call;
mod excerpt;
mod headroom;
mod inspect;

use std::{collections::HashMap, ops::ControlFlow, sync::Arc, time::Duration};

pub use blame::Blame;
pub use call::Call;
pub use headroom::{HALF_MAX, Headroom, HeadroomSurvey};
pub use inspect::{Probe, Summary};

use super::{
    Progress,
    fold::Census,
    runtime::{Announce, Optimize, Runtime, Session, Settings},
};
use crate::{
    finding::Finding,
    graph::operators::{NodeId, Operators, ValueId},
    tensor::{DType, Tensor, byte_count},
};

/// A value of unknown size is taken to need this share of the budget.
const UNKNOWN_SHARE: usize = 64;

pub type Values = HashMap<ValueId, Tensor>;

pub struct Prober {
    graph: Arc<Operators>,
    sizes: Census,
    runtime: &'static Runtime,
    settings: Settings,
    progress: Progress,
    /// By value: whether it is a float16 one that is seen through a cast to float32.
    ///
    /// The CPU provider computes most float16 operators in float32 and drops the casts between them. Made an output,
    /// such a value would be rounded, perhaps to an infinity that its reader never gets. The cast shows what it does get.
    is_widened: Vec<bool>,
    /// The last excerpt's outputs, inputs and session, since a small graph is the same excerpt at every invocation.
    loaded: Option<(Vec<ValueId>, Vec<ValueId>, Session)>,
    /// By the node's label, if the settings ask for a profile.
    times: HashMap<String, Duration>,
}

impl Prober {
    /// `sizes` is a census of the graph with the shapes that it will be given.
    pub fn new(sizes: Census, settings: &Settings, progress: &Progress, announce: &Announce) -> Result<Self, Finding> {
        Ok(Self {
            graph: sizes.graph.clone(),
            is_widened: vec![false; sizes.facts.len()],
            sizes,
            runtime: Runtime::get(settings, &progress.interrupt, announce)?,
            // Each operator must run as it is written.
            settings: Settings { optimize: Optimize::None, is_frugal: true, ..settings.clone() },
            progress: progress.clone(),
            loaded: None,
            times: HashMap::new(),
        })
    }

    fn widening(mut self) -> Self {
        let is_half =
            |value: ValueId| self.sizes.facts[value].dtype == Some(DType::F16) && self.graph.producer(value).is_some();
        self.is_widened = (0..self.is_widened.len()).map(is_half).collect();
        self
    }

    /// Runs the nodes between what is at hand and what is wanted. A value that is no tensor of numbers is left out.
    pub fn evaluate(&mut self, at_hand: &Values, wanted: &[ValueId]) -> Result<Values, Finding> {
        let (excerpt, interrupt) =
            (excerpt::Excerpt::new(&self.graph, at_hand, wanted, &self.is_widened), &self.progress.interrupt);
        let mut session =
            match self.loaded.take().filter(|(outputs, inputs, _)| outputs == wanted && *inputs == excerpt.inputs) {
                Some((.., session)) => session,
                None => Session::load(self.runtime, &excerpt.model(), &self.settings, interrupt, "probing")?,
            };
        let names = |values: &[ValueId]| values.iter().map(|&value| excerpt.port(value)).collect::<Vec<_>>();
        let (inputs, outputs) = (names(&excerpt.inputs), names(wanted));
        let given = inputs.iter().zip(&excerpt.inputs).map(|(name, value)| (&**name, &at_hand[value]));
        let failed =
            |error: String| Finding::error("run/kernel", error.split_whitespace().collect::<Vec<_>>().join(" "));
        let results = session.run_any(given, outputs.iter().map(String::as_str), interrupt).map_err(failed)?;
        match self.settings.profile {
            Some(_) => self.times.extend(session.end_profile().unwrap_or_default()),
            None => self.loaded = Some((wanted.to_vec(), excerpt.inputs, session)),
        }
        Ok(wanted.iter().zip(results).filter_map(|(&value, tensor)| Some((value, tensor?))).collect())
    }

    /// Visits the nodes in order, each with the values that it reads and makes.
    ///
    /// They run in batches whose values and weights fit the budget, and only what later nodes read is kept.
    /// The error names the first node that could not be run.
    pub fn sweep(
        &mut self,
        mut at_hand: Values,
        nodes: &[NodeId],
        mut visit: impl FnMut(NodeId, &Values) -> ControlFlow<()>,
    ) -> Result<(), (NodeId, Finding)> {
        let graph = self.graph.clone();
        let made = |nodes: &[NodeId]| nodes.iter().flat_map(|&node| graph.nodes[node].makes()).collect::<Vec<_>>();
        let (mut rest, mut most) = (nodes, usize::MAX);
        self.progress.expect(nodes.len() as u64);
        while let Some(&first) = rest.first() {
            let batch = &rest[..self.batch_len(rest).min(most)];
            let wanted = made(batch);
            match if wanted.is_empty() { Ok(Values::new()) } else { self.evaluate(&at_hand, &wanted) } {
                _ if self.progress.interrupt.is_raised() => {
                    return Err((first, Finding::error("run/interrupted", "probing was cancelled")));
                }
                Ok(values) => at_hand.extend(values),
                Err(finding) if batch.len() == 1 => return Err((first, finding)),
                // Closes in on the node that fails, so that all before it are seen.
                Err(_) => {
                    most = batch.len().div_ceil(2);
                    continue;
                }
            }
            if batch.iter().try_for_each(|&node| visit(node, &at_hand)).is_break() {
                break;
            }
            _ = self.progress.advance(batch.len() as u64);
            rest = &rest[batch.len()..];
            let needed = self.graph.needed_for(&made(rest), |value| at_hand.contains_key(&value));
            at_hand.retain(|&value, _| self.graph.values[value].readers.iter().any(|&reader| needed[reader]));
        }
        Ok(())
    }

    fn batch_len(&self, nodes: &[NodeId]) -> usize {
        let (budget, sizes) = (self.settings.probe_budget, &self.sizes);
        let size = |value: ValueId| {
            let known = sizes.facts[value].dtype.zip(sizes.facts[value].complete_shape());
            known
                .and_then(|(dtype, shape)| byte_count(if self.is_widened[value] { DType::F32 } else { dtype }, &shape))
                .unwrap_or(budget / UNKNOWN_SHARE)
        };
        let mut spent = 0usize;
        let fits = |&&node: &&NodeId| {
            let operator = &self.graph.nodes[node];
            let weights = operator.reads().filter(|&value| self.graph.initializer(value).is_some());
            spent = operator.makes().chain(weights).map(size).fold(spent, usize::saturating_add);
            // ONNX Runtime holds each value once, we hold a copy, and a third is left for what earlier batches hand on.
            spent <= budget / 3
        };
        nodes.iter().take_while(fits).count().max(1)
    }
}
