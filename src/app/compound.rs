//! Showing the values that are not numbers: strings, sequences, maps and absent optionals.

use super::{Link, Row, Tone};
use crate::tensor::{Tensor, coordinates, dims};

/// `--out` writes all of them.
const LISTED: usize = 10_000;

/// A row for each string or item. That of an item leads to the item.
pub fn compound_rows(name: &str, value: &Tensor) -> impl Iterator<Item = Row> {
    let strings = value.strings().iter().enumerate().map(|(index, string)| {
        let place = dims(&coordinates(index, value.shape()));
        Row::note(format!("{place} ")).then(format!("{string:?}"), Tone::Plain)
    });
    let items = value.items().iter().enumerate().map(move |(index, item)| {
        let name = format!("{name}.{index}");
        Row::named(&name, Tone::Plain)
            .right(item.to_string(), Tone::Dim)
            .to(Link::Unmeasured(name, item.clone()))
    });
    let count = value.strings().len() + value.items().len();
    let remark = match count {
        0 if value.is_absent() => Some("The optional value is absent.".to_owned()),
        0 => Some("It holds nothing.".to_owned()),
        1..=LISTED => None,
        _ => Some(format!("... and {} more", count - LISTED)),
    };
    let remark = remark.map(|remark| Row::of(remark, Tone::Dim));
    strings.chain(items).take(LISTED).chain(remark)
}
