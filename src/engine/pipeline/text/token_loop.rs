//! The parts of a plan around any decoder: its first inputs, the sampler, and feeding each token back.

use super::{names::*, ports::Role};
use crate::{
    engine::pipeline::planning::described,
    format::workflow::Output,
    graph::workflow::{Emit, NewCell, NewInvoke, PlanBuilder, StepShape, ValueId},
};

/// A cell that the built-in components fill for the decoder.
pub struct Fed {
    name: &'static str,
    /// `None` if no port of the decoder takes it.
    pub role: Option<Role>,
    /// `None` if it keeps its shape.
    growing_axis: Option<usize>,
}

const fn fed(name: &'static str, role: Option<Role>, growing_axis: Option<usize>) -> Fed {
    Fed { name, role, growing_axis }
}

pub const FED: [Fed; 7] = [
    fed("input_ids", Some(Role::Tokens), Some(1)),
    fed("attention_mask", Some(Role::Mask), Some(1)),
    fed("position_ids", Some(Role::Positions), Some(1)),
    fed("cache_position", Some(Role::CachePositions), Some(0)),
    fed("has_cache", Some(Role::UsesCache), None),
    fed("sequence", None, Some(1)),
    fed("is_unfinished", None, None),
];

// Places in `FED`.
pub const INPUT_IDS: usize = 0;
const MASK: usize = 1;
pub const SEQUENCE: usize = 5;
pub const IS_UNFINISHED: usize = 6;

/// A port of the sampler, with the output that it is appended to for each token.
struct Sampled {
    port: &'static str,
    output: &'static str,
    contract: &'static str,
    axis: usize,
}

const fn sampled(port: &'static str, output: &'static str, contract: &'static str, axis: usize) -> Sampled {
    Sampled { port, output, contract, axis }
}

/// The token comes first.
const SAMPLED: [Sampled; 6] = [
    sampled(TOKEN, TOKENS, "int64[1,tokens]", 1),
    sampled("probability", PROBABILITIES, "float32[1,tokens]", 1),
    sampled("entropy", ENTROPIES, "float32[1,tokens]", 1),
    sampled("last_logits", LOGITS, "float32[tokens,vocabulary]", 0),
    sampled("top_tokens", CANDIDATES, "int64[tokens,rank]", 0),
    sampled("top_probabilities", CANDIDATE_PROBABILITIES, "float32[tokens,rank]", 0),
];

/// Which of the sampler's outputs the run keeps for each token.
#[derive(Clone, Copy, PartialEq)]
pub enum Kept {
    All,
    /// Those of a long transcript would fill the memory.
    NoLogits,
}

impl Kept {
    fn includes(self, output: &str) -> bool {
        self == Self::All || output != LOGITS
    }
}

pub fn declare_outputs(builder: &mut PlanBuilder, kept: Kept) {
    builder.output(PROMPT_TOKENS, Output::tensor(described("int64[1,prompt]")));
    for Sampled { output, contract, .. } in SAMPLED.into_iter().filter(|sampled| kept.includes(sampled.output)) {
        builder.output(output, Output::tensor(described(contract)));
    }
}

/// It grows along `axis`, if it has one.
pub fn cell(name: &str, start: ValueId, axis: Option<usize>, max_length: ValueId) -> NewCell {
    match axis {
        Some(axis) => NewCell::bounded(name, described("grows with the text"), start, axis, max_length),
        None => NewCell::invariant(name, described("of one shape"), start),
    }
}

/// One for each of [`FED`], which start from `first`.
pub fn fed_cells(first: Vec<ValueId>, max_length: ValueId) -> Vec<NewCell> {
    let starts = FED.iter().zip(first);
    starts
        .map(|(fed, start)| cell(fed.name, start, fed.growing_axis, max_length))
        .collect()
}

/// Gives a value for each of [`FED`].
pub fn first_inputs(builder: &mut PlanBuilder, prompt: ValueId, given: Option<ValueId>, prefix: &str) -> Vec<ValueId> {
    let invoke = builder.built_in("first_inputs", &[("prompt", prompt)]);
    let invoke = invoke.optional_input("given", given);
    builder.invoke(with_fed_outputs(invoke, prefix))
}

/// Gives the next value of each of [`FED`].
pub fn sample_and_feed(
    builder: &mut PlanBuilder,
    logits: ValueId,
    fed: &[ValueId],
    forced: ValueId,
    kept: Kept,
) -> Vec<ValueId> {
    let sequence = ("sequence", fed[SEQUENCE]);
    let inputs = [("logits", logits), sequence, ("forced", forced)];
    let sampler = builder.built_in("sampler", &inputs);
    let chosen = builder.invoke(sampler.outputs(&SAMPLED.map(|sampled| sampled.port)));

    let mask = ("attention_mask", fed[MASK]);
    let feed = builder.built_in("next_inputs", &[("token", chosen[0]), sequence, mask]);
    let nexts = builder.invoke(with_fed_outputs(feed, "next"));

    // After the last invocation, so that a fork which replaces the token changes the output too.
    builder.begin_group(StepShape::Outputs, "outputs");
    for (Sampled { output, axis, .. }, value) in SAMPLED.into_iter().zip(chosen) {
        if kept.includes(output) {
            builder.add_emit(Emit::append_in_place(output, value, axis));
        }
    }
    builder.end_step();
    nexts
}

fn with_fed_outputs(invoke: NewInvoke, prefix: &str) -> NewInvoke {
    FED.iter()
        .fold(invoke, |invoke, Fed { name, .. }| invoke.output(name, &format!("{prefix}_{name}")))
}
