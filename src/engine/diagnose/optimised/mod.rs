//! What ONNX Runtime's optimisers make of a graph: which nodes are folded, and which are fused into which.

mod diagnosis;
mod fates;

use std::sync::Arc;

pub use diagnosis::Optimisers;
pub use fates::Fate;
use typed_index_collections::TiVec;

use crate::{
    engine::{
        census::{Census, Pins},
        runtime::{
            isolated::{IsolatedError, IsolatedRuntime, OptimisedModel, SessionOptions},
            onnx::Placements,
        },
    },
    graph::operators::{NodeId, Operators},
    tensor::counted,
};

/// The bytes that the census beside the view may compute.
const FOLD_BUDGET: usize = 64 << 20;

pub struct Optimised {
    pub before: Arc<Operators>,
    /// Our own verdict on each of its nodes.
    pub census: Census,
    /// Or why there is none.
    pub after: Result<After, String>,
}

pub struct After {
    pub graph: Operators,
    /// By node of the original.
    pub fates: TiVec<NodeId, Fate>,
    placements: Placements,
}

impl Optimised {
    pub fn take(
        before: Arc<Operators>,
        options: &SessionOptions,
        isolated: &mut IsolatedRuntime,
    ) -> Result<Self, IsolatedError> {
        let after = match isolated.optimise(&before.model, options)? {
            Ok(optimised) => After::of(&before, optimised),
            Err(failure) => Err(failure.why),
        };
        let census = Census::take(before.clone(), Pins::default(), FOLD_BUDGET).expect("only pins are refused");
        Ok(Self { before, census, after })
    }

    pub fn summary(&self) -> String {
        let after = match &self.after {
            Ok(after) => after,
            Err(why) => return format!("There is no optimised graph: {why}"),
        };
        let count = |is: fn(&Fate) -> bool| after.fates.iter().filter(|fate| is(fate)).count();
        format!(
            "{} before, {} after: {} kept, {} fused or replaced, {} folded, {} removed.",
            counted(after.fates.len(), "node"),
            after.graph.main().nodes.len(),
            count(|fate| matches!(fate, Fate::Kept(_))),
            count(|fate| matches!(fate, Fate::Replaced(_))),
            count(|fate| *fate == Fate::Folded),
            count(|fate| *fate == Fate::Removed),
        )
    }
}

impl After {
    fn of(before: &Operators, OptimisedModel { model, placements }: OptimisedModel) -> Result<Self, String> {
        let graph = Operators::of(model).map_err(|fault| format!("the optimised graph is not valid: {fault}"))?;
        Ok(Self {
            fates: fates::of_nodes(before, &graph),
            graph,
            placements,
        })
    }

    pub fn provider(&self, node: NodeId) -> &str {
        self.placements.provider_of(self.graph.proto(node)).unwrap_or("?")
    }
}
