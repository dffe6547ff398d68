//! The built-in components, which choose each token and make the decoder's inputs.

use std::sync::Arc;

use super::{sampler, settings::Generation};
use crate::{
    engine::{
        pipeline::rules::TEXT_SETTING,
        run::{Backend, Ports, Sessions},
    },
    finding::Finding,
    tensor::{DType, Tensor},
};

#[derive(Clone, Copy)]
pub enum Native {
    FirstInputs,
    Language,
    Sampler,
    NextInputs,
}

/// In the order of the variants. Records hold these names.
const NAMES: [(Native, &str); 4] = [
    (Native::FirstInputs, "first_inputs"),
    (Native::Language, "language"),
    (Native::Sampler, "sampler"),
    (Native::NextInputs, "next_inputs"),
];

impl Native {
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(_, known)| *known == name).map(|&(native, _)| native)
    }
}

pub struct NativeBackend {
    pub native: Native,
    pub generation: Arc<Generation>,
}

type Outputs = Vec<(&'static str, Tensor)>;

pub fn row(ids: &[i64]) -> Tensor {
    Tensor::from_i64(vec![1, ids.len()], ids.iter().copied())
}

/// A port that holds one row of token ids.
fn tokens<'a>(ports: &Ports<'a>, port: &str) -> Result<&'a Tensor, Finding> {
    match ports.input(port) {
        Some(tensor) if tensor.dtype() == DType::I64 && matches!(tensor.shape(), [1, _]) => Ok(tensor),
        Some(tensor) => Err(ports.adapter_fault(format!("`{port}` must be int64[1,N], but is {tensor}"))),
        None => Err(ports.adapter_fault(format!("its port `{port}` is not bound"))),
    }
}

fn ids(ports: &Ports, port: &str) -> Result<Vec<i64>, Finding> {
    Ok(tokens(ports, port)?.contiguous().integers().unwrap_or_default())
}

/// Those of the last position, as `float32[1,vocabulary]`.
fn last_logits(ports: &Ports) -> Result<Tensor, Finding> {
    match ports.input("logits").map(|logits| (logits, logits.shape())) {
        Some((logits, &[1, positions, vocabulary])) if logits.dtype().is_float() && !logits.is_empty() => Ok(logits
            .slice(1, positions - 1..positions)
            .reshaped(vec![1, vocabulary])
            .cast(DType::F32)),
        other => {
            let found = other.map(|(logits, _)| logits.to_string()).unwrap_or_default();
            Err(ports.adapter_fault(format!(
                "the logits must be floats of the shape [1,positions,vocabulary], but are {found}"
            )))
        }
    }
}

impl Backend for NativeBackend {
    fn invoke(&self, ports: &Ports, _: &mut Sessions) -> Result<Vec<Tensor>, Finding> {
        let outputs = match self.native {
            Native::FirstInputs => first_inputs(ports),
            Native::Language => self.language(ports),
            Native::Sampler => self.sample(ports),
            Native::NextInputs => self.next_inputs(ports),
        };
        ports.pick_outputs(&outputs?)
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

fn first_inputs(ports: &Ports) -> Result<Outputs, Finding> {
    let mut sequence = ids(ports, "prompt")?;
    if ports.input("given").is_some() {
        sequence.extend(ids(ports, "given")?);
    }
    Ok(decoder_inputs(row(&sequence), row(&sequence), row(&vec![1; sequence.len()]), true))
}

impl NativeBackend {
    fn next_inputs(&self, ports: &Ports) -> Result<Outputs, Finding> {
        let token = tokens(ports, "token")?;
        let sequence = tokens(ports, "sequence")?.appended(token, 1);
        let mask = tokens(ports, "attention_mask")?.appended(&row(&[1]), 1);
        let is_unfinished = !ids(ports, "token")?.iter().any(|id| self.generation.end_tokens.contains(id));
        let fresh = if ports.program.plan.values.iter().any(|value| value.is_cache) {
            token
        } else {
            &sequence
        };
        Ok(decoder_inputs(sequence.clone(), fresh.clone(), mask, is_unfinished))
    }

    fn sample(&self, ports: &Ports) -> Result<Outputs, Finding> {
        let logits = last_logits(ports)?;
        if let Some((key, token)) = self.generation.token_past(logits.len()) {
            let message = format!("`{key}` has the token {token}, and the model has only {} tokens", logits.len());
            return Err(Finding::error(&TEXT_SETTING, message).about(key));
        }
        let sequence = tokens(ports, "sequence")?;
        let step = sequence.len().saturating_sub(self.generation.start.length);
        let forced = tokens(ports, "forced")?;
        let forced = (step < forced.len())
            .then(|| forced.scalar(step).to_f64() as usize)
            .filter(|&token| token < logits.len());
        let choice = sampler::choose(logits.to_f32().into(), sequence, step, forced, &self.generation);
        let top = choice.candidates.iter();
        Ok(vec![
            ("token", row(&[choice.token as i64])),
            ("probability", Tensor::from_f32(vec![1, 1], [choice.probability])),
            ("entropy", Tensor::from_f32(vec![1, 1], [choice.entropy])),
            (
                "top_tokens",
                Tensor::from_i64(vec![1, top.len()], top.clone().map(|&(token, _)| token as i64)),
            ),
            (
                "top_probabilities",
                Tensor::from_f32(vec![1, top.len()], top.map(|&(_, probability)| probability)),
            ),
            ("last_logits", logits),
        ])
    }

    /// Whisper's prompt: the start token, the likeliest of the allowed languages, and the task.
    fn language(&self, ports: &Ports) -> Result<Outputs, Finding> {
        let logits = last_logits(ports)?.to_f32();
        let start = &self.generation.start;
        let score = |&token: &i64| logits.get(token as usize).copied().unwrap_or(f32::NEG_INFINITY);
        let mut prompt = ids(ports, "start")?;
        // As in `torch.argmax`, of equal scores the lowest id wins.
        prompt.extend(
            start
                .languages
                .iter()
                .max_by(|a, b| score(a).total_cmp(&score(b)).then(b.cmp(a))),
        );
        prompt.extend(&start.after_language);
        Ok(vec![("prompt", row(&prompt))])
    }
}
