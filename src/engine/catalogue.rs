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
    engine::task::rules::RULES,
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
