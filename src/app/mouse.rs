//! What clicks and the wheel do.

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};

use super::{Action, App, Link, Motion, Pane, Target};

impl App {
    pub(super) fn mouse(&mut self, mouse: MouseEvent) {
        let hit = self.hits.iter().rfind(|hit| hit.columns.contains(&mouse.column) && hit.lines.contains(&mouse.row));
        let motion = if mouse.kind == MouseEventKind::ScrollUp { Motion::Up } else { Motion::Down };
        match (mouse.kind, hit.map(|hit| hit.target)) {
            (MouseEventKind::ScrollUp | MouseEventKind::ScrollDown, target) => match target {
                Some(Target::Pane(pane) | Target::Row(pane, _)) => self.move_in(pane, motion),
                _ if self.viewer.is_some() => self.act(Action::Move(motion)),
                _ => {}
            },
            (MouseEventKind::Down(MouseButton::Left), target) => match target {
                Some(Target::Row(Pane::Choices, index)) => {
                    self.select(Pane::Choices, index);
                    self.confirm();
                }
                Some(Target::Pane(Pane::Choices | Pane::Page) | Target::Row(Pane::Page, _)) => {}
                _ if self.popup.is_some() => self.popup = None,
                Some(Target::Row(pane, index)) if pane == self.focus() && index == self.cursor(pane).selected => {
                    self.act(Action::Follow)
                }
                Some(Target::Row(pane, index)) => self.go_to(pane, index),
                Some(Target::Pane(pane)) => self.focus = Some(pane),
                Some(Target::Action(action)) => self.act(action),
                Some(Target::Preview) => _ = self.preview().map(|subject| self.follow(Link::Tensor(subject))),
                None => {}
            },
            _ => {}
        }
    }
}
