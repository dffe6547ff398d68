//! Shapes of whole layers: normalisation, recurrence and attention.

use super::{Entry, contrib, entry, like_first};
use crate::{
    engine::census::{
        fact::{Dim, Inferred, Shape},
        op::Op,
    },
    tensor::DType,
};

const RECURRENT: &str =
    "activation_alpha activation_beta activations clip direction hidden_size input_forget layout linear_before_reset";

pub fn entries() -> Vec<Entry> {
    let fused = |ops, shapes| contrib(ops, shapes).attributes("*");
    vec![
        entry(
            "GroupNormalization InstanceNormalization LRN LpNormalization MeanVarianceNormalization RotaryEmbedding",
            like_first,
        )
        .attributes("*"),
        entry("RMSNormalization SimplifiedLayerNormalization", like_first)
            .attributes("*")
            .types(|op, slot| if slot == 0 { op.dtype(1) } else { None }),
        entry("BatchNormalization", batch_normalization)
            .attributes("*")
            .types(|op, slot| op.dtype(if slot == 0 { 0 } else { 3 })),
        entry("LayerNormalization", layer_normalization)
            .attributes("axis epsilon stash_type")
            .types(|op, slot| match slot {
                0 => op.dtype(0),
                _ => op.named_dtype("stash_type", Some(DType::F32)),
            }),
        entry("LSTM GRU RNN", recurrent).attributes(RECURRENT),
        entry("Attention", attention)
            .since(23)
            .attributes("is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision"),
        fused("DynamicQuantizeLSTM", recurrent),
        fused("GroupNorm SkipGroupNorm RotaryEmbedding", like_first),
        fused("SkipLayerNormalization SkipSimplifiedLayerNormalization", skip_normalization)
            .types(|op, slot| if matches!(slot, 0 | 3) { op.dtype(0) } else { None }),
        fused("BiasSplitGelu", |op| {
            let [batch, length, width] = op.shape_of_rank(0)?;
            Ok(vec![vec![batch, length, width.map(|n| n / 2)]])
        }),
        fused("GroupQueryAttention", grouped_attention),
        fused("MultiHeadAttention", |op| {
            let [batch, length, _] = op.shape_of_rank(0)?;
            let [.., width] = three_axes(op, 2)?;
            Ok(vec![vec![batch, length, width]])
        }),
    ]
}

/// These operators have further layouts, of which we know none.
fn three_axes(op: &Op, operand: usize) -> Inferred<[Dim; 3]> {
    op.shape_of_rank(operand).or_else(|_| op.beyond_the_rule())
}

/// The four outputs after the first are statistics, each shaped like the scale.
fn batch_normalization(op: &Op) -> Inferred<Vec<Shape>> {
    let mut shapes = like_first(op)?;
    shapes.resize(5, op.shape(1)?.to_vec());
    Ok(shapes)
}

fn layer_normalization(op: &Op) -> Inferred<Vec<Shape>> {
    let shape = op.shape(0)?.to_vec();
    let mut statistics = shape.clone();
    statistics[op.axis(-1, shape.len())?..].fill(Dim::Known(1));
    Ok(vec![shape, statistics.clone(), statistics])
}

fn skip_normalization(op: &Op) -> Inferred<Vec<Shape>> {
    let mut shapes = layer_normalization(op)?;
    shapes.push(shapes[0].clone());
    Ok(shapes)
}

fn recurrent(op: &Op) -> Inferred<Vec<Shape>> {
    let [first, second, _] = op.shape_of_rank(0)?;
    let [directions, _, width] = op.shape_of_rank(2)?;
    let hidden = op.node().find("hidden_size").map_or(width, |size| Dim::Known(size.i().into()));
    let is_batch_first = op.flag("layout");
    let (all, last) = if is_batch_first {
        (vec![first, second, directions, hidden], vec![first, directions, hidden])
    } else {
        (vec![first, directions, second, hidden], vec![directions, second, hidden])
    };
    Ok(vec![all, last.clone(), last])
}

fn attention(op: &Op) -> Inferred<Vec<Shape>> {
    let [queries, shared] = ["q_num_heads", "kv_num_heads"].map(|attribute| op.int(attribute, 1).max(1));
    // Batch, heads, length and the width of a head.
    let by_head = |operand, heads: i128| match *op.shape(operand)? {
        [batch, length, width] => Ok([batch, Dim::Known(heads), length, width.map(|width| width / heads)]),
        _ => op.shape_of_rank::<4>(operand),
    };
    let [batch, heads, length, _] = by_head(0, queries)?;
    let mut key = by_head(1, shared)?;
    let mut value = by_head(2, shared)?;
    let result = match op.shape(0)?.len() {
        3 => vec![batch, length, heads.times(value[3])],
        _ => vec![batch, heads, length, value[3]],
    };
    let past = op.optional(4, Op::shape_of_rank::<4>)?;
    let total = past.map_or(key[2], |past| past[2].plus(key[2]));
    (key[2], value[2]) = (total, total);
    Ok(vec![result, key.into(), value.into(), vec![batch, heads, length, total]])
}

/// Without a key, the first input holds the queries, keys and values side by side.
fn grouped_attention(op: &Op) -> Inferred<Vec<Shape>> {
    let [batch, length, mut width] = three_axes(op, 0)?;
    let [queries, shared] = ["num_heads", "kv_num_heads"].map(|attribute| op.int(attribute, 1).max(1));
    if !op.has(1) {
        width = width.map(|all| all / (queries + 2 * shared) * queries);
    }
    Ok(vec![vec![batch, length, width]])
}
