//! Doing one transform of a manifest again.

use std::sync::Arc;

use super::error::Unavailable;
use crate::{
    engine::weights::{Piece, Values},
    format::manifest::{Edge, Node, Transform},
    tensor::{Codec, DType},
};

/// Our name for the bake of [`Values::interleaved`], before the number of rows in a head.
pub const INTERLEAVE_BAKE: &str = "interleave_head_halves:";

pub struct Input<'a> {
    pub node: &'a Node<'a>,
    pub values: Arc<Values>,
}

impl Input<'_> {
    /// How many values lie under one index of the axes before this one.
    fn len_from(&self, axis: u32) -> usize {
        self.node.shape[axis as usize..].iter().product::<u64>() as usize
    }

    fn slabs(&self, axis: u32) -> Piece {
        Piece::rows(&self.values, self.len_from(axis))
    }

    /// A manifest gives only the name of a bake, so any but our own is a guess.
    fn baked(&self, name: &str) -> Result<Arc<Values>, Unavailable> {
        if let Some(head_rows) = name.strip_prefix(INTERLEAVE_BAKE) {
            let head_rows = head_rows.parse().map_err(|_| Unavailable::MisfitHeads)?;
            let interleaved = self.values.interleaved(self.node.shape[0] as usize, head_rows);
            return interleaved.ok_or(Unavailable::MisfitHeads);
        }
        let is_exponential = name.contains("exp");
        Ok(self.values.each(if is_exponential {
            |log| -log.exp()
        } else {
            |gain| gain + 1.0
        }))
    }
}

/// The `len` values of an output of the edge. It has at least one input.
pub fn apply(edge: &Edge, inputs: &[Input], output: &Node, len: usize) -> Result<Arc<Values>, Unavailable> {
    let input = &inputs[0];
    let values = &input.values;
    let codec = output.codec.layout().ok_or(Unavailable::UnknownCodec)?;
    Ok(match (&edge.operation, codec) {
        (Transform::GgufQuantize { .. }, _) => return Err(Unavailable::Quantised),
        (Transform::Transpose { .. } | Transform::ZeroPad { .. }, Codec::Blocks(_)) => {
            return Err(Unavailable::MovesBlocks {
                edge: edge.edge_id.to_string(),
                kind: edge.operation.kind(),
            });
        }
        (Transform::ArchitectureBake { operation, .. }, _) => input.baked(operation)?,
        (Transform::F16Roundtrip, _) => values.rounded(DType::F16),
        (Transform::GgufDenseStore { .. }, Codec::Dense(dtype)) => values.rounded(dtype),
        (Transform::Qwen35LoadQ4Amax7V1, _) => values.requantized(),
        (&Transform::Concatenate { axis }, _) => Values::pieces(len, inputs.iter().map(|input| input.slabs(axis))),
        (&Transform::ZeroPad { axis, before, after }, _) => {
            let zeros = |slices: u64| Piece::zeros(slices as usize * input.len_from(axis + 1));
            Values::pieces(len, [zeros(before), input.slabs(axis), zeros(after)])
        }
        (&Transform::SplitInterleavedQGate { head_dim, hidden_size, .. }, _) => {
            let head = head_dim as usize * hidden_size as usize;
            let mut gates = edge.outputs.iter().filter(|port| &*port.role == "gate");
            let is_gate = gates.any(|port| port.node_id == output.node_id);
            values.strided(if is_gate { head..2 * head } else { 0..head }, 2 * head, len)
        }
        (Transform::Transpose { permutation }, _) => values.transposed(
            input.node.shape.iter().map(|&extent| extent as usize).collect(),
            permutation.iter().map(|&axis| axis as usize).collect(),
        ),
        _ => values.clone(),
    })
}
