//! The past of one fork: the moments after its invocations, thinned to fit a budget, and a digest of each invocation.

use std::{collections::BTreeMap, sync::Arc};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Moment, Provenance, Timing};
use crate::{
    engine::run::{Invocation, Run},
    tensor::Tensor,
};

/// What a tensor, an invocation and a moment each take beside the elements, allocator included. Measured, and
/// rounded up.
const TENSOR_BYTES: usize = 400;
const MOMENT_BYTES: usize = 1536;
/// Digests may take this much whatever the budget, and else a quarter of it.
const LEAST_DIGEST_BYTES: usize = 64 << 10;
/// Past this much, what a run adds to its history goes to disk where it can.
const HEAVY_BYTES: usize = 32 << 20;

#[derive(Clone, Default)]
pub struct History {
    /// By the number of invocations done. The first and the last are always kept.
    moments: BTreeMap<usize, Kept>,
    bytes: usize,
    /// Of each invocation's outputs. A fast hash, since SHA-256 would slow every step.
    digests: Vec<u64>,
}

#[derive(Clone)]
struct Kept {
    moment: Moment,
    /// What it holds and the moment before it does not.
    bytes: usize,
}

/// Those that the run holds, and those at the ports of these invocations.
fn tensors<'a>(
    run: &'a Run,
    invocations: impl Iterator<Item = &'a Arc<Invocation>>,
) -> impl Iterator<Item = &'a Tensor> {
    let at_ports = invocations.flat_map(|done| done.inputs.iter().chain(&done.outputs));
    run.values().iter().flatten().chain(at_ports)
}

fn added_bytes(moment: &Moment, before: Option<&Moment>) -> usize {
    let held_before = before.map(|before| tensors(&before.run, before.latest.iter().flatten()));
    let mut counted: Vec<_> = held_before.into_iter().flatten().map(Tensor::address).collect();
    counted.sort_unstable();

    let first_new = before.map_or(0, |before| before.run.invocations);
    let new_invocations = moment.latest.iter().flatten().filter(|done| done.index >= first_new);
    let mut new_tensors: Vec<_> = tensors(&moment.run, new_invocations.clone())
        .filter(|tensor| counted.binary_search(&tensor.address()).is_err())
        .collect();
    new_tensors.sort_unstable_by_key(|tensor| tensor.address());
    new_tensors.dedup_by_key(|tensor| tensor.address());

    let lists = size_of_val(moment.run.values()) + moment.timings.len() * (size_of::<Timing>() + size_of::<usize>());
    let headers = TENSOR_BYTES * (new_invocations.count() + new_tensors.len());
    let elements: usize = new_tensors.iter().map(|tensor| tensor.own_byte_len()).sum();
    MOMENT_BYTES + lists + headers + elements
}

fn digest_of(done: &Invocation) -> u64 {
    let mut digest = 0;
    for tensor in done.outputs.iter().map(Tensor::newest) {
        tensor.hash_contents(&mut |bytes| digest = xxh3_64_with_seed(bytes, digest));
    }
    digest
}

impl History {
    pub fn starting_at(start: &Moment) -> Self {
        let mut history = Self::default();
        history.insert(start.clone());
        history
    }

    /// The most invocations that have been done.
    pub fn extent(&self) -> usize {
        self.moments.last_key_value().map_or(0, |(&invocations, _)| invocations)
    }

    pub fn is_heavy(&self) -> bool {
        self.bytes > HEAVY_BYTES
    }

    pub fn after(&self, invocations: usize) -> Option<&Moment> {
        Some(&self.moments.get(&invocations)?.moment)
    }

    pub fn at_or_before(&self, invocations: usize) -> Option<&Moment> {
        self.moments.range(..=invocations).next_back().map(|(_, kept)| &kept.moment)
    }

    /// What a fork from this moment shares with it.
    pub fn up_to(&self, invocations: usize) -> Self {
        let mut past = Self {
            digests: self.digests[..invocations.min(self.digests.len())].to_vec(),
            ..Self::default()
        };
        for (_, kept) in self.moments.range(..=invocations) {
            past.insert(kept.moment.clone());
        }
        past
    }

    /// Takes the moment after an invocation. One that was recomputed is compared with its digest, and marked.
    pub fn record(&mut self, now: &mut Moment, budget: usize) {
        let Some(done) = &now.last else { return };
        let digest = digest_of(done);
        let is_recomputed = done.index < self.extent();
        let has_room = self.digest_bytes() < LEAST_DIGEST_BYTES.max(budget / 4);
        match (self.digests.get(done.index), now.provenance) {
            (Some(&first), Provenance::Original | Provenance::Unchecked) if first != digest => {
                now.provenance = Provenance::Differs(done.index)
            }
            (None, Provenance::Original) if is_recomputed => now.provenance = Provenance::Unchecked,
            (None, _) if done.index == self.digests.len() && has_room => self.digests.push(digest),
            _ => {}
        }
        if now.provenance == Provenance::Original || !is_recomputed {
            self.insert(now.clone());
            self.fit(budget, now.run.invocations);
        }
    }

    fn digest_bytes(&self) -> usize {
        size_of_val(&self.digests[..])
    }

    fn insert(&mut self, moment: Moment) {
        let invocations = moment.run.invocations;
        let before = invocations.checked_sub(1).and_then(|before| self.at_or_before(before));
        let bytes = added_bytes(&moment, before);
        self.bytes += bytes;
        if let Some(replaced) = self.moments.insert(invocations, Kept { moment, bytes }) {
            self.bytes -= replaced.bytes;
        }
    }

    /// Thins the moments so that the gaps grow with the distance from the present, and a step back stays cheap.
    pub fn fit(&mut self, budget: usize, present: usize) {
        let room = budget.saturating_sub(self.digest_bytes());
        if self.bytes <= room {
            return;
        }
        let mut density = self.moments.len();
        // Down to three quarters, so that the next thinning is a while away.
        while self.bytes > room / 4 * 3 && density > 0 {
            density = density * 2 / 3;
            self.thin(density, present);
        }
    }

    /// Keeps about `density` moments for each doubling of the distance from the present.
    fn thin(&mut self, density: usize, present: usize) {
        let last = self.extent();
        self.bytes = 0;
        for (at, kept) in std::mem::take(&mut self.moments) {
            let distance = at.abs_diff(present);
            let gap = distance.checked_div(density).map_or(usize::MAX, usize::next_power_of_two);
            if at == last || at.is_multiple_of(gap) {
                self.insert(kept.moment);
            }
        }
    }
}
