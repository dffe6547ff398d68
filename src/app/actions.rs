//! What keys do in every tab, and following links.

use super::{
    Acted, Action, App, Command, Level, Link, Motion, Pane, Row, Shown, Subject, Tab, Tone, Viewer, compound_rows,
    reference, search::Choice, tree::Fold,
};
use crate::{
    engine::{background::jobs::Job, diagnose::diagnosis_named},
    format::files,
};

impl App {
    /// The viewer is asked first, then the tab on screen.
    pub(super) fn act(&mut self, action: Action) -> Acted {
        if let Some(shown) = self.viewed()
            && let Some(acted) = self.shell.viewer.as_mut().and_then(|viewer| viewer.act(action, &shown))
        {
            return Ok(acted?);
        }
        // The selected row is hidden under the viewer.
        if action == Action::Follow && self.shell.viewer.is_some() {
            return Ok(());
        }
        let tab = self.tabs.get_mut(self.shell.focus.tab());
        let acted = tab.and_then(|tab| tab.act(action, &mut self.shell));
        acted.unwrap_or_else(|| self.act_in_any_tab(action))
    }

    fn act_in_any_tab(&mut self, action: Action) -> Acted {
        let focus = self.shell.focus;
        match action {
            Action::Escape if self.can_stop() => self.cancel(),
            Action::Escape | Action::Back if self.shell.viewer.is_some() => self.shell.viewer = None,
            Action::Escape if self.shell.zoomed => self.shell.zoomed = false,
            Action::Escape => {
                if let Some(tab) = self.tabs.get_mut(focus.tab()) {
                    tab.clear_filter(&mut self.shell)?;
                }
            }
            Action::Back => {
                let link = self.shell.trail.pop().ok_or("there is nothing to go back to")?;
                self.shell.here = None;
                self.follow(link)?;
            }
            Action::Move(motion) => self.move_in(focus, motion),
            Action::NextPane => self.shell.next_pane(1),
            Action::PreviousPane => self.shell.next_pane(-1),
            Action::Tab(number) => {
                let tab = self.tabs.present().into_iter().find(|&tab| tab.number() == number);
                self.shell.focus = tab.ok_or("that tab has nothing to show here")?.panes()[0];
                self.shell.viewer = None;
            }
            Action::Zoom => self.shell.zoomed = !self.shell.zoomed,
            Action::Follow => match self.selected_row(focus).and_then(|row| row.link) {
                Some(link) => self.follow(link)?,
                None if self.fold(focus, Fold::Toggle) => {}
                None => return Err("this row leads nowhere".into()),
            },
            Action::Producer => {
                let link = self.selected_row(focus).and_then(|row| row.producer);
                self.follow(link.ok_or("select a value that a step or a node makes")?)?;
            }
            Action::Save | Action::WriteResult => {
                let shown = self.subject().ok_or("select a value that has been computed")?;
                let extension = if shown.range.is_some() { "png" } else { "npy" };
                self.shell.offer(&format!("save {}.{extension}", files::safe_name(&shown.name)));
            }
            Action::Copy => {
                let text = match (&self.shell.viewer, self.viewed()) {
                    (Some(viewer), Some(shown)) => viewer.copy(&shown),
                    _ => self.selected_row(focus).map(|row| row.text()).unwrap_or_default(),
                };
                self.shell.say(Level::Info, format!("copied: {text}"));
                self.shell.commands.push(Command::Copy(text));
            }
            Action::Reload => self.shell.start(Job::Reload(self.shell.preferences.source.clone())),
            Action::Offer(line) => self.shell.offer(line),
            Action::Execute(line) => self.execute(line)?,
            Action::Search => {
                if let Some(choices) = self.tabs.get(focus.tab()).map(|tab| tab.searchable(&self.shell)) {
                    self.shell.choose("Search", choices);
                }
            }
            Action::Help => self.shell.list("Help", reference::help(&self.scopes())),
            Action::Info => self.shell.list("About this file", self.tabs.info(focus.tab())),
            Action::Suspend => self.shell.commands.push(Command::Suspend),
            Action::Quit => self.shell.commands.push(Command::Quit),
            _ => return Err("that has no meaning here".into()),
        }
        Ok(())
    }

    fn cancel(&mut self) {
        self.shell.script.clear();
        self.shell.commands.push(Command::Pause);
        if let Some(activity) = self.shell.jobs.cancel_foreground() {
            self.shell.say(Level::Warning, format!("{activity} was cancelled"));
        }
    }

