//! Breakpoints and watches.

use super::RunTab;
use crate::{
    app::{Acted, Level, Pane, Shell, Subject},
    engine::{background::worker::Order, debugger::Condition},
    finding::Verdict,
    graph::workflow::StepId,
};

/// Adds the item to the list, or takes it out if it is there. Gives what to say, which is `doing` if it was added.
pub(super) fn toggle<T>(list: &mut Vec<T>, item: T, is_same: impl Fn(&T, &T) -> bool, doing: String) -> String {
    if list.extract_if(.., |other| is_same(other, &item)).count() > 0 {
        return format!("no longer {doing}");
    }
    list.push(item);
    doing
}

impl RunTab {
    /// Keeps the breakpoints and watches of the files as last read, where their steps and values are still there.
    pub(super) fn take_over(&mut self, earlier: &Self) {
        let plan = &self.pipeline.program().plan;
        for &step in &earlier.breakpoints.steps {
            let old = &earlier.plan().steps[step];
            let same = plan
                .steps
                .position(|new| new.origin.path == old.origin.path && new.label == old.label);
            self.breakpoints.steps.extend(same);
        }
        for old in &earlier.breakpoints.conditions {
            self.breakpoints.conditions.extend(Condition::parse(&old.text, plan));
        }
        for &id in &earlier.watches {
            self.watches
                .extend(plan.values.position(|new| new.name == earlier.plan().values[id].name));
        }
        for watch in &earlier.inner_watches {
            self.toggle_inner_watch(&watch.name);
        }
    }

    fn toggle_breakpoints(&mut self, steps: &[StepId]) {
        if steps.iter().all(|step| self.breakpoints.steps.contains(step)) {
            self.breakpoints.steps.retain(|step| !steps.contains(step));
        } else {
            self.breakpoints.steps.extend(steps);
        }
        self.order(Order::Breakpoints(self.breakpoints.clone()));
    }

    pub(super) fn break_at_selected(&mut self, shell: &Shell) -> Acted {
        self.toggle_breakpoints(&[self.selected_step(shell).ok_or("there is no step")?]);
        Ok(())
    }

    /// On each step with this label, or else on the text as a condition.
    pub fn break_at(&mut self, text: &str, shell: &mut Shell) -> Acted {
        let selected = self.subject_in(Pane::Values, shell);
        let plan = self.plan();
        let steps: Vec<_> = plan.steps.keys().filter(|&step| plan.steps[step].label == text).collect();
        if steps.is_empty() {
            let condition = Condition::parse(text, plan)?;
            let doing = format!("breaking on `{}`", condition.text);
            let message = toggle(&mut self.breakpoints.conditions, condition, |a, b| a.text == b.text, doing);
            shell.say(Level::Info, message);
        }
        self.toggle_breakpoints(&steps);
        if let Some(row) = selected.and_then(|subject| self.value_row_of(&subject)) {
            shell.select(Pane::Values, row);
        }
        Ok(())
    }

    /// A breakpoint that fired has failed. One that did not has passed only if the run came to its end.
    pub fn breakpoint_verdict(&self, text: &str) -> Verdict {
        if self.fired.contains(text.trim()) {
            return Verdict::Failed;
        }
        if !self.has_run_through {
            return Verdict::Unchecked("the script did not run to the end with `continue`".into());
        }
        if !self.state().is_finished(self.plan()) {
            return Verdict::Passed;
        }
        let condition = self.breakpoints.conditions.iter().find(|other| other.text == text.trim());
        let unanswered = condition.and_then(|condition| condition.unanswered(self.state()));
        unanswered.map_or(Verdict::Passed, |unchecked| Verdict::Unchecked(unchecked.why))
    }

    pub(super) fn watch_selected(&mut self, shell: &mut Shell) -> Acted {
        let subject = self.subject(shell).ok_or("select a value in Ports, or use :watch NAME")?;
        self.toggle_watch(&subject, shell)
    }

    /// A value of the workflow comes before one inside a graph.
    pub fn watch(&mut self, name: &str, shell: &mut Shell) -> Acted {
        match self.named(name) {
            Ok(subject) => self.toggle_watch(&subject, shell)?,
            Err(unknown) => shell.say(Level::Info, self.toggle_inner_watch(name).ok_or(unknown)?),
        }
        Ok(())
    }

    fn toggle_watch(&mut self, subject: &Subject, shell: &mut Shell) -> Acted {
        let id = self.value_of(subject).ok_or("outputs are always shown")?;
        let doing = format!("watching {}", self.plan().values[id].name);
        shell.say(Level::Info, toggle(&mut self.watches, id, PartialEq::eq, doing));
        self.order(Order::Watches(self.watches.clone()));
        Ok(())
    }
}
