//! Phase 2, but for the rules about names, which fire as the plan is compiled.

mod capabilities;
pub mod catalogue;
mod components;
mod declarations;
mod state;
mod steps;

use super::{Plan, dataflow::Dataflow};
use crate::{
    finding::{Finding, Origin, Rule, accepted},
    format::workflow::{Document, Workflow},
};

struct Judge<'a> {
    document: &'a Document,
    workflow: &'a Workflow,
    plan: &'a Plan,
    findings: &'a mut Vec<Finding>,
}

pub fn judge(document: &Document, plan: &Plan, dataflow: &Dataflow, findings: &mut Vec<Finding>) {
    let workflow = &document.workflow;
    let mut judge = Judge { document, workflow, plan, findings };
    judge.declarations();
    judge.components();
    judge.state();
    judge.steps();
    judge.capabilities();
    // A refused step may be the one that was meant to read the cell.
    if accepted(judge.findings) {
        judge.unread_state(dataflow);
    }
}

impl Judge<'_> {
    fn refuse(&mut self, rule: &'static Rule, origin: &Origin, message: String) {
        self.findings.push(Finding::error(rule, message).at(origin));
    }
}
