//! Phase 2, but for the rules about names, which fire as the plan is compiled.

mod capabilities;
mod components;
mod declarations;
mod state;
mod steps;

use super::Plan;
use crate::{
    finding::{Finding, Origin},
    format::workflow::{Document, Workflow},
};

struct Judge<'a> {
    document: &'a Document,
    workflow: &'a Workflow,
    plan: &'a Plan,
    findings: &'a mut Vec<Finding>,
}

pub fn judge(document: &Document, plan: &Plan, findings: &mut Vec<Finding>) {
    let mut judge = Judge { document, workflow: &document.workflow, plan, findings };
    judge.declarations();
    judge.components();
    judge.state();
    judge.steps();
    judge.capabilities();
}

impl Judge<'_> {
    fn refuse(&mut self, rule: &'static str, origin: &Origin, message: String) {
        self.findings.push(Finding::error(rule, message).at(origin));
    }
}
