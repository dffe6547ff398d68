//! Giving the run orders.

use super::RunTab;
use crate::{
    app::{Action, App, Pane, Purpose, Row, Subject, Tone},
    engine::{
        debugger::{Condition, Goal, Stop, Stride},
        fold::{Pin, Pins},
        worker::{Order, Status},
    },
    finding::Finding,
    graph::workflow::{Producer, StepId},
};

impl App {
    pub(in crate::app) fn run_tab(&mut self) -> Result<&mut RunTab, String> {
        self.run.as_mut().ok_or_else(|| "there is no run here".into())
    }

    pub(in crate::app) fn run_action(&mut self, action: Action) -> Result<(), String> {
        let (step, subject) = (self.selected_step(), self.subject());
        let run = self.run_tab()?;
        match (action, &run.snapshot.status) {
            (Action::Breakpoint, _) => run.toggle_breakpoints(&[step.ok_or("there is no step")?]),
            (Action::Watch, _) => {
                let message = run.toggle_watch(&subject.ok_or("select a value in Ports, or use :watch NAME")?)?;
                self.say(message, Tone::Plain);
            }
            _ if !run.package.can_start() => {
                return Err(super::REFUSED.into());
            }
            (Action::Edit, _) => {
                let name = self.selected_input().ok_or("select an input in the Values pane, or use :set NAME VALUE")?;
                self.ask_for_input(&name, None);
            }
            (Action::Restart, _) => run.restart(),
            (_, Status::NotStarted(finding)) if !run.is_moving() => {
                let finding = finding.clone();
                if !self.script.is_empty() {
                    return Err(finding.message.clone());
                }
                self.not_started(&finding);
            }
            (Action::Decode, _) => {
                run.decoding = !run.decoding;
                run.order(Order::Decode(run.decoding));
            }
            (Action::Go(Goal::Forward(_)), Status::Stopped(Stop::Finished)) if !run.is_moving() => {
                self.say("the run has finished; S goes back, r restarts it", Tone::Plain)
            }
            _ if run.is_moving() && run.goal == Goal::Forward(Stride::All) => {
                self.say("the run is under way; Esc pauses it", Tone::Plain)
            }
            (Action::Go(goal), _) => run.order(Order::Go(goal)),
            _ => {}
        }
        Ok(())
    }

    pub(in crate::app) fn selected_input(&self) -> Option<String> {
        let Subject::Value(id) = self.subject()? else { return None };
        let value = &self.run.as_ref()?.plan().values[id];
        matches!(value.producer, Producer::Input).then(|| value.name.to_string())
    }

    pub(in crate::app) fn set_input(&mut self, name: &str, value: &str) -> Result<(), String> {
        let run = self.run_tab()?;
        run.request.set(&run.package, name, value.into())?;
        run.restart();
        Ok(())
    }

    pub(super) fn not_started(&mut self, finding: &Finding) {
        let is_input = |name: &&String| {
            self.opened.package.as_ref().is_some_and(|package| package.workflow().inputs.contains_key(&***name))
        };
        match finding.subject.as_ref().filter(is_input) {
            // A script may be about to give the value.
            Some(_) if !self.script.is_empty() => {}
            Some(name) if self.popup.is_none() && self.focus().tab() == crate::app::Tab::Run => {
                self.ask_for_input(name, Some(finding))
            }
            _ => self.say(&finding.message, Tone::Bad),
        }
    }

    fn ask_for_input(&mut self, name: &str, fault: Option<&Finding>) {
        let Some((package, input)) =
            self.opened.package.as_ref().and_then(|package| Some((package, package.workflow().inputs.get(name)?)))
        else {
            return;
        };
        let flag = match input.role {
            Some("prompt_tokens") => Some("prompt"),
            Some("negative_prompt_tokens") => Some("negative-prompt"),
            _ => None,
        };
        let flag = flag
            .filter(|_| package.tokenizer_path().is_ok())
            .or((package.export().is_some() && name == "prompt_tokens").then_some("prompt"));
        let advice = match flag {
            Some(_) => "Type the text. For token ids, press Esc and use :set.",
            None if package.is_lone() => {
                "Type a literal or the path of a .npy file. Or press Esc, and :pin NAME=1,10 for random values."
            }
            None => "Type a literal such as 7.5 or [[1,2]], or the path of a .npy file.",
        };
        let first = fault.map_or_else(
            || Row::prose(input.contract.to_string(), Tone::Plain),
            |fault| Row::prose(&fault.message, Tone::Warning),
        );
        let rows = [first, Row::prose(advice, Tone::Plain)];
        self.ask_with(Purpose::Answer(flag.unwrap_or(name).into()), &format!("Input {name}"), rows.into());
    }

