//! Taking in what the run sends back.

use std::collections::BTreeMap;

use super::RunTab;
use crate::{
    app::{Acted, Level, Pane, Shell, Subject},
    engine::{
        debugger::{Goal, Provenance, Stop},
        jobs::Job,
        worker::{Order, Report, Snapshot, Status},
    },
    finding::Finding,
    graph::workflow::ComponentId,
    tensor::Tensor,
};

/// How a snapshot stands to the one before it.
#[derive(Clone, Copy)]
struct Transition {
    has_moved: bool,
    /// Whether the last move has ended with it.
    has_arrived: bool,
    has_switched_fork: bool,
    has_finished: bool,
    /// How many warnings the one before had.
    known_warnings: usize,
}

fn position(snapshot: &Snapshot) -> (usize, usize, Option<u64>) {
    let run = &snapshot.moment.run;
    (run.invocations, run.position, run.iteration())
}

fn is_finished(snapshot: &Snapshot) -> bool {
    matches!(snapshot.status, Status::Stopped(Stop::Finished))
}

impl RunTab {
    pub fn receive(&mut self, report: Report, shell: &mut Shell) -> Acted {
        match report {
            Report::Notice(text) => shell.say(Level::Notice, text),
            Report::Fired(text) => _ = self.fired.insert(text),
            Report::RanThrough => self.has_run_through = true,
            Report::Snapshot(snapshot) => self.show(*snapshot, shell),
            Report::Summarized | Report::Answer(_) => {}
        }
        Ok(())
    }

    /// For each component's census: the inputs of its next invocation, else of its latest.
    pub fn take_seen_inputs(&mut self) -> BTreeMap<ComponentId, Vec<(String, Tensor)>> {
        let mut seen = BTreeMap::new();
        let is_made_up = !self.pipeline.has_real_inputs(&self.request);
        if !std::mem::take(&mut self.has_new_snapshot) || is_made_up {
            return seen;
        }
        let plan = self.plan();
        let moment = &self.snapshot.moment;
        let done = moment
            .latest
            .iter()
            .flatten()
            .chain(&moment.last)
            .map(|done| (done.op, done.inputs.clone()));
        let next = moment.run.next_inputs(plan).map(|inputs| (moment.run.position, inputs));
        for (op, inputs) in done.chain(next) {
            if let Some(invoke) = plan.invoke_at(op)
                && let Some(component) = invoke.component
            {
                seen.insert(component, invoke.inputs.iter().map(|(port, _)| port.to_string()).zip(inputs).collect());
            }
        }
        seen
    }

    fn show(&mut self, snapshot: Snapshot, shell: &mut Shell) {
        let selected = self.subject_in(Pane::Values, shell);
        let transition = self.replace_snapshot(snapshot);
        match &self.snapshot.status {
            // While an order waits, the snapshot may be of the inputs before.
            Status::Stopped(Stop::Failed(error)) if !self.is_busy() => self.note_fault(error.clone().into(), shell),
            _ => self.list_findings(shell),
        }
        if transition.has_finished
            && let Some(folder) = shell.preferences.out.clone()
        {
            shell.start(Job::SaveOutputs {
                program: self.program().clone(),
                run: self.state().clone(),
                folder,
            });
        }
        self.move_cursors(selected, transition, shell);
        self.update_text(
            transition.has_switched_fork || (transition.has_arrived && self.goal == Goal::Settle),
            shell,
        );
        if transition.has_moved {
            shell.messages.clear_notice();
        }
        self.say_warnings(transition, shell);
        self.say_stop(transition, shell);
        if let Provenance::Differs(index) = self.snapshot.moment.provenance
            && transition.has_arrived
        {
            let message =
                format!("these values were recomputed, and from invocation {index} on they are not the original ones");
            shell.say(Level::Warning, message);
        }
    }

    fn replace_snapshot(&mut self, snapshot: Snapshot) -> Transition {
        let transition = Transition {
            has_moved: position(&snapshot) != position(&self.snapshot),
            has_arrived: (self.snapshot.orders_done + 1..=snapshot.orders_done).contains(&self.last_move),
            has_switched_fork: snapshot.fork != self.snapshot.fork,
            has_finished: is_finished(&snapshot) && !is_finished(&self.snapshot),
            known_warnings: self.snapshot.warnings.len(),
        };
        let Transition { has_moved, has_arrived, has_switched_fork, .. } = transition;
        if has_switched_fork && let Some(fork) = snapshot.forks.get(snapshot.fork) {
            self.request = fork.request.clone();
        }
        let old = std::mem::replace(&mut self.snapshot, snapshot);
        let was_paused = matches!(old.status, Status::Stopped(_));
        if has_switched_fork && was_paused {
            self.before = Some(old);
        } else if has_arrived && self.goal == Goal::Settle {
            self.before = None;
        } else if was_paused && (has_moved || matches!(self.snapshot.status, Status::Running)) {
            self.before = Some(old);
        }
        if has_moved || has_switched_fork || has_arrived {
            self.forget_inner_values();
        }
        self.has_new_snapshot = true;
        self.has_moved |= has_moved || has_switched_fork;
        transition
    }

