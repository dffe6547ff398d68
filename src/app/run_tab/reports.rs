//! Taking in what the run sends back.

use std::{collections::BTreeMap, ptr};

use super::{RunTab, summary::has_nonfinite};
use crate::{
    app::{Acted, Level, Pane, Shell, Subject},
    engine::{
        background::{
            jobs::Job,
            worker::{Order, Report, Snapshot, Status},
        },
        debugger::{Goal, Provenance, Stop},
        run::Run,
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
    /// How many warnings had been said before it.
    known_warnings: usize,
}

impl Transition {
    /// Whether what was shown of the moment before may be out of date.
    fn is_new_moment(self) -> bool {
        self.has_moved || self.has_arrived || self.has_switched_fork
    }
}

fn is_same_place(a: &Run, b: &Run) -> bool {
    a.invocations == b.invocations && a.position == b.position && a.iteration() == b.iteration()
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
        let done = moment.latest.iter().flatten().chain(&moment.last);
        let done = done.map(|done| (done.op, done.inputs.clone()));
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
            let program = self.program().clone();
            shell.start(Job::SaveOutputs { program, run: self.state().clone(), folder });
        }
        self.move_cursors(selected, transition, shell);
        let has_restarted = transition.has_arrived && self.goal == Goal::Settle;
        if transition.has_switched_fork || has_restarted {
            // The tokens ahead were those of another run.
            self.text.pieces.clear();
        }
        self.update_text(shell);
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
            has_moved: !is_same_place(&snapshot.moment.run, &self.snapshot.moment.run),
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
        if transition.is_new_moment() {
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

    fn findings(&self, of_opening: &[Finding]) -> Vec<Finding> {
        // A fault of a file is met again by the step that needs the file.
        let is_new = |new: &&Finding| {
            let is_same =
                |old: &Finding| ptr::eq(old.rule, new.rule) && old.subject == new.subject && old.path == new.path;
            !of_opening.iter().any(is_same)
        };
        if self.is_untried() {
            return self.faults().filter(is_new).cloned().collect();
        }
        let failure = self.failure();
        let is_earlier = |fault: &&Finding| failure.iter().all(|failure| failure.message != fault.message);
        let faults = failure.iter().chain(self.faults().filter(is_earlier));
        faults.filter(is_new).chain(&self.snapshot.warnings).cloned().collect()
    }

    /// Rows come and go as outputs appear, so the cursor stays with its value and not with its index.
    fn move_cursors(&self, selected: Option<Subject>, transition: Transition, shell: &mut Shell) {
        let mut outputs = self.snapshot.outputs.iter();
        let picture = outputs.find(|view| self.output_range(view.output).is_some());
        let subject = match picture {
            Some(view) if transition.has_finished => Some(Subject::Output(view.name.clone())),
            _ => selected,
        };
        if let Some(row) = subject.and_then(|subject| self.value_row_of(&subject)) {
            shell.select(Pane::Values, row);
        }
        if transition.is_new_moment()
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
        if !self.is_untried()
            && let Some(warning) = self.snapshot.warnings.get(transition.known_warnings)
        {
            shell.say(Level::Warning, format!("warning: {warning}"));
        }
    }

    fn say_stop(&mut self, transition: Transition, shell: &mut Shell) {
        let is_settled = !self.is_busy();
        match &self.snapshot.status {
            Status::NotStarted(finding) if is_settled && !self.is_untried() => self.not_started(finding, shell),
            Status::Stopped(Stop::Failed(error)) if is_settled && error.is_of_operator() => {
                shell.say(Level::Error, format!("i goes to the operator that fails: {error}"))
            }
            Status::Stopped(Stop::Failed(error)) if is_settled => shell.say(Level::Error, error.to_string()),
            Status::Stopped(Stop::Nonfinite(firing)) if transition.has_arrived => {
                shell.say(Level::Warning, firing.to_string());
                self.probe_last(shell);
            }
            Status::Stopped(Stop::Condition(firing)) if transition.has_arrived => {
                shell.say(Level::Warning, firing.to_string())
            }
            Status::Stopped(Stop::Breakpoint(step)) if transition.has_arrived => {
                let label = &self.plan().steps[*step].label;
                shell.say(Level::Warning, format!("stopped at the breakpoint before {label}"));
            }
            _ if transition.has_finished => {
                if let Some(view) = self.snapshot.outputs.iter().find(|view| has_nonfinite(&view.tensor)) {
                    shell.say(Level::Warning, format!("`{}` is not finite; ! finds where that began", view.name));
                }
            }
            _ => {}
        }
    }
}