    /// The census subject of the component that the selected step invokes.
    pub(in crate::app) fn subject_of_step(&self) -> Option<usize> {
        let (plan, step) = (self.run.as_ref()?.plan(), self.selected_step()?);
        self.census.as_ref()?.subject_of(plan.invokes().find(|&(other, _)| other == step)?.1.component?)
    }

    /// The tensor for the preview pane.
    pub fn preview(&self) -> Option<Subject> {
        let decoded =
            self.run.as_ref()?.decoding.then_some(Subject::Decoded).filter(|decoded| self.shown(decoded).is_some());
        let port = (self.focus() == Pane::Ports).then(|| self.subject_in(Pane::Ports)).flatten();
        let selected = self.subject_in(Pane::Values);
        let is_absent =
            self.focus() == Pane::Steps && selected.as_ref().is_none_or(|subject| self.shown(subject).is_none());
        let cell = self
            .run
            .as_ref()?
            .plan()
            .main_cell()
            .map(Subject::Value)
            .filter(|cell| is_absent && self.shown(cell).is_some());
        port.or(decoded).or(cell).or(selected)
    }
}

impl RunTab {
    /// A lone model's made-up inputs take the shapes that are pinned for its census.
    pub(in crate::app) fn follow_pins(&mut self, pins: &Pins) {
        if self.package.is_lone() {
            self.request.pins = pins
                .shapes
                .iter()
                .map(|(name, extents)| Pin { name: name.clone(), extents: extents.clone() })
                .collect();
            self.request.symbols = pins.symbols.clone().into_iter().collect();
            self.restart();
        }
    }

    fn restart(&mut self) {
        self.order(Order::Start(self.request.clone()));
    }

    pub(super) fn picture_output(&self) -> Option<Subject> {
        let is_picture = |output: usize| self.plan().outputs[output].output.value_range.is_some();
        self.snapshot.outputs.iter().find(|view| is_picture(view.output)).map(|view| Subject::Output(view.name.clone()))
    }

    fn toggle_breakpoints(&mut self, steps: &[StepId]) {
        if steps.iter().all(|step| self.breakpoints.steps.contains(step)) {
            self.breakpoints.steps.retain(|step| !steps.contains(step));
        } else {
            self.breakpoints.steps.extend(steps);
        }
        self.order(Order::Breakpoints(self.breakpoints.clone()));
    }

    /// Gives a message for a condition, which has no step to be marked on.
    pub(super) fn break_at(&mut self, text: &str) -> Result<Option<String>, String> {
        let steps: Vec<_> =
            (0..self.plan().steps.len()).filter(|&step| self.plan().steps[step].label == text).collect();
        let mut message = None;
        if steps.is_empty() {
            let (new, conditions) = (Condition::parse(text, self.plan())?, &mut self.breakpoints.conditions);
            let was_set = conditions.extract_if(.., |old| old.text == new.text).count() > 0;
            message = Some(format!("{} `{}`", if was_set { "no longer breaking on" } else { "breaking on" }, new.text));
            conditions.extend((!was_set).then_some(new));
        }
        self.toggle_breakpoints(&steps);
        Ok(message)
    }

    pub(in crate::app) fn toggle_watch(&mut self, subject: &Subject) -> Result<String, String> {
        let id = match subject {
            Subject::Value(id) => Some(*id),
            Subject::Fixed(name, _) => self.plan().values.iter().position(|value| *value.name == **name),
            Subject::Output(_) | Subject::Decoded => None,
        };
        let id = id.ok_or("outputs are always shown")?;
        let was_watched = self.watches.contains(&id);
        self.watches.retain(|&other| other != id);
        self.watches.extend((!was_watched).then_some(id));
        self.order(Order::Watches(self.watches.clone()));
        Ok(format!("{} {}", if was_watched { "no longer watching" } else { "watching" }, self.plan().values[id].name))
    }
}
