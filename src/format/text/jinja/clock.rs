//! `strftime_now`, which is Python's `datetime.now().strftime` in the C locale.

use jiff::{ZonedDateTime, fmt::strtime};
use minijinja::Error;

use super::failure;

/// Between the `%` and its letter, these choose the padding and the case.
const FLAGS: [char; 4] = ['-', '_', '0', '^'];
/// The directives that mean the same to jiff as to C.
const COMMON: &str = "aAbBCdDeFgGhHIjklmMnpPRsStTuUVwWyY%";

pub fn strftime_now(format: &str) -> Result<String, Error> {
    let mut translated = String::new();
    let mut rest = format;
    while let Some((text, directive)) = rest.split_once('%') {
        translated += text;
        let after_flags = directive.trim_start_matches(FLAGS);
        let flags = &directive[..directive.len() - after_flags.len()];
        let mut letters = after_flags.chars();
        match letters.next() {
            Some(letter) if COMMON.contains(letter) => translated += &format!("%{flags}{letter}"),
            Some('c') => translated += "%a %b %e %H:%M:%S %Y",
            Some('x') => translated += "%m/%d/%y",
            Some('X') => translated += "%H:%M:%S",
            Some('r') => translated += "%I:%M:%S %p",
            Some('f') => translated += "%6f",
            // Python's time knows no zone.
            Some('z' | 'Z') => {}
            None => translated += &format!("%%{flags}"),
            Some(letter) => return Err(failure(format!("`strftime_now` has no directive `%{letter}`"))),
        }
        rest = letters.as_str();
    }
    strtime::format(translated + rest, &ZonedDateTime::now()).map_err(|error| failure(error.to_string()))
}