    /// A model that is opened only to be looked at has no fault in its inputs until a run is tried.
    fn is_untried(&self) -> bool {
        self.goal == Goal::Settle && !self.pipeline.expects_run(&self.request)
    }

    pub(super) fn list_findings(&self, shell: &mut Shell) {
        shell.findings.set_of_run(self.findings(shell.findings.of_opening()));
    }

    fn findings(&self, known: &[Finding]) -> Vec<Finding> {
        let (failure, warnings) = if self.is_untried() {
            (None, &[][..])
        } else {
            (self.failure(), &self.snapshot.warnings[..])
        };
        // A fault of a file is met again by the step that needs the file.
        let is_new = |finding: &&Finding| {
            !known.iter().any(|known| {
                known.rule.id == finding.rule.id && known.subject == finding.subject && known.path == finding.path
            })
        };
        let earlier = self
            .faults()
            .filter(|fault| failure.as_ref().is_none_or(|failure| failure.message != fault.message));
        failure.iter().chain(earlier).filter(is_new).chain(warnings).cloned().collect()
    }

    /// Rows come and go as outputs appear, so the cursor stays with its value and not with its index.
    fn move_cursors(&self, selected: Option<Subject>, transition: Transition, shell: &mut Shell) {
        let is_picture = |output: usize| self.plan().outputs[output].output.value_range.is_some();
        let picture = self
            .snapshot
            .outputs
            .iter()
            .find(|view| transition.has_finished && is_picture(view.output));
        let subject = picture.map(|view| Subject::Output(view.name.clone())).or(selected);
        if let Some(row) = subject.and_then(|subject| self.value_row_of(&subject)) {
            shell.select(Pane::Values, row);
        }
        if (transition.has_moved || transition.has_arrived || transition.has_switched_fork)
            && let Some(row) = self.current_row()
        {
            shell.select(Pane::Steps, row);
        }
    }

    fn say_warnings(&mut self, transition: Transition, shell: &mut Shell) {
        if self.decoding
            && let Some(Err(why)) = &self.snapshot.decoded
        {
            shell.say(Level::Error, format!("cannot decode: {why}"));
            self.decoding = false;
            self.order(Order::Decode(false));
        }
        if let Some(warning) = self
            .snapshot
            .warnings
            .get(transition.known_warnings)
            .filter(|_| !self.is_untried())
        {
            shell.say(Level::Warning, format!("warning: {warning}"));
        }
    }

    fn say_stop(&mut self, transition: Transition, shell: &mut Shell) {
        let is_settled = !self.is_busy();
        match &self.snapshot.status {
            Status::NotStarted(finding) if is_settled && !self.is_untried() => self.not_started(finding, shell),
            Status::Stopped(Stop::Failed(error)) if is_settled => {
                let hint = if error.is_of_operator() {
                    "i goes to the operator that fails: "
                } else {
                    ""
                };
                shell.say(Level::Error, format!("{hint}{error}"))
            }
            Status::Stopped(Stop::Nonfinite(firing)) if transition.has_arrived => {
                shell.say(Level::Warning, firing.to_string());
                self.probe_last(shell);
            }
            Status::Stopped(Stop::Condition(firing)) if transition.has_arrived => {
                shell.say(Level::Warning, firing.to_string())
            }
            Status::Stopped(Stop::Breakpoint(step)) if transition.has_arrived => {
                shell.say(
                    Level::Warning,
                    format!("stopped at the breakpoint before {}", self.plan().steps[*step].label),
                );
            }
            _ if transition.has_finished => {
                let is_nonfinite = |tensor: &Tensor| tensor.ready_stats().is_some_and(|stats| stats.nonfinite() > 0);
                if let Some(view) = self.snapshot.outputs.iter().find(|view| is_nonfinite(&view.tensor)) {
                    shell.say(Level::Warning, format!("`{}` is not finite; ! finds where that began", view.name));
                }
            }
            _ => {}
        }
    }
}
