//! Which finding is the cause, and which others follow from it.

use std::collections::HashSet;

use crate::{
    engine::diagnose::case::{Examined, Rank},
    finding::Finding,
};

/// A finding, with those that its own examination has put under it.
struct Group<'a> {
    rank: Rank,
    findings: &'a [Finding],
}

impl Group<'_> {
    fn is_error(&self) -> bool {
        self.findings[0].is_error()
    }

    fn invocation(&self) -> Option<usize> {
        self.findings[0].scene.as_ref()?.invocation
    }

    /// A fault cannot come of one that the run has not met yet.
    fn follows_from(&self, cause: &Self) -> bool {
        let is_later = self
            .invocation()
            .zip(cause.invocation())
            .is_none_or(|(own, of_cause)| own >= of_cause);
        self.is_error() && self.rank.follows_from(cause.rank) && is_later
    }
}

/// The cause first, then its consequences, then other errors, and then the warnings.
pub fn ranked<'a>(all: impl Iterator<Item = &'a Examined>) -> Vec<Finding> {
    let groups_of = |examined: &'a Examined| {
        let chunks = examined.findings.chunk_by(|_, next| next.follows);
        chunks.map(|findings| Group { rank: examined.rank, findings })
    };
    let mut groups: Vec<_> = all.flat_map(groups_of).collect();
    // Of two wrong inputs, the earlier may have led to the later.
    groups.sort_by_key(|group| (!group.is_error(), group.rank, group.invocation()));
    let Some((cause, others)) = groups.split_first() else {
        return Vec::new();
    };
    let (consequences, independent): (Vec<_>, Vec<_>) = others.iter().partition(|group| group.follows_from(cause));
    let mut findings = cause.findings.to_vec();
    let folded = consequences
        .iter()
        .flat_map(|group| group.findings)
        .map(|finding| finding.clone().following(true));
    findings.extend(folded);
    findings.extend(independent.iter().flat_map(|group| group.findings).cloned());

    // A run repeats some of what `check` has said.
    let mut said = HashSet::new();
    findings.retain(|finding| finding.place.is_some() || finding.is_error() || said.insert(finding.message.clone()));
    findings
}
