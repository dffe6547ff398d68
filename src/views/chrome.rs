//! What surrounds the panes: header, message line, footer and pop-ups.

use ratatui::{
    layout::{Constraint, Position, Rect},
    style::Style,
    widgets::{Clear, Widget},
};
use tui_input::Input;
use unicode_width::UnicodeWidthStr;

use super::{
    Canvas,
    text::{how_many_fit, without_start},
};
use crate::{
    app::{Action, App, Purpose, Row, Status, Tab, Target, Tone},
    finding::printable,
};

/// A file's extension is the first thing to go.
fn shortened(name: &str, room: usize) -> String {
    match name.rsplit_once('.') {
        Some((stem, _)) if name.width() > room => without_start(stem, room),
        _ => without_start(name, room),
    }
}

/// A key in the footer.
struct Offer {
    key: &'static str,
    label: &'static str,
    action: Action,
}

impl Offer {
    fn width(&self) -> u16 {
        (self.key.len() + self.label.len() + 3) as u16
    }
}

/// As many keys as fit, and always the last two, which are help and quit.
fn offers(app: &App, width: u16) -> Vec<Offer> {
    let stop = Offer { key: "Esc", label: "stop", action: Action::Escape };
    let mut offers = Vec::from_iter(app.can_stop().then_some(stop));
    for binding in app.scopes().into_iter().flat_map(|scope| scope.keys()) {
        let key = binding.keys.split(' ').next().unwrap_or_default();
        let is_taken = offers.iter().any(|offer| offer.key == key || offer.action == binding.action);
        if !binding.label.is_empty() && !is_taken && app.applies(binding.action) {
            offers.push(Offer { key, label: binding.label, action: binding.action });
        }
    }
    while offers.len() > 2 && offers.iter().map(Offer::width).sum::<u16>() > width {
        offers.remove(offers.len() - 3);
    }
    offers
}

/// The word, and as many facts as fit.
fn status_row(Status { word, tone, facts }: Status, width: u16) -> Row {
    let room = usize::from(width).saturating_sub(word.len() + 2);
    let count = how_many_fit(facts.iter().map(|fact| fact.width() + 2), room);
    let facts: String = facts[..count].iter().flat_map(|fact| ["  ", fact]).collect();
    Row::empty().right(word, tone).right(facts, Tone::Plain).right(" ", Tone::Plain)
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
        let rest = Rect { x, width: area.right().saturating_sub(x), ..area };
        self.texts(rest, app.status().map(|status| status_row(status, rest.width)));
    }

    pub(super) fn footer(&mut self, area: Rect) {
        let mut x = area.x;
        for offer in offers(self.app, area.width) {
            let place = Rect { x, width: offer.width(), ..area }.intersection(area);
            self.text(place, 0, Row::of(format!(" {} ", offer.key), Tone::Strong).then(offer.label, Tone::Dim));
            self.hit(place, Target::Action(offer.action));
            x = place.right();
        }
    }

    pub(super) fn popup(&mut self, body: Rect, message: Rect, footer: Rect) {
        let Some(popup) = &self.app.shell.popup else { return };
        Clear.render(message.union(footer), self.buffer);
        let (prompt, hint) = match popup.purpose {
            Purpose::Command => (Some(":"), self.app.command_hint(popup.input.value())),
            Purpose::Search => (Some("/"), "Up and Down choose, Enter goes there, Esc closes".into()),
            Purpose::Answer(_) => (Some("> "), "Enter starts the run with this value, Esc closes".into()),
            Purpose::Reading => (None, "Up and Down scroll, Esc closes".into()),
        };
        self.text(footer, 0, Row::of(format!(" {hint}"), Tone::Dim));
        if let Some(prompt) = prompt {
            self.input(message, prompt, &popup.input);
        }
        let most_lines = match popup.purpose {
            Purpose::Command => return,
            Purpose::Search => 14,
            Purpose::Answer(_) | Purpose::Reading => 502,
        };
        let width = body.width.min(104);
        let height = self.wanted_height(popup.pane(), Rect { width, ..body }).clamp(3, most_lines);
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
        let visible: String = input.value().chars().skip(scroll).collect();
        self.text(area, 0, Row::of(prompt, Tone::Accent).then(visible, Tone::Plain));
        let column = prompt.len() + input.visual_cursor().saturating_sub(scroll);
        self.drawn.text_cursor = Some(Position::new(area.x + column as u16, area.y));
    }
}
