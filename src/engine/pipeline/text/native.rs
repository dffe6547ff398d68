//! The built-in components, which choose each token and make the decoder's inputs.

use super::{
    sampler,
    settings::{Generation, SettingError},
};
use crate::{
    engine::{
        pipeline::native::{Native, NativeState, Outputs, PortError, required},
        run::{Ports, RunError},
    },
    finding::Finding,
    tensor::{DType, Tensor},
};

pub const FIRST_INPUTS: Native<Generation> = Native { name: "first_inputs", compute: first_inputs };
pub const LANGUAGE: Native<Generation> = Native { name: "language", compute: language };
pub const SAMPLER: Native<Generation> = Native { name: "sampler", compute: sample };
pub const NEXT_INPUTS: Native<Generation> = Native { name: "next_inputs", compute: next_inputs };

#[derive(Debug, thiserror::Error)]
pub enum ComponentError {
    #[error(transparent)]
    Port(#[from] PortError),
    #[error("`{port}` must be int64[1,N], but is {given}")]
    NotTokens { port: &'static str, given: Tensor },
    #[error("the logits must be floats of the shape [1,positions,vocabulary], but are {given}")]
    NotLogits { given: Tensor },
    /// It shows only once the logits give the size of the vocabulary.
    #[error(transparent)]
    Setting(#[from] SettingError),
}

impl NativeState for Generation {
    type Error = ComponentError;

    const COMPONENTS: &[&Native<Self>] = &[&FIRST_INPUTS, &LANGUAGE, &SAMPLER, &NEXT_INPUTS];

    fn run_error(error: ComponentError, ports: &Ports) -> RunError {
        match error {
            ComponentError::Setting(error) => Finding::from(error).into(),
            error => ports.adapter_error(error),
        }
    }
}

pub fn row(ids: &[i64]) -> Tensor {
    Tensor::from_i64(vec![1, ids.len()], ids.iter().copied())
}

/// A port that holds one row of token ids.
fn tokens<'a>(ports: &Ports<'a>, port: &'static str) -> Result<&'a Tensor, ComponentError> {
    let tensor = required(ports, port)?;
    if tensor.dtype() != DType::I64 || !matches!(tensor.shape(), [1, _]) {
        return Err(ComponentError::NotTokens { port, given: tensor.clone() });
    }
    Ok(tensor)
}

fn ids(ports: &Ports, port: &'static str) -> Result<Vec<i64>, ComponentError> {
    Ok(tokens(ports, port)?.contiguous().integers().unwrap_or_default())
}

/// Those of the last position, as `float32[1,vocabulary]`.
fn last_logits(ports: &Ports) -> Result<Tensor, ComponentError> {
    let logits = required(ports, "logits")?;
    match *logits.shape() {
        [1, positions, vocabulary] if logits.dtype().is_float() && !logits.is_empty() => {
            let last = logits.slice(1, positions - 1..positions);
            Ok(last.reshaped(vec![1, vocabulary]).cast(DType::F32))
        }
        _ => Err(ComponentError::NotLogits { given: logits.clone() }),
    }
}

/// `fresh` is what the decoder has yet to read, at the end of `sequence`.
fn decoder_inputs(sequence: Tensor, fresh: Tensor, mask: Tensor, is_unfinished: bool) -> Outputs {
    let length = sequence.len() as i64;
    let positions = length - fresh.len() as i64..length;
    vec![
        ("position_ids", Tensor::from_i64(vec![1, fresh.len()], positions.clone())),
        ("cache_position", Tensor::from_i64(vec![fresh.len()], positions.clone())),
        ("has_cache", Tensor::from_bool(vec![1], positions.start > 0)),
        ("is_unfinished", Tensor::from_bool(vec![1], is_unfinished)),
        ("attention_mask", mask),
        ("input_ids", fresh),
        ("sequence", sequence),
    ]
}

fn first_inputs(ports: &Ports, _: &Generation) -> Result<Outputs, ComponentError> {
    let mut sequence = ids(ports, "prompt")?;
    if ports.input("given").is_some() {
        sequence.extend(ids(ports, "given")?);
    }
    Ok(decoder_inputs(row(&sequence), row(&sequence), row(&vec![1; sequence.len()]), true))
}

fn next_inputs(ports: &Ports, generation: &Generation) -> Result<Outputs, ComponentError> {
    let token = tokens(ports, "token")?;
    let sequence = tokens(ports, "sequence")?.appended(token, 1);
    let mask = tokens(ports, "attention_mask")?.appended(&row(&[1]), 1);
    let is_unfinished = !ids(ports, "token")?.iter().any(|id| generation.end_tokens.contains(id));
    let has_cache = ports.program.plan.values.iter().any(|value| value.is_cache);
    let fresh = if has_cache { token } else { &sequence };
    Ok(decoder_inputs(sequence.clone(), fresh.clone(), mask, is_unfinished))
}

fn sample(ports: &Ports, generation: &Generation) -> Result<Outputs, ComponentError> {
    let logits = last_logits(ports)?;
    generation.check_vocabulary(logits.len())?;
    let sequence = tokens(ports, "sequence")?;
    let step = sequence.len().saturating_sub(generation.start.length);
    let forced = tokens(ports, "forced")?;
    let forced = (step < forced.len()).then(|| forced.scalar(step).to_f64() as usize);
    let forced = forced.filter(|&token| token < logits.len());
    let choice = sampler::choose(logits.to_f32().into(), sequence, step, forced, generation);
    let top_shape = vec![1, choice.candidates.len()];
    let top_tokens = choice.candidates.iter().map(|&(token, _)| token as i64);
    let top_probabilities = choice.candidates.iter().map(|&(_, probability)| probability);
    Ok(vec![
        ("token", row(&[choice.token as i64])),
        ("probability", Tensor::from_f32(vec![1, 1], [choice.probability])),
        ("entropy", Tensor::from_f32(vec![1, 1], [choice.entropy])),
        ("top_tokens", Tensor::from_i64(top_shape.clone(), top_tokens)),
        ("top_probabilities", Tensor::from_f32(top_shape, top_probabilities)),
        ("last_logits", logits),
    ])
}

/// Whisper's prompt: the start token, the likeliest of the allowed languages, and the task.
fn language(ports: &Ports, Generation { start, .. }: &Generation) -> Result<Outputs, ComponentError> {
    let logits = last_logits(ports)?.to_f32();
    let score = |&token: &i64| logits.get(token as usize).copied().unwrap_or(f32::NEG_INFINITY);
    // As in `torch.argmax`, of equal scores the lowest id wins.
    let likeliest = start
        .languages
        .iter()
        .max_by(|a, b| score(a).total_cmp(&score(b)).then(b.cmp(a)));
    let mut prompt = ids(ports, "start")?;
    prompt.extend(likeliest);
    prompt.extend(&start.after_language);
    Ok(vec![("prompt", row(&prompt))])
}
