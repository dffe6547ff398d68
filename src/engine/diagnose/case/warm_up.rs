//! The calls with which a program warms up a model of text. Their ids are no text, and nobody reads their answers.

use std::collections::{HashMap, HashSet};

use super::{Lab, Observed, TokenCall};
use crate::{engine::pipeline::Expected, finding::Unchecked, graph::workflow::ComponentId, tensor::counted};

/// Fewer ids may be evenly spread by chance.
const LEAST_RANDOM: usize = 8;
/// How far the quartiles of random ids lie from a quarter, a half and three quarters of the highest.
const UNEVENNESS: f64 = 0.35;

/// A text is mostly of common tokens, whose ids lie close together and low.
fn is_evenly_spread(ids: &[i64]) -> bool {
    let mut sorted = ids.to_vec();
    sorted.sort_unstable();
    let highest = sorted[sorted.len() - 1] as f64;
    let is_in_its_place = |quarters: usize| {
        let quartile = sorted[sorted.len() * quarters / 4] as f64;
        (quartile / highest - quarters as f64 / 4.0).abs() < UNEVENNESS
    };
    ids.len() >= LEAST_RANDOM && (1..=3).all(is_in_its_place)
}

fn is_dummy(ids: &[i64], expected: &Expected) -> bool {
    let steps_by = |step: i64| ids.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == step);
    let first = u32::try_from(ids[0]).unwrap_or(u32::MAX);
    let is_framed = expected.tokenizer().is_ok_and(|tokenizer| tokenizer.is_added(first));
    steps_by(0) || steps_by(1) || (is_evenly_spread(ids) && !is_framed)
}

/// Takes out the dummies that come before the first text, and says so. Where no text follows, they all stay.
pub fn take_out(calls: &mut Vec<Observed>, lab: &mut Lab) -> Option<Unchecked> {
    // The graphs of a split decoder count as one.
    let mut leading = HashMap::<Option<ComponentId>, Vec<usize>>::new();
    let mut has_text = HashSet::new();
    for call in calls.iter() {
        let Some(tokens) = TokenCall::read(call, lab) else {
            continue;
        };
        let model = (!tokens.is_decoder).then_some(call.component);
        if has_text.contains(&model) {
            continue;
        }
        let expected = lab.expected(call);
        let is_of_dummies = tokens.ids.rows.iter().all(|ids| is_dummy(ids, &expected));
        if !is_of_dummies && (tokens.cached == 0 || !leading.contains_key(&model)) {
            has_text.insert(model);
        } else if !call.has_failed() && !call.has_nan_output() {
            leading.entry(model).or_default().push(call.index);
        }
    }
    leading.retain(|model, _| has_text.contains(model));
    let found: HashSet<_> = leading.into_values().flatten().collect();
    calls.retain(|call| !found.contains(&call.index));
    let what = format!("{} at the start", counted(found.len(), "call"));
    (!found.is_empty()).then(|| Unchecked::new(what, "the ids are no text, so we take it for a warm-up"))
}
