//! The tensors that llama.cpp demands of an architecture, and the norms that it has no place for.

use std::collections::HashSet;

use super::{Hyperparameters, Refusal, architecture::ALL_NORMS, key, rules::GGUF_TENSOR};
use crate::format::weights::WeightSet;

/// Each is the names under which a block may have one matrix.
const MATRICES: [&[&str]; 6] = [
    &["attn_q", "attn_qkv"],
    &["attn_k", "attn_qkv"],
    &["attn_v", "attn_qkv"],
    &["attn_output"],
    &["ffn_up", "ffn_up_exps", "ffn_gate_up_exps"],
    &["ffn_down", "ffn_down_exps"],
];
const GATE: &[&str] = &["ffn_gate", "ffn_gate_exps", "ffn_gate_up_exps"];
const LAST_NORM: &str = "output_norm.weight";

/// The first that is absent or astray. The number of blocks must be right.
pub(super) fn first_misfit(set: &WeightSet, model: Hyperparameters) -> Option<Refusal> {
    let architecture = model.architecture;
    let present: HashSet<_> = set.entries().map(|entry| &*entry.name).collect();
    let refusal = |key, what: &str| {
        let why = format!("{what}, so llama.cpp does not load the file as a `{}`", architecture.name);
        Some(Refusal { rule: &GGUF_TENSOR, key, why })
    };
    if !present.contains(LAST_NORM) {
        return refusal(LAST_NORM.into(), "is absent");
    }
    for block in 0..model.effective(key::BLOCKS)? as usize {
        let name = |kind: &str| format!("blk.{block}.{kind}.weight");
        let has = |kind: &&str| present.contains(&*name(kind));
        let mut wanted = architecture
            .norms
            .chunks(1)
            .chain(MATRICES)
            .chain(architecture.has_gate.then_some(GATE));
        if let Some(absent) = wanted.find(|names| !names.iter().any(has)) {
            return refusal(name(absent[0]), "is absent");
        }
        if let Some(stray) = ALL_NORMS.iter().find(|norm| has(norm) && !architecture.norms.contains(norm)) {
            return refusal(name(stray), "is of another architecture");
        }
    }
    None
}
