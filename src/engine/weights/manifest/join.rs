//! From the weights in a package's graphs to the manifest nodes with the same logical hash.

use rayon::prelude::*;

use crate::engine::weights::rules::WEIGHTS_NO_LINEAGE;
use crate::{
    engine::task::{Cancelled, Progress},
    finding::{Finding, listed},
    format::onnx::{Model, ValuesError, proto::TensorProto},
    graph::{
        lineage::{Lineage, Vertex},
        workflow::Program,
    },
    tensor::{Codec, Digest, LogicalHasher, Tensor, counted},
};

const CHUNK_BYTES: usize = 1 << 20;

pub struct Weight {
    /// Among the graph's initializers.
    pub index: usize,
    /// `Ok(None)` if the manifest has no such node; an error if the values cannot be read.
    pub node: Result<Option<Vertex>, ValuesError>,
}

/// Integer initializers are shapes and indices, and lone floats are constants of the arithmetic.
pub fn is_weight(tensor: &TensorProto) -> bool {
    tensor.dtype().is_some_and(|dtype| dtype.is_float()) && tensor.dims.iter().any(|&extent| extent > 1)
}

pub fn logical_hash(tensor: &Tensor, progress: &Progress) -> Result<Option<Digest>, Cancelled> {
    let Some(mut hasher) = LogicalHasher::new(&tensor.shape().iter().map(|&extent| extent as u64).collect::<Vec<_>>())
    else {
        return Ok(None);
    };
    let mut values = Vec::new();
    for bytes in tensor.bytes().chunks(CHUNK_BYTES) {
        values.clear();
        Codec::Dense(tensor.dtype()).decode(bytes, &mut values);
        hasher.update(&values);
        progress.advance(values.len() as u64)?;
    }
    Ok(Some(hasher.finish()))
}

pub fn trace_weights(model: &Model, lineage: Option<&Lineage>, progress: &Progress) -> Result<Vec<Weight>, Cancelled> {
    let weights: Vec<_> = model
        .graph
        .initializer
        .iter()
        .enumerate()
        .filter(|(_, tensor)| is_weight(tensor))
        .collect();
    let Some(nodes) = lineage.map(Lineage::with_logical_hash) else {
        return Ok(weights.iter().map(|&(index, _)| Weight { index, node: Ok(None) }).collect());
    };
    weights.iter().for_each(|(_, tensor)| {
        progress.expect(
            tensor
                .dims
                .iter()
                .fold(1u64, |count, &extent| count.saturating_mul(extent as u64)),
        )
    });
    let trace = |&(index, tensor): &(usize, &TensorProto)| {
        let node = match model.values(tensor) {
            Ok(values) => Ok(logical_hash(&values, progress)?.and_then(|hash| {
                // Weights with equal values, such as fresh norms, are told apart by name.
                let (equal, named) = (nodes.get(&*hash.to_string())?, |&&node: &&Vertex| {
                    lineage
                        .and_then(|lineage| lineage.node(node))
                        .is_some_and(|node| *node.semantic_name == *tensor.name())
                });
                equal.iter().find(named).or(equal.first()).copied()
            })),
            Err(why) => Err(why),
        };
        Ok(Weight { index, node })
    };
    weights.par_iter().map(trace).collect()
}

/// A warning for each component with weights that the manifest does not have.
pub fn unmatched_weights(program: &Program, lineage: &Lineage, progress: &Progress) -> Result<Vec<Finding>, Cancelled> {
    let mut findings = Vec::new();
    for (id, (name, _)) in program.plan.components.iter_enumerated() {
        let Some(model) = program.graph(id) else { continue };
        let weights = trace_weights(model, Some(lineage), progress)?;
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
            findings.push(
                Finding::warning(&WEIGHTS_NO_LINEAGE, message)
                    .about(name.to_string())
                    .at(&name.origin),
            );
        }
    }
    Ok(findings)
}
