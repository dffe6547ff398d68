//! Reading and steering the tokens of a run, through the inputs and outputs that every token loop has.

use super::{names, native::row};
use crate::{
    engine::{
        pipeline::{
            Request,
            capabilities::{Generated, Labels},
        },
        run::Run,
    },
    format::record::Record,
    graph::workflow::{Plan, ValueId},
    tensor::Tensor,
};

/// The decoder, the sampler, and the step that makes the next inputs.
pub const INVOCATIONS_PER_TOKEN: usize = 3;

pub const LABELS: Labels = Labels {
    encoder_step: names::ENCODER,
    decoder_step: names::DECODER,
    tokens_output: names::TOKENS,
    logits_output: names::LOGITS,
    chosen_token: names::TOKEN,
};

/// One row of ids, as `--input` takes it.
fn literal(ids: &[i64]) -> String {
    format!("[{ids:?}]")
}

fn input(plan: &Plan, name: &str) -> ValueId {
    plan.input_named(name).expect("each text model has this input").value
}

/// `output` gives each of a run's outputs by its name.
pub fn generated(output: impl Fn(&str) -> Option<Tensor>) -> Generated {
    let ids = |name| {
        output(name)
            .and_then(|tensor| tensor.contiguous().integers())
            .unwrap_or_default()
    };
    let floats = |name| output(name).map(|tensor| tensor.to_f32()).unwrap_or_default();
    let all_logits = output(names::LOGITS);
    let vocabulary = all_logits.as_ref().map_or(0, |logits| logits.shape()[1]);
    Generated {
        prompt: ids(names::PROMPT_TOKENS),
        tokens: ids(names::TOKENS),
        entropies: floats(names::ENTROPIES),
        all_logits,
        probabilities: floats(names::PROBABILITIES),
        candidates: ids(names::CANDIDATES)
            .into_iter()
            .zip(floats(names::CANDIDATE_PROBABILITIES))
            .collect(),
        ranks: vocabulary.min(names::RANKS),
    }
}

/// `None` unless the record is of a whole run of a language model, and holds its tensors.
pub fn recorded_text(record: &Record) -> Option<Generated> {
    let outputs = record.outputs_at(record.entries.len());
    let output = |name: &str| {
        let tensor = record.tensor(outputs.iter().find(|port| port.name == name)?).ok()??;
        (tensor.rank() == 2 && tensor.dtype().is_numeric()).then_some(tensor)
    };
    let text = generated(output);
    let rows = text.all_logits.as_ref()?.shape()[0];
    let is_whole = rows > 0 && text.len() == rows && text.tokens.len() == rows && !text.prompt.is_empty();
    (record.is_finished() && is_whole).then_some(text)
}

pub fn prompt_input(plan: &Plan) -> Option<ValueId> {
    Some(plan.input_named(names::PROMPT_TOKENS)?.value)
}

pub fn forcing(request: &Request, tokens: &[i64]) -> Request {
    let mut request = request.clone();
    request.set_input(names::FORCED_TOKENS, literal(tokens));
    request
}

pub fn continuing(plan: &Plan, request: &Request, prompt: &[i64], count: usize) -> Request {
    let mut request = request.clone();
    request.set_input(names::MAX_NEW_TOKENS, count.to_string());
    if prompt_input(plan).is_some() {
        request.set_input(names::PROMPT_TOKENS, literal(prompt));
    }
    request
}

pub fn force(plan: &Plan, run: &mut Run, tokens: &[i64]) {
    run.replace(input(plan, names::FORCED_TOKENS), row(tokens));
    run.replace(input(plan, names::MAX_NEW_TOKENS), Tensor::from_i64(vec![1], [tokens.len() as i64]));
}

pub fn extend_prompt(plan: &Plan, run: &mut Run, tokens: &[i64]) {
    let input = input(plan, names::GIVEN_TOKENS);
    let mut given = run.value(input).and_then(Tensor::integers).unwrap_or_default();
    given.extend(tokens);
    run.replace(input, row(&given));
}
