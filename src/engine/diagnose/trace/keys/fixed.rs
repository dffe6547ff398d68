//! Settings of a checkpoint for which a GGUF has no key, since llama.cpp fixes them for the architecture.

use serde_json::Value;

use super::{JudgedKey, Standing, configuration::Configuration};
use crate::{
    engine::diagnose::trace::rules::TRACE_METADATA,
    graph::gguf::{Hyperparameters, key},
};

/// The numbers of blocks by which llama.cpp knows Gemma 2's and Gemma 3's 27B, which scale their queries otherwise.
const GEMMA_27B: [(&str, f64); 2] = [("gemma2", 46.0), ("gemma3", 62.0)];

/// No key can put these right, and no conversion, so each is a warning.
pub fn departures(model: Hyperparameters, config: Configuration) -> Vec<JudgedKey> {
    let departure = |(name, fixed): (&str, Value)| {
        let stated = config.get(name).filter(|stated| !stated.is_null())?;
        let is_same = *stated == fixed || stated.as_f64().is_some_and(|number| Some(number) == fixed.as_f64());
        let row = JudgedKey::new(&TRACE_METADATA, name, &fixed, stated);
        let why = format!("is {stated} in the checkpoint; a GGUF has no key for it, and llama.cpp takes {fixed}");
        (!is_same).then(|| row.with(Standing::Doubtful, why))
    };
    settings(model).into_iter().filter_map(departure).collect()
}

/// By their names in `config.json`.
fn settings(model: Hyperparameters) -> Vec<(&'static str, Value)> {
    let silu = ("hidden_act", Value::from("silu"));
    match model.architecture.name {
        "llama" | "qwen2" | "qwen3" | "phi3" => vec![silu],
        "qwen2moe" => vec![silu, ("norm_topk_prob", false.into())],
        "qwen3moe" => vec![silu, ("norm_topk_prob", true.into())],
        "gemma2" | "gemma3" => Vec::from_iter(query_scalar(model).map(|scalar| ("query_pre_attn_scalar", scalar))),
        _ => Vec::new(),
    }
}

fn query_scalar(model: Hyperparameters) -> Option<Value> {
    let scalar = if GEMMA_27B.contains(&(model.architecture.name, model.effective(key::BLOCKS)?)) {
        model.effective(key::EMBEDDING)? / model.effective(key::HEADS)?
    } else {
        model.effective(key::KEY_LENGTH)?
    };
    Some((scalar as u64).into())
}
