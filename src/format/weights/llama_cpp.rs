//! What llama.cpp refuses in a GGUF header that we can still read. Its rules are in `ggml/src/gguf.cpp` and
//! `src/llama-model-loader.cpp`.

use std::collections::HashSet;

use super::{
    Entry, WeightFile,
    metadata::{ALIGNMENT, ValueType},
    rules::{WEIGHTS_GAP, WEIGHTS_LIMIT, WEIGHTS_METADATA, WEIGHTS_ORDER},
    tensor_fault,
};
use crate::{
    finding::{Finding, accepted},
    tensor::{DType, dims},
};

/// `GGML_MAX_DIMS`
const MAX_RANK: usize = 4;
/// `GGML_MAX_NAME`, less the byte that ends the name.
const MAX_NAME_BYTES: usize = 63;
/// Q4_2, Q4_3, and the layouts that llama.cpp now makes from Q4_0 and IQ4_NL as it loads.
pub const REMOVED_TYPES: [u32; 8] = [4, 5, 31, 32, 33, 36, 37, 38];

/// The keys that are read before the architecture is known. Any other type stops the load.
const TYPED_KEYS: [(&str, ValueType); 5] = [
    ("general.architecture", ValueType::String),
    (ALIGNMENT, ValueType::Scalar(DType::U32)),
    ("split.no", ValueType::Scalar(DType::U16)),
    ("split.count", ValueType::Scalar(DType::U16)),
    ("split.tensors.count", ValueType::Scalar(DType::I32)),
];

/// `types` goes with the file's metadata.
pub fn metadata_faults(weights: &WeightFile, types: &[ValueType]) -> Vec<Finding> {
    let is_language_model = is_language_model(weights);
    let mut seen = HashSet::new();
    let mut findings = Vec::new();
    for ((key, _), &found) in weights.metadata.iter().zip(types) {
        let fault = |rule, what: &str| Finding::error(rule, format!("the key `{key:.200}` {what}")).about(key);
        let expected = TYPED_KEYS.iter().find(|(name, _)| name == key).map(|&(_, expected)| expected);
        if key.is_empty() {
            findings.push(Finding::error(&WEIGHTS_METADATA, "a metadata key is empty, which llama.cpp refuses"));
        } else if !seen.insert(key) {
            findings.push(fault(&WEIGHTS_METADATA, "comes twice, which llama.cpp refuses"));
        } else if let Some(expected) = expected.filter(|&expected| expected != found) {
            let what = format!("is of the type {found}, and llama.cpp takes only {expected}");
            findings.push(fault(&WEIGHTS_METADATA, &what));
        } else if found == ValueType::NestedArray {
            findings.push(past_limit(is_language_model, fault(&WEIGHTS_LIMIT, "is an array of arrays")));
        }
    }
    findings
}

/// `name_bytes` goes with the file's tensors, whose names may have lost bytes that are not UTF-8.
pub fn tensor_faults(weights: &WeightFile, name_bytes: &[usize]) -> Vec<Finding> {
    let is_language_model = is_language_model(weights);
    let mut findings = Vec::new();
    for (Entry { name, shape, .. }, &name_bytes) in weights.tensors.iter().zip(name_bytes) {
        let mut refuse = |what| findings.push(past_limit(is_language_model, tensor_fault(&WEIGHTS_LIMIT, name, what)));
        if name_bytes > MAX_NAME_BYTES {
            refuse(format!("has a name of {name_bytes} bytes, past the limit of {MAX_NAME_BYTES}"));
        }
        if shape.len() > MAX_RANK {
            refuse(format!("has {} axes, past the limit of {MAX_RANK}", shape.len()));
        }
        if shape.iter().any(|&extent| i64::try_from(extent).is_err()) {
            refuse(format!("is {}, with an extent that is negative as an int64", dims(shape)));
        }
        // Their test for overflow divides by every extent but the innermost.
        if shape.iter().rev().skip(1).any(|&extent| extent == 0) {
            let shape = dims(shape);
            let what = format!("is {shape}, with an empty outer axis, which older versions of llama.cpp do not load");
            findings.push(tensor_fault(&WEIGHTS_LIMIT, name, what).lowered());
        }
    }
    findings
}

/// Each tensor must start where the one before it in the header ends, after padding.
pub fn check_offsets(weights: &mut WeightFile, data_start: u64, alignment: u64) {
    // An overlap or a wrong size shifts the offsets too, and is the better explanation.
    if !accepted(&weights.findings) {
        return;
    }
    let mut expected = Some(data_start);
    for (index, entry) in weights.tensors.iter().enumerate() {
        let Some(start) = expected.filter(|&start| start != entry.offset) else {
            // After a type that we do not know, the next start is not known either.
            expected = entry.codec.and_then(|_| entry.end().checked_next_multiple_of(alignment));
            continue;
        };
        let earlier = weights.tensors[index..].iter().find(|other| other.offset < entry.offset);
        let name = entry.name.clone();
        let (rule, what) = match (earlier, entry.offset.checked_sub(start)) {
            (None, Some(gap)) => (&WEIGHTS_GAP, format!("starts after a gap of {gap} bytes")),
            (Some(other), _) => (&WEIGHTS_ORDER, format!("is listed before `{:.300}` but stored after it", other.name)),
            (None, None) => (&WEIGHTS_ORDER, "is stored before a tensor that is listed ahead of it".to_owned()),
        };
        let what = format!("{what}: it is at byte {}, and llama.cpp demands byte {start}", entry.offset);
        weights.refuse(rule, &name, what);
        return;
    }
}

/// Image models come as GGUF too, for loaders that have wider limits.
fn is_language_model(weights: &WeightFile) -> bool {
    let is_telling = |key: &str| key.ends_with(".block_count") || key.starts_with("tokenizer.ggml.");
    weights.metadata.iter().any(|(key, _)| is_telling(key))
        || weights.tensors.iter().any(|entry| entry.name.starts_with("blk."))
}

fn past_limit(is_language_model: bool, mut finding: Finding) -> Finding {
    finding.message += ", so llama.cpp will not load the file";
    if is_language_model { finding } else { finding.lowered() }
}
