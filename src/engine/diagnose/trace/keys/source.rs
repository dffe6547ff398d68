//! A folder's tokenizer and template, as transformers would load them.

use std::path::Path;

use serde_json::Value;

use crate::{
    format::text::{
        ChatTemplate, FolderError, TextFolder, token_text,
        vocabulary::{AddedToken, Piece, TokenizerFile},
    },
    graph::gguf::vocabulary::{Kind, TokenType},
};

/// These classes rebuild their post-processor from `add_bos_token` and `add_eos_token`.
const CONFIGURED_CLASSES: [&str; 5] = ["Llama", "CodeLlama", "Gemma", "GPTNeoX", "Cohere"];

pub struct Source {
    pub text: TextFolder,
    pub file: Option<TokenizerFile>,
    /// Empty unless it has a SentencePiece model.
    pub pieces: Vec<Piece>,
    /// By id. Empty if it has no tokenizer.
    pub tokens: Vec<Option<Token>>,
    pub template: Option<ChatTemplate>,
}

#[derive(Clone)]
pub struct Token {
    pub text: String,
    pub token_type: TokenType,
}

#[derive(Clone, Copy)]
pub enum End {
    Start,
    Finish,
}

impl Source {
    pub fn read(folder: &Path) -> Result<Self, FolderError> {
        let text = TextFolder::read(folder)?;
        let template = match ChatTemplate::read(&text) {
            Err(FolderError::NoChatTemplate) => None,
            other => Some(other?),
        };
        let mut source = Self {
            file: text.tokenizer_file()?,
            pieces: text.sentencepiece_tokens()?,
            tokens: Vec::new(),
            template,
            text,
        };
        source.tokens = source.list_tokens();
        Ok(source)
    }

    fn list_tokens(&self) -> Vec<Option<Token>> {
        let has_bytes = self.kind() == Some(Kind::SentencePiece);
        let of_file = |text: &String| {
            let is_byte = has_bytes && text.len() == 6 && text.starts_with("<0x") && text.ends_with('>');
            let token_type = if is_byte { TokenType::Byte } else { TokenType::Normal };
            Token { text: text.clone(), token_type }
        };
        let of_piece = |piece: &Piece| {
            let token_type = TokenType::of_number(piece.token_type.unwrap_or(1).into());
            Some(Token { text: piece.text.clone(), token_type })
        };
        let mut tokens: Vec<_> = match &self.file {
            _ if !self.pieces.is_empty() => self.pieces.iter().map(of_piece).collect(),
            Some(file) => file.model.vocab.iter().map(|text| text.as_ref().map(of_file)).collect(),
            None => return Vec::new(),
        };
        // The ids in `tokenizer_config.json` may be stale. Where there is a `tokenizer.json`, that decides.
        let mut configured = self.text.configured_tokens();
        if let Some(file) = &self.file {
            configured.retain(|token| file.text_of(token.id).is_none_or(|text| text == token.content));
        }
        for AddedToken { id, content, special, .. } in
            self.file.iter().flat_map(|file| &file.added_tokens).chain(&configured)
        {
            tokens.resize(tokens.len().max(id + 1), None);
            let token_type = if *special {
                TokenType::Control
            } else {
                TokenType::UserDefined
            };
            tokens[*id] = Some(Token { text: content.clone(), token_type });
        }
        tokens
    }

    /// `None` if it is of neither kind, as WordPiece is.
    pub fn kind(&self) -> Option<Kind> {
        match &self.file {
            Some(file) if !TokenizerFile::steps(&file.pre_tokenizer, "ByteLevel").is_empty() => Some(Kind::ByteLevel),
            Some(file) => file.model.byte_fallback.then_some(Kind::SentencePiece),
            None => (!self.pieces.is_empty()).then_some(Kind::SentencePiece),
        }
    }

    pub fn text_of(&self, id: usize) -> Option<&str> {
        Some(&self.tokens.get(id)?.as_ref()?.text)
    }

    pub fn is_ordinary(&self, id: usize) -> bool {
        matches!(self.tokens.get(id), Some(Some(token)) if token.token_type == TokenType::Normal)
    }

    /// Of `bos_token` or the like.
    pub fn named_id(&self, name: &str) -> Option<usize> {
        let text = token_text(self.text.tokenizer_config.get(name)?)?;
        (0..self.tokens.len()).rfind(|&id| self.text_of(id) == Some(text))
    }

    /// The token that is added at that end of each text. The outer `None` is for a folder that does not settle it.
    pub fn added_at(&self, end: End) -> Option<Option<usize>> {
        let (flag, name) = match end {
            End::Start => ("add_bos_token", "bos_token"),
            End::Finish => ("add_eos_token", "eos_token"),
        };
        let config = &self.text.tokenizer_config;
        let class = config.get("tokenizer_class").and_then(Value::as_str).unwrap_or_default();
        let is_configured = CONFIGURED_CLASSES.iter().any(|family| class.starts_with(family));
        let by_flag = config
            .get(flag)
            .and_then(Value::as_bool)
            .map(|adds| adds.then(|| self.named_id(name)).flatten());
        if self.file.is_none() {
            return by_flag;
        }
        // Version 4 of transformers then follows the flag, and version 5 the post-processor.
        let by_processor = self.added_by_processor(end);
        let is_disputed = is_configured && by_flag.is_some() && by_flag != by_processor;
        if is_disputed { None } else { by_processor }
    }

    fn added_by_processor(&self, end: End) -> Option<Option<usize>> {
        let processor = &self.file.as_ref()?.post_processor;
        let Some(template) = TokenizerFile::steps(processor, "TemplateProcessing").pop() else {
            let is_of_encoder = ["RobertaProcessing", "BertProcessing"]
                .iter()
                .any(|kind| processor["type"] == *kind);
            return (!is_of_encoder).then_some(None);
        };
        let parts = template["single"].as_array()?;
        let part = if matches!(end, End::Start) {
            parts.first()?
        } else {
            parts.last()?
        };
        let id = part["SpecialToken"]["id"]
            .as_str()
            .map(|name| &template["special_tokens"][name]["ids"][0]);
        Some(id.and_then(Value::as_u64).map(|id| id as usize))
    }

    /// Whether a space is put before each text. `None` if the folder does not say.
    pub fn adds_space(&self) -> Option<bool> {
        if let Some(stated) = self.text.tokenizer_config.get("add_prefix_space").and_then(Value::as_bool) {
            return Some(stated);
        }
        let file = self.file.as_ref()?;
        let prepends = |step: &&Value| step["prepend_scheme"] != "never" && step["add_prefix_space"] != false;
        let by_metaspace = TokenizerFile::steps(&file.pre_tokenizer, "Metaspace").iter().any(prepends);
        Some(by_metaspace || !TokenizerFile::steps(&file.normalizer, "Prepend").is_empty())
    }

    /// The tokens at which generation ends.
    pub fn end_ids(&self) -> Vec<usize> {
        let text = &self.text;
        let tables = [text.genai_table(&["model"]), Some(&text.generation), Some(&text.config)];
        let stated = tables
            .into_iter()
            .flatten()
            .find_map(|table| table.get("eos_token_id").filter(|ids| !ids.is_null()));
        let ids = stated.map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
        ids.into_iter()
            .flatten()
            .filter_map(Value::as_u64)
            .map(|id| id as usize)
            .collect()
    }
}
