//! What verifying a manifest's bytes has found.

use typed_index_collections::TiVec;

use crate::{
    finding::{Checks, Finding, Verdict},
    graph::lineage::{Lineage, Vertex},
    tensor::counted,
};

pub struct Verification {
    pub verdicts: TiVec<Vertex, Verdict>,
    pub findings: Vec<Finding>,
}

/// What a verdict is called when it is about a node's bytes.
pub fn verdict_word(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "verified",
        Verdict::Failed => "differs",
        Verdict::Unchecked(_) => "unchecked",
    }
}

impl Verification {
    pub fn checks(&self, lineage: &Lineage) -> Checks {
        let mut checks = Checks::default();
        for (node, verdict) in lineage.manifest().nodes.iter().zip(&self.verdicts) {
            checks.add(&node.node_id, verdict.clone());
        }
        checks
    }

    pub fn summary(&self) -> String {
        let count = |wanted: Verdict| self.verdicts.iter().filter(|&verdict| *verdict == wanted).count();
        let verified = count(Verdict::Passed);
        let differing = count(Verdict::Failed);
        let unchecked = self.verdicts.len() - verified - differing;
        format!("{} verified, {differing} differing, {unchecked} unchecked", counted(verified, "node"))
    }
}
