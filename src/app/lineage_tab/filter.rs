//! Narrowing the sources to those whose lineage has a stage, codec, disposition, regime, verdict or finding.

use std::collections::BTreeSet;

use super::{LineageTab, tree_of};
use crate::{
    app::shell::Refusal,
    engine::weights::verdict_word,
    finding::{Finding, did_you_mean},
    format::manifest::{Fate, Regime, Stage},
    graph::lineage::{Item, Vertex},
};

impl LineageTab {
    pub fn filter_words(&self, findings: &[Finding]) -> Vec<String> {
        let codecs: BTreeSet<_> = self.lineage.manifest().nodes.iter().map(|node| node.codec.name()).collect();
        let rules: BTreeSet<_> = self.findings.values().flatten().map(|&index| findings[index].rule.id).collect();
        let mut words = vec!["finding", "differs", "unchecked", "verified"];
        words.extend(codecs);
        words.extend(Fate::ALL.iter().map(|fate| fate.word()));
        words.extend(Stage::ALL.iter().map(|stage| stage.word()));
        words.extend(Regime::ALL.iter().map(|regime| regime.word()));
        words.extend(rules);
        words.into_iter().map(str::to_owned).collect()
    }

    fn has(&self, vertex: Vertex, word: &str, findings: &[Finding]) -> bool {
        let has_fate = |index: usize| self.lineage.manifest().dispositions[index].disposition.word() == word;
        let is_own = match self.lineage.item(vertex) {
            Item::Node(node) if node.stage.word() == word || node.codec.name() == word => true,
            Item::Node(node) => {
                node.stage == Stage::Source && self.lineage.disposition_of(vertex).is_some_and(has_fate)
            }
            Item::Binding(binding) => binding.workload_regime.word() == word,
            Item::Edge(_) => false,
        };
        let is_verdict = self.verdicts.get(vertex).is_some_and(|verdict| verdict_word(verdict) == word);
        let mut errors = self.findings.get(&vertex).into_iter().flatten();
        is_own || is_verdict || errors.any(|&index| word == "finding" || findings[index].rule.id == word)
    }

    /// A source must pass every word; `-word` keeps those that lack it. Gives how many are left.
    pub(super) fn set_filter(&mut self, text: &str, findings: &[Finding]) -> Result<usize, Refusal> {
        let mut kept = self.sources.clone();
        for term in text.split_whitespace() {
            let is_wanted = !term.starts_with('-');
            let known = self.filter_words(findings);
            let word = known_word(term.strip_prefix('-').unwrap_or(term), &known)?;
            let has = self.worst_below(|vertex| self.has(vertex, word, findings));
            kept.retain(|&source| has[source] == is_wanted);
        }
        self.filter = text.into();
        self.tree = tree_of(&self.lineage, &kept);
        Ok(kept.len())
    }
}

/// The case counts only where it tells two words apart, as with the codecs `f32` and `F32`.
fn known_word<'a>(typed: &str, known: &'a [String]) -> Result<&'a str, String> {
    let words = || known.iter().map(String::as_str);
    let exact = words().find(|word| *word == typed);
    exact.or(words().find(|word| word.eq_ignore_ascii_case(typed))).ok_or_else(|| {
        let hint = did_you_mean(typed, words());
        format!("nothing here is `{typed}`; {}", hint.as_deref().unwrap_or("Tab completes"))
    })
}
