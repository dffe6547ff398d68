//! From `--prompt` to tokens, by the file's own template and llama.cpp's own tokenizer.

use serde_json::Value;

use super::error::{GgufError, TEMPLATE_KEY};
use crate::{
    engine::{
        pipeline::{
            Request, RequestError,
            flags::PROMPT,
            text::{chat, names::PROMPT_TOKENS, prompt::conversation},
        },
        runtime::llama::{Llama, Vocabulary},
    },
    format::text::{Chat, ChatTemplate},
};

pub fn tokenize(llama: &Llama, vocabulary: &Vocabulary, request: &Request) -> Result<Vec<i64>, GgufError> {
    let missing = || RequestError::MissingPrompt { input: PROMPT_TOKENS.into() };
    let prompt = request.get(&PROMPT).ok_or_else(missing)?;
    let Some(messages) = conversation(request, prompt) else {
        return Ok(llama.tokenize(prompt, true)?);
    };
    let text = chat::render(&Chat { template: template(vocabulary)?, messages }).map_err(GgufError::Template)?;
    let mut tokens = llama.tokenize(&text, false)?;
    // As in llama.cpp's own tools, a file that asks for a BOS gets one, whether or not the template writes it.
    let adds_bos = llama.tokenize("", true)?.first() == Some(&vocabulary.bos);
    if adds_bos && tokens.first() != Some(&vocabulary.bos) {
        tokens.insert(0, vocabulary.bos);
    }
    Ok(tokens)
}

/// llama.cpp gives a template these two tokens, and an empty text for one that the file lacks.
fn template(vocabulary: &Vocabulary) -> Result<ChatTemplate, GgufError> {
    let source = vocabulary.chat_template.clone().ok_or(GgufError::NoTemplate)?;
    let text_of = |id| Value::from(String::from_utf8_lossy(vocabulary.bytes_of(id)));
    let tokens = [("bos_token", vocabulary.bos), ("eos_token", vocabulary.eos)];
    let tokens = tokens.map(|(name, id)| (name.to_owned(), text_of(id)));
    Ok(ChatTemplate::of_source(source, TEMPLATE_KEY, tokens.into()))
}
