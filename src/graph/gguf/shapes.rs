//! The counts in a GGUF's keys, against the shapes of its tensors.

use std::collections::{BTreeSet, HashSet};

use super::{Hyperparameters, Refusal, key, rules::GGUF_SHAPE, vocabulary::TOKENS};
use crate::{
    format::weights::{Entry, WeightSet},
    tensor::counted,
};

pub(super) const TOKEN_TABLE: &str = "token_embd.weight";

/// What an extent must be, and the keys that it follows from. The first is the likeliest to be wrong.
struct Demand {
    axis: Axis,
    extent: Option<f64>,
    keys: &'static [&'static str],
}

#[derive(Clone, Copy)]
enum Axis {
    Rows,
    Columns,
}

/// One for each key at most, since a wrong count is wrong in every block.
pub(super) fn mismatches(set: &WeightSet, model: Hyperparameters) -> Vec<Refusal> {
    let mut refusals = Vec::from_iter(of_blocks(set, model));
    refusals.extend(of_vocabulary(set, model));
    let mut blamed = HashSet::new();
    for (entry, Demand { axis, extent, keys }) in
        set.entries().filter_map(|entry| Some((entry, demand_on(entry, model)?)))
    {
        let Some((demanded, found)) = extent.zip(extent_of(entry, axis)) else {
            continue;
        };
        if demanded == found as f64 || keys.iter().any(|key| blamed.contains(key)) {
            continue;
        }
        blamed.insert(keys[0]);
        let with_name = |key: &&str| format!("`{}` {}", model.full_name(key), model.statement(key));
        let stated = [model.statement(keys[0])].into_iter().chain(keys[1..].iter().map(with_name));
        let stated = Vec::from_iter(stated).join("; ");
        let axis = if matches!(axis, Axis::Rows) { "rows" } else { "columns" };
        let message = format!("{stated}: so `{}` needs {demanded} {axis}, and it has {found}", entry.name);
        refusals.push(refusal(model.full_name(keys[0]), message));
    }
    refusals
}

fn refusal(key: String, why: String) -> Refusal {
    Refusal { rule: &GGUF_SHAPE, key, why }
}

fn extent_of(entry: &Entry, axis: Axis) -> Option<u64> {
    entry.shape.iter().rev().nth(usize::from(matches!(axis, Axis::Rows))).copied()
}

/// The block's index, and the rest of the name.
fn in_block(entry: &Entry) -> Option<(usize, &str)> {
    let (index, rest) = entry.name.strip_prefix("blk.")?.split_once('.')?;
    Some((index.parse().ok()?, rest))
}

fn of_blocks(set: &WeightSet, model: Hyperparameters) -> Option<Refusal> {
    let stated = model.effective(key::BLOCKS)? as usize;
    let present: BTreeSet<_> = set.entries().filter_map(in_block).map(|(index, _)| index).collect();
    let is_whole = present.len() == stated && present.last().is_some_and(|last| last + 1 == stated);
    let name = model.full_name(key::BLOCKS);
    let message = format!("is {stated}, and the file has the tensors of {}", counted(present.len(), "block"));
    (!is_whole).then(|| refusal(name, message))
}

fn of_vocabulary(set: &WeightSet, model: Hyperparameters) -> Option<Refusal> {
    let tokens = model.keys.texts(TOKENS)?.len() as u64;
    let tables = set
        .entries()
        .filter(|entry| [TOKEN_TABLE, "output.weight"].contains(&&*entry.name));
    let mut rows = tables.filter_map(|entry| Some((&entry.name, extent_of(entry, Axis::Rows)?)));
    let (name, rows) = rows.find(|&(_, rows)| rows != tokens)?;
    let table = set.entries().find(|entry| entry.name == TOKEN_TABLE)?;
    if extent_of(table, Axis::Rows) == Some(tokens) {
        return Some(refusal(name.clone(), format!("has {rows} rows for {tokens} tokens")));
    }
    let message = format!("has {tokens} tokens, and `{name}` has {rows} rows");
    Some(refusal(TOKENS.into(), message))
}

fn demand_on(entry: &Entry, model: Hyperparameters) -> Option<Demand> {
    use Axis::{Columns, Rows};
    use key::*;

    let product = |keys: &[&str]| keys.iter().map(|key| model.effective(key)).product::<Option<f64>>();
    let of = |axis, keys| Demand { axis, extent: product(keys), keys };
    let architecture = model.architecture;
    Some(match in_block(entry).map_or(&*entry.name, |(_, rest)| rest) {
        TOKEN_TABLE => of(Columns, &[EMBEDDING]),
        "position_embd.weight" => of(Rows, &[CONTEXT]),
        "attn_q.weight" => of(Rows, &[HEADS, KEY_LENGTH]),
        "attn_k.weight" => of(Rows, &[KV_HEADS, KEY_LENGTH]),
        "attn_v.weight" => of(Rows, &[KV_HEADS, VALUE_LENGTH]),
        "attn_qkv.weight" if architecture.has_square_queries => {
            let extent = product(&[EMBEDDING]).zip(product(&[KV_HEADS, KEY_LENGTH]));
            let extent = extent.map(|(queries, keys)| queries + 2.0 * keys);
            Demand {
                axis: Rows,
                extent,
                keys: &[KV_HEADS, HEADS, EMBEDDING],
            }
        }
        "attn_q_norm.weight" => of(Columns, &[KEY_LENGTH]),
        "ffn_down.weight" => of(Columns, &[FEED_FORWARD]),
        "ffn_gate_inp.weight" => of(Rows, &[EXPERTS]),
        "ffn_down_exps.weight" if architecture.has_small_experts => of(Columns, &[EXPERT_FEED_FORWARD]),
        "ffn_down_exps.weight" => of(Columns, &[FEED_FORWARD]),
        "ffn_down_shexp.weight" => of(Columns, &[SHARED_FEED_FORWARD]),
        _ => return None,
    })
}
