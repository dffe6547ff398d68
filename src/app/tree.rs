//! Names as a tree, folded at their separators: `model.layers.*`.

use std::{cmp::Ordering, ops::Range};

use super::{Action, Mark, Motion, Row, Tone};

const MAX_DEPTH: usize = 24;
/// A new tree is unfolded level by level while it has no more rows than this.
const OPENING_ROWS: usize = 40;
const FEW_ROOTS: usize = 3;

pub struct Tree<Item = usize> {
    entries: Vec<Entry>,
    /// The entries that are not inside a folded one.
    visible: Vec<usize>,
    /// In the order of the tree.
    items: Vec<Item>,
}

struct Entry {
    label: String,
    depth: usize,
    parent: Option<usize>,
    /// Its part of `items`.
    items: Range<usize>,
    /// The entry after its last descendant.
    end: usize,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Leaf,
    Closed,
    Open,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    Open,
    Close,
    Toggle,
}

impl Fold {
    /// What the action means in a tree.
    pub fn of(action: Action) -> Option<Self> {
        match action {
            Action::Move(Motion::Right) => Some(Self::Open),
            Action::Move(Motion::Left) => Some(Self::Close),
            Action::Follow => Some(Self::Toggle),
            _ => None,
        }
    }
}

fn common_length(a: &str, b: &str) -> usize {
    a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count()
}

/// Layer 10 comes after layer 9.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    let (shared, a_rest) = a.as_bytes().split_at(common_length(a, b));
    let b_rest = &b.as_bytes()[shared.len()..];
    let digits = |rest: &[u8]| rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let by_digits = digits(a_rest).cmp(&digits(b_rest));
    let differ_in_number = (digits(a_rest) > 0 && digits(b_rest) > 0) || shared.last().is_some_and(u8::is_ascii_digit);
    if differ_in_number {
        by_digits.then_with(|| a_rest.cmp(b_rest))
    } else {
        a_rest.cmp(b_rest)
    }
}

/// Sorts each run of names that start alike up to a digit, and leaves the order of the runs.
pub fn sort_numbered<'a, T>(items: &mut [T], name: impl Fn(&T) -> &'a str) {
    let stem = |item: &T| name(item).split(|c: char| c.is_ascii_digit()).next();
    for run in items.chunk_by_mut(|a, b| stem(a) == stem(b)) {
        run.sort_by(|a, b| natural_order(name(a), name(b)));
    }
}

/// What keys do to a tree, whatever its items are.
pub trait Foldable {
    fn is_leaf(&self, row: usize) -> bool;

    /// Closing what is not open goes to its folder. Gives the row to select.
    fn fold(&mut self, row: usize, fold: Fold) -> usize;
}

/// How many names share a folder with the first past their `shared` bytes, and the deepest folder that holds them all.
fn leading_folder<'a, Item>(names: &[(&'a str, Item)], shared: usize, separator: char) -> Option<(usize, &'a str)> {
    let (&(first, _), others) = names.split_first()?;
    let outermost = &first[..=shared + first[shared..].find(separator)?];
    let members = others.iter().take_while(|(name, _)| name.starts_with(outermost));
    let common = members.clone().map(|(name, _)| common_length(name, first)).min()?;
    let end = first[..first.floor_char_boundary(common)].rfind(separator)?;
    Some((1 + members.count(), &first[..=end]))
}

impl<Item: Copy + PartialEq> Tree<Item> {
    /// Keeps the order of the names, so only neighbours share a folder.
    pub fn new(names: &[(&str, Item)], separator: char) -> Self {
        let items = names.iter().map(|&(_, item)| item).collect();
        let mut tree = Self { items, entries: Vec::new(), visible: Vec::new() };
        tree.grow(names, separator, 0..names.len(), 0, None);
        let levels = tree.levels_to_open();
        for entry in &mut tree.entries {
            // A folder in brackets is one of our own, made to hide what is in it.
            if entry.kind == Kind::Closed && entry.depth < levels && !entry.label.starts_with('(') {
                entry.kind = Kind::Open;
            }
        }
        tree.refresh();
        tree
    }

    fn levels_to_open(&self) -> usize {
        let rows_with = |levels: usize| self.entries.iter().filter(|entry| entry.depth <= levels).count();
        let most_rows = |levels: usize| match levels {
            // The first level opens unless it is large, or a graph with one scope would show one row.
            1 if rows_with(0) <= FEW_ROOTS => 4 * OPENING_ROWS,
            _ => OPENING_ROWS,
        };
        (1..MAX_DEPTH)
            .take_while(|&levels| rows_with(levels) <= most_rows(levels))
            .count()
    }

