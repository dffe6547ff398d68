//! The outputs of an ONNX decoder's blocks. Exporters name them as they like, so they are found by their sums.
//!
//! Each block adds its attention and its feed-forward network to what it is given. Those sums form one chain.

use std::{collections::HashMap, ops::ControlFlow};

use typed_index_collections::TiVec;

use crate::{
    engine::{
        context::Context,
        diagnose::diff::rerun::RerunError,
        probe::{Call, Values, Visitor},
    },
    graph::operators::{NodePath, Operators, ValueId},
    tensor::{DType, Tensor},
};

/// These hand their first input on.
const PASSING_OPS: [&str; 5] = ["Cast", "Identity", "Dropout", "Reshape", "Clip"];
/// These add their first two inputs before they normalise, and may give the sum as their fourth output.
const SUMMING_NORMS: [&str; 2] = ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"];
const SUM_OUTPUT: usize = 3;

struct Sum {
    values: Tensor,
    /// The operand that was computed first, which is the one that the other was computed from.
    stream: Tensor,
    /// The sum that this operand is, if it is one.
    parent: Option<usize>,
}

struct Follower<'a> {
    graph: &'a Operators,
    varies: TiVec<ValueId, bool>,
    rows: usize,
    width: usize,
    sums: Vec<Sum>,
    by_value: HashMap<ValueId, usize>,
}

/// The input of the first block and then each block's output, as `float32[rows,width]`. `None` if the sums do not fit.
pub fn of(
    call: &Call,
    rows: usize,
    (blocks, width): (usize, usize),
    context: &Context,
) -> Result<Option<Vec<Tensor>>, RerunError> {
    let mut follower = Follower {
        graph: &call.graph,
        varies: call.graph.varying(),
        rows,
        width,
        sums: Vec::new(),
        by_value: HashMap::new(),
    };
    call.prober(context)?
        .sweep_call(call, &mut follower)
        .map_err(|failure| failure.error)?;
    Ok(follower.residuals(blocks))
}

impl Follower<'_> {
    fn residuals(&self, blocks: usize) -> Option<Vec<Tensor>> {
        let ancestors = std::iter::successors(self.sums.last(), |sum| Some(&self.sums[sum.parent?]));
        let mut chain: Vec<_> = ancestors.collect();
        chain.reverse();
        // Learned positions are one more sum before the blocks. Parallel attention makes one in each, and not two.
        let each = [2, 1]
            .into_iter()
            .find(|each| matches!(chain.len().checked_sub(each * blocks), Some(0 | 1)))?;
        let of_blocks = &chain[chain.len() - each * blocks..];
        let outputs = of_blocks.chunks(each).map(|sums| sums[each - 1].values.clone());
        Some([of_blocks.first()?.stream.clone()].into_iter().chain(outputs).collect())
    }

    fn as_rows(&self, tensor: &Tensor) -> Option<Tensor> {
        let fits = tensor.shape().last() == Some(&self.width) && tensor.len() == self.rows * self.width;
        (fits && tensor.dtype().is_float()).then(|| tensor.cast(DType::F32).reshaped(vec![self.rows, self.width]))
    }

    fn sum(&self, operands: [ValueId; 2], made: Option<&Tensor>, values: &Values) -> Option<Sum> {
        let turn = |value| self.graph.producer(value).map(|node| self.graph.nodes[node].turn);
        let [first, second] = operands;
        let [stream, branch] = if turn(first) <= turn(second) {
            [first, second]
        } else {
            [second, first]
        };
        let parent = self.by_value.get(&stream).or(self.by_value.get(&branch)).copied();
        let operand = |value: ValueId| self.as_rows(values.get(&value).filter(|_| self.varies[value])?);
        let (stream, branch) = operand(stream).zip(operand(branch))?;
        let values = made.and_then(|made| self.as_rows(made)).unwrap_or_else(|| {
            let sums = stream.to_f32().into_iter().zip(branch.to_f32()).map(|(a, b)| a + b);
            Tensor::from_f32(vec![self.rows, self.width], sums)
        });
        Some(Sum { values, stream, parent })
    }
}

impl Visitor for Follower<'_> {
    fn ran(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()> {
        let node = &self.graph.nodes[path.node];
        let op = self.graph.proto(path.node).op_type();
        let place = if SUMMING_NORMS.contains(&op) { SUM_OUTPUT } else { 0 };
        let output = node.outputs.get(place).copied().flatten();
        let mut is_sum = None;
        if PASSING_OPS.contains(&op) {
            is_sum = node.input(0).and_then(|input| self.by_value.get(&input)).copied();
        } else if (op == "Add" || place == SUM_OUTPUT)
            && let Some(operands) = node.input(0).zip(node.input(1))
            && let Some(sum) = self.sum(operands.into(), output.and_then(|output| values.get(&output)), values)
        {
            is_sum = Some(self.sums.len());
            self.sums.push(sum);
        }
        self.by_value.extend(output.zip(is_sum));
        ControlFlow::Continue(())
    }
}
