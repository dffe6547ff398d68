//! What clicks and the wheel do.

use std::ops::Range;

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};

use super::{Acted, Action, App, Link, Motion, Pane};

/// A rectangle of cells that answers to the mouse.
#[derive(Clone, Debug)]
pub struct Hit {
    pub columns: Range<u16>,
    pub lines: Range<u16>,
    pub target: Target,
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Pane(Pane),
    Row(Pane, usize),
    Action(Action),
    Preview,
}

impl App {
    pub(super) fn mouse(&mut self, mouse: MouseEvent) -> Acted {
        let is_under_mouse = |hit: &&Hit| hit.columns.contains(&mouse.column) && hit.lines.contains(&mouse.row);
        let target = self.hits.iter().rfind(is_under_mouse).map(|hit| hit.target);
        match mouse.kind {
            MouseEventKind::ScrollUp => self.scroll(target, Motion::Up),
            MouseEventKind::ScrollDown => self.scroll(target, Motion::Down),
            MouseEventKind::Down(MouseButton::Left) => self.click(target),
            _ => Ok(()),
        }
    }

    fn scroll(&mut self, target: Option<Target>, motion: Motion) -> Acted {
        match target {
            Some(Target::Pane(pane) | Target::Row(pane, _)) => self.move_in(pane, motion),
            _ if self.shell.viewer.is_some() => self.act(Action::Move(motion))?,
            _ => {}
        }
        Ok(())
    }

    fn click(&mut self, target: Option<Target>) -> Acted {
        match target {
            Some(Target::Row(Pane::Choices, index)) => {
                self.shell.select(Pane::Choices, index);
                self.confirm()?;
            }
            Some(Target::Pane(Pane::Choices | Pane::Page) | Target::Row(Pane::Page, _)) => {}
            _ if self.shell.popup.is_some() => self.shell.popup = None,
            Some(Target::Row(pane, index)) if pane == self.shell.focus && index == self.shell.selected(pane) => {
                self.act(Action::Follow)?
            }
            Some(Target::Row(pane, index)) => self.shell.go_to(pane, index),
            Some(Target::Pane(pane)) => self.shell.focus = pane,
            Some(Target::Action(action)) => self.act(action)?,
            Some(Target::Preview) => _ = self.preview().map(|subject| self.follow(Link::Tensor(subject))),
            None => {}
        }
        Ok(())
    }
}
