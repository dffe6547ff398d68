//! What further pins would gain, found by taking the census again with them.

use std::{cmp::Reverse, fmt};

use super::{Census, Depth, Pins, Status, pins::FreeDim};
use crate::finding::listed;

/// Each costs a census, so only the first free dimensions are tried one by one.
const MAX_TRIED: usize = 8;
const MAX_TRIED_FOR_A_RUN: usize = 32;

/// Sizes are tried in turn, until one fits the model.
const SIZES: [usize; 6] = [64, 8, 4, 3, 2, 1];
/// A leading axis is most likely a batch.
const LEADING_SIZES: [usize; 6] = [1, 64, 8, 4, 3, 2];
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
        let names = listed(self.symbols.iter().map(|(name, _)| name));
        let nodes = if self.gain == 1 { "node" } else { "nodes" };
        write!(f, "pin {names} to fold {} more {nodes} (tried at {})", self.gain, sizes.join(", "))
    }
}

impl Sizing {
    fn sizes(self, free: &FreeDim) -> [usize; 6] {
        match (self, free.axis) {
            (Self::AboveOne, _) => SIZES_ABOVE_ONE,
            (Self::Usual, Some(0)) => LEADING_SIZES,
            (Self::Usual, _) => SIZES,
        }
    }
}

impl Census {
    fn pins_with(&self, symbols: &[(String, usize)]) -> Pins {
        let mut pins = self.pins.clone();
        pins.symbols.extend(symbols.iter().cloned());
        pins
    }

    /// How many more nodes fold with these pins too. `None` if a node that could run before no longer can.
    fn gain_from(&self, symbols: &[(String, usize)]) -> Option<usize> {
        let trial = Self::take(self.graph.clone(), self.pins_with(symbols), self.budget).ok()?;
        let folded = |census: &Self| census.count(Status::Folded, Depth::Main);
        let fits = trial.faulty().count() <= self.faulty().count();
        fits.then(|| folded(&trial).saturating_sub(folded(self)))
    }

    /// The first size that suits the model, given the `others`, with the gain from it and them.
    fn first_fit(&self, others: &[(String, usize)], name: &str, sizes: &[usize]) -> Option<(usize, usize)> {
        sizes.iter().find_map(|&size| {
            let symbols = [others, &[(name.to_owned(), size)]].concat();
            Some((size, self.gain_from(&symbols)?))
        })
    }

    /// The pins, with every free dimension fixed too, at sizes that suit the model and each other.
    pub fn pins_for_a_run(&self, sizing: Sizing) -> Pins {
        let mut symbols = Vec::new();
        for free in self.free.axes() {
            let sizes = sizing.sizes(free);
            let is_tried = symbols.len() < MAX_TRIED_FOR_A_RUN;
            let tried = if is_tried { &sizes[..] } else { &[] };
            let size = self.first_fit(&symbols, &free.name, tried).map_or(sizes[0], |(size, _)| size);
            symbols.push((free.name.clone(), size));
        }
        self.pins_with(&symbols)
    }

    /// The largest gain first.
    pub fn advice(&self) -> Vec<Advice> {
        if self.count(Status::Symbolic, Depth::Main) == 0 {
            return Vec::new();
        }
        let mut list = Vec::new();
        for free in self.free.axes() {
            let sizes = Sizing::Usual.sizes(free);
            let tried = if list.len() < MAX_TRIED { &sizes[..] } else { &[] };
            let (size, gain) = self.first_fit(&[], &free.name, tried).unwrap_or((sizes[0], 0));
            list.push(Advice { symbols: vec![(free.name.clone(), size)], gain });
        }
        if list.len() > 1 {
            let symbols: Vec<_> = list.iter().flat_map(|single| single.symbols.clone()).collect();
            let gain = self.gain_from(&symbols).unwrap_or(0);
            if list.iter().all(|single| single.gain < gain) {
                list.push(Advice { symbols, gain });
            }
        }
        list.retain(|advice| advice.gain > 0);
        list.sort_by_key(|advice| Reverse(advice.gain));
        list
    }
}
