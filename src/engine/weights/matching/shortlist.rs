//! An index that finds the tensors like a sketch without looking at every one.

use std::{
    cmp::Reverse,
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use half::bf16;

use super::Sketch;

/// Signs in one key. Enough to tell thousands of tensors apart, and few enough that some keys survive 2-bit noise.
const SIGNS_PER_KEY: usize = 12;
/// A key that more sketches share says little about any of them.
const MAX_SHARING: usize = 64;
const CANDIDATES: usize = 8;

impl Sketch {
    fn key(&self, content: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.len, content).hash(&mut hasher);
        hasher.finish()
    }

    fn exact_key(&self) -> u64 {
        self.key(Vec::from_iter(self.places.iter().flatten().map(|value| value.to_bits())))
    }

    /// Survives a change of float type, and serves tensors too short to be told apart by their signs.
    fn rounded_key(&self) -> u64 {
        self.key(Vec::from_iter(self.places.iter().flatten().map(|&value| bf16::from_f32(value).to_bits())))
    }

    /// Locality-sensitive hashes: which values lie above the mean. Quantising keeps most, and adding one keeps all.
    fn sign_keys(&self) -> Vec<u64> {
        let mut keys = Vec::new();
        for run in &self.places {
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

/// Tensors by their sketches. Those with equal sketches, such as untrained norms, form one group.
#[derive(Default)]
pub struct Shortlist<Id> {
    groups: Vec<Vec<Id>>,
    group_of_sketch: HashMap<u64, usize>,
    groups_with_key: HashMap<u64, Vec<usize>>,
}

impl<Id> Shortlist<Id> {
    pub fn insert(&mut self, sketch: &Sketch, tensor: Id) {
        let new_group = self.groups.len();
        let group = *self.group_of_sketch.entry(sketch.exact_key()).or_insert(new_group);
        if group == new_group {
            self.groups.push(Vec::new());
            for key in sketch.sign_keys().into_iter().chain([sketch.rounded_key()]) {
                self.groups_with_key.entry(key).or_default().push(group);
            }
        }
        self.groups[group].push(tensor);
    }

    fn groups_with(&self, key: u64) -> impl Iterator<Item = usize> {
        self.groups_with_key.get(&key).into_iter().flatten().copied().take(MAX_SHARING)
    }

    /// The few groups that are most like the sketch, the likeliest first. They need not be near it.
    pub fn candidates(&self, sketch: &Sketch) -> impl Iterator<Item = &[Id]> + use<'_, Id> {
        let sign_keys = sketch.sign_keys();
        let mut votes = HashMap::<usize, usize>::new();
        for group in sign_keys.iter().flat_map(|&key| self.groups_with(key)) {
            *votes.entry(group).or_default() += 1;
        }
        // Equal values outvote any number of equal signs.
        let equal = self.group_of_sketch.get(&sketch.exact_key()).copied();
        for group in self.groups_with(sketch.rounded_key()).chain(equal) {
            *votes.entry(group).or_default() += sign_keys.len() + 1;
        }
        let mut ranked = Vec::from_iter(votes);
        ranked.sort_by_key(|&(group, votes)| (Reverse(votes), group));
        ranked.into_iter().take(CANDIDATES).map(|(group, _)| &self.groups[group][..])
    }
}
