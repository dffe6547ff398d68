//! The past of one fork: the moments after its invocations, thinned to fit a budget, and a digest of each invocation.

use std::{collections::BTreeMap, sync::Arc};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Moment, Provenance, Timing};
use crate::{engine::run::Invocation, tensor::Tensor};

/// What a tensor, an invocation and a moment each take beside the elements, allocator included. Measured, and rounded up.
const TENSOR_BYTES: usize = 400;
const MOMENT_BYTES: usize = 1536;
/// Digests may take this much whatever the budget, and else a quarter of it.
const LEAST_DIGEST_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub struct History {
    /// By the number of invocations done, each with the bytes that it holds and the one before it does not.
    /// The first and the last are always kept.
    moments: BTreeMap<usize, (Moment, usize)>,
    bytes: usize,
    /// Of each invocation's outputs. A fast hash, since SHA-256 would slow every step.
    digests: Vec<u64>,
}

fn tensors(moment: &Moment) -> impl Iterator<Item = &Tensor> {
    let of_invocations = moment
        .latest
        .iter()
        .flatten()
        .flat_map(|done| done.inputs.iter().chain(&done.outputs));
    moment.run.values().iter().flatten().chain(of_invocations)
}

fn added_bytes(moment: &Moment, before: Option<&Moment>) -> usize {
    let values = moment.run.values();
    let is_new = |done: &&Arc<Invocation>| before.is_none_or(|before| done.index >= before.run.invocations);
    let invocations = moment.latest.iter().flatten().filter(is_new);
    let of_invocations = invocations.clone().flat_map(|done| done.inputs.iter().chain(&done.outputs));
    let mut counted: Vec<_> = before.into_iter().flat_map(tensors).map(Tensor::address).collect();
    counted.sort_unstable();
    let mut new: Vec<_> = values
        .iter()
        .flatten()
        .chain(of_invocations)
        .filter(|tensor| counted.binary_search(&tensor.address()).is_err())
        .collect();
    new.sort_unstable_by_key(|tensor| tensor.address());
    new.dedup_by_key(|tensor| tensor.address());
    let lists = size_of_val(values) + moment.timings.len() * (size_of::<Timing>() + size_of::<usize>());
    MOMENT_BYTES
        + lists
        + TENSOR_BYTES * (invocations.count() + new.len())
        + new.iter().map(|tensor| tensor.own_byte_len()).sum::<usize>()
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

    pub fn after(&self, invocations: usize) -> Option<&Moment> {
        Some(&self.moments.get(&invocations)?.0)
    }

    pub fn at_or_before(&self, invocations: usize) -> Option<&Moment> {
        self.moments.range(..=invocations).next_back().map(|(_, (moment, _))| moment)
    }

    /// What a fork from this moment shares with it.
    pub fn up_to(&self, invocations: usize) -> Self {
        let mut past = Self {
            digests: self.digests[..invocations.min(self.digests.len())].to_vec(),
            ..Self::default()
        };
        self.moments
            .range(..=invocations)
            .for_each(|(_, (moment, _))| past.insert(moment.clone()));
        past
    }

    /// Takes the moment after an invocation. One that was recomputed is compared with its digest, and marked.
    pub fn record(&mut self, now: &mut Moment, budget: usize) {
        let Some(done) = &now.last else { return };
        let mut digest = 0;
        for tensor in &done.outputs {
            tensor
                .newest()
                .hash_contents(&mut |bytes| digest = xxh3_64_with_seed(bytes, digest));
        }
        let has_room = size_of_val(&self.digests[..]) < LEAST_DIGEST_BYTES.max(budget / 4);
        match (self.digests.get(done.index), now.provenance) {
            (Some(&first), Provenance::Original | Provenance::Unchecked) if first != digest => {
                now.provenance = Provenance::Differs(done.index)
            }
            (None, Provenance::Original) if done.index < self.extent() => now.provenance = Provenance::Unchecked,
            (None, _) if done.index == self.digests.len() && has_room => self.digests.push(digest),
            _ => {}
        }
        if now.provenance == Provenance::Original || done.index >= self.extent() {
            self.insert(now.clone());
            self.fit(budget, now.run.invocations);
        }
    }

    pub fn insert(&mut self, moment: Moment) {
        let bytes = added_bytes(
            &moment,
            moment
                .run
                .invocations
                .checked_sub(1)
                .and_then(|before| self.at_or_before(before)),
        );
        self.bytes += bytes;
        self.bytes -= self
            .moments
            .insert(moment.run.invocations, (moment, bytes))
            .map_or(0, |(_, replaced)| replaced);
    }

    /// Thins the moments so that the gaps grow with the distance from the present, and a step back stays cheap.
    pub fn fit(&mut self, budget: usize, present: usize) {
        let room = budget.saturating_sub(size_of_val(&self.digests[..]));
        if self.bytes <= room {
            return;
        }
        let (last, mut density) = (self.extent(), self.moments.len());
        // Down to three quarters, so that the next thinning is a while away.
        while self.bytes > room / 4 * 3 && density > 0 {
            density = density * 2 / 3;
            let gap = |at: usize| {
                at.abs_diff(present)
                    .checked_div(density)
                    .map_or(usize::MAX, usize::next_power_of_two)
            };
            self.bytes = 0;
            let kept = std::mem::take(&mut self.moments)
                .into_iter()
                .filter(|&(at, _)| at == last || at.is_multiple_of(gap(at)));
            kept.for_each(|(_, (moment, _))| self.insert(moment));
        }
    }
}
