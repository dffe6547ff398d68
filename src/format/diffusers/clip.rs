//! CLIP's tokenizer, from `vocab.json` and `merges.txt` or from `tokenizer.json`.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{added_tokens::AddedTokens, fault, read_config, read_text, rules::EXPORT_SETTING};
use crate::{
    finding::Finding,
    format::{
        config::{Config, parse_table},
        tokenizer::TokenizerError,
        workflow::Folder,
    },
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
    pub fn open(folder: &Folder, name: &str) -> Result<Self, Finding> {
        let config = |file: &str| read_config(folder, &format!("{name}/{file}")).map(Option::unwrap_or_default);
        let configs: [Config; 2] = [config("special_tokens_map.json")?, config("tokenizer_config.json")?];
        for key in ["padding_side", "truncation_side"] {
            if configs[1].get(key).is_some_and(|side| side == "left") {
                let message = format!("`{name}/tokenizer_config.json` sets `{key}` to left, which is not implemented");
                return Err(Finding::error(&EXPORT_SETTING, message).about(key));
            }
        }
        let tokens = [
            ("bos_token", "<|startoftext|>"),
            ("eos_token", "<|endoftext|>"),
            ("pad_token", "<|endoftext|>"),
        ]
        .map(|(key, usual)| {
            configs
                .iter()
                .filter_map(|config| config.get(key))
                .find_map(|token| token.as_str().or(token["content"].as_str()))
                .unwrap_or(usual)
        });
        let Bpe { mut vocabulary, merges, added_tokens } = read_model(folder, name)?;
        let mut added = AddedTokens::read(folder, name, &configs[1], &added_tokens)?;
        // The library would give a token that is not in the vocabulary the next free id, and not its own.
        if let Some(vocabulary) = vocabulary.as_object_mut() {
            added
                .iter()
                .for_each(|token| _ = vocabulary.entry(&token.content).or_insert(token.id.into()));
        }
        let id = |token: &str| vocabulary[token].as_u64().and_then(|id| u32::try_from(id).ok());
        let [start, end, pad] =
            tokens.map(|token| id(token).ok_or_else(|| fault(name, format!("has no id for its token `{token}`"))));
        let special = [start?, end?, pad?];
        tokens
            .into_iter()
            .zip(special)
            .for_each(|(token, id)| added.insert_special(token, id));
        let mut described = json!({
            "added_tokens": Vec::from_iter(added.iter()),
            "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
                {"type": "Split", "pattern": {"Regex": WORDS}, "behavior": "Removed", "invert": true},
                {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false},
            ]},
            "model": {"type": "BPE", "end_of_word_suffix": "</w>", "unk_token": tokens[1]},
        });
        (described["model"]["vocab"], described["model"]["merges"]) = (vocabulary, merges);
        let inner = tokenizers::Tokenizer::from_bytes(described.to_string())
            .map_err(|error| fault(name, format!("is not a CLIP tokenizer: {error}")))?;
        // Where no length was set, the file holds a huge number.
        let length = configs[1]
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

fn read_model(folder: &Folder, name: &str) -> Result<Bpe, Finding> {
    let text = |file: &str| read_text(folder, &format!("{name}/{file}"));
    let parsed = |file: &str, text: String| parse_table(&text).map_err(|why| fault(&format!("{name}/{file}"), why));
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
    let whole = text("tokenizer.json")?
        .ok_or_else(|| fault(name, "has neither vocab.json and merges.txt, nor tokenizer.json"))?;
    let mut whole = parsed("tokenizer.json", whole)?;
    let mut take = |pointer| whole.pointer_mut(pointer).map(Value::take).unwrap_or_default();
    Ok(Bpe {
        vocabulary: take("/model/vocab"),
        merges: take("/model/merges"),
        added_tokens: take("/added_tokens"),
    })
}
