//! The tensors by which llama.cpp divides rope's frequencies. The converter computes them from the configuration.

use std::f64::consts::TAU;

use serde_json::Value;

use super::{JudgedKey, configuration::Configuration};
use crate::{
    engine::{diagnose::trace::rules::TRACE_METADATA, weights::Values},
    format::weights::WeightSet,
    graph::gguf::key,
    tensor::{brief, counted},
};

const LLAMA_3: &str = "rope_freqs.weight";
/// Each with its name in the configuration.
const LONG_ROPE: [(&str, &str); 2] = [
    ("rope_factors_long.weight", "long_factor"),
    ("rope_factors_short.weight", "short_factor"),
];
/// The converter computes in float32, and may store in 16 bits.
const TOLERANCE: f64 = 5e-3;
/// No head is wider, and a damaged file may claim any size.
const MOST_FREQUENCIES: usize = 4096;

/// A table that the file lacks is for the trace of the tensors to report.
pub fn judge(set: &WeightSet, config: Configuration) -> Vec<JudgedKey> {
    let judge = |(tensor, name): (usize, &str)| {
        let is_table = name == LLAMA_3 || LONG_ROPE.iter().any(|(table, _)| *table == name);
        let values = is_table.then(|| Values::in_set(set, tensor))??;
        let stored = values.floats(0..values.len.min(MOST_FREQUENCIES));
        Some(compare(name, &stored, &divisors(name, config, stored.len())?))
    };
    set.entries().map(|entry| &*entry.name).enumerate().filter_map(judge).collect()
}

/// `None` if we cannot tell. Without scaling, they are `count` ones.
fn divisors(name: &str, config: Configuration, count: usize) -> Option<Vec<f64>> {
    let scaling = config.scaling();
    let field = LONG_ROPE.iter().find(|(table, _)| *table == name).map(|(_, field)| field);
    match (scaling.kind, field) {
        ("llama3", None) => of_llama_3(config),
        (_, Some(field)) if scaling.table[field].is_array() => {
            scaling.table[field].as_array()?.iter().map(Value::as_f64).collect()
        }
        ("default" | "linear", _) => Some(vec![1.0; count]),
        _ => None,
    }
}

/// Long waves are stretched by the factor, short ones are kept, and those between are blended.
fn of_llama_3(config: Configuration) -> Option<Vec<f64>> {
    let scaling = config.scaling();
    let (factor, original) = scaling.factor.zip(scaling.original_context)?;
    let (low, high) = scaling.table["low_freq_factor"]
        .as_f64()
        .zip(scaling.table["high_freq_factor"].as_f64())?;
    let (base, width) = config.effective(key::ROPE_BASE).zip(config.effective(key::ROPE_WIDTH))?;
    let divisor = |pair: usize| {
        let wavelength = TAU * base.powf(2.0 * pair as f64 / width);
        let kept = ((original / wavelength - low) / (high - low)).clamp(0.0, 1.0);
        1.0 / (kept + (1.0 - kept) / factor)
    };
    Some((0..(width as usize / 2).min(MOST_FREQUENCIES)).map(divisor).collect())
}

fn compare(name: &str, stored: &[f32], source: &[f64]) -> JudgedKey {
    let row = JudgedKey::new(&TRACE_METADATA, name, counted(stored.len(), "factor"), "the scaling in config.json");
    if stored.len() != source.len() {
        return row.differs(format!("has {} factors, and config.json gives {}", stored.len(), source.len()));
    }
    let is_near = |at: usize| (f64::from(stored[at]) / source[at] - 1.0).abs() <= TOLERANCE;
    match (0..stored.len()).find(|&at| !is_near(at)) {
        Some(at) => {
            let [own, right] = [stored[at].into(), source[at]].map(brief);
            row.differs(format!("divides frequency {at} by {own}, and the scaling in config.json by {right}"))
        }
        None => row,
    }
}
