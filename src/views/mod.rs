//! Panes as pure functions from the app's state to a frame.

mod chrome;
mod histogram;
mod layout;
mod list;
mod pixels;
mod preview;
mod theme;
mod tokens;
mod travel;
mod viewer;

use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout, Position, Rect},
    widgets::{Block, BorderType, Widget},
};
pub use theme::{Colours, Look};

use crate::{
    app::{App, Hit, Line, Pane, Popup, Row, Tab, Target, Tone},
    tensor::Picture,
};

/// What the terminal loop needs to know of a drawing.
#[derive(Default)]
pub struct Drawn {
    pub hits: Vec<Hit>,
    /// Each list's first row, and how many rows it showed.
    pub scrolls: Vec<(Pane, usize, usize)>,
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

pub fn draw(app: &App, look: Look, buffer: &mut Buffer) -> Drawn {
    let area = buffer.area;
    let mut canvas = Canvas { buffer, app, look, drawn: Drawn::default() };
    if area.width < 24 || area.height < 8 {
        canvas.text(area, 0, Row::of("too small; q quits", Tone::Warning));
    } else {
        let message = app.shell.messages.current.as_ref().filter(|_| app.shell.popup.is_none());
        let said = message
            .map(|message| Row::prose(" ", Tone::Plain).then(format!("{:.1000}", message.text), message.level.tone()));
        let mut said = said.map_or(Vec::new(), |row| list::lines(&row, area.width.into()));
        said.truncate(3);
        let height = said.len().max(1) as u16;
        let [header, body, message, footer] =
            Layout::vertical([1, area.height - 2 - height, height, 1].map(Constraint::Length)).areas(area);
        canvas.header(header);
        let comparison = app
            .tabs
            .run
            .as_ref()
            .filter(|_| app.shell.focus.tab() == Tab::Run)
            .and_then(|run| run.comparison.as_ref());
        match (&app.shell.viewer, comparison) {
            (Some(viewer), _) => canvas.viewer(body, viewer),
            (_, Some(comparison)) => canvas.comparison(body, comparison),
            _ => canvas.tab(body),
        }
        said.iter().zip(message.rows()).for_each(|(line, row)| canvas.line(row, line));
        canvas.footer(footer);
        canvas.popup(body, message, footer);
    }
    let Canvas { buffer, drawn, .. } = canvas;
    look.lower(buffer);
    drawn
}

impl Canvas<'_> {
    fn hit(&mut self, area: Rect, target: Target) {
        self.drawn.hits.push(Hit {
            columns: area.left()..area.right(),
            lines: area.top()..area.bottom(),
            target,
        });
    }

    /// Draws a border, and gives the room inside it. Focus shows in the weight of the line, not only in its colour.
    fn frame(&mut self, area: Rect, title: &str, is_focused: bool) -> Rect {
        let (kind, tone) = if is_focused {
            (BorderType::Thick, Tone::Accent)
        } else {
            (BorderType::Plain, Tone::Dim)
        };
        let block = Block::bordered().border_type(kind).border_style(theme::style(tone));
        let inside = block.inner(area);
        block.render(area, self.buffer);
        let line = Rect { x: inside.x, width: inside.width, ..area };
        self.text(
            line,
            0,
            Row::of(format!(" {title} "), if is_focused { Tone::Strong } else { Tone::Plain }),
        );
        inside
    }

    /// Draws a row's first line on one line of the area, if the area has it.
    fn text(&mut self, area: Rect, line: u16, row: Row) {
        if let Some(first) = row.lines.first().filter(|_| line < area.height) {
            self.line(Rect { y: area.y + line, height: 1, ..area }, first);
        }
    }

    fn line(&mut self, area: Rect, line: &Line) {
        list::draw_line(self.buffer, area, line);
    }

    fn pane(&mut self, area: Rect, pane: Pane) {
        let is_focused = pane == self.app.shell.popup.as_ref().map_or(self.app.shell.focus, Popup::pane);
        let inside = self.frame(area, &self.app.title(pane), is_focused);
        self.hit(area, Target::Pane(pane));
        if pane == Pane::Tokens {
            self.tokens(inside, is_focused)
        } else {
            self.list(inside, pane, is_focused)
        }
    }
}
