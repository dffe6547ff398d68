//! Text to token ids and back, with a `tokenizer.json`.

use std::path::Path;

pub use tokenizers::Encoding;
use tokenizers::{
    EncodeInput, NormalizerWrapper, PaddingDirection, PaddingParams, PaddingStrategy, TruncationDirection,
    TruncationParams,
};

use super::{config::Config, files};

/// The usual names of the padding token, for tokenizers that do not say which it is.
const PAD_TOKENS: [&str; 5] = ["<pad>", "[PAD]", "<|pad|>", "<|endoftext|>", "</s>"];

const MAX_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TokenizerError {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error("{0}")]
    Refused(#[from] tokenizers::Error),
}

#[derive(Clone, Copy)]
pub struct Batching {
    pub most_tokens: Option<usize>,
    pub padded_to: Option<usize>,
    pub pads_left: bool,
    pub cuts_left: bool,
    /// `None` leaves it to the tokenizer.
    pub pad_id: Option<u32>,
}

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    padding: PaddingParams,
    /// The length to which the file says to pad or to cut.
    pub fixed_length: Option<usize>,
}

impl Tokenizer {
    pub fn open(path: &Path) -> Result<Self, TokenizerError> {
        let bytes = files::read(path, MAX_BYTES)?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let mut inner = tokenizers::Tokenizer::from_bytes(json)?;
        let padding = inner.get_padding().cloned().unwrap_or_else(|| PaddingParams {
            pad_id: PAD_TOKENS.iter().find_map(|token| inner.token_to_id(token)).unwrap_or(0),
            ..PaddingParams::default()
        });
        let fixed_length = if let PaddingStrategy::Fixed(length) = padding.strategy {
            Some(length)
        } else {
            None
        };
        inner.with_padding(None).with_truncation(None)?;
        Ok(Self { inner, padding, fixed_length })
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>, TokenizerError> {
        Ok(self.inner.encode(text, true)?.get_ids().to_vec())
    }

    pub fn encode_pair(&self, first: &str, second: &str) -> Result<Encoding, TokenizerError> {
        Ok(self.inner.encode((first, second), true)?)
    }

    /// For a text that has its special tokens already, as that of a chat template does.
    pub fn encode_as_is(&self, text: &str) -> Result<Vec<u32>, TokenizerError> {
        Ok(self.inner.encode(text, false)?.get_ids().to_vec())
    }

    pub fn id_of(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }

    /// As the vocabulary spells it.
    pub fn token_of(&self, id: u32) -> Option<String> {
        self.inner.id_to_token(id)
    }

    /// The id of a token that is never split, wherever it stands in a text.
    pub fn added_id(&self, token: &str) -> Option<u32> {
        self.inner.get_added_vocabulary().get_vocab().get(token).copied()
    }

    pub fn is_added(&self, id: u32) -> bool {
        self.inner.get_added_vocabulary().get_added_tokens_decoder().contains_key(&id)
    }

    /// One more than the highest id.
    pub fn size(&self) -> usize {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder().keys();
        added.map(|&id| id as usize + 1).fold(self.ordinary_tokens(), usize::max)
    }

    /// Without the added ones.
    pub fn ordinary_tokens(&self) -> usize {
        self.inner.get_vocab_size(false)
    }

    /// In transformers, these keys of `tokenizer_config.json` override a normaliser of BERT's kind.
    pub fn follow_bert_switches(&mut self, config: &Config) -> Result<(), TokenizerError> {
        let Some(&NormalizerWrapper::BertNormalizer(mut normaliser)) = self.inner.get_normalizer() else {
            return Ok(());
        };
        let switch = |key| config.get(key).and_then(serde_json::Value::as_bool);
        normaliser.lowercase = switch("do_lower_case").unwrap_or(normaliser.lowercase);
        normaliser.strip_accents = switch("strip_accents").or(normaliser.strip_accents);
        normaliser.handle_chinese_chars = switch("tokenize_chinese_chars").unwrap_or(normaliser.handle_chinese_chars);
        self.inner.with_normalizer(Some(normaliser))?;
        Ok(())
    }

    /// Makes a special token that stands in a text count as ordinary text.
    pub fn split_special_tokens(&mut self) {
        self.inner.set_encode_special_tokens(true);
    }

    /// An id that the vocabulary lacks gives no text.
    pub fn decode(&self, ids: &[i64], skips_special: bool) -> String {
        let ids: Vec<_> = ids.iter().filter_map(|&id| u32::try_from(id).ok()).collect();
        self.inner.decode(&ids, skips_special).unwrap_or_default()
    }

    /// Pads or cuts to `length`. Cutting keeps the special tokens at both ends.
    pub fn encode_to(&mut self, text: &str, length: usize) -> Result<Vec<u32>, TokenizerError> {
        let mut ids = self.encode(text)?;
        if ids.len() > length && length > self.encode("")?.len() {
            let cut = TruncationParams { max_length: length, ..TruncationParams::default() };
            self.inner.with_truncation(Some(cut))?;
            ids = self.encode(text)?;
            self.inner.with_truncation(None)?;
        }
        let missing = length.saturating_sub(ids.len());
        ids.resize(length, self.padding.pad_id);
        if matches!(self.padding.direction, PaddingDirection::Left) {
            ids.rotate_right(missing);
        }
        Ok(ids)
    }

    /// Each item is a text, or a pair of them. All come out equally long: as the longest, or as `padded_to`.
    pub fn encode_batch(
        &self,
        items: &[(&str, Option<&str>)],
        batching: Batching,
    ) -> Result<Vec<Encoding>, TokenizerError> {
        let mut inner = self.inner.clone();
        let direction = if batching.cuts_left {
            TruncationDirection::Left
        } else {
            TruncationDirection::Right
        };
        let cut = batching.most_tokens.map(|max_length| TruncationParams {
            max_length,
            direction,
            ..TruncationParams::default()
        });
        inner.with_truncation(cut)?.with_padding(Some(PaddingParams {
            strategy: batching.padded_to.map_or(PaddingStrategy::BatchLongest, PaddingStrategy::Fixed),
            direction: if batching.pads_left {
                PaddingDirection::Left
            } else {
                PaddingDirection::Right
            },
            pad_id: batching.pad_id.unwrap_or(self.padding.pad_id),
            ..PaddingParams::default()
        }));
        let input = |&(first, second): &(&'_ str, Option<&'_ str>)| match second {
            Some(second) => EncodeInput::from((first.to_owned(), second.to_owned())),
            None => EncodeInput::from(first.to_owned()),
        };
        Ok(inner.encode_batch(items.iter().map(input).collect(), true)?)
    }

    /// The words of `text` that the vocabulary does not have.
    pub fn unknown_words<'a>(&self, text: &'a str) -> Vec<&'a str> {
        let Ok(encoding) = self.inner.encode(text, false) else {
            return Vec::new();
        };
        let is_unknown = |id| {
            self.inner
                .id_to_token(id)
                .is_some_and(|token| ["<unk>", "[UNK]"].contains(&&*token))
        };
        let tokens = encoding.get_ids().iter().zip(encoding.get_offsets());
        tokens
            .filter(|&(&id, _)| is_unknown(id))
            .filter_map(|(_, &(start, end))| text.get(start..end))
            .collect()
    }
}
