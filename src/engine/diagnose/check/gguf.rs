//! Whether llama.cpp would take a GGUF's keys.

use super::ContentCheck;
use crate::{
    engine::diagnose::conversations::CONVERSATIONS,
    finding::{Finding, accepted},
    format::{
        text::ChatTemplate,
        weights::{Keys, WeightSet},
    },
    graph::gguf::{Refusal, Refusals, is_language_model, rules::GGUF_TEMPLATE, vocabulary::TEMPLATE},
};

pub fn check(set: &WeightSet, check: &mut ContentCheck) {
    // Without every header, a tensor that seems to be absent may only be unread.
    if !set.is_gguf() || !set.has_every_header() {
        return;
    }
    let keys = set.keys();
    if !is_language_model(set, &keys) {
        return;
    }
    let Refusals { all, unchecked, .. } = Refusals::of(set, &keys);
    let mut findings = Vec::from_iter(all.iter().map(Refusal::finding));
    findings.extend(unrenderable(&keys));
    check.checks.passed += usize::from(accepted(&findings));
    check.checks.unchecked.extend(unchecked);
    check.add_findings(findings);
}

fn unrenderable(keys: &Keys) -> Option<Finding> {
    let template = ChatTemplate::with_ends(keys.text(TEMPLATE)?, TEMPLATE, "<s>", "</s>");
    // The first that renders ends the search.
    let errors = CONVERSATIONS.iter().map(|conversation| conversation.render(&template).err());
    let first = errors.collect::<Option<Vec<_>>>()?.swap_remove(0);
    Some(Finding::error(&GGUF_TEMPLATE, format!("`{TEMPLATE}` does not render: {first}")).about(TEMPLATE))
}
