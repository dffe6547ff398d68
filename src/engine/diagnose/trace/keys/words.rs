//! Cutting a text into words and merging their parts, as far as is needed to show a text that two tokenizers read
//! differently.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokenizers::{
    Decoder, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer as _, PreTokenizerWrapper,
    pre_tokenizers::byte_level::ByteLevel,
};

use crate::{finding::quoted, graph::gguf::PreTokenizer};

/// Each has something that one pre-tokenizer treats otherwise than another. The plainest come first.
pub const PROBES: [&str; 23] = [
    "Hello world",
    "In 2024 there were 1234567 of them",
    "1 12 123 1234 12345 3.14159",
    "Hello, world!",
    "I'm sure he's here, and they'll see",
    "I'M SURE HE'S HERE",
    "one\n\ntwo\n",
    "end.\n\nNext:\n",
    "  two  spaces   and three ",
    "def f(x):\n    return x[0]+1\n\n\n\tpass",
    "a_b-c.d/e (f) $g #h @i",
    "camelCaseWord and HTTPServer",
    "x=y+z<=w|v^u~t`s`",
    "path/to\n/file;\n/",
    "wait... what?!! \"no\" -- ''",
    "café naïve Über",
    "cafe\u{301} ﬁ Ａ",
    "Привет, мир",
    "你好，世界。こんにちは",
    "abc123def 4th",
    "😀👍 ✓",
    " \n \n\t\n",
    "line\r\nbreak\r\n",
];

/// Cuts a text into words, and spells their bytes as a byte-level vocabulary does.
pub struct Cutter(PreTokenizerWrapper);

impl Cutter {
    /// As `tokenizer.json` describes it. `None` if the library cannot make it.
    pub fn described(description: &Value) -> Option<Self> {
        serde_json::from_str(&description.to_string()).ok().map(Self)
    }

    pub fn of(pre: &PreTokenizer) -> Self {
        let split =
            |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
        let steps: Vec<_> = pre.patterns.iter().map(split).chain([bytes]).collect();
        Self::described(&json!({"type": "Sequence", "pretokenizers": steps})).expect("our patterns are sound")
    }

    pub fn words(&self, text: &str) -> Vec<String> {
        let mut cut = PreTokenizedString::from(text);
        if self.0.pre_tokenize(&mut cut).is_err() {
            return Vec::new();
        }
        let words = cut.get_splits(OffsetReferential::Original, OffsetType::None);
        words.into_iter().map(|(word, ..)| word.to_owned()).collect()
    }
}

/// The text that a token of a byte-level vocabulary stands for.
pub fn text_of_bytes(token: &str) -> String {
    ByteLevel::default().decode(vec![token.into()]).unwrap_or_default()
}

/// By the two tokens with a space between: the place of their merge in the list.
pub fn ranks(merges: &[String]) -> HashMap<&str, usize> {
    merges.iter().enumerate().rev().map(|(rank, merge)| (&**merge, rank)).collect()
}

pub fn merged_by_rank(word: &str, ranks: &HashMap<&str, usize>) -> Vec<String> {
    merged(word, |left, right| ranks.get(&*format!("{left} {right}")).map(|&rank| rank as f64))
}

pub fn merged_by_score(word: &str, scores: &HashMap<&str, f32>) -> Vec<String> {
    merged(word, |left, right| scores.get(&*format!("{left}{right}")).map(|&score| -f64::from(score)))
}

/// Joins the neighbours that come first in `order`, and the leftmost of equals, until none has a place in it.
fn merged(word: &str, order: impl Fn(&str, &str) -> Option<f64>) -> Vec<String> {
    /// A token may be any length, and this takes the square of it.
    const MOST_CHARACTERS: usize = 256;
    let mut parts: Vec<_> = word.chars().take(MOST_CHARACTERS).map(String::from).collect();
    loop {
        let pairs = parts
            .windows(2)
            .enumerate()
            .filter_map(|(at, pair)| Some((at, order(&pair[0], &pair[1])?)));
        let Some((at, _)) = pairs.min_by(|a, b| a.1.total_cmp(&b.1)) else {
            return parts;
        };
        let right = parts.remove(at + 1);
        parts[at] += &right;
    }
}

/// A text, and the tokens that each side makes of it.
pub struct Witness {
    pub text: String,
    pub stored: Vec<String>,
    pub source: Vec<String>,
}

impl Witness {
    /// The first text that the two read differently.
    pub fn find(
        texts: impl IntoIterator<Item = String>,
        stored: impl Fn(&str) -> Vec<String>,
        source: impl Fn(&str) -> Vec<String>,
    ) -> Option<Self> {
        let read = |text: String| Self { stored: stored(&text), source: source(&text), text };
        texts.into_iter().map(read).find(|both| both.stored != both.source)
    }
}

impl std::fmt::Display for Witness {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [stored, source] = [&self.stored, &self.source].map(|tokens| tokens.join("|"));
        write!(f, "{} becomes `{stored:.200}`, and in the checkpoint `{source:.200}`", quoted(&self.text))
    }
}
