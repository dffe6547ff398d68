//! The built-in components, which choose each token and make the decoder's inputs.

use super::{sampler, settings::Generation, timestamps::Timestamps};
use crate::{
    engine::{
        pipeline::native::{Outputs, bound_outputs, input},
        run::{Backend, Ports, RunError, Sessions},
    },
    finding::Finding,
    tensor::{DType, Tensor},
};

#[derive(Debug, thiserror::Error)]
enum PortError {
    #[error("`{port}` must be int64[1,N], but is {given}")]
    NotTokens { port: &'static str, given: Tensor },
    #[error("the logits must be floats of the shape [1,positions,vocabulary], but are {given}")]
    NotLogits { given: Tensor },
    #[error("the features must be floats of the shape [1,bands,frames], but are {given}")]
    Misshapen { given: Tensor },
}

impl Backend for Generation {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        let made = match &*ports.invoke.name {
            "first_inputs" => first_inputs(ports)?,
            "language" => language(ports, self)?,
            "sampler" => sample(ports, self)?,
            "next_inputs" => next_inputs(ports, self)?,
            "window" => vec![("window", timestamps(self).window(features(ports)?, frame(ports)))],
            "segments" => segments(ports, self)?,
            other => unreachable!("the plan has no built-in component `{other}`"),
        };
        Ok(bound_outputs(ports, &made))
    }
}

pub fn row(ids: &[i64]) -> Tensor {
    Tensor::from_i64(vec![1, ids.len()], ids.iter().copied())
}

/// A port that holds one row of token ids.
fn tokens<'a>(ports: &Ports<'a>, port: &'static str) -> Result<&'a Tensor, RunError> {
    let tensor = input(ports, port);
    if tensor.dtype() != DType::I64 || !matches!(tensor.shape(), [1, _]) {
        return Err(ports.adapter_error(PortError::NotTokens { port, given: tensor.clone() }));
    }
    Ok(tensor)
}

fn ids(ports: &Ports, port: &'static str) -> Result<Vec<i64>, RunError> {
    Ok(tokens(ports, port)?.contiguous().integers().unwrap_or_default())
}

/// Those of the last position, as `float32[1,vocabulary]`.
fn last_logits(ports: &Ports) -> Result<Tensor, RunError> {
    let logits = input(ports, "logits");
    match *logits.shape() {
        [1, positions, vocabulary] if logits.dtype().is_float() && !logits.is_empty() => {
            let last = logits.slice(1, positions - 1..positions);
            Ok(last.reshaped(vec![1, vocabulary]).cast(DType::F32))
        }
        _ => Err(ports.adapter_error(PortError::NotLogits { given: logits.clone() })),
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

fn first_inputs(ports: &Ports) -> Result<Outputs, RunError> {
    let mut sequence = ids(ports, "prompt")?;
    if ports.input("given").is_some() {
        sequence.extend(ids(ports, "given")?);
    }
    Ok(decoder_inputs(row(&sequence), row(&sequence), row(&vec![1; sequence.len()]), true))
}

fn next_inputs(ports: &Ports, generation: &Generation) -> Result<Outputs, RunError> {
    let token = tokens(ports, "token")?;
    let sequence = tokens(ports, "sequence")?.appended(token, 1);
    let mask = tokens(ports, "attention_mask")?.appended(&row(&[1]), 1);
    let is_unfinished = !ids(ports, "token")?.iter().any(|id| generation.end_tokens.contains(id));
    let has_cache = ports.program.plan.has_cache();
    let fresh = if has_cache { token } else { &sequence };
    Ok(decoder_inputs(sequence.clone(), fresh.clone(), mask, is_unfinished))
}

fn sample(ports: &Ports, generation: &Generation) -> Result<Outputs, RunError> {
    let logits = last_logits(ports)?;
    // Only the logits give the size of the vocabulary.
    generation.check_vocabulary(logits.len()).map_err(Finding::from)?;
    let sequence = tokens(ports, "sequence")?;
    let step = sequence.len().saturating_sub(generation.start.length);
    let forced = tokens(ports, "forced")?;
    let forced = (step < forced.len()).then(|| forced.scalar(step).to_f64() as usize);
    let forced = forced.filter(|&token| token < logits.len());
    let mut outputs = sampler::choose(logits.to_f32().into(), sequence, step, forced, generation);
    outputs.push(("last_logits", logits));
    Ok(outputs)
}

/// Whisper's prompt: the start token, the likeliest of the allowed languages, and the task.
fn language(ports: &Ports, Generation { start, .. }: &Generation) -> Result<Outputs, RunError> {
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

fn timestamps(generation: &Generation) -> &Timestamps {
    generation
        .start
        .timestamps
        .as_ref()
        .expect("a plan has windows only if the model has timestamps")
}

fn features<'a>(ports: &Ports<'a>) -> Result<&'a Tensor, RunError> {
    let features = input(ports, "features");
    if !features.dtype().is_float() || !matches!(features.shape(), [1, _, _]) {
        return Err(ports.adapter_error(PortError::Misshapen { given: features.clone() }));
    }
    Ok(features)
}

fn frame(ports: &Ports) -> usize {
    let frames = input(ports, "frame").integers().unwrap_or_default();
    frames.first().map_or(0, |&frame| frame.clamp(0, i32::MAX.into()) as usize)
}

fn segments(ports: &Ports, generation: &Generation) -> Result<Outputs, RunError> {
    let mut said = ids(ports, "sequence")?;
    said.drain(..generation.start.length.min(said.len()));
    said.pop_if(|last| generation.end_tokens.contains(last));
    Ok(timestamps(generation).segments(&said, frame(ports), features(ports)?.shape()[2]))
}
