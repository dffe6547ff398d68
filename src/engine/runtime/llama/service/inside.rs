//! Every tensor that one pass computes, with its block and its statistics.

use std::rc::Rc;

use super::{
    model::Model,
    node::{Node, Watched, Watcher},
};
use crate::{
    engine::runtime::llama::protocol::{InnerTensor, Reading, Refusal},
    tensor::Tensor,
};

/// These only give other tensors' numbers another shape.
const VIEWS: [&str; 5] = ["NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"];
/// How the names of the cache's tensors start. What writes to one is a view of all of it, unwritten rows too.
const CACHE: &str = "cache_";
/// How the names start of the last norm and of the logits.
const RESULT: &str = "result_";

#[derive(Default)]
struct Inspector {
    block_count: usize,
    /// The block of a node that names none.
    block: Option<usize>,
    tensors: Vec<InnerTensor>,
    kept: Option<usize>,
    kept_bytes: Vec<u8>,
}

/// Gives the tensors, and the bytes of the one at the place `kept`.
///
/// A long prompt is read in several batches. This is about the first that has a fault, and else the last.
pub fn look(model: &Rc<Model>, reading: &Reading, kept: Option<usize>) -> Result<(Vec<InnerTensor>, Vec<u8>), Refusal> {
    let mut watched = Watched::new(model, reading)?;
    for batch in reading.earlier_batches() {
        watched.context.decode(&reading.tokens[batch], false)?;
    }
    let mut seen = Inspector::default();
    for batch in reading.last_batches() {
        let inspector = Inspector {
            block_count: model.block_count(),
            kept,
            ..Inspector::default()
        };
        seen = watched.decode(&reading.tokens[batch], false, inspector)?;
        if seen.tensors.iter().any(|tensor| tensor.is_faulty) {
            break;
        }
    }
    if seen.tensors.is_empty() {
        return Err(Refusal::Layout("cb_eval".into()));
    }
    Ok((seen.tensors, seen.kept_bytes))
}

/// A mask holds -inf on purpose, and so do the scores that it is added to. What a weight has gone into does not.
fn is_faulty(values: &Tensor, may_be_mask: bool) -> bool {
    let stats = values.stats();
    let has_plus_infinity = || values.to_f32().contains(&f32::INFINITY);
    stats.nans > 0 || (stats.infinities > 0 && (!may_be_mask || has_plus_infinity()))
}

impl Inspector {
    fn block_of(&mut self, node: Node, weights: &[String]) -> Option<usize> {
        let of_weight = |name: &String| name.strip_prefix("blk.")?.split('.').next()?.parse().ok();
        let named = node.named_block().or_else(|| weights.iter().find_map(of_weight));
        let block = if node.name().starts_with(RESULT) {
            None
        } else {
            named.or(self.block)
        };
        self.block = match node.ended_block() {
            Some(ended) => (ended + 1 < self.block_count).then_some(ended + 1),
            None => block,
        };
        block
    }
}

impl Watcher for Inspector {
    fn wants(&mut self, node: Node) -> bool {
        let is_view = VIEWS.contains(&&*node.op()) || node.owner().name().starts_with(CACHE);
        !is_view || node.ended_block().is_some()
    }

    fn see(&mut self, node: Node) {
        let weights: Vec<_> = node.sources().filter_map(Node::weight_name).collect();
        let block = self.block_of(node, &weights);
        let Some(values) = node.values() else { return };
        if self.kept == Some(self.tensors.len()) {
            self.kept_bytes = values.bytes().to_vec();
        }
        let is_block_output = node.ended_block().is_some();
        let operands = node.sources().filter(|source| source.weight_name().is_none());
        self.tensors.push(InnerTensor {
            name: node.name(),
            op: node.op(),
            block,
            is_block_output,
            dtype_name: values.dtype().name().into(),
            shape: values.shape().to_vec(),
            operands: operands.map(Node::name).collect(),
            is_faulty: is_faulty(&values, weights.is_empty() && !is_block_output),
            weights,
            stats: *values.stats(),
        });
    }
}
