//! What ONNX Runtime's optimisers make of a graph: which nodes are folded, and which are fused into which.

mod diagnosis;
mod fates;

use std::sync::Arc;

pub use diagnosis::Optimisers;
pub use fates::Fate;
use typed_index_collections::TiVec;

use crate::{
    engine::{
        census::{Census, CensusError, Pins},
        runtime::{
            isolated::{DEFAULT_TIME_LIMIT, IsolatedError, IsolatedRuntime, OptimisedModel, SessionOptions},
            onnx::Placements,
        },
        task::Context,
    },
    finding::Finding,
    graph::operators::{NodeId, Operators},
    tensor::counted,
};

/// The bytes that the census beside the view may compute.
const FOLD_BUDGET: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum OptimiseError {
    #[error(transparent)]
    Trial(#[from] IsolatedError),
    #[error(transparent)]
    Census(#[from] CensusError),
}

impl From<OptimiseError> for Finding {
    fn from(error: OptimiseError) -> Self {
        match error {
            OptimiseError::Trial(error) => error.into(),
            OptimiseError::Census(error) => error.into(),
        }
    }
}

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

pub fn optimise(graph: Arc<Operators>, context: &Context) -> Result<Optimised, OptimiseError> {
    let mut isolated = IsolatedRuntime::new(DEFAULT_TIME_LIMIT, &context.progress)?;
    Optimised::take(graph, &SessionOptions::of(&context.settings), &mut isolated)
}

impl Optimised {
    pub fn take(
        before: Arc<Operators>,
        options: &SessionOptions,
        isolated: &mut IsolatedRuntime,
    ) -> Result<Self, OptimiseError> {
        let after = match isolated.optimise(&before.model, options)? {
            Ok(optimised) => After::of(&before, optimised),
            Err(failure) => Err(failure.why),
        };
        let census = Census::take(before.clone(), Pins::default(), FOLD_BUDGET)?;
        Ok(Self { before, census, after })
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

impl Optimised {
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
