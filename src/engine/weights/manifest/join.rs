//! From the weights in a package's graphs to the manifest nodes with the same logical hash.

use rayon::prelude::*;

use crate::{
    engine::{
        context::{Cancelled, Progress},
        weights::{Values, claimed_len, digests::logical_hash, onnx::hashed_shape, rules::WEIGHTS_NO_LINEAGE},
    },
    finding::{Finding, listed},
    format::onnx::{Model, ValuesError, proto::TensorProto},
    graph::{
        lineage::{Lineage, Vertex},
        workflow::Program,
    },
    tensor::{Tensor, counted},
};

pub struct Weight {
    /// Among the graph's initializers.
    pub index: usize,
    /// `Ok(None)` if the manifest has no such node; an error if the values cannot be read.
    pub node: Result<Option<Vertex>, ValuesError>,
}

/// Integer initializers are shapes and indices, and lone floats are constants of the arithmetic.
fn is_weight(tensor: &TensorProto) -> bool {
    tensor.dtype().is_some_and(|dtype| dtype.is_float()) && tensor.dims.iter().any(|&extent| extent > 1)
}

pub fn join_to_lineage(
    model: &Model,
    lineage: Option<&Lineage>,
    progress: &Progress,
) -> Result<Vec<Weight>, Cancelled> {
    let initializers = &model.graph.initializer;
    let weights: Vec<_> = (0..initializers.len())
        .filter(|&index| is_weight(&initializers[index]))
        .collect();
    let Some(lineage) = lineage else {
        return Ok(weights.into_iter().map(|index| Weight { index, node: Ok(None) }).collect());
    };
    let by_hash = lineage.with_logical_hash();
    let find = |name: &str, tensor: &Tensor| {
        let hash = logical_hash(&Values::of_tensor(tensor), &hashed_shape(tensor), progress)?;
        let equal = hash
            .and_then(|hash| by_hash.get(&*hash.to_string()))
            .map_or(&[][..], Vec::as_slice);
        // Weights with equal values, such as fresh norms, are told apart by name.
        let named = equal.iter().find(|&&node| *lineage.nodes()[node].semantic_name == *name);
        Ok::<_, Cancelled>(named.or(equal.first()).copied())
    };
    for &index in &weights {
        progress.expect(claimed_len(&initializers[index]));
    }
    let joined = |index: usize| {
        let initializer = &initializers[index];
        let node = match model.values(initializer) {
            Ok(tensor) => Ok(find(initializer.name(), &tensor)?),
            Err(why) => Err(why),
        };
        Ok(Weight { index, node })
    };
    weights.into_par_iter().map(joined).collect()
}

/// A warning for each component with weights that the manifest does not have.
pub fn unmatched_weights(program: &Program, lineage: &Lineage, progress: &Progress) -> Result<Vec<Finding>, Cancelled> {
    let mut findings = Vec::new();
    for (id, (name, _)) in program.plan.components.iter_enumerated() {
        let Some(model) = program.graph(id) else { continue };
        let weights = join_to_lineage(model, Some(lineage), progress)?;
        let lost: Vec<_> = weights
            .iter()
            .filter(|weight| !matches!(weight.node, Ok(Some(_))))
            .map(|weight| model.graph.initializer[weight.index].name())
            .collect();
        if !lost.is_empty() {
            let message = format!(
                "`{name}` has {} with no lineage, of {}: {}",
                counted(lost.len(), "weight"),
                weights.len(),
                listed(lost)
            );
            let finding = Finding::warning(&WEIGHTS_NO_LINEAGE, message);
            findings.push(finding.about(name.to_string()).at(&name.origin));
        }
    }
    Ok(findings)
}
