//! The commands of time travel: the timeline, conditions, forks, and going into an invocation.

use std::time::Duration;

use super::RunTab;
use crate::{
    app::{Action, App, Link, Pane, Row, Tone, search::Choice},
    engine::{
        debugger::{Goal, Provenance},
        jobs::Job,
        probe::{Call, Headroom},
        run::Invocation,
        worker::{Errand, Order},
    },
    finding::Verdict,
    format::files::typed_path,
    tensor::counted,
};

impl RunTab {
    /// The invocations done, the most that have been, and the words beside the line.
    pub fn timeline(&self) -> (usize, usize, Row) {
        let (done, fork) = (self.state().invocations, self.snapshot.forks.get(self.snapshot.fork));
        let extent = fork.map_or(0, |fork| fork.extent).max(done);
        let name =
            fork.filter(|_| self.snapshot.forks.len() > 1).map_or(String::new(), |fork| format!("{}  ", fork.name));
        let caveat = match self.snapshot.moment.provenance {
            Provenance::Original => "",
            Provenance::Unchecked => "recomputed, unchecked  ",
            Provenance::Differs(_) => "recomputed, NOT the original  ",
        };
        let count = counted(done, "invocation") + &if done < extent { format!(" of {extent}") } else { String::new() };
        (
            done,
            extent,
            Row::of(" ", Tone::Plain).then(caveat, Tone::Bad).then(name, Tone::Accent).then(count + " ", Tone::Plain),
        )
    }
}

impl App {
    pub(in crate::app) fn break_at(&mut self, text: &str) -> Result<(), String> {
        let subject = self.subject_in(Pane::Values);
        let run = self.run_tab()?;
        let message = run.break_at(text)?;
        subject
            .and_then(|subject| run.value_row_of(&subject))
            .into_iter()
            .for_each(|row| self.select(Pane::Values, row));
        message.into_iter().for_each(|message| self.say(message, Tone::Plain));
        Ok(())
    }

    /// A breakpoint that fired has failed. One that did not has passed only if the run came to its end.
    pub fn breakpoint_verdict(&self, text: &str) -> Verdict {
        match &self.run {
            Some(run) if run.fired.contains(text.trim()) => Verdict::Failed,
            Some(run) if run.has_run_through => {
                let condition = run.breakpoints.conditions.iter().find(|condition| condition.text == text.trim());
                let is_at_end = run.state().is_finished(run.plan());
                let unanswered =
                    condition.filter(|_| is_at_end).and_then(|condition| condition.unanswered(run.state()));
                unanswered.map_or(Verdict::Passed, |unchecked| Verdict::Unchecked(unchecked.why))
            }
            _ => Verdict::Unchecked("the script did not run to the end with `continue`".into()),
        }
    }

    pub(in crate::app) fn go_to_invocation(&mut self, number: &str) -> Result<(), String> {
        let target = number.parse().map_err(|_| format!("`{number}` is not a number of invocations"))?;
        if self.record.is_some() {
            self.follow(Link::Row(Pane::Invocations, target))
        } else {
            self.try_act(Action::Go(Goal::Seek(target)))
        }
    }

    pub(in crate::app) fn first_nonfinite(&mut self, _: &str) -> Result<(), String> {
        match self.record {
            Some(_) => self.first_nonfinite_in_record(),
            None => self.run_action(Action::Go(Goal::FirstNonfinite)),
        }
    }

    pub(in crate::app) fn print(&mut self, name: &str) -> Result<(), String> {
        let tensor = self.shown(&self.named(name)?).ok_or("the run has not computed this value yet")?.tensor;
        let values = tensor.elements_text(8).unwrap_or_else(|| tensor.stats().spread_text());
        let nonfinite = tensor.stats().nonfinite_text().map_or(String::new(), |text| format!(", {text}"));
        self.say(
            format!("{name} {} {} {values}{nonfinite}", tensor.short_type(), tensor.digest().short()),
            Tone::Plain,
        );
        Ok(())
    }

    pub(in crate::app) fn errand(&mut self, errand: Errand) -> Result<(), String> {
        let run = self.run_tab()?;
        run.order(Order::Errand(errand));
        if run.package.can_start() { Ok(()) } else { Err(super::REFUSED.into()) }
    }

    pub(in crate::app) fn fork(&mut self, change: &str) -> Result<(), String> {
        let (names, value) = change.split_once('=').ok_or("usage: fork [NAME] VALUE=TEXT")?;
        let (name, target) =
            names.trim().split_once(' ').map_or((None, names), |(name, target)| (Some(name.into()), target));
        self.errand(Errand::Fork { name, target: target.trim().into(), value: value.trim().trim_matches('"').into() })
    }

    pub(in crate::app) fn record(&mut self, arguments: &str) -> Result<(), String> {
        let file = arguments.trim_end_matches("--no-tensors").trim_end();
        self.errand(Errand::Record(typed_path(file.as_ref()), file.len() == arguments.len()))
    }

    pub(in crate::app) fn headroom(&mut self, file: &str) -> Result<(), String> {
        self.errand(Errand::Headroom((!file.is_empty()).then(|| typed_path(file.as_ref()))))
    }

    pub(super) fn list_headroom(&mut self, headroom: &Headroom) {
        let choices = headroom.peaks.iter().map(|peak| Choice {
            text: format!("{} {}: {}", if peak.needs_float32() { '!' } else { ' ' }, peak.component, peak.node),
            note: peak.text().into(),
            link: Link::Command(format!("why {}:{}", peak.component, peak.qualified)),
        });
        self.choose("Largest magnitudes against 65504; ! must stay float32".into(), choices.collect());
        let gaps = headroom.checks.unchecked.iter().map(|unchecked| format!("unchecked: {unchecked}"));
        for warning in gaps.chain(headroom.warning().map(|warning| warning.message.clone())) {
            self.say(warning, Tone::Warning);
        }
    }

    /// The step's next invocation if it is about to run, else its latest.
    pub(in crate::app) fn step_into(&mut self, label: &str) -> Result<(), String> {
        let selected = self.selected_step();
        let run = self.run_tab()?;
        let (plan, moment, state) = (run.plan(), &run.snapshot.moment, run.state());
        let is_meant = |op: usize| {
            if label.is_empty() {
                Some(plan.ops[op].step) == selected
            } else {
                plan.steps[plan.ops[op].step].label == label
            }
        };
        let next = state.next_inputs(plan).filter(|_| is_meant(state.position)).map(|inputs| Invocation {
            op: state.position,
            index: state.invocations,
            iteration: state.iteration(),
            inputs,
            outputs: Vec::new(),
            elapsed: Duration::ZERO,
        });
        let latest = moment.latest.iter().flatten().filter(|done| is_meant(done.op)).max_by_key(|done| done.index);
        let invocation =
            next.as_ref().or(latest.map(|done| &**done)).ok_or("that step invokes nothing, or has not run yet")?;
        let job = Job::Probe(Call::of(&run.package, invocation)?, self.preferences.settings.clone(), false);
        self.start(job);
        Ok(())
    }

    /// Looks for the operator that made the last invocation's outputs bad.
    pub(super) fn probe_last(&mut self) -> Result<(), String> {
        let run = self.run_tab()?;
        let Some(last) = run.snapshot.moment.last.clone() else { return Ok(()) };
        let (call, step) = (Call::of(&run.package, &last), run.plan().ops[last.op].step);
        self.follow(Link::Step(step))?;
        call.into_iter().for_each(|call| self.start(Job::Probe(call, self.preferences.settings.clone(), true)));
        Ok(())
    }
}
