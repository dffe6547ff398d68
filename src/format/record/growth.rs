//! Tensors that extend earlier ones, such as a KV cache, of which a record holds only the new rows.

use std::{
    collections::HashMap,
    sync::{Mutex, OnceLock, PoisonError},
};

use super::{Port, Record, port::Base};
use crate::tensor::{Digest, Tensor};

#[derive(Default)]
pub struct Grown {
    /// By digest: the first port that has it, as an invocation and an index among its ports.
    bases: OnceLock<HashMap<String, (usize, usize)>>,
    /// By digest. They share their rows, so each costs little.
    built: Mutex<HashMap<String, Tensor>>,
}

/// The digest of the whole would take a pass over all of it, so it is one of the base's digest and the new rows'.
fn chained_digest(base: &str, rows: &Tensor) -> String {
    Digest::of(format!("{base}{}", rows.digest())).to_string()
}

impl Port {
    /// This port's tensor with more rows, and none of its contents.
    pub(super) fn extended(&self, rows: &Tensor, axis: usize) -> Self {
        let added = Self::describing(&self.name, &self.value, rows);
        let finite = |port: &Self| (port.shape.iter().product::<usize>() - port.nans - port.infinities) as f64;
        let total = finite(self) + finite(&added);
        // Over all finite elements, the mean of something that each part gives from its own mean and deviation.
        let pooled = |of_part: &dyn Fn(f64, f64) -> f64| {
            let weighed = |port: &Self| Some(finite(port) * of_part(port.mean?, port.deviation?));
            [self, &added].into_iter().filter_map(weighed).sum::<f64>() / total
        };
        let mean = pooled(&|own_mean, _| own_mean);
        let deviation = pooled(&|own_mean, own_deviation| own_deviation.powi(2) + (own_mean - mean).powi(2)).sqrt();
        let mut shape = self.shape.clone();
        shape[axis] += rows.shape()[axis];
        Self {
            shape,
            identity: chained_digest(&self.identity, rows),
            min: self.min.into_iter().chain(added.min).reduce(f64::min),
            max: self.max.into_iter().chain(added.max).reduce(f64::max),
            mean: mean.is_finite().then_some(mean),
            deviation: deviation.is_finite().then_some(deviation),
            nans: self.nans + added.nans,
            infinities: self.infinities + added.infinities,
            extends: Some(Base {
                sha256: self.identity.clone(),
                axis,
                rows: self.shape[axis],
            }),
            ..added
        }
    }
}

impl Record {
    fn port_with(&self, sha256: &str) -> Option<&Port> {
        let bases = self.grown.bases.get_or_init(|| {
            let mut bases = HashMap::new();
            for entry in 0..=self.entries.len() {
                for (index, port) in self.ports_at(entry).enumerate() {
                    bases.entry(port.identity.clone()).or_insert((entry, index));
                }
            }
            bases
        });
        let &(entry, index) = bases.get(sha256)?;
        self.ports_at(entry).nth(index)
    }

    /// `None` if any part of it does not have its digest.
    pub(super) fn read_grown(&self, port: &Port) -> Option<Tensor> {
        let mut built = self.grown.built.lock().unwrap_or_else(PoisonError::into_inner);
        let mut chain = Vec::new();
        let mut first = port;
        let mut tensor = loop {
            if let Some(known) = built.get(&first.identity) {
                break known.clone();
            }
            let Some(base) = &first.extends else {
                break first
                    .read(&self.bytes)
                    .filter(|tensor| tensor.digest().to_string() == first.identity)?;
            };
            // Each base is shorter, so that a damaged record cannot lead round in a circle.
            let rows = first
                .read(&self.bytes)
                .filter(|rows| !rows.is_empty() && chained_digest(&base.sha256, rows) == first.identity)?;
            chain.push((first, rows, base.axis));
            first = self
                .port_with(&base.sha256)
                .filter(|port| port.shape.get(base.axis) == Some(&base.rows))?;
        };
        for (port, rows, axis) in chain.into_iter().rev() {
            tensor = tensor.joins(&rows, axis).then(|| tensor.appended(&rows, axis))?;
            built.insert(port.identity.clone(), tensor.clone());
        }
        Some(tensor)
    }
}
