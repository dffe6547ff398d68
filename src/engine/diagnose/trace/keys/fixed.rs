//! Settings of a checkpoint for which a GGUF has no key, since llama.cpp fixes them for the architecture.

use serde_json::Value;

use super::{JudgedKey, Standing, configuration::Configuration};
use crate::{
    engine::diagnose::trace::rules::{TRACE_METADATA, TRACE_TOKENIZER},
    format::text::vocabulary::TokenizerFile,
    graph::gguf::{Hyperparameters, key},
};

/// The numbers of blocks by which llama.cpp knows Gemma 2's and Gemma 3's 27B, which scale their queries otherwise.
const GEMMA_27B: [(&str, f64); 2] = [("gemma2", 46.0), ("gemma3", 62.0)];

const CHANGING_NORMALIZERS: [&str; 7] = [
    "Lowercase",
    "NFD",
    "NFKC",
    "NFKD",
    "Strip",
    "StripAccents",
    "BertNormalizer",
];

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

/// llama.cpp has none. NFC is let pass, since it leaves a text alone that was typed in the usual way.
pub fn normalizer(file: &TokenizerFile) -> Option<JudgedKey> {
    let is_used = |kind: &&str| !TokenizerFile::steps(&file.normalizer, kind).is_empty();
    let kind = CHANGING_NORMALIZERS.into_iter().find(is_used)?;
    let why = format!("has {kind} in the checkpoint; a GGUF has no key for it, and llama.cpp takes a text as it is");
    Some(JudgedKey::new(&TRACE_TOKENIZER, "normalizer", "none", kind).with(Standing::Doubtful, why))
}

/// By their names in `config.json`.
fn settings(model: Hyperparameters) -> Vec<(&'static str, Value)> {
    let silu = ("hidden_act", Value::from("silu"));
    match model.architecture.name {
        "llama" | "qwen2" | "qwen3" | "phi3" => vec![silu],
        "qwen2moe" => vec![silu, ("norm_topk_prob", false.into())],
        "qwen3moe" => vec![silu, ("norm_topk_prob", true.into())],
        "gemma2" | "gemma3" => Vec::from_iter(query_scalar(model).map(|scalar| ("query_pre_attn_scalar", scalar))),
        "gpt2" => vec![
            ("scale_attn_weights", true.into()),
            ("scale_attn_by_inverse_layer_idx", false.into()),
        ],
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
