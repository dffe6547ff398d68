//! `trace` of an ONNX export.
//!
//! `uses` follows each constant to the operators that read it, whose `roles` say how it must lie. `search` holds each
//! use to the `candidates` that its names allow, or else to any with its `content`, within `rounding`. Then `placement`
//! looks at the uses together, and `lacking` at what is left of the checkpoint. No transform is tried unless the graph
//! or the checkpoint calls for it.

mod candidates;
mod content;
mod evidence;
mod fold_checks;
mod folds;
mod hiding;
mod inputs;
mod lacking;
mod leaders;
mod mistake;
mod names;
mod order;
mod outcome;
mod placement;
mod recipe;
mod recurrent;
mod report;
mod roles;
mod rounding;
mod search;
mod sources;
mod uses;

use std::{collections::HashMap, sync::Arc};

pub use inputs::{OnnxInputs, graph_files};
pub use lacking::Lack;
use outcome::{Judged, Match};
use rayon::prelude::*;
pub use report::{BLIND_SPOT, OnnxTrace, Weight};
use roles::Role;
use search::Search;
use sources::Sources;
use uses::Use;

use crate::{
    engine::task::{Cancelled, Progress},
    graph::operators::Operators,
};

impl OnnxInputs {
    pub fn trace(&self, progress: &Progress) -> Result<OnnxTrace, Cancelled> {
        let sources = Sources::new(&self.checkpoint);
        let find_uses = |graph: &Arc<Operators>| uses::find_uses(graph, sources.conventions.has_family);
        let uses: Vec<_> = self.graphs.iter().map(find_uses).collect();
        progress.expect(uses.iter().map(|uses| uses.len() as u64).sum());
        let mut graphs = Vec::new();
        for (graph, uses) in self.graphs.iter().zip(uses) {
            let matches = judge_each(graph, &sources, &uses, progress)?;
            let mut judged = Judged { graph, sources: &sources, uses, matches };
            judged.check_placement();
            graphs.push(judged);
        }
        let weights = graphs.iter().enumerate().flat_map(|(place, judged)| judged.weights(place));
        Ok(OnnxTrace::new(self.clone(), weights.collect(), lacking::find_lacking(&sources, &graphs)))
    }
}

/// By use. Weights come before their biases, which depend on what was found for them.
fn judge_each(
    graph: &Operators,
    sources: &Sources,
    uses: &[Use],
    progress: &Progress,
) -> Result<Vec<Match>, Cancelled> {
    let bias_names = bias_names(graph, uses);
    let mut matches: Vec<_> = uses.iter().map(|_| Match::default()).collect();
    let (followers, others): (Vec<_>, Vec<_>) = (0..uses.len()).partition(|&index| uses[index].leader.is_some());
    for turn in [others, followers] {
        let judge = |&index: &usize| {
            progress.advance(1)?;
            let applied = &uses[index];
            let leader = applied.leader.map(|leader| &matches[leader]);
            let bias_name = bias_names.get(&index).copied();
            Ok(Search { graph, sources, applied, leader, bias_name }.judge())
        };
        let found: Result<Vec<_>, Cancelled> = turn.par_iter().with_max_len(1).map(judge).collect();
        for (index, found) in turn.into_iter().zip(found?) {
            matches[index] = found;
        }
    }
    Ok(matches)
}

/// By the use of a weight: the name of its bias. One that several layers share has the name of only one of them.
fn bias_names<'a>(graph: &'a Operators, uses: &[Use]) -> HashMap<usize, &'a str> {
    let by_constant = uses.chunk_by(|a, b| a.route.stored == b.route.stored);
    let name = |uses: &[Use]| match uses {
        [bias] if bias.role() == Role::Bias => Some((bias.leader?, bias.stored_name(graph))),
        _ => None,
    };
    by_constant.filter_map(name).collect()
}
