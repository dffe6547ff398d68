//! What the run has shown to be wrong. Going back or starting again does not mend it, so it stays listed.

use super::RunTab;
use crate::{app::Shell, engine::pipeline::Request, finding::Finding};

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

    pub(super) fn faults(&self) -> impl Iterator<Item = &Finding> {
        let holds = |fault: &&Fault| fault.request == self.request && fault.fork == self.snapshot.fork;
        self.faults.iter().filter(holds).map(|fault| &fault.finding)
    }
}
