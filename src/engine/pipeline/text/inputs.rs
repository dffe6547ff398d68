//! From the flags to a text model's inputs.

use std::path::Path;

use super::{
    audio::{self, Features},
    flags::{AUDIO, CHAT, SYSTEM},
    names::{FEATURES, FORCED_TOKENS, GIVEN_TOKENS, MAX_NEW_TOKENS, PROMPT_TOKENS},
    native::row,
    ports::{Graphs, Role},
    prompt,
    settings::{Generation, SettingsReader, Start},
};
use crate::{
    engine::{
        pipeline::{
            Request,
            flags::{Flag, PROMPT},
            values::{Template, Tensors, given_tensors},
        },
        run::input_fault,
    },
    finding::Finding,
    format::{files::typed_path, text::TextFolder, tokenizer::Tokenizer},
    graph::workflow::{InputSlot, Plan},
    tensor::{DType, Tensor},
};

pub fn given(plan: &Plan, request: &Request) -> Result<Tensors, Finding> {
    if let Some((_, path)) = request.inputs.iter().find(|(name, _)| name.is_empty()) {
        return Err(input_fault(
            path,
            format!("say which input {path} is for, as in --input {PROMPT_TOKENS}={path}"),
        ));
    }
    let template = |slot: &InputSlot| {
        let declared = slot.input.contract.dtype_name.split('[').next().and_then(DType::from_name);
        Template {
            dtype: declared.unwrap_or(DType::I64),
            shape: vec![1],
        }
    };
    let mut tensors = given_tensors(plan, request, template)?;
    for name in [PROMPT_TOKENS, GIVEN_TOKENS, FORCED_TOKENS] {
        if let Some(tensor) = tensors.get_mut(name) {
            let ids = tensor
                .integers()
                .filter(|ids| tensor.shape().last().is_none_or(|&last| last == ids.len()));
            *tensor = row(&ids
                .ok_or_else(|| input_fault(name, format!("`{name}` must be one row of token ids, but is {tensor}")))?);
        }
    }
    Ok(tensors)
}

/// Adds the prompt's tokens or the sound, unless they were given.
pub fn add_prompt(
    tensors: &mut Tensors,
    folder: &TextFolder,
    graphs: &Graphs,
    tokenizer: &Tokenizer,
    settings: &mut SettingsReader,
) -> Result<Start, Finding> {
    let mut start = match graphs.features() {
        Some(port) => {
            refuse_flags(settings.request, &AUDIO, &[&PROMPT, &CHAT, &SYSTEM])?;
            let start = settings.whisper_start(tokenizer)?;
            if !tensors.contains_key(FEATURES) {
                let missing = || input_fault(FEATURES, "the sound is missing").help("give --audio FILE.wav".to_owned());
                let file = typed_path(Path::new(settings.request.get(&AUDIO).ok_or_else(missing)?));
                let features = Features::of(folder, &port.signature, settings)?;
                tensors.insert(FEATURES.into(), audio::features_of(&file, &features, settings)?);
            }
            start
        }
        None => {
            refuse_flags(settings.request, &PROMPT, &[&AUDIO])?;
            if !tensors.contains_key(PROMPT_TOKENS) {
                tensors.insert(PROMPT_TOKENS.into(), row(&prompt::tokenize(folder, tokenizer, settings)?));
            }
            let length = tensors[PROMPT_TOKENS].len();
            settings.check_prompt_length(PROMPT_TOKENS, length)?;
            if graphs.encoder.is_some() {
                tensors
                    .entry("encoder_attention_mask".into())
                    .or_insert_with(|| row(&vec![1; length]));
                Start {
                    tokens: settings.start_tokens()?,
                    ..Start::default()
                }
            } else {
                settings.report_padding(tensors[PROMPT_TOKENS].scalar(length - 1).to_f64() as i64);
                Start { length, ..Start::default() }
            }
        }
    };
    if graphs.encoder.is_some() {
        start.length = start.tokens.len() + start.languages.len().min(1) + start.after_language.len();
        tensors.insert("start_tokens".into(), row(&start.tokens));
    }
    start.length += tensors.get(GIVEN_TOKENS).map_or(0, Tensor::len);
    Ok(start)
}

fn refuse_flags(request: &Request, wanted: &Flag, others: &[&Flag]) -> Result<(), Finding> {
    match others.iter().find(|other| request.get(other).is_some()) {
        Some(other) => {
            let message = format!("this model takes --{}, and not --{}", wanted.name, other.name);
            Err(input_fault(other.name, message))
        }
        None => Ok(()),
    }
}

pub fn add_rest(tensors: &mut Tensors, graphs: &Graphs, generation: &Generation) {
    let mut add = |name: &str, tensor: Tensor| _ = tensors.entry(name.into()).or_insert(tensor);
    add(MAX_NEW_TOKENS, Tensor::from_i64(vec![1], [generation.max_new_tokens as i64]));
    // The length has been checked against the context, and a cache of the encoder may be longer than that.
    add("max_length", Tensor::from_i64(vec![1], [i64::from(i32::MAX)]));
    add(GIVEN_TOKENS, row(&[]));
    add(FORCED_TOKENS, row(&[]));
    for cache in &graphs.cache {
        add(&format!("empty.{}", cache.past), cache.empty.clone());
    }
    for port in graphs.all().filter_map(|graph| graph.port(Role::LogitsToKeep)) {
        add(
            &port.name,
            Tensor::from_i64(vec![1; port.signature.shape.as_ref().map_or(0, Vec::len)], [0]),
        );
    }
}
