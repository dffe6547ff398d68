//! Source texts, and turning byte offsets into lines and columns.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;

use super::{Origin, Span};

/// Lines and columns are counted ahead at this interval, so a lookup is quick even in one huge line.
const CHECKPOINT_BYTES: usize = 1024;
/// An excerpt shows at most this much of a line on either side of the fault's start.
const EXCERPT_BYTES: usize = 160;

pub struct Source {
    /// The path as the user would type it.
    pub name: String,
    pub bytes: Bytes,
    /// The line and column at each multiple of `CHECKPOINT_BYTES`.
    checkpoints: OnceLock<Vec<(usize, usize)>>,
}

#[derive(Clone)]
pub struct Place {
    pub source: Arc<Source>,
    pub span: Span,
}

/// The lines about a place, ready to show.
pub struct Excerpt {
    pub first_line: usize,
    pub text: String,
    /// The marked bytes of `text`, all on one line.
    pub mark: Span,
    /// Whether the line was too long to show whole, so that columns in `text` are not those of the file.
    pub cut: bool,
}

impl Source {
    pub fn new(name: impl Into<String>, bytes: impl Into<Bytes>) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            bytes: bytes.into(),
            checkpoints: OnceLock::new(),
        })
    }

    pub fn place(self: &Arc<Self>, span: Span) -> Place {
        let end = span.end.min(self.bytes.len());
        Place {
            source: self.clone(),
            span: span.start.min(end)..end,
        }
    }

    pub fn origin(self: &Arc<Self>, path: impl Into<String>, span: Span) -> Origin {
        Origin { path: path.into(), place: Some(self.place(span)) }
    }
}

fn advance((line, column): (usize, usize), bytes: &[u8]) -> (usize, usize) {
    let characters = |bytes: &[u8]| bytes.iter().filter(|&&byte| !is_continuation(byte)).count();
    match bytes.iter().filter(|&&byte| byte == b'\n').count() {
        0 => (line, column + characters(bytes)),
        breaks => (
            line + breaks,
            1 + characters(bytes.rsplit(|&byte| byte == b'\n').next().unwrap_or_default()),
        ),
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

impl Place {
    /// Both count from 1, the column in characters.
    pub fn line_column(&self) -> (usize, usize) {
        let bytes = &self.source.bytes;
        let checkpoints = self.source.checkpoints.get_or_init(|| {
            let mut reached = vec![(1, 1)];
            for (index, chunk) in bytes.chunks(CHECKPOINT_BYTES).enumerate() {
                reached.push(advance(reached[index], chunk));
            }
            reached
        });
        let index = self.span.start / CHECKPOINT_BYTES;
        advance(checkpoints[index], &bytes[index * CHECKPOINT_BYTES..self.span.start])
    }

    /// The line of the place, with up to `context` lines on either side.
    pub fn excerpt(&self, context: usize) -> Excerpt {
        let bytes = &self.source.bytes[..];
        let at = self.span.start;
        let newline = |&byte: &u8| byte == b'\n';
        let line_start = |end: usize| {
            let from = end.saturating_sub(EXCERPT_BYTES);
            bytes[from..end]
                .iter()
                .rposition(newline)
                .map(|index| from + index + 1)
                .or((from == 0).then_some(0))
        };
        let line_end = |start: usize| {
            let to = bytes.len().min(start + EXCERPT_BYTES);
            bytes[start..to]
                .iter()
                .position(newline)
                .map(|index| start + index)
                .or((to == bytes.len()).then_some(to))
        };
        let whole_start = line_start(at);
        let whole_end = line_end(at);
        let mut start = whole_start.unwrap_or_else(|| at - EXCERPT_BYTES / 4);
        let mut end = whole_end.unwrap_or(at + EXCERPT_BYTES / 2);
        let mark_end = self.span.end.min(end);
        let mut first_line = self.line_column().0;
        for _ in 0..context {
            if let Some(earlier) = whole_start.and(start.checked_sub(1)).and_then(line_start) {
                start = earlier;
                first_line -= 1;
            }
            if whole_end.is_some() && end + 1 < bytes.len() {
                end = line_end(end + 1).unwrap_or(end);
            }
        }
        let piece = |span: Span| {
            let text = String::from_utf8_lossy(&bytes[span])
                .replace(['\r', '\u{feff}'], "")
                .replace('\t', " ");
            text.split('\n').map(super::printable).collect::<Vec<_>>().join("\n")
        };
        let before = piece(start..at);
        let marked = piece(at..mark_end);
        let mark = before.len()..before.len() + marked.len();
        Excerpt {
            first_line,
            text: before + &marked + &piece(mark_end..end),
            mark,
            cut: whole_start.is_none(),
        }
    }
}

/// `file:line:column`
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (line, column) = self.line_column();
        write!(f, "{}:{line}:{column}", self.source.name)
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_count_characters_across_checkpoints() {
        let text = format!("first\r\n{}fault and more", "é".repeat(3000));
        let place = Source::new("file", text.clone()).place(text.find("fault").unwrap()..text.find(" and").unwrap());
        assert_eq!(place.line_column(), (2, 3001));
        let excerpt = place.excerpt(2);
        assert_eq!((&excerpt.text[excerpt.mark], excerpt.first_line, excerpt.cut), ("fault", 2, true));
    }

    #[test]
    fn an_excerpt_has_its_context() {
        let excerpt = Source::new("file", "a\r\nb\r\nc: \x1b\r\nd\r\ne\r\n").place(6..7).excerpt(1);
        assert_eq!((excerpt.text.as_str(), excerpt.first_line, excerpt.mark), ("b\nc: \\u{1b}\nd", 2, 2..3));
    }
}
