//! From the flags to a text model's inputs.

use std::path::Path;

use super::{
    audio::{self, Features},
    flags::{AUDIO, CHAT, SYSTEM},
    language::Language,
    names::{FEATURES, FORCED_TOKENS, GIVEN_TOKENS, MAX_NEW_TOKENS, PROMPT_TOKENS},
    native::row,
    ports::{Graphs, Role},
    settings::{Generation, Reader, Start},
};
use crate::{
    engine::{
        pipeline::{
            Request,
            flags::PROMPT,
            values::{Template, Tensors, given_tensors},
        },
        run::input_fault,
    },
    finding::Finding,
    format::{
        files::typed_path,
        text::{ChatTemplate, Message, TextFolder},
    },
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
    language: &Language,
    settings: &mut Reader,
    warnings: &mut Vec<Finding>,
) -> Result<Start, Finding> {
    let request = settings.request;
    let (wanted, other) = if graphs.hears() {
        (&AUDIO, &PROMPT)
    } else {
        (&PROMPT, &AUDIO)
    };
    if request.get(other).is_some() {
        return Err(input_fault(
            other.name,
            format!("this model takes --{}, and not --{}", wanted.name, other.name),
        ));
    }
    let mut start = Start::default();
    if graphs.hears() {
        start = settings.whisper_start()?;
        if !tensors.contains_key(FEATURES) {
            let missing = || input_fault(FEATURES, "the sound is missing").help("give --audio FILE.wav".to_owned());
            let file = typed_path(Path::new(request.get(&AUDIO).ok_or_else(missing)?));
            tensors.insert(FEATURES.into(), audio::features_of(&file, &Features::of(folder)?, warnings)?);
        }
    } else {
        if !tensors.contains_key(PROMPT_TOKENS) {
            tensors.insert(PROMPT_TOKENS.into(), row(&tokenize(folder, language, request)?));
        }
        start.length = tensors[PROMPT_TOKENS].len();
        check_length(start.length, settings)?;
    }
    if graphs.encoder.is_some() {
        tensors
            .entry("encoder_attention_mask".into())
            .or_insert_with(|| row(&vec![1; start.length]));
        let mut tokens = settings.tokens("decoder_start_token_id")?;
        if tokens.is_empty() {
            tokens = settings.tokens("bos_token_id")?;
        }
        if tokens.is_empty() {
            return Err(Finding::error("text/setting", "the configuration has no `decoder_start_token_id`"));
        }
        if start.languages.is_empty() {
            tokens.append(&mut start.after_language);
        }
        start.length = tokens.len() + start.languages.len().min(1) + start.after_language.len();
        tensors.insert("start_tokens".into(), row(&tokens));
    }
    start.length += tensors.get(GIVEN_TOKENS).map_or(0, Tensor::len);
    Ok(start)
}

fn check_length(length: usize, settings: &Reader) -> Result<(), Finding> {
    let message = match settings.context() {
        _ if length == 0 => "the prompt has no tokens, and this tokenizer adds no start token".into(),
        Some((key, most)) if length > most => {
            format!("the prompt has {length} tokens, but the model takes at most {most} (`{key}`)")
        }
        _ => return Ok(()),
    };
    Err(Finding::error("text/length", message).about(PROMPT_TOKENS))
}

fn tokenize(folder: &TextFolder, language: &Language, request: &Request) -> Result<Vec<i64>, Finding> {
    let missing = || input_fault(PROMPT_TOKENS, "the prompt is missing").help("give --prompt TEXT".to_owned());
    let prompt = request.get(&PROMPT).ok_or_else(missing)?;
    let system = request.get(&SYSTEM).map(|content| Message { role: "system", content });
    let ids = if request.is_on(&CHAT) || system.is_some() {
        let messages: Vec<_> = system.into_iter().chain([Message { role: "user", content: prompt }]).collect();
        language.tokenizer.encode_as_is(&ChatTemplate::read(folder)?.render(&messages)?)
    } else {
        language.tokenizer.encode(prompt)
    };
    let ids =
        ids.map_err(|why| Finding::error("run/prompt", format!("the prompt cannot be turned into tokens: {why}")))?;
    Ok(ids.into_iter().map(i64::from).collect())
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
