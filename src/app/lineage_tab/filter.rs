//! Narrowing the sources to those whose lineage has a stage, codec, disposition, regime, verdict or finding.

use std::collections::BTreeSet;

use super::LineageTab;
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
        let fixed = (Fate::ALL.iter().map(|fate| fate.word()))
            .chain(Stage::ALL.iter().map(|stage| stage.word()))
            .chain(Regime::ALL.iter().map(|regime| regime.word()));
        ["finding", "differs", "unchecked", "verified"]
            .into_iter()
            .chain(codecs)
            .chain(fixed)
            .chain(rules)
            .map(str::to_owned)
            .collect()
    }

    fn has(&self, vertex: Vertex, word: &str, findings: &[Finding]) -> bool {
        let fate = || {
            self.lineage
                .disposition_of(vertex)
                .map(|index| self.lineage.manifest().dispositions[index].disposition.word())
        };
        let own = match self.lineage.item(vertex) {
            Item::Node(node) => {
                node.stage.word() == word
                    || node.codec.name() == word
                    || (node.stage == Stage::Source && fate() == Some(word))
            }
            Item::Binding(binding) => binding.workload_regime.word() == word,
            Item::Edge(_) => false,
        };
        own || self.verdicts.get(vertex).is_some_and(|verdict| verdict_word(verdict) == word)
            || self
                .findings
                .get(&vertex)
                .is_some_and(|about| word == "finding" || about.iter().any(|&index| findings[index].rule.id == word))
    }

    /// A source must pass every word; `-word` keeps those that lack it. Gives how many are left.
    pub fn set_filter(&mut self, text: &str, findings: &[Finding]) -> Result<usize, Refusal> {
        let (known, mut kept) = (
            if text.is_empty() {
                Vec::new()
            } else {
                self.filter_words(findings)
            },
            self.sources.clone(),
        );
        for term in text.split_whitespace() {
            let (typed, is_wanted) = term.strip_prefix('-').map_or((term, true), |word| (word, false));
            // `f32` and `F32` are two codecs, but there is only one `q8_0`.
            let word = known
                .iter()
                .find(|word| *word == typed)
                .or_else(|| known.iter().find(|word| word.eq_ignore_ascii_case(typed)))
                .ok_or_else(|| {
                    let hint = did_you_mean(typed, known.iter().map(|word| &**word));
                    format!("nothing here is `{typed}`; {}", hint.as_deref().unwrap_or("Tab completes"))
                })?;
            let has = self.worst_below(|vertex| self.has(vertex, word, findings));
            kept.retain(|&source| has[source] == is_wanted);
        }
        self.filter = text.into();
        self.plant(&kept);
        Ok(kept.len())
    }
}
