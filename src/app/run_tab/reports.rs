//! Taking in what the run sends back.

use crate::{
    app::{App, Command, Pane, Tone},
    engine::{
        debugger::{Goal, Provenance, Stop},
        worker::{Order, Remark, Report, Snapshot, Status},
    },
    finding::Finding,
};

impl App {
    pub(in crate::app) fn receive(&mut self, report: Report) {
        match report {
            Report::Notice(text) => self.say(text, Tone::Accent),
            Report::Summarized => {}
            Report::Done(outcome) => {
                let outcome = outcome.map(|Remark { text, is_warning }| {
                    self.say(text, if is_warning { Tone::Warning } else { Tone::Good })
                });
                self.complain(outcome);
            }
            Report::Fired(text) => self.run.iter_mut().for_each(|run| _ = run.fired.insert(text.clone())),
            Report::RanThrough => self.run.iter_mut().for_each(|run| run.has_run_through = true),
            Report::Compared(comparison) => (self.comparison, self.viewer) = (Some(comparison), None),
            Report::Headroom(headroom) => self.list_headroom(&headroom),
            Report::Snapshot(snapshot) => {
                self.show(*snapshot);
                self.observe_shapes();
            }
        }
    }

    /// Gives each component's census the shapes of its next invocation, else of its latest.
    fn observe_shapes(&mut self) {
        let Some((run, census)) = self.run.as_ref().zip(self.census.as_mut()) else { return };
        if run.package.is_lone() && run.request.inputs.is_empty() {
            return;
        }
        let (plan, moment) = (run.plan(), &run.snapshot.moment);
        let done = moment.latest.iter().flatten().chain(&moment.last).map(|done| (done.op, done.inputs.clone()));
        let next = moment.run.next_inputs(plan).map(|inputs| (moment.run.position, inputs));
        let calls = done
            .chain(next)
            .filter_map(|(op, inputs)| plan.invoke_at(op).map(|invoke| (invoke.component, (invoke, inputs))));
        for (component, (invoke, inputs)) in calls.collect::<std::collections::BTreeMap<_, _>>() {
            let ports = invoke.inputs.iter().map(|(port, _)| &**port).zip(&inputs);
            component.into_iter().for_each(|component| census.observe(component, ports.clone()));
        }
    }

    fn show(&mut self, snapshot: Snapshot) {
        let subject = self.subject_in(Pane::Values);
        let Some(run) = &mut self.run else { return };
        let point = |snapshot: &Snapshot| {
            (snapshot.moment.run.invocations, snapshot.moment.run.position, snapshot.moment.run.iteration())
        };
        let (has_moved, warned) = (point(&snapshot) != point(&run.snapshot), run.snapshot.warnings.len());
        let has_arrived = (run.snapshot.orders_done + 1..=snapshot.orders_done).contains(&run.last_move);
        let has_switched = snapshot.fork != run.snapshot.fork;
        if let Some(fork) = snapshot.forks.get(snapshot.fork).filter(|_| has_switched) {
            run.request = fork.request.clone();
        }
        let was_finished = matches!(run.snapshot.status, Status::Stopped(Stop::Finished));
        let old = std::mem::replace(&mut run.snapshot, snapshot);
        if has_switched && matches!(old.status, Status::Stopped(_)) {
            run.before = Some(old);
        } else if has_arrived && run.goal == Goal::Settle {
            run.before = None;
        } else if matches!(old.status, Status::Stopped(_))
            && (has_moved || matches!(run.snapshot.status, Status::Running))
        {
            run.before = Some(old);
        }
        if has_moved || has_switched || has_arrived {
            run.forget_inner_values();
        }
        self.findings.truncate(self.findings_of_files);
        let is_new =
            |finding: &&Finding| !self.opened.findings.iter().any(|known| finding.message.ends_with(&known.message));
        // A lone model is often opened only to be looked at, so what its inputs lack is said once a run is tried.
        let is_idle = run.package.is_lone() && run.goal == Goal::Settle && run.request.inputs.is_empty();
        self.findings.extend(
            run.failure().filter(is_new).into_iter().chain(&run.snapshot.warnings).filter(|_| !is_idle).cloned(),
        );

        let (status, is_settled) = (run.snapshot.status.clone(), !run.is_busy());
        let warning = run.snapshot.warnings.get(warned).filter(|_| !is_idle).map(|finding| finding.message.clone());
        let undecodable = run.snapshot.decoded.clone().and_then(Result::err).filter(|_| run.decoding);
        let has_finished = !was_finished && matches!(status, Status::Stopped(Stop::Finished));
        if let Some(folder) = self.preferences.out.clone().filter(|_| has_finished) {
            self.errands += 1;
            self.commands.push(Command::SaveOutputs(folder, run.package.clone(), run.state().clone()));
        }
        let provenance = run.snapshot.moment.provenance;
        let spoilt = run
            .snapshot
            .outputs
            .iter()
            .find(|view| view.tensor.ready_stats().is_some_and(|stats| stats.nonfinite() > 0));
        let spoilt = spoilt.map(|view| view.name.clone()).filter(|_| has_finished);
        let picture = run.picture_output().filter(|_| has_finished);
        // Rows come and go as outputs appear, so the cursor stays with its value and not with its index.
        let value_row = picture.or(subject).and_then(|subject| run.value_row_of(&subject));
        let step_row = run.current_row().filter(|_| has_moved || has_arrived || has_switched);
        if let Some(why) = undecodable {
            run.decoding = false;
            run.order(Order::Decode(false));
            self.say(format!("cannot decode: {why}"), Tone::Bad);
        }
        value_row.into_iter().for_each(|row| self.select(Pane::Values, row));
        step_row.into_iter().for_each(|row| self.select(Pane::Steps, row));
        if has_moved || has_switched {
            self.census.iter_mut().for_each(|tab| tab.probe = None);
        }
        if has_moved && self.message.as_ref().is_some_and(|(_, tone)| *tone == Tone::Accent) {
            self.message = None;
        }
        warning.into_iter().for_each(|warning| self.say(format!("warning: {warning}"), Tone::Warning));
        match status {
            Status::NotStarted(finding) if is_settled && !is_idle => self.not_started(&finding),
            Status::Stopped(Stop::Failed(finding)) if is_settled => self.say(&finding.message, Tone::Bad),
            Status::Stopped(Stop::Nonfinite(firing)) if has_arrived => {
                self.say(firing.to_string(), Tone::Warning);
                let outcome = self.probe_last();
                self.complain(outcome);
            }
            Status::Stopped(Stop::Condition(firing)) if has_arrived => self.say(firing.to_string(), Tone::Warning),
            Status::Stopped(Stop::Breakpoint(step)) if has_arrived => {
                let label = self.run.as_ref().map(|run| run.plan().steps[step].label.clone()).unwrap_or_default();
                self.say(format!("stopped at the breakpoint before {label}"), Tone::Warning);
            }
            _ => spoilt
                .into_iter()
                .for_each(|name| self.say(format!("`{name}` is not finite; ! finds where that began"), Tone::Warning)),
        }
        if let Provenance::Differs(index) = provenance
            && has_arrived
        {
            self.say(
                format!("these values were recomputed, and from invocation {index} on they are not the original ones"),
                Tone::Warning,
            );
        }
    }
}
