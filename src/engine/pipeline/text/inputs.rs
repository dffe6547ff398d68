//! From the flags to a text model's inputs.

use std::path::Path;

use super::{
    Text,
    audio::{self, Features},
    error::TextError,
    flags::{CHAT, SYSTEM, TIMESTAMPS},
    names::{
        ENCODER_MASK, FEATURES, FIRST_FRAME, FORCED_TOKENS, GIVEN_TOKENS, HAS_SOUND, MAX_LENGTH, MAX_NEW_TOKENS,
        MAX_WINDOWS, PROMPT_TOKENS, START_TOKENS, empty_cache,
    },
    native::row,
    ports::{Graphs, Port, Role},
    prompt,
    settings::{Generation, SettingsReader, Start},
    timestamps::LEAST_ADVANCE,
};
use crate::{
    engine::pipeline::{
        Request,
        flags::{AUDIO, Flag, PROMPT},
        values::{Template, Tensors, given_tensors},
    },
    format::files::typed_path,
    graph::workflow::Plan,
    tensor::Tensor,
};

pub fn given(plan: &Plan, request: &Request) -> Result<Tensors, TextError> {
    request.check_inputs_are_named(PROMPT_TOKENS)?;
    let mut tensors = given_tensors(plan, request, Template::declared)?;
    for input in [PROMPT_TOKENS, GIVEN_TOKENS, FORCED_TOKENS] {
        if let Some(tensor) = tensors.get_mut(input) {
            *tensor = as_row(tensor).ok_or_else(|| TextError::NotTokens { input, given: tensor.clone() })?;
        }
    }
    Ok(tensors)
}

/// Integers of any type and rank, if they all lie along the last axis.
fn as_row(tensor: &Tensor) -> Option<Tensor> {
    let ids = tensor.integers()?;
    let is_one_row = tensor.shape().last().is_none_or(|&last| last == ids.len());
    is_one_row.then(|| row(&ids))
}

impl Text {
    /// Adds the prompt's tokens or the sound, unless they were given.
    pub(super) fn add_prompt(&self, tensors: &mut Tensors, settings: &mut SettingsReader) -> Result<Start, TextError> {
        let mut start = match self.graphs.features() {
            Some(port) => self.add_sound(port, tensors, settings)?,
            None => self.add_text(tensors, settings)?,
        };
        if self.graphs.encoder.is_some() {
            // Of the languages, one is chosen.
            start.length = start.tokens.len() + start.languages.len().min(1) + start.after_language.len();
            tensors.insert(START_TOKENS.into(), row(&start.tokens));
        }
        start.length += given_count(tensors);
        Ok(start)
    }

    fn add_sound(&self, port: &Port, tensors: &mut Tensors, settings: &mut SettingsReader) -> Result<Start, TextError> {
        refuse_flags(settings.request, &AUDIO, &[&PROMPT, &CHAT, &SYSTEM])?;
        if settings.request.is_on(&TIMESTAMPS) && self.windows.is_none() {
            return Err(TextError::Timestamps(match audio::timestamps_of(&self.folder, &self.tokenizer) {
                Some(_) => "timestamps need another plan; open the model with --timestamps",
                None => "this model has no tokens for timestamps",
            }));
        }
        let start = settings.whisper_start(&self.tokenizer, self.windows)?;
        if !tensors.contains_key(FEATURES) {
            let file = typed_path(Path::new(settings.request.get(&AUDIO).ok_or(TextError::MissingSound)?));
            let features = Features::of(&self.folder, &port.signature, settings)?;
            tensors.insert(FEATURES.into(), audio::features_of(&file, &features, self.windows.is_some(), settings)?);
        }
        if self.windows.is_some() {
            let frames = tensors[FEATURES].shape().last().copied().unwrap_or(0);
            let mut add = |name: &str, tensor: Tensor| _ = tensors.entry(name.into()).or_insert(tensor);
            add(FIRST_FRAME, Tensor::from_i64(vec![1], [0]));
            add(HAS_SOUND, Tensor::from_bool(vec![1], true));
            add(MAX_WINDOWS, Tensor::from_i64(vec![1], [frames.div_ceil(LEAST_ADVANCE) as i64]));
        }
        Ok(start)
    }

    fn add_text(&self, tensors: &mut Tensors, settings: &mut SettingsReader) -> Result<Start, TextError> {
        refuse_flags(settings.request, &PROMPT, &[&AUDIO, &TIMESTAMPS])?;
        if !tensors.contains_key(PROMPT_TOKENS) {
            let ids = prompt::tokenize(&self.folder, &self.tokenizer, settings)?;
            tensors.insert(PROMPT_TOKENS.into(), row(&ids));
        }
        let length = tensors[PROMPT_TOKENS].len();
        settings.check_prompt_length(PROMPT_TOKENS, length)?;
        if self.graphs.encoder.is_some() {
            tensors.entry(ENCODER_MASK.into()).or_insert_with(|| row(&vec![1; length]));
            let tokens = settings.start_tokens()?;
            return Ok(Start { tokens, ..Start::default() });
        }
        settings.report_padding(tensors[PROMPT_TOKENS].scalar(length - 1).to_f64() as i64);
        Ok(Start { length, ..Start::default() })
    }
}

fn refuse_flags(request: &Request, wanted: &Flag, others: &[&Flag]) -> Result<(), TextError> {
    match others.iter().find(|other| request.get(other).is_some()) {
        Some(other) => Err(TextError::OtherFlag { flag: other.name, wanted: wanted.name }),
        None => Ok(()),
    }
}

/// How many tokens the decoder reads after its prompt, in its first pass.
pub fn given_count(tensors: &Tensors) -> usize {
    tensors.get(GIVEN_TOKENS).map_or(0, Tensor::len)
}

/// Those that every token loop has, unless they were given.
pub fn add_loop_inputs(tensors: &mut Tensors, generation: &Generation) {
    let mut add = |name: &str, tensor: Tensor| _ = tensors.entry(name.into()).or_insert(tensor);
    add(MAX_NEW_TOKENS, Tensor::from_i64(vec![1], [generation.max_new_tokens as i64]));
    // The length has been checked against the context, and a cache of the encoder may be longer than that.
    add(MAX_LENGTH, Tensor::from_i64(vec![1], [i64::from(i32::MAX)]));
    add(GIVEN_TOKENS, row(&[]));
    add(FORCED_TOKENS, row(&[]));
}

pub(super) fn add_rest(tensors: &mut Tensors, graphs: &Graphs, generation: &Generation) {
    add_loop_inputs(tensors, generation);
    let mut add = |name: &str, tensor: Tensor| _ = tensors.entry(name.into()).or_insert(tensor);
    for cache in &graphs.cache {
        add(&empty_cache(&cache.past), cache.empty.clone());
    }
    for port in graphs.all().filter_map(|graph| graph.port(Role::LogitsToKeep)) {
        let rank = port.signature.shape.as_ref().map_or(0, Vec::len);
        add(&port.name, Tensor::from_i64(vec![1; rank], [0]));
    }
}
