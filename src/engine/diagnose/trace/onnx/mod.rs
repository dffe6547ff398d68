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

pub use inputs::{OnnxInputs, graph_files};
pub use lacking::Lack;
use outcome::Judged;
pub use report::{BLIND_SPOT, OnnxTrace, Weight};
use sources::Sources;

use crate::engine::context::{Cancelled, Progress};

impl OnnxInputs {
    pub fn trace(&self, progress: &Progress) -> Result<OnnxTrace, Cancelled> {
        let sources = Sources::new(&self.checkpoint);
        let mut graphs: Vec<_> = self.graphs.iter().map(|graph| Judged::new(graph, &sources)).collect();
        progress.expect(graphs.iter().map(|judged| judged.uses.len() as u64).sum());
        for judged in &mut graphs {
            judged.judge_each(progress)?;
            judged.check_placement();
        }
        let weights = graphs.iter().enumerate().flat_map(|(place, judged)| judged.weights(place));
        Ok(OnnxTrace::new(self.clone(), weights.collect(), lacking::find_lacking(&sources, &graphs)))
    }
}
