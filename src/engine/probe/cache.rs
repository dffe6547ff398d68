//! Probing one graph in call after call.

use super::{ProbeError, Prober};
use crate::finding::Unchecked;

/// Keeps a prober, and so its loaded sessions, for as long as the calls are alike. `Key` says which are.
#[derive(Default)]
pub struct ProberCache<Key>(Option<(Key, Prober)>);

impl<Key: PartialEq> ProberCache<Key> {
    pub fn get(
        &mut self,
        key: Key,
        make: impl FnOnce() -> Result<Prober, ProbeError>,
    ) -> Result<&mut Prober, ProbeError> {
        let prober = match self.0.take() {
            Some((kept_for, prober)) if kept_for == key => prober,
            _ => make()?,
        };
        Ok(&mut self.0.insert((key, prober)).1)
    }
}

impl Prober {
    /// Adds the holders that its sweeps could not look into, unless the list has them.
    pub fn note_closed(&mut self, unchecked: &mut Vec<Unchecked>) {
        for closed in self.closed.drain(..) {
            let entry = closed.unchecked(&self.graph);
            if !unchecked.contains(&entry) {
                unchecked.push(entry);
            }
        }
    }
}
