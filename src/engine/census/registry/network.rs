//! Shapes of whole layers: normalisation, recurrence and attention.

use super::{Entry, MICROSOFT, entry, like_first};
use crate::{
    engine::census::{
        fact::{Dim, Inferred, Shape},
        op::Op,
    },
    tensor::DType,
};

pub fn entries() -> Vec<Entry> {
    let fused = |ops, shapes| entry(ops, shapes).domain(MICROSOFT).attributes("*");
    vec![
        entry(
            "GroupNormalization InstanceNormalization LRN LpNormalization MeanVarianceNormalization RotaryEmbedding",
            like_first,
        )
        .attributes("*"),
        entry("RMSNormalization SimplifiedLayerNormalization", like_first).attributes("*").types(|op, slot| op.dtype(1).filter(|_| slot == 0)),
        entry("BatchNormalization", |op| (0..5).map(|slot| Ok(op.shape(slot.min(1))?.to_vec())).collect())
            .attributes("*")
            .types(|op, slot| op.dtype(if slot == 0 { 0 } else { 3 })),
        entry("LayerNormalization", layer_normalization)
            .attributes("axis epsilon stash_type")
            .types(|op, slot| if slot == 0 { op.dtype(0) } else { op.named_dtype("stash_type", Some(DType::F32)) }),
        entry("LSTM GRU RNN", recurrent).attributes(
            "activation_alpha activation_beta activations clip direction hidden_size input_forget layout linear_before_reset",
        ),
        entry("Attention", attention)
            .since(23)
            .attributes("is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision"),
        fused("DynamicQuantizeLSTM", recurrent),
        fused("GroupNorm SkipGroupNorm RotaryEmbedding", like_first),
        fused("SkipLayerNormalization SkipSimplifiedLayerNormalization", skip_normalization)
            .types(|op, slot| op.dtype(0).filter(|_| slot == 0 || slot == 3)),
        fused("BiasSplitGelu", |op| op.shape_of_rank(0).map(|[batch, length, width]| vec![vec![batch, length, width.map(|n| n / 2)]])),
        fused("GroupQueryAttention", grouped_attention),
        fused("MultiHeadAttention", |op| {
            let ([batch, length, _], [.., width]) = (op.shape_of_rank(0)?, three_axes(op, 2)?);
            Ok(vec![vec![batch, length, width]])
        }),
    ]
}

/// These operators have further layouts, of which we know none.
fn three_axes(op: &Op, operand: usize) -> Inferred<[Dim; 3]> {
    op.shape(operand)
        .ok()
        .and_then(|shape| shape.try_into().ok())
        .map_or_else(|| op.beyond_the_rule(), Ok)
}

fn layer_normalization(op: &Op) -> Inferred<Vec<Shape>> {
    let (shape, mut statistics) = (op.shape(0)?.to_vec(), op.shape(0)?.to_vec());
    statistics[op.axis(-1, shape.len())?..].fill(Dim::Known(1));
    Ok(vec![shape, statistics.clone(), statistics])
}

fn skip_normalization(op: &Op) -> Inferred<Vec<Shape>> {
    let mut shapes = layer_normalization(op)?;
    shapes.push(shapes[0].clone());
    Ok(shapes)
}

fn recurrent(op: &Op) -> Inferred<Vec<Shape>> {
    let ([first, second, _], [directions, _, width]) = (op.shape_of_rank(0)?, op.shape_of_rank(2)?);
    let hidden = op.node().find("hidden_size").map_or(width, |size| Dim::Known(size.i().into()));
    let (all, last) = match op.flag("layout") {
        false => (vec![first, directions, second, hidden], vec![directions, second, hidden]),
        true => (vec![first, second, directions, hidden], vec![first, directions, hidden]),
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
    let ([batch, heads, length, _], mut key, mut value) =
        (by_head(0, queries)?, by_head(1, shared)?, by_head(2, shared)?);
    let result = match op.shape(0)?.len() {
        3 => vec![batch, length, heads.times(value[3])],
        _ => vec![batch, heads, length, value[3]],
    };
    let total = if op.has(4) {
        op.shape_of_rank::<4>(4)?[2].plus(key[2])
    } else {
        key[2]
    };
    (key[2], value[2]) = (total, total);
    Ok(vec![result, key.into(), value.into(), vec![batch, heads, length, total]])
}

/// Without a key, the first input holds the queries, keys and values side by side.
fn grouped_attention(op: &Op) -> Inferred<Vec<Shape>> {
    let [batch, length, width] = three_axes(op, 0)?;
    let [queries, shared] = ["num_heads", "kv_num_heads"].map(|attribute| op.int(attribute, 1).max(1));
    Ok(vec![vec![
        batch,
        length,
        if op.has(1) {
            width
        } else {
            width.map(|all| all / (queries + 2 * shared) * queries)
        },
    ]])
}
