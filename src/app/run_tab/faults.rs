//! What the run has shown to be wrong. Going back or starting again does not mend it, so it stays listed.

use super::RunTab;
use crate::{
    app::Shell,
    engine::{debugger::rules::RUN_NONFINITE, pipeline::Request, probe::Probe},
    finding::Finding,
};

/// It holds for these inputs, in this fork.
pub(super) struct Fault {
    request: Request,
    fork: usize,
    finding: Finding,
}

impl RunTab {
    /// It is listed as a warning, since the run does not stand at it.
    pub fn note_fault(&mut self, finding: Finding, shell: &mut Shell) {
        if self.faults().all(|known| known.message != finding.message) {
            self.faults.push(Fault {
                request: self.request.clone(),
                fork: self.snapshot.fork,
                finding: finding.lowered(),
            });
        }
        self.list_findings(shell);
    }

    pub fn note_nonfinite(&mut self, probe: &Probe, shell: &mut Shell) {
        let cause = probe.blame.as_ref().map_or_else(|| probe.doubt(), |blame| blame.text.clone());
        self.note_fault(Finding::warning(&RUN_NONFINITE, format!("in {}, {cause}", probe.call.title)), shell);
    }

    pub(super) fn faults(&self) -> impl Iterator<Item = &Finding> {
        let holds = |fault: &&Fault| fault.request == self.request && fault.fork == self.snapshot.fork;
        self.faults.iter().filter(holds).map(|fault| &fault.finding)
    }
}
