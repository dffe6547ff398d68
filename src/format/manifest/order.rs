//! The order in which the canonical text lists items.

use serde::{Serialize, Serializer};

/// What a list is sorted by.
pub trait Keyed {
    fn key(&self) -> &str;
}

pub fn in_order<'a, T: Keyed>(items: impl IntoIterator<Item = &'a T>) -> Vec<&'a T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort_by_key(|item| item.key());
    items
}

pub fn sorted<T: Keyed + Serialize, S: Serializer>(items: &[T], serializer: S) -> Result<S::Ok, S::Error> {
    if items.is_sorted_by_key(Keyed::key) {
        items.serialize(serializer)
    } else {
        in_order(items).serialize(serializer)
    }
}
