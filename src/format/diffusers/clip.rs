//! CLIP's tokenizer, from `vocab.json` and `merges.txt` or from `tokenizer.json`.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{ExportError, added_tokens::AddedTokens};
use crate::format::{
    config::{FileError, parse_table},
    text::token_text,
    tokenizer::TokenizerError,
    workflow::Folder,
};

const WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+";

pub struct ClipTokenizer {
    inner: tokenizers::Tokenizer,
    /// The start, the end and the padding.
    special: [u32; 3],
    /// The ids that are put after an added token.
    continuations: HashMap<u32, Vec<u32>>,
    pub length: usize,
}

impl ClipTokenizer {
    /// `name` is the tokenizer's folder in the export.
    pub fn open(folder: &Folder, name: &str) -> Result<Self, ExportError> {
        let token_map = folder.read_config(&format!("{name}/special_tokens_map.json"))?;
        let config = folder.read_config(&format!("{name}/tokenizer_config.json"))?;
        for key in ["padding_side", "truncation_side"] {
            if config.get(key).is_some_and(|side| side == "left") {
                return Err(ExportError::LeftSided { tokenizer: name.into(), key });
            }
        }
        let token = |key: &str| [&token_map, &config].into_iter().find_map(|table| token_text(table.get(key)?));
        let start = token("bos_token").unwrap_or("<|startoftext|>");
        let end = token("eos_token").unwrap_or("<|endoftext|>");
        let pad = token("pad_token").unwrap_or("<|endoftext|>");

        let mut model = read_model(folder, name)?;
        let mut added = AddedTokens::read(folder, name, &config, &model.added_tokens)?;
        // The library would give a token that is not in the vocabulary the next free id, and not its own.
        if let Some(vocabulary) = model.vocabulary.as_object_mut() {
            for token in added.iter() {
                vocabulary.entry(&token.content).or_insert(token.id.into());
            }
        }
        let mut special = [0; 3];
        for (id, token) in special.iter_mut().zip([start, end, pad]) {
            let known = model.vocabulary[token].as_u64().and_then(|id| u32::try_from(id).ok());
            *id = known.ok_or_else(|| ExportError::NoTokenId { tokenizer: name.into(), token: token.into() })?;
            added.insert_special(token, *id);
        }
        let inner = tokenizers::Tokenizer::from_bytes(describe(model, &added, end).to_string())
            .map_err(|cause| ExportError::NotClip { tokenizer: name.into(), cause })?;
        // Where no length was set, the file holds a huge number.
        let length = config
            .get("model_max_length")
            .and_then(Value::as_u64)
            .filter(|length| (2..=4096).contains(length));
        Ok(Self {
            inner,
            special,
            continuations: added.continuations(),
            length: length.unwrap_or(77) as usize,
        })
    }

    /// The ids, cut and padded, and the text from where it was cut.
    pub fn encode<'a>(&self, text: &'a str) -> Result<(Vec<u32>, Option<&'a str>), TokenizerError> {
        let encoding = self.inner.encode(text, false)?;
        let mut tokens = encoding
            .get_ids()
            .iter()
            .zip(encoding.get_offsets())
            .flat_map(|(id, &(from, _))| {
                [id].into_iter()
                    .chain(self.continuations.get(id).into_iter().flatten())
                    .map(move |&id| (id, from))
            });
        let [start, end, pad] = self.special;
        let mut ids = vec![start];
        ids.extend(tokens.by_ref().take(self.length - 2).map(|(id, _)| id));
        ids.push(end);
        ids.resize(self.length, pad);
        Ok((ids, tokens.next().map(|(_, from)| &text[text.floor_char_boundary(from)..])))
    }
}

struct Bpe {
    vocabulary: Value,
    merges: Value,
    /// Only `tokenizer.json` has them in the same file.
    added_tokens: Value,
}

/// The tokenizer as a `tokenizer.json` would give it.
fn describe(model: Bpe, added: &AddedTokens, unknown_token: &str) -> Value {
    let mut described = json!({
        "added_tokens": Vec::from_iter(added.iter()),
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
            {"type": "Split", "pattern": {"Regex": WORDS}, "behavior": "Removed", "invert": true},
            {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false},
        ]},
        "model": {"type": "BPE", "end_of_word_suffix": "</w>", "unk_token": unknown_token},
    });
    // `json!` would copy them.
    described["model"]["vocab"] = model.vocabulary;
    described["model"]["merges"] = model.merges;
    described
}

fn read_model(folder: &Folder, name: &str) -> Result<Bpe, ExportError> {
    let path = |file: &str| format!("{name}/{file}");
    let text = |file: &str| folder.read_text(&path(file));
    let parsed = |file: &str, text: String| parse_table(&text).map_err(|cause| FileError::new(&path(file), cause));
    if let Some((vocabulary, merges)) = text("vocab.json")?.zip(text("merges.txt")?) {
        let pairs = merges
            .split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with("#version"));
        return Ok(Bpe {
            vocabulary: parsed("vocab.json", vocabulary)?,
            merges: pairs.collect(),
            added_tokens: Value::Null,
        });
    }
    let whole = text("tokenizer.json")?.ok_or_else(|| ExportError::NoVocabulary { tokenizer: name.into() })?;
    let mut whole = parsed("tokenizer.json", whole)?;
    let mut take = |pointer| whole.pointer_mut(pointer).map(Value::take).unwrap_or_default();
    Ok(Bpe {
        vocabulary: take("/model/vocab"),
        merges: take("/model/merges"),
        added_tokens: take("/added_tokens"),
    })
}
