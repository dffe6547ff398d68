//! Panes as pure functions from the app's state to a frame.

mod charts;
mod chrome;
mod histogram;
mod layout;
mod list;
mod meaning;
mod pixels;
mod preview;
mod reading;
mod text;
mod theme;
mod tokens;
mod travel;
mod viewer;

use std::ops::Range;

use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout, Position, Rect},
    widgets::{Block, BorderType, Widget},
};
pub use reading::Reading;
pub use theme::{Colours, Look};

use crate::{
    app::{App, Hit, Line, Pane, Popup, Row, Tab, Target, Tone},
    tensor::Picture,
};

/// What the terminal loop needs to know of a drawing.
#[derive(Default)]
pub struct Drawn {
    pub hits: Vec<Hit>,
    /// The rows of each pane that are on screen.
    pub scrolls: Vec<(Pane, Range<usize>)>,
    pub text_cursor: Option<Position>,
    /// A picture drawn in blocks, which a graphics protocol may replace.
    pub picture: Option<(Rect, Picture)>,
}

struct Canvas<'a> {
    buffer: &'a mut Buffer,
    app: &'a App,
    look: Look,
    drawn: Drawn,
}

/// Focus shows in the weight of the line, not only in its colour.
#[derive(Clone, Copy)]
enum Border {
    Focused,
    Plain,
}

const MAX_MESSAGE_LINES: usize = 3;

pub fn draw(app: &App, look: Look, buffer: &mut Buffer) -> Drawn {
    let area = buffer.area;
    let mut canvas = Canvas { buffer, app, look, drawn: Drawn::default() };
    if area.width < 24 || area.height < 8 {
        canvas.text(area, 0, Row::of("too small; q quits", Tone::Warning));
    } else {
        canvas.screen(area);
    }
    look.lower(canvas.buffer);
    canvas.drawn
}

/// The present message, unless a pop-up has its place.
fn message_lines(app: &App, width: u16) -> Vec<Line> {
    let (Some(message), None) = (&app.shell.messages.current, &app.shell.popup) else {
        return Vec::new();
    };
    let row = Row::prose(" ", Tone::Plain).then(format!("{:.1000}", message.text), message.level.tone());
    text::wrap(&row, width).into_iter().take(MAX_MESSAGE_LINES).collect()
}

impl Canvas<'_> {
    fn screen(&mut self, area: Rect) {
        let app = self.app;
        let said = message_lines(app, area.width);
        let height = said.len().max(1) as u16;
        let [header, body, message, footer] =
            Layout::vertical([1, area.height - 2 - height, height, 1].map(Constraint::Length)).areas(area);
        self.header(header);
        match (&app.shell.viewer, app.tabs.run.as_ref().and_then(|run| run.comparison.as_ref())) {
            (Some(viewer), _) => self.viewer(body, viewer),
            (None, Some(comparison)) if app.shell.focus.tab() == Tab::Run => self.comparison(body, comparison),
            (None, _) => self.tab(body),
        }
        self.lines(message, &said);
        self.footer(footer);
        self.popup(body, message, footer);
    }

    fn hit(&mut self, area: Rect, target: Target) {
        let columns = area.left()..area.right();
        self.drawn.hits.push(Hit { columns, lines: area.top()..area.bottom(), target });
    }

    /// Draws a border, and gives the room inside it.
    fn frame(&mut self, area: Rect, title: &str, border: Border) -> Rect {
        let (kind, line_tone, title_tone) = match border {
            Border::Focused => (BorderType::Thick, Tone::Accent, Tone::Strong),
            Border::Plain => (BorderType::Plain, Tone::Dim, Tone::Plain),
        };
        let block = Block::bordered().border_type(kind).border_style(theme::style(line_tone));
        let inside = block.inner(area);
        block.render(area, self.buffer);
        let top = Rect { x: inside.x, width: inside.width, ..area };
        self.text(top, 0, Row::of(format!(" {title} "), title_tone));
        inside
    }

    /// Draws a row's first line on one line of the area, if the area has it.
    fn text(&mut self, area: Rect, line: u16, row: Row) {
        if line < area.height {
            self.lines(Rect { y: area.y + line, height: 1, ..area }, &row.lines);
        }
    }

    /// Draws the first line of as many rows as fit.
    fn texts(&mut self, area: Rect, rows: impl IntoIterator<Item = Row>) {
        for (line, row) in (0..area.height).zip(rows) {
            self.text(area, line, row);
        }
    }

    fn lines(&mut self, area: Rect, lines: &[Line]) {
        text::draw_lines(self.buffer, area, lines);
    }

    fn has_focus(&self, pane: Pane) -> bool {
        pane == self.app.shell.popup.as_ref().map_or(self.app.shell.focus, Popup::pane)
    }

    fn pane(&mut self, area: Rect, pane: Pane) {
        let border = if self.has_focus(pane) {
            Border::Focused
        } else {
            Border::Plain
        };
        let inside = self.frame(area, &self.app.title(pane), border);
        self.hit(area, Target::Pane(pane));
        match pane {
            Pane::Tokens => self.tokens(inside),
            _ => self.list(inside, pane),
        }
    }
}