    /// The names in the range share their first `shared` bytes.
    fn grow(
        &mut self,
        names: &[(&str, Item)],
        separator: char,
        range: Range<usize>,
        shared: usize,
        parent: Option<usize>,
    ) {
        let depth = parent.map_or(0, |parent| self.entries[parent].depth + 1);
        let mut start = range.start;
        while start < range.end {
            let index = self.entries.len();
            let entry = |label, items, kind| Entry { label, depth, parent, items, end: index + 1, kind };
            if depth < MAX_DEPTH
                && let Some((count, folder)) = leading_folder(&names[start..range.end], shared, separator)
            {
                self.entries
                    .push(entry(format!("{}*", &folder[shared..]), start..start + count, Kind::Closed));
                self.grow(names, separator, start..start + count, folder.len(), Some(index));
                self.entries[index].end = self.entries.len();
            } else {
                let (name, _) = names[start];
                self.entries
                    .push(entry(name[shared..].to_owned(), start..start + 1, Kind::Leaf));
            }
            start = self.entries[index].items.end;
        }
    }

    fn refresh(&mut self) {
        self.visible.clear();
        let mut index = 0;
        while let Some(entry) = self.entries.get(index) {
            self.visible.push(index);
            index = if entry.kind == Kind::Open { index + 1 } else { entry.end };
        }
    }

    pub fn len(&self) -> usize {
        self.visible.len()
    }

    fn entry(&self, row: usize) -> Option<&Entry> {
        Some(&self.entries[*self.visible.get(row).or(self.visible.last())?])
    }

    /// Every item in or under the row.
    pub fn items(&self, row: usize) -> &[Item] {
        self.entry(row).map_or(&[], |entry| &self.items[entry.items.clone()])
    }

    pub fn leaf(&self, row: usize) -> Option<Item> {
        let entry = self.entry(row)?;
        (entry.kind == Kind::Leaf).then(|| self.items[entry.items.start])
    }

    /// The mark, the indent and the label; a folder also has its count.
    pub(super) fn row(&self, row: usize, mark: Mark) -> Row {
        let Some(entry) = self.entry(row) else {
            return Row::blank();
        };
        let arrow = match entry.kind {
            Kind::Leaf => ' ',
            Kind::Closed => '▸',
            Kind::Open => '▾',
        };
        let indent = format!("{}{arrow} ", " ".repeat(entry.depth));
        let row = Row::of(mark.symbol, mark.tone).then(indent, Tone::Dim);
        match entry.kind {
            Kind::Leaf => row.name(&entry.label, Tone::Plain),
            _ => row
                .name(&entry.label, Tone::Plain)
                .then(format!(" ({})", entry.items.len()), Tone::Dim),
        }
    }

    /// Unfolds what hides the item, and gives its row.
    pub fn reveal(&mut self, item: Item) -> Option<usize> {
        let is_it = |entry: &Entry| entry.kind == Kind::Leaf && self.items[entry.items.start] == item;
        let leaf = self.entries.iter().position(is_it)?;
        let mut inner = leaf;
        while let Some(folder) = self.entries[inner].parent {
            self.entries[folder].kind = Kind::Open;
            inner = folder;
        }
        self.refresh();
        self.visible.binary_search(&leaf).ok()
    }
}

impl<Item: Copy + PartialEq> Foldable for Tree<Item> {
    fn is_leaf(&self, row: usize) -> bool {
        self.leaf(row).is_some()
    }

    fn fold(&mut self, row: usize, fold: Fold) -> usize {
        let Some(&index) = self.visible.get(row) else {
            return row;
        };
        let entry = &mut self.entries[index];
        match (entry.kind, fold) {
            (Kind::Open, Fold::Close | Fold::Toggle) => entry.kind = Kind::Closed,
            (Kind::Closed, Fold::Open | Fold::Toggle) => entry.kind = Kind::Open,
            (_, Fold::Close) => return entry.parent.and_then(|at| self.visible.binary_search(&at).ok()).unwrap_or(row),
            _ => {}
        }
        self.refresh();
        row
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_labels_above_a_leaf_spell_its_name(mut names in prop::collection::vec("[aéè019.]{0,7}", 0..60)) {
            names.sort_by(|a, b| natural_order(a, b));
            prop_assert!(names.iter().enumerate().all(|(at, a)| names[at..].iter().all(|b| natural_order(a, b).is_le())));
            let mut tree = Tree::new(&names.iter().map(|name| &**name).zip(0..).collect::<Vec<_>>(), '.');
            for (item, name) in names.iter().enumerate() {
                let row = tree.reveal(item).unwrap();
                let above: Vec<_> = std::iter::successors(Some(tree.visible[row]), |&entry| tree.entries[entry].parent).collect();
                prop_assert_eq!(&above.iter().rev().map(|&entry| tree.entries[entry].label.trim_end_matches('*')).collect::<String>(), name);
            }
        }
    }
}
