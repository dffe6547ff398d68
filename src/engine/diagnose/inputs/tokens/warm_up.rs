//! The calls with which a program warms a model up. Their ids are no text, and nobody reads their answers.

use std::collections::{HashMap, HashSet};

use super::{super::Inquest, framing::Framing};
use crate::{
    engine::{diagnose::case::TokenCall, pipeline::Expected},
    graph::workflow::ComponentId,
    tensor::counted,
};

/// Fewer ids may count on, or lie in the middle of the vocabulary, by chance.
const LEAST_TOKENS: usize = 4;
/// A text is mostly of common tokens, which have low ids. The median of random ones lies in this part of the vocabulary.
const MIDDLE: std::ops::Range<f64> = 0.25..0.75;

fn is_dummy(ids: &[i64], expected: &Expected) -> bool {
    if ids.len() < LEAST_TOKENS {
        return false;
    }
    let is_regular = [0, 1]
        .iter()
        .any(|step| ids.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == *step));
    let is_framed = Framing::of(expected).is_some_and(|framing| framing.before.first() == ids.first());
    let mut sorted = ids.to_vec();
    sorted.sort_unstable();
    let median = sorted[sorted.len() / 2] as f64;
    let is_random = expected
        .tokenizer()
        .is_ok_and(|tokenizer| MIDDLE.contains(&(median / tokenizer.size() as f64)));
    is_regular || (is_random && !is_framed)
}

/// The dummies that a graph reads before its first text. Where no text follows, they are all that there is to judge.
pub fn find(inquest: &mut Inquest) -> HashSet<usize> {
    let mut leading = HashMap::<ComponentId, Vec<usize>>::new();
    let mut has_text = HashSet::new();
    for call in inquest.calls {
        if has_text.contains(&call.component) {
            continue;
        }
        let Some(tokens) = TokenCall::read(call, inquest.lab) else {
            continue;
        };
        let expected = inquest.lab.expected(call);
        let is_of_dummies = tokens.ids.rows.iter().all(|ids| is_dummy(ids, &expected));
        let goes_on = tokens.cached > 0 && leading.contains_key(&call.component);
        if is_of_dummies || goes_on {
            leading.entry(call.component).or_default().push(call.index);
        } else {
            has_text.insert(call.component);
        }
    }
    leading.retain(|component, _| has_text.contains(component));
    let found = HashSet::from_iter(leading.into_values().flatten());
    if !found.is_empty() {
        let what = format!("the ids of {} at the start", counted(found.len(), "call"));
        inquest.examined.leave(what, "they are no text, and so are taken for a warm-up");
    }
    found
}