    /// Whether the footer should offer the action now.
    pub fn applies(&self, action: Action) -> bool {
        if self.shell.viewer.is_some() {
            return action.works_in_viewer();
        }
        if let Action::Execute(name) = action
            && let Some(diagnosis) = diagnosis_named(name)
        {
            return (diagnosis.about().needs.is_met)(&self.opened);
        }
        let tab = self.tabs.get(self.shell.focus.tab());
        tab.is_none_or(|tab| tab.offers(action, &self.shell))
    }

    pub(super) fn selected_row(&self, pane: Pane) -> Option<Row> {
        self.shell.selected_row(pane, &self.rows(pane))
    }

    pub(super) fn viewed(&self) -> Option<Shown> {
        self.shown(&self.shell.viewer.as_ref()?.subject)
    }

    /// The tensor in the viewer, else the selected one, else the one in the preview.
    pub(super) fn subject(&self) -> Option<Shown> {
        let focus = self.shell.focus;
        match self.selected_row(focus).and_then(|row| row.subject()) {
            _ if self.shell.viewer.is_some() => self.viewed(),
            Some(subject) => self.shown(&subject),
            None if focus.tab() == Tab::Run => self.shown(&self.preview()?),
            None => None,
        }
    }

    pub(super) fn move_in(&mut self, pane: Pane, motion: Motion) {
        if Fold::of(Action::Move(motion)).is_some_and(|fold| self.fold(pane, fold)) {
            return;
        }
        let cursor = self.shell.cursor(pane);
        let index = if pane.is_text() {
            cursor.scrolled(motion, self.rows(pane).len)
        } else {
            cursor.moved(motion, &self.rows(pane))
        };
        self.shell.select(pane, index);
    }

    /// Says whether the pane shows a tree. Opening a leaf goes on to the next pane.
    fn fold(&mut self, pane: Pane, fold: Fold) -> bool {
        let row = self.shell.selected(pane);
        let Some(tree) = self.tabs.get_mut(pane.tab()).and_then(|tab| tab.tree(pane)) else {
            return false;
        };
        if tree.is_leaf(row) && fold != Fold::Close {
            self.shell.next_pane(1);
        } else {
            self.shell.select(pane, tree.fold(row, fold));
        }
        true
    }

    pub(super) fn follow(&mut self, link: Link) -> Acted {
        for tab in Tab::ALL {
            if let Some(acted) = self.tabs.get_mut(tab).and_then(|tab| tab.follow(&link, &mut self.shell)) {
                return acted;
            }
        }
        match link {
            Link::Row(pane, index) => self.shell.jump(pane, index),
            Link::Finding(index) => self.shell.jump(Pane::Findings, index),
            Link::FindingOfOpening(index) => {
                self.shell.jump(Pane::Findings, self.shell.findings.opening_start() + index)
            }
            Link::Cause(index) => {
                let finding = self.shell.findings.all().get(index);
                let link = finding.and_then(|finding| self.tabs.all().rev().find_map(|tab| tab.link_to(finding)));
                self.follow(link.ok_or("this finding is about no one step, node or tensor")?)?;
            }
            Link::Tensor(subject) => self.view(subject)?,
            Link::Initializer(model, index) => self.shell.start(Job::InitializerValues { model, index }),
            Link::Text(title, text) => {
                let rows = text.lines().map(|line| Row::prose(line, Tone::Plain));
                self.shell.list(&title, rows.collect());
            }
            Link::Unmeasured(name, tensor) => self.shell.start(Job::Summarize { name, tensor }),
            Link::Diagnose(diagnosis, call) => self.ask_in_background(diagnosis, call.map(|call| *call)),
            Link::Command(line) => self.execute(&line)?,
            Link::Prompt(line) => self.shell.offer(&line),
            _ => return Err("the tab that this leads to is not open".into()),
        }
        Ok(())
    }

    /// Numbers open in the viewer, and strings and sequences as a list.
    fn view(&mut self, subject: Subject) -> Acted {
        let shown = self.shown(&subject).ok_or("the run has not computed this value yet")?;
        let Shown { name, tensor, .. } = &shown;
        let title = format!("{name}: {tensor}");
        if tensor.is_grown() && tensor.ready_histogram().is_none() {
            self.shell
                .start(Job::Summarize { name: name.clone(), tensor: tensor.contiguous() });
        } else if tensor.dtype().is_numeric() {
            self.shell.viewer = Some(Viewer::new(subject, &shown));
        } else if tensor.items().is_empty() {
            self.shell.list(&title, compound_rows(name, tensor).collect());
        } else {
            let choice = |row: Row| Some(Choice::new(&row.text(), "", row.link?));
            self.shell
                .choose(&title, compound_rows(name, tensor).filter_map(choice).collect());
        }
        Ok(())
    }
}
