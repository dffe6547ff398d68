//! Giving the run its inputs.

use super::RunTab;
use crate::{
    app::{Acted, Level, Row, Shell, Tab, Tone},
    engine::{background::worker::Order, census::Pins, pipeline::InputForm},
    finding::Finding,
    graph::workflow::Producer,
};

impl RunTab {
    pub fn set_input(&mut self, name: &str, value: &str) -> Acted {
        self.pipeline.assign(&mut self.request, name, value.into())?;
        self.restart()
    }

    /// Inputs that are made up take the shapes that are pinned for the census.
    pub fn follow_pins(&mut self, pins: &Pins) {
        if let Some(request) = self.pipeline.pinned(&self.request, pins) {
            self.request = request;
            self.order(Order::Start(self.request.clone()));
        }
    }

    pub(super) fn selected_input(&self, shell: &Shell) -> Option<&str> {
        let value = &self.plan().values[self.selected_value(shell)?];
        matches!(value.producer, Producer::Input).then_some(&value.name)
    }

    pub(super) fn edit_selected(&self, shell: &mut Shell) -> Acted {
        self.check_can_start()?;
        let name = self.selected_input(shell);
        let name = name.ok_or("select an input in the Values pane, or use :set NAME VALUE")?;
        self.ask_for_input(name, None, shell);
        Ok(())
    }

    pub(super) fn not_started(&self, finding: &Finding, shell: &mut Shell) {
        match finding.subject.as_ref().filter(|name| self.plan().input_named(name).is_some()) {
            // A script may be about to give the value.
            Some(_) if !shell.script.is_empty() => {}
            Some(name) if shell.popup.is_none() && shell.focus.tab() == Tab::Run => {
                self.ask_for_input(name, Some(finding), shell)
            }
            _ => shell.say(Level::Error, &finding.message),
        }
    }

    fn ask_for_input(&self, name: &str, fault: Option<&Finding>, shell: &mut Shell) {
        let Some(slot) = self.plan().input_named(name) else {
            return;
        };
        let form = self.pipeline.input_form(name);
        let advice = match form {
            InputForm::Text(_) => "Type the text. For token ids, press Esc and use :set.",
            InputForm::File(_) => "Type the path of the file.",
            InputForm::ValueOrShape => {
                "Type a literal or the path of a .npy file. Or press Esc, and :pin NAME=1,10 for random values."
            }
            InputForm::Value => "Type a literal such as 7.5 or [[1,2]], or the path of a .npy file.",
        };
        let first = match fault {
            Some(fault) => Row::warning(&fault.message),
            None => Row::prose(slot.input.contract.to_string(), Tone::Plain),
        };
        let target = form.text_flag().map_or(name, |flag| flag.name);
        shell.ask(target, &format!("Input {name}"), vec![first, Row::prose(advice, Tone::Plain)]);
    }
}
