//! What keys do in every tab.

use super::{Action, App, Command, Link, Motion, Pane, Purpose, Subject, Tab, Tone, reference, tree::Tree};
use crate::{engine::jobs::COUNTING, format::files};

impl App {
    pub(super) fn act(&mut self, action: Action) {
        let outcome = self.try_act(action);
        self.complain(outcome);
    }

    pub(super) fn try_act(&mut self, action: Action) -> Result<(), String> {
        let shown = self.viewer.as_ref().and_then(|viewer| self.shown(&viewer.subject));
        if let Some((viewer, shown)) = self.viewer.as_mut().zip(shown.as_ref())
            && let Some(outcome) = viewer.act(action, shown)
        {
            return outcome;
        }
        let focus = self.focus();
        match action {
            Action::Escape if self.is_busy() => {
                self.script.clear();
                self.commands.push(Command::Pause);
                if let Some(label) = self.jobs.extract_if(.., |job| job.label != COUNTING).map(|job| job.label).last() {
                    self.say(format!("{label} was cancelled"), Tone::Warning);
                }
            }
            Action::Escape | Action::Back if self.viewer.is_some() => self.viewer = None,
            Action::Escape => self.zoomed = false,
            Action::Back => {
                let (link, kept) = (self.trail.pop().ok_or("there is nothing to go back to")?, self.trail.len());
                self.follow(link)?;
                self.trail.truncate(kept);
            }
            Action::Move(motion) => self.move_in(focus, motion),
            Action::NextPane | Action::PreviousPane => {
                let panes = focus.tab().panes();
                let at = panes.iter().position(|&pane| pane == focus).unwrap_or(0);
                self.focus =
                    Some(panes[(at + if action == Action::NextPane { 1 } else { panes.len() - 1 }) % panes.len()]);
            }
            Action::Tab(number) => {
                let tab = self
                    .tabs()
                    .into_iter()
                    .find(|&tab| tab.number() == number)
                    .ok_or("that tab has nothing to show here")?;
                (self.focus, self.viewer) = (Some(tab.panes()[0]), None);
            }
            Action::Zoom => self.zoomed = !self.zoomed,
            Action::Follow if self.viewer.is_some() => {}
            Action::Follow => self.enter(focus)?,
            Action::Producer => self.follow(
                self.selected(focus)
                    .and_then(|row| row.producer)
                    .ok_or("select a value that a step or a node makes")?,
            )?,
            Action::Save => {
                let shown = self
                    .subject()
                    .and_then(|subject| self.shown(&subject))
                    .ok_or("select a value that has been computed")?;
                let extension = if shown.range.is_some() { "png" } else { "npy" };
                self.ask(Purpose::Command, &format!("save {}.{extension}", files::safe_name(&shown.name)));
            }
            Action::Copy => {
                let text = match (&self.viewer, shown) {
                    (Some(viewer), Some(shown)) => viewer.copy(&shown),
                    _ => self.selected(focus).map(|row| row.text()).unwrap_or_default(),
                };
                self.say(format!("copied: {text}"), Tone::Plain);
                self.commands.push(Command::Copy(text));
            }
            Action::Reload => {
                self.errands += 1;
                self.commands.push(Command::Reload);
            }
            Action::Into => self.step_into("")?,
            Action::WatchNode => self.watch_node()?,
            Action::Out => self.step_out()?,
            Action::NextNode(by) => self.step_node(by)?,
            Action::Offer(line) => _ = self.ask(Purpose::Command, line),
            Action::Execute(line) => self.execute(line)?,
            Action::Fork => {
                let name = self
                    .subject()
                    .filter(|subject| matches!(subject, Subject::Value(_)))
                    .and_then(|subject| self.shown(&subject));
                self.ask(Purpose::Command, &format!("fork {}", name.map_or(String::new(), |shown| shown.name + "=")));
            }
            Action::FirstNonfinite if self.record.is_some() => self.first_nonfinite("")?,
            Action::Weights => self.weights_of_step()?,
            Action::Verify if focus.tab() == Tab::Findings => self.check_everything()?,
            Action::Verify => self.verify("")?,
            Action::Filter => _ = self.ask(Purpose::Command, "filter "),
            Action::Search => self.search(),
            Action::CommandLine => _ = self.ask(Purpose::Command, ""),
            Action::Help => self.list("Help", reference::help(&self.scopes())),
            Action::Info => self.list("About this file", self.info()),
            Action::Suspend => self.commands.push(Command::Suspend),
            Action::Quit => self.commands.push(Command::Quit),
            Action::Go(_) | Action::Restart | Action::Breakpoint | Action::Watch | Action::Decode | Action::Edit => {
                self.run_action(action)?
            }
            Action::NextMode | Action::NextAxis | Action::Slide(_) | Action::FirstNonfinite => {
                return Err("no tensor is in view".into());
            }
        }
        Ok(())
    }

