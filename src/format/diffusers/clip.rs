//! CLIP's tokenizer, from `vocab.json` and `merges.txt` or from `tokenizer.json`.

use serde_json::{Value, json};

use super::{fault, read_config, read_text};
use crate::{
    finding::Finding,
    format::{
        config::{Config, parse_table},
        workflow::Folder,
    },
};

const WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+";

pub struct ClipTokenizer {
    inner: tokenizers::Tokenizer,
    /// The start, the end and the padding.
    special: [u32; 3],
    pub length: usize,
}

impl ClipTokenizer {
    /// `name` is the tokenizer's folder in the export.
    pub fn open(folder: &Folder, name: &str) -> Result<Self, Finding> {
        let config = |file: &str| read_config(folder, &format!("{name}/{file}")).map(Option::unwrap_or_default);
        let configs: [Config; 2] = [config("special_tokens_map.json")?, config("tokenizer_config.json")?];
        let tokens = [("bos_token", "<|startoftext|>"), ("eos_token", "<|endoftext|>"), ("pad_token", "<|endoftext|>")]
            .map(|(key, usual)| {
                configs
                    .iter()
                    .filter_map(|config| config.get(key))
                    .find_map(|token| token.as_str().or(token["content"].as_str()))
                    .unwrap_or(usual)
            });
        let (vocabulary, merges) = read_model(folder, name)?;
        let id = |token: &str| vocabulary[token].as_u64().and_then(|id| u32::try_from(id).ok());
        let [start, end, pad] =
            tokens.map(|token| id(token).ok_or_else(|| fault(name, format!("has no id for its token `{token}`"))));
        let special = [start?, end?, pad?];
        let added = tokens.map(|token| {
            json!({"id": id(token), "content": token, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false, "special": true})
        });
        let mut described = json!({
            "added_tokens": added,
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
        let length =
            configs[1].get("model_max_length").and_then(Value::as_u64).filter(|length| (2..=4096).contains(length));
        Ok(Self { inner, special, length: length.unwrap_or(77) as usize })
    }

    /// The ids, cut and padded, and the text from where it was cut.
    pub fn encode<'a>(&self, text: &'a str) -> Result<(Vec<u32>, Option<&'a str>), String> {
        let (encoding, [start, end, pad]) =
            (self.inner.encode(text, false).map_err(|error| error.to_string())?, self.special);
        let kept = encoding.get_ids().iter().copied().take(self.length - 2);
        let ids =
            [start].into_iter().chain(kept).chain([end]).chain(std::iter::repeat(pad)).take(self.length).collect();
        Ok((ids, encoding.get_offsets().get(self.length - 2).map(|&(from, _)| &text[text.floor_char_boundary(from)..])))
    }
}

/// The vocabulary and the merges.
fn read_model(folder: &Folder, name: &str) -> Result<(Value, Value), Finding> {
    let text = |file: &str| read_text(folder, &format!("{name}/{file}"));
    let parsed = |file: &str, text: String| parse_table(&text).map_err(|why| fault(&format!("{name}/{file}"), why));
    if let Some((vocabulary, merges)) = text("vocab.json")?.zip(text("merges.txt")?) {
        let pairs =
            merges.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("#version"));
        return Ok((parsed("vocab.json", vocabulary)?, pairs.collect()));
    }
    let whole = text("tokenizer.json")?
        .ok_or_else(|| fault(name, "has neither vocab.json and merges.txt, nor tokenizer.json"))?;
    let mut whole = parsed("tokenizer.json", whole)?;
    let mut take = |pointer| whole.pointer_mut(pointer).map(Value::take).unwrap_or_default();
    Ok((take("/model/vocab"), take("/model/merges")))
}
