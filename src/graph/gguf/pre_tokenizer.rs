//! The ways in which llama.cpp cuts a text into words before it merges their bytes, by `tokenizer.ggml.pre`.

pub struct PreTokenizer {
    /// The first is the one that a repair writes.
    pub names: &'static [&'static str],
    /// Each cuts the pieces that the one before has left.
    pub patterns: &'static [&'static str],
    /// Whether a word that is in the vocabulary is taken whole.
    pub ignores_merges: bool,
    /// Where `tokenizer.ggml.add_bos_token` is absent.
    pub adds_bos: bool,
}

const GPT_2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)";

/// The later models differ only in how many digits a word may have.
macro_rules! with_digits {
    ($digits:literal) => {
        concat!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|",
            $digits,
            r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        )
    };
}

/// These also cut a word where a capital follows a small letter.
macro_rules! by_case {
    ($ending:literal, $digits:literal) => {
        concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            $ending,
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
            $ending,
            "|",
            $digits,
            r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        )
    };
}

const fn plain(names: &'static [&'static str], patterns: &'static [&'static str]) -> PreTokenizer {
    PreTokenizer {
        names,
        patterns,
        ignores_merges: false,
        adds_bos: false,
    }
}

pub static PRE_TOKENIZERS: [PreTokenizer; 10] = [
    plain(
        &[
            "gpt-2", "phi-2", "mpt", "olmo", "jais", "exaone4", "trillion", "gigachat", "mellum",
        ],
        &[GPT_2],
    ),
    plain(
        &[
            "smollm",
            "starcoder",
            "refact",
            "command-r",
            "codeshell",
            "exaone",
            "minerva-7b",
        ],
        &[r"\p{N}", GPT_2],
    ),
    plain(
        &["qwen2", "deepseek-r1-qwen", "megrez", "stablelm2", "hunyuan"],
        &[with_digits!(r"\p{N}")],
    ),
    plain(&["smaug-bpe", "dbrx"], &[with_digits!(r"\p{N}{1,3}")]),
    PreTokenizer {
        names: &["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2"],
        patterns: &[with_digits!(r"\p{N}{1,3}")],
        ignores_merges: true,
        adds_bos: true,
    },
    PreTokenizer {
        names: &["tekken"],
        patterns: &[by_case!("", r"\p{N}")],
        ignores_merges: true,
        adds_bos: true,
    },
    plain(&["gpt-4o", "llama4"], &[by_case!("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")]),
    plain(&["falcon"], &[r"[\p{P}\$\+<=>\^~\|`]+", GPT_2, "[0-9][0-9][0-9]"]),
    plain(&["bloom", "poro-chat", "gpt3-finnish"], &[r" ?[^(\s|.,!?…。，、।۔،)]+"]),
    // A file without the key gets this one.
    plain(&["default", ""], &[r"[\p{P}\$\+<=>\^~\|]+", GPT_2, r"\p{N}+", "[0-9][0-9][0-9]"]),
];

impl PreTokenizer {
    pub fn named(name: &str) -> Option<&'static Self> {
        PRE_TOKENIZERS.iter().find(|known| known.names.contains(&name))
    }
}
