//! The rules of reading a diffusers export.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[&EXPORT_PIPELINE, &EXPORT_FILE, &EXPORT_SETTING];

pub static EXPORT_PIPELINE: Rule = Rule {
    id: "export/pipeline",
    fires_when: "`model_index.json` names a pipeline class that we do not run.",
    protects: "A pipeline is never run as if it were another.",
    usual_cause: "A ControlNet, upscaling or video pipeline.",
    mend: "Open each of its graphs as a lone file.",
};

pub static EXPORT_FILE: Rule = Rule {
    id: "export/file",
    fires_when: "A graph, configuration or tokenizer file of an export is missing or cannot be used.",
    protects: "The cause is named before anything runs.",
    usual_cause: "An unfinished download, or a clone without Git LFS.",
    mend: "Fetch or export the file again.",
};

pub static EXPORT_SETTING: Rule = Rule {
    id: "export/setting",
    fires_when: "A scheduler or one of its settings is not implemented, or has a value that it cannot take.",
    protects: "A setting that would change the result is never ignored.",
    usual_cause: "A scheduler other than the eight that we have, or a rare option.",
    mend: "Choose another with `--scheduler` or `--scheduler-config`.",
};
