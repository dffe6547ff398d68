//! Small helpers for messages.

use std::{borrow::Cow, fmt::Display};

/// Escapes control characters and those that reorder text, so that a name from a file stays text on a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let unsafe_char = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(unsafe_char) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if unsafe_char(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// In quotes and with escapes, and cut short if it is long. A precision in `{:?}` would not cut it.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 160;
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// `` `a`, `b` and 7 more ``
pub fn listed<T: Display>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 12;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(SHOWN).map(|name| format!("`{name}`")).collect();
    match names.count() {
        _ if shown.is_empty() => "none".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Suggests the candidate that `typed` is a likely typo for.
pub fn did_you_mean<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    // Bounds keep a file with thousands of faults and names quick to judge.
    let near = candidates
        .into_iter()
        .take(500)
        .filter(|name| name.len() < 100 && name.len().abs_diff(typed.len()) < 4);
    let distance = |name: &str| strsim::osa_distance(&name.to_lowercase(), &typed.to_lowercase());
    let (edits, name) = near.map(|name| (distance(name), name)).min()?;
    (edits <= typed.len().div_ceil(4).min(3) && name != typed).then(|| format!("did you mean `{name}`?"))
}

/// `unet, iteration 3`, or outside a loop the name alone.
pub fn in_iteration(name: impl Display, iteration: Option<u64>) -> String {
    iteration.map_or_else(|| name.to_string(), |iteration| format!("{name}, iteration {iteration}"))
}
