//! A few values of a tensor, and an index that finds the tensors like it without looking at every one.

use std::{
    cmp::Reverse,
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use half::bf16;

use crate::{engine::weights::Values, tensor::Distance};

/// The values at each place. A multiple of every block size.
const RUN: usize = 256;
/// In hundredths of the tensor. Uneven, so that they do not all fall on a head's first row, which no permutation moves.
const PLACES: [usize; 3] = [19, 47, 83];
/// Signs in one key. Enough to tell thousands of tensors apart, and few enough that some keys survive 2-bit noise.
const SIGNS_PER_KEY: usize = 12;
/// A key that more samples share says little about any of them.
const MAX_SHARING: usize = 64;
const CANDIDATES: usize = 8;

pub struct Sample {
    /// Of the whole tensor.
    len: usize,
    runs: [Vec<f32>; PLACES.len()],
}

impl Sample {
    pub fn of(values: &Values) -> Self {
        let runs = PLACES.map(|place| {
            let start = (values.len as u128 * place as u128 / 100) as usize / RUN * RUN;
            values.floats(start..start + RUN)
        });
        values.release();
        Self { len: values.len, runs }
    }

    /// The relative error at each place.
    pub fn errors(reference: &Self, other: &Self) -> [f64; PLACES.len()] {
        std::array::from_fn(|place| Distance::of_slices(&reference.runs[place], &other.runs[place]).relative())
    }

    /// The median of the relative errors, so that damage at one place does not count.
    pub fn error(reference: &Self, other: &Self) -> f64 {
        let mut errors = Self::errors(reference, other);
        errors.sort_by(f64::total_cmp);
        errors[errors.len() / 2]
    }

    fn key(&self, content: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.len, content).hash(&mut hasher);
        hasher.finish()
    }

    fn exact_key(&self) -> u64 {
        self.key(Vec::from_iter(self.runs.iter().flatten().map(|value| value.to_bits())))
    }

    /// Survives a change of float type, and serves tensors too short to be told apart by their signs.
    fn rounded_key(&self) -> u64 {
        self.key(Vec::from_iter(self.runs.iter().flatten().map(|&value| bf16::from_f32(value).to_bits())))
    }

    /// Locality-sensitive hashes: which values lie above the mean. Quantising keeps most, and adding one keeps all.
    fn sign_keys(&self) -> Vec<u64> {
        let mut keys = Vec::new();
        for run in &self.runs {
            let finite = run.iter().filter(|value| value.is_finite());
            let mean = finite.map(|&value| f64::from(value)).sum::<f64>() / run.len() as f64;
            for values in run.chunks(SIGNS_PER_KEY) {
                let signs = values
                    .iter()
                    .fold(0u32, |signs, &value| signs << 1 | u32::from(f64::from(value) > mean));
                keys.push(self.key((keys.len(), signs)));
            }
        }
        keys
    }
}

/// Tensors by their samples. Those with equal samples, such as untrained norms, form one group.
#[derive(Default)]
pub struct SampleIndex<Id> {
    groups: Vec<Vec<Id>>,
    group_of_sample: HashMap<u64, usize>,
    groups_with_key: HashMap<u64, Vec<usize>>,
}

impl<Id> SampleIndex<Id> {
    pub fn insert(&mut self, sample: &Sample, tensor: Id) {
        let new_group = self.groups.len();
        let group = *self.group_of_sample.entry(sample.exact_key()).or_insert(new_group);
        if group == new_group {
            self.groups.push(Vec::new());
            for key in sample.sign_keys().into_iter().chain([sample.rounded_key()]) {
                self.groups_with_key.entry(key).or_default().push(group);
            }
        }
        self.groups[group].push(tensor);
    }

    fn groups_with(&self, key: u64) -> impl Iterator<Item = usize> {
        self.groups_with_key.get(&key).into_iter().flatten().copied().take(MAX_SHARING)
    }

    /// The few groups that are most like the sample, the likeliest first. They need not be near it.
    pub fn candidates(&self, sample: &Sample) -> impl Iterator<Item = &[Id]> + use<'_, Id> {
        let sign_keys = sample.sign_keys();
        let mut votes = HashMap::<usize, usize>::new();
        for group in sign_keys.iter().flat_map(|&key| self.groups_with(key)) {
            *votes.entry(group).or_default() += 1;
        }
        // Equal values outvote any number of equal signs.
        let equal = self.group_of_sample.get(&sample.exact_key()).copied();
        for group in self.groups_with(sample.rounded_key()).chain(equal) {
            *votes.entry(group).or_default() += sign_keys.len() + 1;
        }
        let mut ranked = Vec::from_iter(votes);
        ranked.sort_by_key(|&(group, votes)| (Reverse(votes), group));
        ranked.into_iter().take(CANDIDATES).map(|(group, _)| &self.groups[group][..])
    }
}
