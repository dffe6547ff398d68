//! From `--prompt` to its tokens.

use serde_json::Value;

use super::{
    chat,
    error::{FileFault, TextError},
    flags::{CHAT, SYSTEM},
    names::PROMPT_TOKENS,
    settings::SettingsReader,
};
use crate::{
    engine::pipeline::{Request, error::RequestError, flags::PROMPT, rules::TEXT_SETTING},
    finding::Finding,
    format::{
        config::Config,
        text::{Chat, ChatTemplate, Message, TOKENIZER_CONFIG, TextFolder, token_text},
        tokenizer::{Tokenizer, TokenizerError},
    },
};

/// How a vocabulary spells a space at the start of a token: by bytes, in SentencePiece, or as it is.
const SPACES: [char; 3] = ['Ġ', '▁', ' '];

pub fn tokenize(
    folder: &TextFolder,
    tokenizer: &Tokenizer,
    settings: &mut SettingsReader,
) -> Result<Vec<i64>, TextError> {
    let request = settings.request;
    let missing = || RequestError::MissingPrompt { input: PROMPT_TOKENS.into() };
    let prompt = request.get(&PROMPT).ok_or_else(missing)?;
    let messages = conversation(request, prompt);
    let is_chat = messages.is_some();
    let text = match messages {
        Some(messages) => render_chat(folder, messages, settings)?,
        None => prompt.to_owned(),
    };
    // A template writes the special tokens itself.
    let ids = if is_chat {
        tokenizer.encode_as_is(&text)
    } else {
        tokenizer.encode(&text)
    };
    let ids = ids.map_err(RequestError::untokenizable)?;
    // A vocabulary that cannot spell the test words contradicts nothing.
    let contradicted = contradicted_flags(&folder.tokenizer_config, tokenizer, is_chat).unwrap_or_default();
    let missing_tokens = missing_tokens(&folder.tokenizer_config, tokenizer, &text);
    for key in contradicted.into_iter().chain(missing_tokens) {
        let help = "tokenizer.json says otherwise; load the tokenizer in transformers and save it again".to_owned();
        settings.leave_unapplied(key, TOKENIZER_CONFIG, Some(help));
    }
    Ok(ids.into_iter().map(i64::from).collect())
}

/// `None` unless a chat is asked for.
pub fn conversation(request: &Request, prompt: &str) -> Option<Vec<Message>> {
    let message = |role: &str, content: &str| Message { role: role.into(), content: content.into() };
    let mut messages = Vec::from_iter(request.get(&SYSTEM).map(|content| message("system", content)));
    let is_chat = request.is_on(&CHAT) || !messages.is_empty();
    messages.push(message("user", prompt));
    is_chat.then_some(messages)
}

fn render_chat(
    folder: &TextFolder,
    messages: Vec<Message>,
    settings: &mut SettingsReader,
) -> Result<String, TextError> {
    let template = ChatTemplate::read(folder)?;
    if let Some(key) = template.unstated_token(folder) {
        let message = format!(
            "the chat template uses `{key}`, which {TOKENIZER_CONFIG} lacks; we leave it undefined, \
             and transformers may take one from the tokenizer's class"
        );
        settings.leave_unchecked("the prompt", Finding::warning(&TEXT_SETTING, message).about(key));
    }
    let chat = Chat { template, messages };
    chat::render(&chat).map_err(|why| FileFault::Chat(why).of(&chat.template.file))
}

/// We follow `tokenizer.json`. Whether these flags override it depends on the class and the version of transformers.
fn contradicted_flags(
    config: &Config,
    tokenizer: &Tokenizer,
    is_chat: bool,
) -> Result<Vec<&'static str>, TokenizerError> {
    let bare = tokenizer.encode_as_is("a")?;
    let framed = tokenizer.encode("a")?;
    let special_id = |key: &str| tokenizer.id_of(config.get(key).and_then(token_text)?);
    let first_token = bare.first().and_then(|&id| tokenizer.token_of(id));

    let mut observed = vec![("add_prefix_space", first_token.is_some_and(|token| token.starts_with(SPACES)))];
    // Only the tokenizers of BERT's kind, which have a mask token, read it.
    if config.get("mask_token").and_then(token_text) == Some("[MASK]") {
        observed.push(("do_lower_case", tokenizer.encode_as_is("A")? == bare));
    }
    if !is_chat {
        if let Some(id) = special_id("bos_token") {
            observed.push(("add_bos_token", framed.first() == Some(&id)));
        }
        if let Some(id) = special_id("eos_token") {
            observed.push(("add_eos_token", framed.last() == Some(&id)));
        }
    }
    observed.retain(|&(key, is_done)| config.get(key) == Some(&Value::Bool(!is_done)));
    Ok(observed.into_iter().map(|(key, _)| key).collect())
}

/// The keys that make one token of a part of this text, which `tokenizer.json` splits or numbers otherwise.
fn missing_tokens<'a>(config: &'a Config, tokenizer: &Tokenizer, text: &str) -> Vec<&'a str> {
    let is_missing = |token: &Value, id: Option<u32>| {
        let Some(token) = token_text(token).filter(|token| !token.is_empty() && text.contains(token)) else {
            return false;
        };
        tokenizer.added_id(token).is_none_or(|own| id.is_some_and(|id| id != own))
    };
    let has_missing = |key: &str, value: &Value| match (key, value) {
        ("added_tokens_decoder", Value::Object(by_id)) => {
            by_id.iter().any(|(id, token)| is_missing(token, id.parse().ok()))
        }
        ("additional_special_tokens" | "extra_special_tokens", Value::Array(tokens)) => {
            tokens.iter().any(|token| is_missing(token, None))
        }
        _ => key.ends_with("_token") && is_missing(value, None),
    };
    let keys = config.iter().filter(|(key, value)| has_missing(key, value));
    keys.map(|(key, _)| &**key).collect()
}
