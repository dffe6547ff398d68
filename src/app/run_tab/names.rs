//! The names of steps, values and outputs, as they are typed, completed and searched.

use super::{RunTab, emitted};
use crate::{
    app::{
        Link, Pane, Subject,
        search::{Choice, Choices},
        shell::Refusal,
    },
    engine::debugger::Condition,
    finding::did_you_mean,
    graph::workflow::{Producer, ValueId},
};

impl RunTab {
    /// An output, else a value; of several values of one name, the last that the run has computed.
    pub fn named(&self, name: &str) -> Result<Subject, Refusal> {
        let ids = self.plan().values_named(name);
        match ids.iter().rfind(|&&id| self.state().value(id).is_some()).or(ids.first()) {
            _ if emitted(&self.snapshot, name).is_some() => Ok(Subject::Output(name.into())),
            Some(&id) => Ok(Subject::Value(id)),
            None if name == "decoded" => Ok(Subject::Decoded),
            None if self.plan().output_named(name).is_some() => Ok(Subject::Output(name.into())),
            None => {
                let hint = did_you_mean(name, self.plan().values.iter().map(|value| &*value.name));
                Err(format!("there is no value `{name}`; {}", hint.as_deref().unwrap_or("Tab completes")).into())
            }
        }
    }

    /// What can stand for a command's argument.
    pub(super) fn argument_words(&self, argument: &str) -> Vec<String> {
        let plan = self.plan();
        let steps = plan.steps.iter().map(|step| step.label.clone());
        let outputs = self.snapshot.outputs.iter().map(|view| view.name.clone());
        let values = plan.values.iter().map(|value| value.name.to_string()).chain(outputs);
        let flags = self.pipeline.flags().iter().map(|flag| flag.name.to_owned());
        let inputs = plan.inputs.iter().map(|input| input.name.to_string()).chain(flags);
        let mut names: Vec<String> = match argument {
            "[STEP]" => steps.collect(),
            "WHERE" => steps.chain(Condition::words()).chain(values).collect(),
            "[FORK]" => self.snapshot.forks.iter().map(|fork| fork.name.clone()).collect(),
            "CHANGE" => values.chain(inputs).map(|name| name + "=").collect(),
            "VALUE" => values.collect(),
            "INPUT TEXT" => inputs.collect(),
            _ => Vec::new(),
        };
        names.sort();
        names
    }

    pub(super) fn choices(&self) -> Choices {
        let plan = self.plan();
        let steps = plan
            .steps
            .keys()
            .map(|id| Choice::new(&plan.steps[id].label, "step", Link::Step(id)));
        let output = |name: &str| Choice::new(name, "output", Link::Tensor(Subject::Output(name.into())));
        let outputs = self.snapshot.outputs.iter().map(|view| output(&view.name));
        let values = plan.values.keys().filter(|&id| !self.is_cell_after_loop(id));
        steps
            .chain(outputs)
            .chain(values.filter_map(|id| self.value_choice(id)))
            .collect()
    }

    /// Such a value is only a copy of the cell.
    pub(super) fn is_cell_after_loop(&self, id: ValueId) -> bool {
        self.plan().carries().any(|carry| carry.after == id)
    }

    fn value_choice(&self, id: ValueId) -> Option<Choice> {
        let value = &self.plan().values[id];
        let (note, link) = match &value.producer {
            _ if self.state().value(id).is_some() => ("value", Link::Tensor(Subject::Value(id))),
            Producer::Input => ("input", Link::Row(Pane::Values, self.value_row_of(&Subject::Value(id))?)),
            producer => ("value, not yet computed", Link::Step(producer.step()?)),
        };
        Some(Choice::new(&value.name, note, link))
    }
}
