//! A summary of every value in one invocation, and each operator's time.

use std::{ops::ControlFlow, time::Duration};

use super::{Blame, Call, HALF_MAX};
use crate::{
    engine::{
        Progress,
        runtime::{Announce, Settings},
    },
    finding::{Finding, listed},
    graph::operators::{NodeId, ValueId},
    tensor::{DType, Distance, Stats, Tensor, brief},
};

#[derive(Clone)]
pub struct Summary {
    pub type_text: String,
    pub stats: Stats,
    pub is_float: bool,
    /// Whether the graph has it in float16, whatever width it was seen in.
    pub is_half: bool,
}

pub struct Probe {
    pub call: Call,
    /// By value. `None` for a weight, and for what could not be seen.
    pub summaries: Vec<Option<Summary>>,
    /// By node.
    pub times: Vec<Option<Duration>>,
    /// The node at which the invocation fails, and how.
    pub failure: Option<(NodeId, String)>,
    pub blame: Option<Blame>,
    /// What probing changed, and what it could not see.
    pub caveats: Vec<String>,
}

impl Summary {
    pub fn of(tensor: &Tensor, is_widened: bool) -> Self {
        let dtype = if is_widened { DType::F16 } else { tensor.dtype() };
        let type_text = format!("{}{}", dtype.short_name(), crate::tensor::dims(tensor.shape()));
        Self { type_text, stats: *tensor.stats(), is_float: dtype.is_float(), is_half: dtype == DType::F16 }
    }

    /// How it is not finite, or would not be once rounded to float16.
    pub fn fault(&self) -> Option<String> {
        let overflow = || format!("{}, past float16's {HALF_MAX}", brief(self.stats.absmax()));
        // Up to here a number still rounds to the largest finite one.
        self.stats.nonfinite_text().or_else(|| (self.is_half && self.stats.absmax() >= HALF_MAX + 16.0).then(overflow))
    }
}

impl Probe {
    pub fn take(call: Call, settings: &Settings, progress: &Progress, announce: &Announce) -> Result<Self, Finding> {
        let (graph, folder) = (call.graph.clone(), tempfile::tempdir().ok());
        let profile = folder.as_ref().map(|folder| folder.path().join("profile"));
        let mut prober = call.prober(&Settings { profile, ..settings.clone() }, progress, announce)?;
        let (is_widened, mut summaries, mut caveats) =
            (prober.is_widened.clone(), vec![None; graph.values.len()], Vec::new());
        call.inputs.iter().for_each(|(&input, tensor)| summaries[input] = Some(Summary::of(tensor, false)));
        let ended = prober.sweep(call.inputs.clone(), &graph.order, |node, values| {
            for (value, tensor) in graph.nodes[node].makes().filter_map(|value| Some((value, values.get(&value)?))) {
                summaries[value] = Some(Summary::of(tensor, is_widened[value]));
                caveats
                    .extend(call.outputs.get(&value).and_then(|real| change(&graph.values[value].name, real, tensor)));
            }
            ControlFlow::Continue(())
        });
        let failure = match ended {
            Err((_, finding)) if progress.interrupt.is_raised() => return Err(finding),
            ended => ended.err().map(|(node, finding)| (node, finding.message.clone())),
        };
        let with_bodies: Vec<_> =
            (0..graph.nodes.len()).filter(|&node| graph.proto(node).bodies().next().is_some()).collect();
        if !with_bodies.is_empty() {
            caveats.push(format!(
                "values inside the subgraphs of {} were not seen",
                listed(with_bodies.iter().map(|&node| graph.label(node)))
            ));
        }
        if graph.nodes.iter().any(|node| node.is_random) {
            caveats.push("the graph draws random numbers, and the probe drew its own".into());
        }
        let times = (0..graph.nodes.len()).map(|node| prober.times.get(&graph.label(node)).copied()).collect();
        let mut probe = Self { call, summaries, times, failure, blame: None, caveats };
        probe.blame = Blame::find(&probe);
        Ok(probe)
    }

    /// Why nothing is blamed, although an output was not finite.
    pub fn doubt(&self) -> String {
        match &self.failure {
            Some((node, why)) => format!("the probe fails at {}: {why}", self.call.graph.title(*node)),
            None => "run operator by operator its outputs are finite, so the fault comes with an optimisation or a random draw; try --optimize none".into(),
        }
    }

    /// Computes one value again, as its readers get it.
    pub fn value(
        &self,
        value: ValueId,
        settings: &Settings,
        progress: &Progress,
        announce: &Announce,
    ) -> Result<Tensor, String> {
        if let Some(given) = self.call.inputs.get(&value) {
            return Ok(given.clone());
        }
        let evaluated = self
            .call
            .prober(settings, progress, announce)
            .and_then(|mut prober| prober.evaluate(&self.call.inputs, &[value]));
        evaluated?.remove(&value).ok_or_else(|| "that value is not a tensor of numbers".into())
    }
}

fn change(name: &str, real: &Tensor, probed: &Tensor) -> Option<String> {
    let probed = &probed.cast(real.dtype());
    if probed.shape() != real.shape() {
        return Some(format!("probing changed the output `{name}` from {real} to {probed}"));
    }
    let distance = Distance::between(real, probed);
    (distance.max_absolute > 0.0)
        .then(|| format!("probing runs unoptimised, and changed the output `{name}`: {distance}"))
}