    /// Whether the footer should offer the action now.
    pub fn applies(&self, action: Action) -> bool {
        match action {
            Action::Breakpoint | Action::Weights => self.viewer.is_none() && self.focus() == Pane::Steps,
            Action::Watch | Action::Producer => self.viewer.is_none() && self.focus() != Pane::Steps,
            Action::Out | Action::NextNode(_) => {
                self.viewer.is_none() && self.census.as_ref().is_some_and(|tab| tab.probe().is_some())
            }
            Action::Into | Action::Fork | Action::Execute(_) => self.viewer.is_none(),
            Action::Edit => self.viewer.is_none() && self.selected_input().is_some(),
            Action::Follow | Action::NextPane | Action::Zoom | Action::Verify | Action::Filter | Action::Info => {
                self.viewer.is_none()
            }
            _ => true,
        }
    }

    /// The tensor in the viewer, else the selected one, else the one in the preview.
    pub(super) fn subject(&self) -> Option<Subject> {
        (self.viewer.as_ref().map(|viewer| viewer.subject.clone()))
            .or_else(|| self.subject_in(self.focus()))
            .or_else(|| self.preview().filter(|_| self.focus().tab() == Tab::Run))
    }

    pub(super) fn subject_in(&self, pane: Pane) -> Option<Subject> {
        if let Link::Tensor(subject) = self.selected(pane)?.link? { Some(subject) } else { None }
    }

    pub(super) fn move_in(&mut self, pane: Pane, motion: Motion) {
        match (pane, motion) {
            (Pane::Steps, Motion::Left | Motion::Right) => self.fold_step(Some(motion == Motion::Left)),
            (Pane::Sources | Pane::Tensors | Pane::Nodes, Motion::Left | Motion::Right) => {
                self.fold(pane, Some(motion == Motion::Left))
            }
            (Pane::Slice, Motion::Left | Motion::Right) => self.walk(motion == Motion::Left),
            _ => {
                let cursor = self.cursor(pane);
                let index = if pane.is_text() {
                    cursor.scrolled(motion, self.rows(pane).len)
                } else {
                    cursor.moved(motion, &self.rows(pane))
                };
                self.select(pane, index);
            }
        }
    }

    pub(super) fn tree(&mut self, pane: Pane) -> Option<&mut Tree> {
        match pane {
            Pane::Sources => Some(&mut self.lineage.as_mut()?.tree),
            Pane::Tensors => Some(&mut self.weights.as_mut()?.tree),
            Pane::Nodes => Some(&mut self.census.as_mut()?.tree),
            _ => None,
        }
    }

    /// `None` toggles. Opening a leaf goes on to the next pane.
    fn fold(&mut self, pane: Pane, fold: Option<bool>) {
        let row = self.cursor(pane).selected;
        let Some(tree) = self.tree(pane) else { return };
        if tree.leaf(row).is_some() && fold != Some(true) {
            return self.act(Action::NextPane);
        }
        let row = tree.fold(row, fold);
        self.select(pane, row);
    }

    fn enter(&mut self, pane: Pane) -> Result<(), String> {
        match (pane, self.selected(pane).and_then(|row| row.link)) {
            (Pane::Steps, _) => self.fold_step(None),
            (Pane::Invocations | Pane::Worst, _) => self.act(Action::NextPane),
            (Pane::Sources | Pane::Tensors | Pane::Nodes, None) => self.fold(pane, None),
            (Pane::Slice, _) => self.open_vertex(self.selected_vertex().ok_or("select a source first")?)?,
            (Pane::Findings | Pane::Explanation, _) => {
                self.follow(self.finding_link().ok_or("this finding is about no one step, node or tensor")?)?
            }
            (_, link) => self.follow(link.ok_or("this row leads nowhere")?)?,
        }
        Ok(())
    }
}
