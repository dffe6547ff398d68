//! The changes to a template's source that make MiniJinja read it as transformers does.

use minijinja::Error;

use super::{failure, text::ends_word};

/// The filter that a loop's items go through, since MiniJinja itself takes `none` for an empty list.
pub const LOOPED_OVER: &str = "looped_over";
/// Beside a tag's brackets, these say what becomes of the white space around it.
const SPACE_CONTROLS: [char; 2] = ['-', '+'];

/// A tag that is not closed is left for MiniJinja to refuse.
pub fn adapted(source: &str) -> Result<String, Error> {
    // Jinja turns every line end into a line feed.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let mut adapted = String::new();
    let mut rest = &*source;
    let mut is_raw = false;
    while let Some(brace) = rest.find('{') {
        adapted += &rest[..=brace];
        rest = &rest[brace + 1..];
        let end = match rest.chars().next() {
            Some('%') if is_raw => {
                is_raw = !words_of(&rest[1..]).starts_with("endraw");
                continue;
            }
            _ if is_raw => continue,
            Some('#') => rest.find("#}"),
            Some('{') => find_outermost(&rest[1..], |code| code.starts_with("}}")).map(|end| end + 1),
            Some('%') => find_outermost(rest, |code| code.starts_with("%}")),
            _ => continue,
        };
        let Some((tag, after)) = end.map(|end| rest.split_at(end)) else {
            break;
        };
        match tag.strip_prefix('%').map(words_of) {
            Some(words) => {
                is_raw = words == "raw";
                adapted += &with_known_escapes(&tag.replacen(words, &statement(words), 1))?;
            }
            None if tag.starts_with('#') => adapted += tag,
            None => adapted += &with_known_escapes(tag)?,
        }
        rest = after;
    }
    Ok(adapted + rest)
}

/// Rewrites the escapes of Python's strings that MiniJinja reads otherwise.
fn with_known_escapes(code: &str) -> Result<String, Error> {
    let mut known = String::new();
    let mut rest = code;
    while let Some((before, escape)) = rest.split_once('\\') {
        known += before;
        let mut characters = escape.chars();
        match characters.next() {
            None | Some('\n') => {}
            Some('a') => known.push('\u{7}'),
            Some('v') => known.push('\u{b}'),
            Some('/') => known += r"\\/",
            Some('N') => return Err(failure(r"we do not know the characters' names that `\N` takes")),
            Some('U') => {
                let digits = String::from_iter(characters.by_ref().take(8));
                let character = u32::from_str_radix(&digits, 16).ok().and_then(char::from_u32);
                let character = character.ok_or_else(|| failure(format!(r"`\U{digits}` is no character")))?;
                let mut units = [0; 2];
                known.extend(character.encode_utf16(&mut units).iter().map(|unit| format!(r"\u{unit:04x}")));
            }
            Some(other) => known.extend(['\\', other]),
        }
        rest = characters.as_str();
    }
    Ok(known + rest)
}

fn words_of(tag: &str) -> &str {
    tag.trim_matches(SPACE_CONTROLS).trim()
}

fn statement(words: &str) -> String {
    match words {
        // It only marks text for training, and has a scope of its own.
        "generation" => "with".into(),
        "endgeneration" => "endwith".into(),
        _ => checked_loop(words).unwrap_or_else(|| words.into()),
    }
}

/// `for a in b if c` becomes `for a in (b)|looped_over if c`.
fn checked_loop(words: &str) -> Option<String> {
    if words.split_whitespace().next()? != "for" {
        return None;
    }
    let items_at = find_word(words, &["in"])? + " in".len();
    let (head, rest) = words.split_at_checked(items_at)?;
    let (items, tail) = rest.split_at(find_word(rest, &["if", "recursive"]).unwrap_or(rest.len()));
    Some(format!("{head} ({items})|{LOOPED_OVER}{tail}"))
}

/// The place of the white space before the first of these words.
fn find_word(code: &str, words: &[&str]) -> Option<usize> {
    find_outermost(code, |code| {
        let after_space = code.strip_prefix(|character: char| character.is_ascii_whitespace());
        let word = after_space.and_then(|code| code.split(ends_word).next());
        word.is_some_and(|word| words.contains(&word))
    })
}

/// The first place outside strings and brackets at which the rest of the code is what is wanted.
fn find_outermost(code: &str, is_wanted: impl Fn(&str) -> bool) -> Option<usize> {
    let mut depth = 0_usize;
    let mut quote = None;
    let mut characters = code.char_indices();
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some(_), '\\') => _ = characters.next(),
            (Some(opening), _) if opening == character => quote = None,
            (Some(_), _) => {}
            (None, _) if depth == 0 && is_wanted(&code[at..]) => return Some(at),
            (None, '\'' | '"') => quote = Some(character),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            (None, _) => {}
        }
    }
    None
}
