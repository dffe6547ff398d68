//! The rules of reading a text model's folder.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[&TEXT_FILE, &TEXT_VARIANT];

pub static TEXT_FILE: Rule = Rule {
    id: "text/file",
    fires_when: "A configuration, tokenizer, chat template or graph of a text model is missing or cannot be used.",
    protects: "The cause is named before anything runs.",
    usual_cause: "An unfinished download, or a clone without Git LFS.",
    mend: "Fetch or export the file again.",
};

pub static TEXT_VARIANT: Rule = Rule {
    id: "text/variant",
    fires_when: "The folder has no graph of the variant that was asked for, or several and no default.",
    protects: "A run is never of another model than the one meant.",
    usual_cause: "A transformers.js folder with only quantised graphs.",
    mend: "Name one of the listed variants with `--variant`.",
};
