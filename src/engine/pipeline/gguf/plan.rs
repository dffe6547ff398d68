//! The plan of a GGUF. llama.cpp holds the KV cache, so the loop's cell only says which tokens are in it.

use crate::{
    engine::pipeline::{
        capabilities::Decoder,
        planning::{call, described},
        text::{names::*, token_loop},
    },
    finding::Origin,
    format::workflow::{Component, Implementation},
    graph::workflow::{Emit, NewCell, Plan, PlanBuilder, StepShape},
};

// The decoder's ports.
pub const INPUT_IDS: &str = "input_ids";
pub const PAST: &str = "past_tokens";
/// The tokens that were read at once. The sums of a batch differ in their last digits from those of single tokens.
pub const FIRST_PASS: &str = "first_pass";
const PRESENT: &str = "present_tokens";

pub const EMPTY_CACHE: &str = "empty.past_tokens";
/// Only the step that makes the decoder's first inputs.
pub const SETUP_INVOCATIONS: usize = 1;

pub fn decoder() -> Decoder {
    Decoder {
        graphs: Vec::new(),
        logits_port: LOGITS.into(),
        caches: Vec::new(),
    }
}

pub fn plan(file: &str) -> Plan {
    let mut builder = PlanBuilder::default();
    builder.component(DECODER, Component::new(Implementation::Gguf { artifact: file.into() }));
    token_loop::declare_outputs(&mut builder, token_loop::Kept::All);
    let mut input = |name, contract| builder.required_input(name, described(contract));
    let max_new_tokens = input(MAX_NEW_TOKENS, "int64[1]");
    let prompt = input(PROMPT_TOKENS, "int64[1,prompt]");
    let max_length = input(MAX_LENGTH, "int64[1]");
    let forced = input(FORCED_TOKENS, "int64[1,forced]");
    let given = input(GIVEN_TOKENS, "int64[1,given]");
    let empty = input(EMPTY_CACHE, "int64[1,0]");
    builder.mark_as_internal([max_length, forced, given]);

    builder.begin_loop(Origin::default());
    builder.begin_group(StepShape::Setup, "setup");
    builder.add_emit(Emit::replace(PROMPT_TOKENS, prompt));
    let first = token_loop::first_inputs(&mut builder, prompt, Some(given), "first");
    builder.end_step();

    let first_pass = first[token_loop::INPUT_IDS];
    let mut cells = token_loop::fed_cells(first, max_length);
    cells.push(NewCell::bounded(PAST, described("the tokens in llama.cpp's cache"), empty, 1, max_length));
    let open = builder.begin_body(max_new_tokens.into(), None, cells);
    builder.continue_when(&open, open.cells[token_loop::IS_UNFINISHED].into());
    let (&past, fed) = open.cells.split_last().expect("the cache is a cell");
    let input_ids = fed[token_loop::INPUT_IDS];
    builder.mark_as_internal(fed.iter().copied().filter(|&cell| cell != input_ids));

    let decode = call(DECODER, &[(INPUT_IDS, input_ids), (PAST, past), (FIRST_PASS, first_pass)]);
    let made = builder.invoke(decode.output(LOGITS, "decoder_logits").output(PRESENT, PRESENT));
    let mut nexts = token_loop::sample_and_feed(&mut builder, made[0], fed, forced, token_loop::Kept::All);
    nexts.push(made[1]);
    let afters = builder.end_loop(open, nexts.into_iter().map(Into::into).collect());
    builder.mark_as_cache([empty, past, made[1]].into_iter().chain(afters.last().copied()));
    builder.finish()
}
