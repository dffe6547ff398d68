//! Breakpoints and watches.

use super::RunTab;
use crate::{
    app::{Acted, Level, Pane, Shell, Subject},
    engine::{debugger::Condition, worker::Order},
    finding::Verdict,
    graph::workflow::StepId,
};

impl RunTab {
    pub(super) fn toggle_breakpoints(&mut self, steps: &[StepId]) {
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
        let steps: Vec<_> = self
            .plan()
            .steps
            .keys()
            .filter(|&step| self.plan().steps[step].label == text)
            .collect();
        if steps.is_empty() {
            let new = Condition::parse(text, self.plan())?;
            let conditions = &mut self.breakpoints.conditions;
            if conditions.extract_if(.., |old| old.text == new.text).count() > 0 {
                shell.say(Level::Info, format!("no longer breaking on `{}`", new.text));
            } else {
                shell.say(Level::Info, format!("breaking on `{}`", new.text));
                conditions.push(new);
            }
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
        let condition = self
            .breakpoints
            .conditions
            .iter()
            .find(|condition| condition.text == text.trim());
        let at_end = condition.filter(|_| self.state().is_finished(self.plan()));
        let unanswered = at_end.and_then(|condition| condition.unanswered(self.state()));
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

    pub(super) fn toggle_watch(&mut self, subject: &Subject, shell: &mut Shell) -> Acted {
        let id = self.value_of(subject).ok_or("outputs are always shown")?;
        let name = self.plan().values[id].name.to_string();
        if self.watches.extract_if(.., |other| *other == id).count() > 0 {
            shell.say(Level::Info, format!("no longer watching {name}"));
        } else {
            shell.say(Level::Info, format!("watching {name}"));
            self.watches.push(id);
        }
        self.order(Order::Watches(self.watches.clone()));
        Ok(())
    }
}
