//! What flows from block to block in one pass, with another model's values put in its place if they are given.

use std::rc::Rc;

use super::{
    model::Model,
    node::{Node, Watched, Watcher},
};
use crate::{
    engine::runtime::llama::protocol::{Reading, Refusal, StatesShape},
    tensor::{DType, Tensor},
};

struct Collector {
    rows: usize,
    /// The input of the first block, and then the blocks' outputs.
    states: Vec<Tensor>,
    /// What is to replace each of those, one after another.
    given: Vec<u8>,
    is_misfed: bool,
}

/// Gives the bytes of the states, followed by those of the last token's logits. The text must fit one batch.
pub fn take(model: &Rc<Model>, reading: &Reading, given: Vec<u8>) -> Result<(StatesShape, Vec<u8>), Refusal> {
    let rows = reading.tokens.len();
    let mut watched = Watched::new(model, reading)?;
    let collector = Collector { rows, states: Vec::new(), given, is_misfed: false };
    let Collector { states, is_misfed, .. } = watched.decode(&reading.tokens, true, collector)?;
    let width = states.first().map_or(0, |state| state.shape()[1]);
    let is_regular = |state: &Tensor| state.dtype() == DType::F32 && state.shape() == [rows, width];
    if is_misfed || states.len() != model.block_count() + 1 || !states.iter().all(is_regular) {
        return Err(Refusal::NoBlocks);
    }
    let mut parts: Vec<&[u8]> = states.iter().map(|state| &state.bytes()[..]).collect();
    parts.push(watched.context.logits()?);
    let shape = StatesShape {
        count: states.len(),
        width,
        vocabulary: model.vocabulary_size(),
    };
    Ok((shape, parts.concat()))
}

impl Collector {
    fn collect(&mut self, node: Node) {
        let Some(state) = node.values() else { return };
        if !self.given.is_empty() {
            let start = self.states.len() * state.bytes().len();
            let given = self.given.get(start..start + state.bytes().len());
            self.is_misfed |= !given.is_some_and(|bytes| node.overwrite(bytes));
        }
        self.states.push(state);
    }
}

impl Watcher for Collector {
    /// The embedding has no one name, but is what the first node of the first block reads. Until that node, all are
    /// wanted, so that the embedding is there when we are asked about its reader.
    fn wants(&mut self, node: Node) -> bool {
        let is_input = |source: &Node| source.weight_name().is_none() && source.shape()[0] == self.rows;
        if self.states.is_empty()
            && node.named_block() == Some(0)
            && let Some(embedding) = node.sources().find(is_input)
        {
            self.collect(embedding);
        }
        self.states.is_empty() || node.ended_block().is_some()
    }

    fn see(&mut self, node: Node) {
        if node.ended_block().is_some() {
            self.collect(node);
        }
    }
}
