//! Names as a tree, folded at their separators: `model.layers.*`.

use std::{cmp::Ordering, ops::Range};

use super::{Row, Tone};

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
    /// `None` for a leaf.
    is_open: Option<bool>,
}

/// Layer 10 comes after layer 9.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    let shared = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    let digits = |text: &str| {
        text.as_bytes()[shared..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count()
    };
    let is_number = (digits(a) > 0 && digits(b) > 0) || a.as_bytes()[..shared].last().is_some_and(u8::is_ascii_digit);
    if is_number {
        digits(a).cmp(&digits(b))
    } else {
        Ordering::Equal
    }
    .then_with(|| a.as_bytes()[shared..].cmp(&b.as_bytes()[shared..]))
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

    /// `None` toggles. Folding what is not open goes to its folder. Gives the row to select.
    fn fold(&mut self, row: usize, fold: Option<bool>) -> usize;
}

impl<Item> Default for Tree<Item> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            visible: Vec::new(),
            items: Vec::new(),
        }
    }
}

impl<Item: Copy + PartialEq> Tree<Item> {
    /// Keeps the order of the names, so only neighbours share a folder.
    pub fn new(names: &[(&str, Item)], separator: char) -> Self {
        let mut tree = Self {
            items: names.iter().map(|&(_, item)| item).collect(),
            ..Self::default()
        };
        tree.grow(names, separator, 0..names.len(), 0, None);
        for depth in 0..MAX_DEPTH {
            // The first level opens unless it is large, or a graph with one scope would show one row.
            let most = if depth == 1 && tree.entries.iter().filter(|entry| entry.depth == 0).count() <= FEW_ROOTS {
                4 * OPENING_ROWS
            } else {
                OPENING_ROWS
            };
            if depth > 0 && tree.entries.iter().filter(|entry| entry.depth <= depth).count() > most {
                break;
            }
            tree.entries
                .iter_mut()
                .filter(|entry| entry.depth < depth && !entry.label.starts_with('('))
                .for_each(|entry| entry.is_open = entry.is_open.map(|_| true));
        }
        tree.refresh();
        tree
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
            let name = names[start].0;
            let folder = name[shared..]
                .find(separator)
                .filter(|_| depth < MAX_DEPTH)
                .map(|at| &name[..=shared + at]);
            let members = &names[start
                ..start
                    + folder.map_or(1, |folder| {
                        names[start..range.end]
                            .iter()
                            .take_while(|(other, _)| other.starts_with(folder))
                            .count()
                    })];
            let (items, index) = (start..start + members.len(), self.entries.len());
            let common = members
                .iter()
                .map(|(other, _)| other.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count())
                .min()
                .unwrap_or(0);
            let prefix = name[..name.floor_char_boundary(common)]
                .rfind(separator)
                .filter(|_| members.len() > 1)
                .map(|at| at + 1);
            let label =
                prefix.map_or_else(|| name[shared..].to_owned(), |prefix| format!("{}*", &name[shared..prefix]));
            self.entries.push(Entry {
                label,
                depth,
                parent,
                items: items.clone(),
                end: 0,
                is_open: prefix.map(|_| false),
            });
            prefix
                .into_iter()
                .for_each(|prefix| self.grow(names, separator, items.clone(), prefix, Some(index)));
            (self.entries[index].end, start) = (self.entries.len(), items.end);
        }
    }

    fn refresh(&mut self) {
        let after = |&index: &usize| {
            Some(if self.entries[index].is_open == Some(true) {
                index + 1
            } else {
                self.entries[index].end
            })
        };
        let within = |index: &usize| *index < self.entries.len();
        self.visible = std::iter::successors(Some(0).filter(within), |index| after(index).filter(within)).collect();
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
        self.entry(row)
            .filter(|entry| entry.is_open.is_none())
            .map(|entry| self.items[entry.items.start])
    }

    /// The mark, the indent and the label; a folder also has its count.
    pub fn row(&self, row: usize, (mark, tone): (char, Tone)) -> Row {
        let Some(entry) = self.entry(row) else {
            return Row::blank();
        };
        let arrow = entry.is_open.map_or(' ', |is_open| if is_open { '▾' } else { '▸' });
        let row = Row::of(mark, tone)
            .then(format!("{}{arrow} ", " ".repeat(entry.depth)), Tone::Dim)
            .name(&entry.label, Tone::Plain);
        if entry.is_open.is_some() {
            row.then(format!(" ({})", entry.items.len()), Tone::Dim)
        } else {
            row
        }
    }

    /// Unfolds what hides the item, and gives its row.
    pub fn reveal(&mut self, item: Item) -> Option<usize> {
        let leaf = self
            .entries
            .iter()
            .position(|entry| entry.is_open.is_none() && self.items[entry.items.start] == item)?;
        let mut above = self.entries[leaf].parent;
        while let Some(folder) = above {
            (self.entries[folder].is_open, above) = (Some(true), self.entries[folder].parent);
        }
        self.refresh();
        self.visible.binary_search(&leaf).ok()
    }
}

impl<Item: Copy + PartialEq> Foldable for Tree<Item> {
    fn is_leaf(&self, row: usize) -> bool {
        self.leaf(row).is_some()
    }

    fn fold(&mut self, row: usize, fold: Option<bool>) -> usize {
        let Some(&index) = self.visible.get(row) else {
            return row;
        };
        let Entry { is_open, parent, .. } = self.entries[index];
        if fold == Some(true) && is_open != Some(true) {
            return parent
                .and_then(|parent| self.visible.binary_search(&parent).ok())
                .unwrap_or(row);
        }
        self.entries[index].is_open = is_open.map(|is_open| !fold.unwrap_or(is_open));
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
