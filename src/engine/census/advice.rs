//! What further pins would gain, found by taking the census again with them.

use std::fmt;

use super::{Census, Depth, Pins, Status, pins::FreeDim};

/// Each costs a census, so only the first are tried one by one.
const MAX_TRIED: usize = 8;
const MAX_TRIED_FOR_A_RUN: usize = 32;
/// In turn, until one fits the model. A leading axis is most likely a batch, and is tried at 1 first.
const TRIAL_SIZES: [usize; 7] = [1, 64, 8, 4, 3, 2, 1];

const SIZES_ABOVE_ONE: [usize; 6] = [4, 8, 64, 3, 2, 1];

#[derive(Clone, Copy, PartialEq)]
pub enum Sizing {
    Usual,
    /// For a leading axis that is no batch, such as that of a table.
    AboveOne,
}

pub struct Advice {
    /// Each free dimension with the size at which it was tried.
    pub symbols: Vec<(String, usize)>,
    pub gain: usize,
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sizes: Vec<_> = self.symbols.iter().take(MAX_TRIED).map(|(_, size)| size.to_string()).collect();
        let names = crate::finding::listed(self.symbols.iter().map(|(name, _)| name));
        write!(
            f,
            "pin {names} and {} more fold{} (tried at {})",
            self.gain,
            if self.gain == 1 { "s" } else { "" },
            sizes.join(", ")
        )
    }
}

fn trial_sizes(free: &FreeDim) -> &'static [usize] {
    &TRIAL_SIZES[usize::from(free.axis != Some(0))..]
}

impl Census {
    /// `None` if a node that could run before no longer can.
    fn with_symbols(&self, symbols: &[(String, usize)]) -> Option<Self> {
        let mut pins = self.pins.clone();
        pins.symbols.extend(symbols.iter().cloned());
        Self::take(self.graph.clone(), pins, self.budget)
            .ok()
            .filter(|trial| trial.faulty().count() <= self.faulty().count())
    }

    /// Each free dimension at a size that suits the model, and the folded count with only that one pinned.
    fn trials(&self) -> Vec<((String, usize), Option<usize>)> {
        let trial = |(at, free): (usize, &FreeDim)| {
            let sizes = trial_sizes(free);
            let tried = sizes.iter().filter(|_| at < MAX_TRIED).find_map(|&size| {
                Some((
                    size,
                    Some(
                        self.with_symbols(&[(free.name.clone(), size)])?
                            .count(Status::Folded, Depth::Main),
                    ),
                ))
            });
            let (size, folded) = tried.unwrap_or((sizes[0], None));
            ((free.name.clone(), size), folded)
        };
        self.free
            .list
            .iter()
            .filter(|free| free.axis.is_some())
            .enumerate()
            .map(trial)
            .collect()
    }

    /// The pins, with every free dimension fixed too, at sizes that suit the model and each other.
    pub fn pins_for_a_run(&self, sizing: Sizing) -> Pins {
        let mut symbols: Vec<(String, usize)> = Vec::new();
        for (at, free) in self.free.list.iter().filter(|free| free.axis.is_some()).enumerate() {
            let sizes = if sizing == Sizing::Usual {
                trial_sizes(free)
            } else {
                &SIZES_ABOVE_ONE
            };
            let fits = |&&size: &&usize| {
                let tried = [&symbols[..], &[(free.name.clone(), size)]].concat();
                self.with_symbols(&tried).is_some()
            };
            let size = sizes
                .iter()
                .filter(|_| at < MAX_TRIED_FOR_A_RUN)
                .find(fits)
                .unwrap_or(&sizes[0]);
            symbols.push((free.name.clone(), *size));
        }
        let mut pins = self.pins.clone();
        pins.symbols.extend(symbols);
        pins
    }

    /// The largest gain first.
    pub fn advice(&self) -> Vec<Advice> {
        if self.count(Status::Symbolic, Depth::Main) == 0 {
            return Vec::new();
        }
        let (trials, folded) = (self.trials(), self.count(Status::Folded, Depth::Main));
        let advice = |symbols, count: Option<usize>| Advice {
            symbols,
            gain: count.unwrap_or(0).saturating_sub(folded),
        };
        let mut list: Vec<_> = trials
            .iter()
            .map(|(symbol, count)| advice(vec![symbol.clone()], *count))
            .collect();
        if trials.len() > 1 {
            let all: Vec<_> = trials.into_iter().map(|(symbol, _)| symbol).collect();
            let together =
                advice(all.clone(), self.with_symbols(&all).map(|trial| trial.count(Status::Folded, Depth::Main)));
            list.extend(list.iter().all(|single| single.gain < together.gain).then_some(together));
        }
        list.retain(|advice| advice.gain > 0);
        list.sort_by_key(|advice| std::cmp::Reverse(advice.gain));
        list
    }
}
