//! The nodes that load, but cannot run on the shapes or the constants that they have.

use super::{ContentCheck, NamedGraph};
use crate::{
    engine::census::{Census, Status},
    finding::Severity,
};

pub fn check(graph: &NamedGraph, check: &mut ContentCheck) {
    let subject = graph.subject;
    // With no budget only shape arithmetic folds, which is enough to find the nodes that cannot run.
    let Ok(census) = Census::take(subject.graph.clone(), subject.pins(), 0) else {
        return;
    };
    let mut findings = Vec::new();
    for (node, why) in census.faulty() {
        let mut finding = census.fault_finding(node, why);
        // Other pins may fit, and ONNX Runtime computes some of what the census refuses, such as an overflow.
        if census.pins.is_empty() && census.rulings[node].status != Status::Refused {
            finding.severity = Severity::Error;
        } else {
            check.leave_unchecked(format_args!("whether {} runs", subject.graph.title(node)), why);
        }
        findings.push(finding);
    }
    findings.extend(census.unreadable_weight());
    findings.extend(census.fixed_axes());
    check.add_findings(findings.into_iter().map(|found| graph.named_in(found)).collect());
}
