//! What surrounds the panes: header, message line, footer and pop-ups.

use ratatui::{
    layout::{Constraint, Position, Rect},
    style::Style,
    widgets::{Clear, Widget},
};
use tui_input::Input;
use unicode_width::UnicodeWidthStr;

use super::{Canvas, list};
use crate::{
    app::{Action, Purpose, Row, Status, Tab, Target, Tone},
    finding::printable,
};

/// A file's extension is the first thing to go.
fn shortened(name: &str, room: usize) -> String {
    match name.rsplit_once('.') {
        Some((stem, _)) if name.width() > room => list::without_start(stem, room),
        _ => list::without_start(name, room),
    }
}

impl Canvas<'_> {
    pub(super) fn header(&mut self, area: Rect) {
        let app = self.app;
        let name = shortened(&printable(&app.opened.name), usize::from(area.width) / 5);
        let mut x = area.x + name.width() as u16 + 2;
        self.text(area, 0, Row::of(format!(" {name}"), Tone::Strong));
        for tab in app.tabs.present() {
            let (count, tone) = match tab {
                Tab::Findings => app.tabs.findings.badge(&app.shell),
                _ => (String::new(), Tone::Plain),
            };
            let label = format!(" {} {}{count} ", tab.number(), tab.name());
            let place = Rect { x, width: label.width() as u16, ..area }.intersection(area);
            self.text(place, 0, Row::of(label, tone));
            if tab == app.shell.focus.tab() {
                self.buffer.set_style(place, Style::new().reversed());
            }
            self.hit(place, Target::Action(Action::Tab(tab.number())));
            x = place.right();
        }
        let Some(Status { word, tone, facts }) = app.status() else {
            return;
        };
        let place = Rect { x, width: area.right().saturating_sub(x), ..area };
        let (mut row, mut used) = (Row::default().below().right(&word, tone), word.len() + 2);
        for fact in &facts {
            used += fact.width() + 2;
            if used > place.width.into() {
                break;
            }
            row = row.right(format!("  {fact}"), Tone::Plain);
        }
        self.text(place, 0, row.right(" ", Tone::Plain));
    }

    /// As many keys as fit, and always help and quit.
    pub(super) fn footer(&mut self, area: Rect) {
        let mut keys: Vec<(&str, &str, Action)> = Vec::new();
        keys.extend(self.app.is_busy().then_some(("Esc", "stop", Action::Escape)));
        for key in self
            .app
            .scopes()
            .into_iter()
            .flat_map(|scope| scope.keys())
            .filter(|key| !key.label.is_empty())
        {
            let name = key.keys.split(' ').next().unwrap_or_default();
            if self.app.applies(key.action)
                && !keys.iter().any(|&(other, _, action)| other == name || action == key.action)
            {
                keys.push((name, key.label, key.action));
            }
        }
        let width = |&(name, label, _): &(&str, &str, Action)| (name.len() + label.len() + 3) as u16;
        while keys.len() > 2 && keys.iter().map(width).sum::<u16>() > area.width {
            keys.remove(keys.len() - 3);
        }
        let mut x = area.x;
        for key in &keys {
            let place = Rect { x, width: width(key), ..area }.intersection(area);
            self.text(place, 0, Row::of(format!(" {} ", key.0), Tone::Strong).then(key.1, Tone::Dim));
            self.hit(place, Target::Action(key.2));
            x = place.right();
        }
    }

    pub(super) fn popup(&mut self, body: Rect, message: Rect, footer: Rect) {
        let Some(popup) = &self.app.shell.popup else { return };
        Clear.render(message.union(footer), self.buffer);
        let (prompt, hint) = match popup.purpose {
            Purpose::Command => (":", self.app.command_hint(popup.input.value())),
            Purpose::Search => ("/", "Up and Down choose, Enter goes there, Esc closes".into()),
            Purpose::Answer(_) => ("> ", "Enter starts the run with this value, Esc closes".into()),
            Purpose::Reading => ("", "Up and Down scroll, Esc closes".into()),
        };
        self.text(footer, 0, Row::of(format!(" {hint}"), Tone::Dim));
        if popup.purpose != Purpose::Reading {
            self.input(message, prompt, &popup.input);
        }
        if popup.purpose == Purpose::Command {
            return;
        }
        let width = body.width.min(104);
        let lines: usize = self
            .app
            .rows(popup.pane())
            .iter()
            .take(body.height.into())
            .map(|row| list::lines(&row, usize::from(width) - 2).len())
            .sum();
        let height = (lines.clamp(1, 500) as u16 + 2).min(if popup.purpose == Purpose::Search {
            body.height.min(14)
        } else {
            body.height
        });
        let area = match popup.purpose {
            Purpose::Reading => body.centered(Constraint::Length(width), Constraint::Length(height)),
            _ => Rect { y: body.bottom() - height, width, height, ..body },
        };
        // A protocol's picture would show through.
        self.drawn.picture = None;
        Clear.render(area, self.buffer);
        self.pane(area, popup.pane());
    }

    fn input(&mut self, area: Rect, prompt: &str, input: &Input) {
        let scroll = input.visual_scroll(usize::from(area.width) - prompt.len() - 2);
        self.text(
            area,
            0,
            Row::of(prompt, Tone::Accent).then(input.value().chars().skip(scroll).collect::<String>(), Tone::Plain),
        );
        self.drawn.text_cursor = Some(Position::new(
            area.x + (prompt.len() + input.visual_cursor().saturating_sub(scroll)) as u16,
            area.y,
        ));
    }
}
