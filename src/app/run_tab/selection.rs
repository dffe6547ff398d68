//! What is selected in the Run tab, and where it leads.

use super::{RunTab, summary::FEW};
use crate::{
    app::{Acted, Level, Link, Pane, Shell, Subject, TabState, search::Choice},
    engine::pipeline::InputForm,
    graph::workflow::{InputSlot, StepId, ValueId},
};

impl RunTab {
    pub(super) fn subject_in(&self, pane: Pane, shell: &Shell) -> Option<Subject> {
        self.selected_row(pane, shell)?.subject()
    }

    /// The tensor in the viewer, else the selected one, else the one in the preview.
    pub(super) fn subject(&self, shell: &Shell) -> Option<Subject> {
        match &shell.viewer {
            Some(viewer) => Some(viewer.subject.clone()),
            None => self.subject_in(shell.focus, shell).or_else(|| self.preview(shell)),
        }
    }

    pub(super) fn value_of(&self, subject: &Subject) -> Option<ValueId> {
        match subject {
            Subject::Value(id) => Some(*id),
            Subject::Fixed(name, _) => self.plan().values.position(|value| *value.name == **name),
            Subject::Output(_) | Subject::Decoded => None,
        }
    }

    pub(super) fn selected_value(&self, shell: &Shell) -> Option<ValueId> {
        self.value_of(&self.subject(shell)?)
    }

    /// The tensor for the preview pane.
    pub fn preview(&self, shell: &Shell) -> Option<Subject> {
        let is_shown = |subject: &Subject| self.shown(subject).is_some();
        if shell.focus == Pane::Ports
            && let Some(port) = self.subject_in(Pane::Ports, shell)
        {
            return Some(port);
        }
        if self.decoding && is_shown(&Subject::Decoded) {
            return Some(Subject::Decoded);
        }
        let selected = self.subject_in(Pane::Values, shell);
        if shell.focus == Pane::Steps && !selected.as_ref().is_some_and(is_shown) {
            // Until a picture or a sound has been prepared, it is shown as it was given.
            let is_file = |input: &&InputSlot| matches!(self.pipeline.input_form(&input.name), InputForm::File(_));
            let given = self.plan().inputs.iter().filter(is_file).map(|input| input.value);
            return self
                .pipeline
                .main_state()
                .into_iter()
                .chain(given)
                .map(Subject::Value)
                .find(is_shown)
                .or(selected);
        }
        selected
    }

    /// For a state cell that is the step in the loop's body which gives its next value.
    pub(super) fn writer_link(&self, value: ValueId) -> Option<Link> {
        let plan = self.plan();
        let carry = plan.carries().find(|carry| carry.inside == value);
        let source = carry.map_or(value, |carry| carry.next.value);
        self.program().dataflow.writers(plan, source).last().copied().map(Link::Step)
    }

    pub(super) fn list_readers(&self, shell: &mut Shell) -> Acted {
        let value = self.selected_value(shell).ok_or("select a value, an input or a state cell")?;
        let plan = self.plan();
        let dataflow = &self.program().dataflow;
        let choice = |step: StepId, role: &'static str| Choice::new(&plan.steps[step].label, role, Link::Step(step));
        let writers = dataflow.writers(plan, value).into_iter().map(|step| choice(step, "writes it"));
        let readers = dataflow.readers(plan, value).into_iter().map(|step| choice(step, "reads it"));
        let choices = writers.chain(readers);
        shell.choose(&format!("Who writes and reads {}", plan.values[value].name), choices.collect());
        Ok(())
    }

    pub(super) fn offer_fork(&self, shell: &mut Shell) -> Acted {
        let computed = self.selected_value(shell).filter(|&value| self.state().value(value).is_some());
        let target = computed.map(|value| format!("{}=", self.plan().values[value].name));
        shell.offer(&format!("fork {}", target.unwrap_or_default()));
        Ok(())
    }

    pub fn print(&self, name: &str, shell: &mut Shell) -> Acted {
        let shown = self.shown(&self.named(name)?);
        let tensor = shown.ok_or("the run has not computed this value yet")?.tensor;
        let stats = tensor.stats();
        let values = tensor.elements_text(FEW).unwrap_or_else(|| stats.spread_text());
        let nonfinite = stats.nonfinite_text().map_or(String::new(), |text| format!(", {text}"));
        shell.say(Level::Info, format!("{name} {tensor} {} {values}{nonfinite}", tensor.digest().short()));
        Ok(())
    }
}
