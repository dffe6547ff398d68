//! What a GGUF's header says of its precision and its hyperparameters.

use std::collections::BTreeMap;

use crate::{
    engine::{
        pipeline::capabilities::{Makeup, Precision, ROPE_BASE, Stage, Stated},
        runtime::llama::Options,
    },
    format::weights::WeightSet,
};

/// These do not bear on the logits of a text that fits.
const IDLE_KEYS: [&str; 3] = ["context_length", "vocab_size", "rope.scaling.finetuned"];

fn architecture(weights: &WeightSet) -> &str {
    weights.metadata("general.architecture").unwrap_or_default()
}

/// `key` is without the architecture.
pub fn own_key<'a>(weights: &'a WeightSet, key: &str) -> Option<&'a str> {
    weights.metadata(&format!("{}.{key}", architecture(weights)))
}

fn count(weights: &WeightSet, key: &str) -> Option<usize> {
    own_key(weights, key)?.parse().ok()
}

pub fn of(weights: &WeightSet, options: &Options) -> Makeup {
    // Flash attention computes in float16, whatever the cache holds.
    let least = Precision::of(if options.flash_attention { "F16" } else { "F32" });
    Makeup {
        hyperparameters: hyperparameters(weights),
        states_all: true,
        size: count(weights, "block_count").zip(count(weights, "embedding_length")),
        precisions: precisions(weights),
        otherwise: Precision::default(),
        attention: least.coarser(Precision::of(options.cache_type.name())),
    }
}

/// With llama.cpp's defaults for the usual ones that the file leaves out.
fn hyperparameters(weights: &WeightSet) -> BTreeMap<String, Stated> {
    let prefix = format!("{}.", architecture(weights));
    let heads = count(weights, "attention.head_count");
    let usual_head_size = count(weights, "embedding_length")
        .zip(heads)
        .and_then(|(all, heads)| all.checked_div(heads));
    let head_size = count(weights, "attention.key_length").or(usual_head_size);
    let has_rope = weights.entries().all(|entry| entry.name != "position_embd.weight");
    let defaults = [
        (ROPE_BASE, has_rope.then_some(10_000)),
        ("rope.scaling.factor", Some(1)),
        ("rope.dimension_count", head_size),
        ("attention.key_length", usual_head_size),
        ("attention.value_length", usual_head_size),
        ("attention.head_count_kv", heads),
    ];
    let defaults = defaults
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?.to_string())));
    let metadata = weights.all_metadata().iter();
    let stated = metadata.filter_map(|(key, value)| {
        Some((key.strip_prefix(&prefix)?, value.strip_suffix(".0").unwrap_or(value).to_owned()))
    });
    let all = defaults.chain(stated).filter(|(name, _)| !IDLE_KEYS.contains(name));
    all.map(|(name, value)| (name.to_owned(), Stated { key: format!("{prefix}{name}"), value }))
        .collect()
}

fn precisions(weights: &WeightSet) -> BTreeMap<Stage, Precision> {
    let has_own_head = weights.entries().any(|entry| entry.name == "output.weight");
    let mut precisions = BTreeMap::<Stage, Precision>::new();
    for entry in weights.entries() {
        let block = entry
            .name
            .strip_prefix("blk.")
            .and_then(|rest| rest.split('.').next()?.parse().ok());
        let stages = match block {
            Some(block) => vec![Stage::Block(block)],
            None if entry.name.starts_with("output") => vec![Stage::Head],
            None if has_own_head => vec![Stage::Embedding],
            None => vec![Stage::Embedding, Stage::Head],
        };
        for stage in stages {
            let coarsest = precisions.entry(stage).or_default();
            *coarsest = coarsest.clone().coarser(Precision::of(&entry.type_name.to_uppercase()));
        }
    }
    precisions
}
