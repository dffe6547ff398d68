//! What llama.cpp's converter does to each family of models. To add one, add a row, and its names if they are new.

use super::name_table::{self, NameTable};

pub struct Family {
    /// As the GGUF's `general.architecture` has them.
    architectures: &'static [&'static str],
    /// Looked at before the common names.
    pub names: NameTable,
    /// Whether the rows of q and k are interleaved within each head.
    pub permutes: bool,
    pub adds_one_to_norms: bool,
    /// Whether the matrices of a layer are `Conv1D` weights, which are stored transposed.
    pub transposes: bool,
    /// Whether the embedding's last rows go when the tokenizer has fewer tokens.
    pub cuts_vocabulary: bool,
    /// Whether the embedding serves as the output layer unless the configuration says otherwise.
    pub is_tied: bool,
    pub drops_output: bool,
}

const PLAIN: Family = Family {
    architectures: &["qwen2", "qwen3", "qwen2moe", "qwen3moe", "phi3"],
    names: &[],
    permutes: false,
    adds_one_to_norms: false,
    transposes: false,
    cuts_vocabulary: false,
    is_tied: false,
    drops_output: false,
};

const GEMMA: Family = Family {
    architectures: &["gemma"],
    adds_one_to_norms: true,
    is_tied: true,
    drops_output: true,
    ..PLAIN
};

static FAMILIES: [Family; 6] = [
    PLAIN,
    Family {
        architectures: &["llama"],
        names: name_table::MISTRAL,
        permutes: true,
        ..PLAIN
    },
    GEMMA,
    Family {
        architectures: &["gemma2"],
        names: name_table::GEMMA_2,
        ..GEMMA
    },
    Family {
        architectures: &["gemma3"],
        names: name_table::GEMMA_2,
        cuts_vocabulary: true,
        drops_output: false,
        ..GEMMA
    },
    Family {
        architectures: &["gpt2"],
        names: name_table::GPT_2,
        transposes: true,
        is_tied: true,
        ..PLAIN
    },
];

impl Family {
    pub fn of(architecture: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.architectures.contains(&architecture))
    }
}
