//! The parts of a folder's tokenizer as data, for holding another tokenizer against them.

use std::collections::HashMap;

use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use super::{FolderError, TOKENIZER, TextFolder};
use crate::format::{
    config::{ConfigError, FileError},
    files,
};

const SENTENCEPIECE: &str = "tokenizer.model";
const MAX_BYTES: usize = 256 << 20;
/// A vocabulary is a list by id, and a file may claim any id.
const MAX_TOKENS: usize = 1 << 22;

/// What `tokenizer.json` holds.
#[derive(Deserialize)]
pub struct TokenizerFile {
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    #[serde(default)]
    pub normalizer: Value,
    #[serde(default)]
    pub pre_tokenizer: Value,
    #[serde(default)]
    pub post_processor: Value,
    #[serde(default)]
    pub decoder: Value,
    #[serde(default)]
    pub truncation: Value,
    pub model: TokenizerModel,
}

#[derive(Deserialize, PartialEq)]
pub struct AddedToken {
    pub id: usize,
    pub content: String,
    #[serde(default)]
    pub special: bool,
    /// Whether it takes the white space on that side with it.
    #[serde(default)]
    pub lstrip: bool,
    #[serde(default)]
    pub rstrip: bool,
}

#[derive(Deserialize)]
pub struct TokenizerModel {
    #[serde(deserialize_with = "by_id")]
    pub vocab: Vec<Option<String>>,
    /// Each is two tokens with a space between, as in a GGUF.
    #[serde(default, deserialize_with = "joined")]
    pub merges: Vec<String>,
    #[serde(default)]
    pub ignore_merges: bool,
    #[serde(default)]
    pub byte_fallback: bool,
}

/// A table of ids by token, or for Unigram a list of tokens with their scores.
fn by_id<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Option<String>>, D::Error> {
    let raw = <&serde_json::value::RawValue>::deserialize(deserializer)?.get();
    let failed = serde::de::Error::custom::<serde_json::Error>;
    if raw.starts_with('[') {
        let scored: Vec<(String, f64)> = serde_json::from_str(raw).map_err(failed)?;
        return Ok(scored.into_iter().map(|(token, _)| Some(token)).collect());
    }
    let ids: HashMap<String, usize> = serde_json::from_str(raw).map_err(failed)?;
    let count = ids.values().max().map_or(0, |last| last.saturating_add(1));
    if count > MAX_TOKENS {
        return Err(serde::de::Error::custom(format_args!("an id is past the limit of {MAX_TOKENS}")));
    }
    let mut tokens = vec![None; count];
    ids.into_iter().for_each(|(token, id)| tokens[id] = Some(token));
    Ok(tokens)
}

/// Newer files have pairs, since a token may have a space in it. llama.cpp's converter writes that space as `Ġ`.
fn joined<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let raw = <&serde_json::value::RawValue>::deserialize(deserializer)?.get();
    let join = |pair: [String; 2]| pair.map(|token| token.replace(' ', "Ġ")).join(" ");
    let pairs = |_| serde_json::from_str(raw).map(|pairs: Vec<_>| pairs.into_iter().map(join).collect());
    serde_json::from_str(raw).or_else(pairs).map_err(serde::de::Error::custom)
}

/// The tokens of a SentencePiece model. Its other fields are stepped over.
#[derive(Message)]
struct SentencePieceModel {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<Piece>,
}

#[derive(Message)]
pub struct Piece {
    #[prost(string, tag = "1")]
    pub text: String,
    #[prost(float, tag = "2")]
    pub score: f32,
    /// Numbered as in a GGUF. It is absent for a normal token.
    #[prost(int32, optional, tag = "3")]
    pub token_type: Option<i32>,
}

impl TextFolder {
    /// `None` if the folder has no such file.
    fn read_tokenizer_bytes(&self, name: &str) -> Result<Option<bytes::Bytes>, FolderError> {
        let read = || files::read(&self.folder.path.join(name), MAX_BYTES);
        let bytes = self.folder.has(name).then(read).transpose();
        Ok(bytes.map_err(|error| FileError::new(name, ConfigError::from(error)))?)
    }

    pub fn tokenizer_file(&self) -> Result<Option<TokenizerFile>, FolderError> {
        let Some(bytes) = self.read_tokenizer_bytes(TOKENIZER)? else {
            return Ok(None);
        };
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let mut file: TokenizerFile =
            serde_json::from_slice(json).map_err(|error| FileError::new(TOKENIZER, ConfigError::from(error)))?;
        file.added_tokens.retain(|token| token.id < MAX_TOKENS);
        Ok(Some(file))
    }

    /// Empty if it has none. A `tokenizer.model` may also be of another format, as Llama 3's is.
    pub fn sentencepiece_tokens(&self) -> Result<Vec<Piece>, FolderError> {
        let model = self.read_tokenizer_bytes(SENTENCEPIECE)?.map(SentencePieceModel::decode);
        Ok(model.and_then(Result::ok).map(|model| model.pieces).unwrap_or_default())
    }

    /// Those that `tokenizer_config.json` lists.
    pub fn configured_tokens(&self) -> Vec<AddedToken> {
        let listed = self.tokenizer_config.get("added_tokens_decoder").and_then(Value::as_object);
        let read = |(id, token): (&String, &Value)| {
            Some(AddedToken {
                id: id.parse().ok().filter(|&id| id < MAX_TOKENS)?,
                content: token["content"].as_str()?.into(),
                special: token["special"] == true,
                lstrip: token["lstrip"] == true,
                rstrip: token["rstrip"] == true,
            })
        };
        listed.into_iter().flatten().filter_map(read).collect()
    }
}

impl TokenizerFile {
    pub fn text_of(&self, id: usize) -> Option<&str> {
        let added = self.added_tokens.iter().find(|token| token.id == id);
        added
            .map(|token| &*token.content)
            .or_else(|| self.model.vocab.get(id)?.as_deref())
    }

    /// The steps of this type in a normalizer, a pre-tokenizer or a post-processor, which may be a sequence.
    pub fn steps<'a>(part: &'a Value, kind: &str) -> Vec<&'a Value> {
        let inner = ["normalizers", "pretokenizers", "processors"]
            .iter()
            .filter_map(|key| part[key].as_array());
        let mut steps: Vec<_> = inner.flatten().flat_map(|step| Self::steps(step, kind)).collect();
        steps.extend((part["type"] == kind).then_some(part));
        steps
    }
}
