//! Every rule, for `explain` and `docs/rules.md`.

use super::diagnose::DIAGNOSES;
use crate::{engine, finding::Rule, format, graph};

/// Each diagnosis names its own.
static LISTS: &[&[&Rule]] = &[
    format::workflow::rules::RULES,
    graph::workflow::rules::catalogue::RULES,
    engine::run::rules::RULES,
    engine::pipeline::rules::RULES,
    engine::runtime::rules::RULES,
    graph::operators::rules::RULES,
    engine::context::rules::RULES,
    format::manifest::rules::RULES,
    graph::lineage::rules::catalogue::header::RULES,
    graph::lineage::rules::catalogue::nodes::RULES,
    graph::lineage::rules::catalogue::edges::RULES,
    graph::lineage::rules::catalogue::transforms::RULES,
    graph::lineage::rules::catalogue::flow::RULES,
    graph::lineage::rules::catalogue::bindings::RULES,
    engine::weights::rules::RULES,
    format::weights::rules::RULES,
    engine::census::rules::RULES,
    engine::probe::rules::RULES,
    format::onnx::rules::RULES,
    format::text::rules::RULES,
    engine::debugger::rules::RULES,
    graph::gguf::rules::RULES,
    format::record::rules::RULES,
    engine::repair::rules::RULES,
    format::diffusers::rules::RULES,
    format::files::rules::RULES,
];

/// Those of one family stand together.
pub fn rules() -> Vec<&'static Rule> {
    let mut rules = LISTS.concat();
    rules.extend(DIAGNOSES.iter().flat_map(|diagnosis| diagnosis.about().rules));
    rules.sort_by_key(|rule| rule.id.split('/').next());
    rules
}

pub fn rule_named(id: &str) -> Option<&'static Rule> {
    rules().into_iter().find(|rule| rule.id == id)
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    /// The ids of the rules that are defined in or under a folder.
    fn defined_ids(folder: &Path) -> Vec<String> {
        let mut ids = Vec::new();
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() && !path.ends_with("tests") {
                ids.extend(defined_ids(&path));
            } else if let Ok(code) = fs::read_to_string(&path) {
                let id = |line: &str| Some(line.strip_prefix("    id: \"")?.strip_suffix("\",")?.to_owned());
                ids.extend(code.lines().filter_map(id));
            }
        }
        ids
    }

    #[test]
    fn every_rule_is_listed_once() {
        let mut defined = defined_ids(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
        let mut listed: Vec<_> = rules().iter().map(|rule| rule.id).collect();
        defined.sort();
        listed.sort();
        listed.dedup();
        assert_eq!(defined, listed);
    }
}
