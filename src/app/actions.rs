//! What keys do in every tab, and following links.

use super::{
    Acted, Action, App, Command, Level, Link, Motion, Pane, Row, Shown, Subject, Tab, Tone, Viewer, compound_rows,
    reference, search::Choice,
};
use crate::{
    engine::{diagnose::diagnosis_named, jobs::Job},
    format::files,
};

impl App {
    /// The viewer is asked first, then the tab on screen.
    pub(super) fn act(&mut self, action: Action) -> Acted {
        let shown = self.viewed();
        if let Some((viewer, shown)) = self.shell.viewer.as_mut().zip(shown.as_ref())
            && let Some(acted) = viewer.act(action, shown)
        {
            return Ok(acted?);
        }
        let focus = self.shell.focus;
        let is_covered = self.shell.viewer.is_some() && action == Action::Follow;
        if is_covered {
            return Ok(());
        }
        if let Some(acted) = self.tabs.get_mut(focus.tab()).and_then(|tab| tab.act(action, &mut self.shell)) {
            return acted;
        }
        match action {
            Action::Escape if self.is_busy() => self.cancel(),
            Action::Escape | Action::Back if self.shell.viewer.is_some() => self.shell.viewer = None,
            Action::Escape => self.shell.zoomed = false,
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
                None if self.fold(focus, None) => {}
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
                let text = match (&self.shell.viewer, shown) {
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
        self.tabs
            .get(self.shell.focus.tab())
            .is_none_or(|tab| tab.offers(action, &self.shell))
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
        if matches!(motion, Motion::Left | Motion::Right) && self.fold(pane, Some(motion == Motion::Left)) {
            return;
        }
        let cursor = self.shell.cursor(pane);
        let rows = self.rows(pane);
        let index = if pane.is_text() {
            cursor.scrolled(motion, rows.len)
        } else {
            cursor.moved(motion, &rows)
        };
        drop(rows);
        self.shell.select(pane, index);
    }

    /// Says whether the pane shows a tree. `None` toggles. Opening a leaf goes on to the next pane.
    fn fold(&mut self, pane: Pane, fold: Option<bool>) -> bool {
        let row = self.shell.selected(pane);
        let Some(tree) = self.tabs.get_mut(pane.tab()).and_then(|tab| tab.tree(pane)) else {
            return false;
        };
        if tree.is_leaf(row) && fold != Some(true) {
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
            Link::Cause(index) => {
                let finding = self.shell.findings.all().get(index);
                let link = finding.and_then(|finding| self.tabs.all().rev().find_map(|tab| tab.link_to(finding)));
                self.follow(link.ok_or("this finding is about no one step, node or tensor")?)?;
            }
            Link::Tensor(subject) => self.view(subject)?,
            Link::Initializer(model, index) => self.shell.start(Job::InitializerValues { model, index }),
            Link::Text(title, text) => self
                .shell
                .list(&title, text.lines().map(|line| Row::prose(line, Tone::Plain)).collect()),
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
