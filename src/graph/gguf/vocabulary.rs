//! A GGUF's tokenizer, as llama.cpp reads it.

use super::PreTokenizer;
use crate::{format::weights::Keys, tensor::Scalar};

pub const MODEL: &str = "tokenizer.ggml.model";
pub const PRE: &str = "tokenizer.ggml.pre";
pub const TOKENS: &str = "tokenizer.ggml.tokens";
pub const TYPES: &str = "tokenizer.ggml.token_type";
pub const SCORES: &str = "tokenizer.ggml.scores";
pub const MERGES: &str = "tokenizer.ggml.merges";
pub const BOS: &str = "tokenizer.ggml.bos_token_id";
pub const EOS: &str = "tokenizer.ggml.eos_token_id";
pub const EOT: &str = "tokenizer.ggml.eot_token_id";
/// Generation stops at each of these too.
pub const FURTHER_ENDS: [&str; 5] = [
    EOT,
    "tokenizer.ggml.eom_token_id",
    "tokenizer.ggml.fim_pad_token_id",
    "tokenizer.ggml.fim_rep_token_id",
    "tokenizer.ggml.fim_sep_token_id",
];
pub const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
pub const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
pub const ADD_SPACE: &str = "tokenizer.ggml.add_space_prefix";
pub const TEMPLATE: &str = "tokenizer.chat_template";
/// llama.cpp spells the third so.
pub const OTHER_IDS: [&str; 4] = [
    "tokenizer.ggml.unknown_token_id",
    "tokenizer.ggml.padding_token_id",
    "tokenizer.ggml.seperator_token_id",
    "tokenizer.ggml.mask_token_id",
];

/// A token with one of these texts ends generation and is a control token, whatever the keys say.
const END_TEXTS: [&str; 16] = [
    "<|eot_id|>",
    "<|im_end|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "</s>",
    "<|eom_id|>",
    "<EOT>",
    "_<EOT>",
    "[EOT]",
    "<|end_of_text|>",
    "<end_of_utterance>",
    "<eos>",
    "<｜end▁of▁sentence｜>",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Bytes are merged in the order of a list.
    ByteLevel,
    /// Characters are merged by the scores of the tokens that they make.
    SentencePiece,
}

/// Numbered as in the file, and in SentencePiece's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenType {
    Undefined = 0,
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

impl Kind {
    /// As `tokenizer.ggml.model` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ByteLevel => "gpt2",
            Self::SentencePiece => "llama",
        }
    }
}

impl TokenType {
    pub fn of_number(number: i64) -> Self {
        let all = [
            Self::Normal,
            Self::Unknown,
            Self::Control,
            Self::UserDefined,
            Self::Unused,
            Self::Byte,
        ];
        all.into_iter().find(|&known| known as i64 == number).unwrap_or(Self::Undefined)
    }

    /// Whether such a token is picked out of a text before the rest is split.
    pub fn is_picked_out(self) -> bool {
        matches!(self, Self::Control | Self::UserDefined | Self::Unknown)
    }

    pub fn name(self) -> &'static str {
        [
            "undefined",
            "normal",
            "unknown",
            "control",
            "user-defined",
            "unused",
            "byte",
        ][self as usize]
    }
}

#[derive(Clone, Copy)]
pub struct Vocabulary<'a> {
    pub kind: Kind,
    pub tokens: &'a [String],
    pub keys: &'a Keys,
}

impl<'a> Vocabulary<'a> {
    /// `None` if the file has no tokenizer of a kind that we know.
    pub fn of(keys: &'a Keys) -> Option<Self> {
        let model = keys.text(MODEL)?;
        let kind = [Kind::ByteLevel, Kind::SentencePiece]
            .into_iter()
            .find(|kind| kind.name() == model)?;
        Some(Self {
            kind,
            tokens: keys.texts(TOKENS).unwrap_or_default(),
            keys,
        })
    }

    pub fn pre_name(&self) -> &'a str {
        self.keys.text(PRE).unwrap_or_default()
    }

    pub fn pre_tokenizer(&self) -> Option<&'static PreTokenizer> {
        PreTokenizer::named(self.pre_name())
    }

    pub fn types(&self) -> Vec<TokenType> {
        let stored = self.keys.numbers(TYPES).unwrap_or_default();
        let type_of = |(id, text): (usize, &String)| match stored.get(id) {
            _ if END_TEXTS.contains(&&**text) => TokenType::Control,
            Some(number) => TokenType::of_number(number.to_f64() as i64),
            None => TokenType::Normal,
        };
        self.tokens.iter().enumerate().map(type_of).collect()
    }

    pub fn scores(&self) -> Vec<f32> {
        let stored = self.keys.numbers(SCORES).unwrap_or_default();
        let score = |id| stored.get(id).map_or(0.0, |score: &Scalar| score.to_f64() as f32);
        (0..self.tokens.len()).map(score).collect()
    }

    /// For one that is past the vocabulary, llama.cpp takes its default.
    pub fn id(&self, key: &str) -> Option<usize> {
        let default = match (key, self.kind) {
            (BOS, Kind::SentencePiece) => Some(1),
            (EOS, Kind::SentencePiece) => Some(2),
            (BOS | EOS, Kind::ByteLevel) => Some(11),
            _ => None,
        };
        let stored = self.keys.number(key).map(|id| id as usize);
        stored.into_iter().chain(default).find(|&id| id < self.tokens.len())
    }

    /// `None` if that depends on a pre-tokenizer that we do not know.
    pub fn adds_bos(&self) -> Option<bool> {
        self.keys.flag(ADD_BOS).or_else(|| match self.kind {
            Kind::SentencePiece => Some(true),
            Kind::ByteLevel => Some(self.pre_tokenizer()?.adds_bos),
        })
    }

    pub fn adds_eos(&self) -> bool {
        self.keys.flag(ADD_EOS).unwrap_or(false)
    }

    pub fn adds_space(&self) -> bool {
        self.keys.flag(ADD_SPACE).unwrap_or(self.kind == Kind::SentencePiece)
    }

    pub fn stops_at(&self, id: usize) -> bool {
        let has_end_text = self.tokens.get(id).is_some_and(|text| END_TEXTS.contains(&&**text));
        has_end_text || FURTHER_ENDS.iter().chain([&EOS]).any(|key| self.id(key) == Some(id))
    }
}
