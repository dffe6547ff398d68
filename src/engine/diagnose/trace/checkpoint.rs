//! The checkpoint that a converted model claims to come from.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{conventions::Conventions, error::TraceError, names};
use crate::{
    engine::weights::{Values, is_unscaled_float},
    format::weights::{Entry, WeightFile, WeightSet, checkpoint_folder},
    graph::id::id,
    tensor::Codec,
};

id! {
    /// A tensor's place in the checkpoint.
    pub struct SourceId;
}

pub struct Checkpoint {
    pub set: Arc<WeightSet>,
    pub folder: PathBuf,
    pub conventions: Conventions,
}

impl Checkpoint {
    pub fn open(path: &Path) -> Result<Self, TraceError> {
        let set = checked(WeightSet::checkpoint(path)?, path, Side::Checkpoint)?;
        Ok(Self {
            conventions: Conventions::of(&set),
            folder: checkpoint_folder(path),
            set: set.into(),
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = (SourceId, &Entry)> {
        (0..).map(SourceId::new).zip(self.set.entries())
    }

    pub fn entry(&self, source: SourceId) -> &Entry {
        self.set.entry(source.index())
    }

    pub fn name(&self, source: SourceId) -> &str {
        &self.entry(source).name
    }

    pub fn shape(&self, source: SourceId) -> Vec<usize> {
        self.entry(source).shape.iter().map(|&extent| extent as usize).collect()
    }

    /// A whole number of the configuration.
    pub fn count(&self, key: &str) -> Option<u64> {
        self.set.setting(key)?.as_u64()
    }

    /// Whether the tensor is part of a weight that the checkpoint holds quantised.
    pub fn is_packed(&self, source: SourceId) -> bool {
        names::is_packed(self.name(source))
    }

    /// `None` if the tensor cannot be decoded.
    pub fn values(&self, source: SourceId) -> Option<Arc<Values>> {
        Values::in_set(&self.set, source.index())
    }

    /// `None` unless the tensor is of a float type of 16 bits or more, and is all there.
    pub fn weight_values(&self, source: SourceId) -> Option<Arc<Values>> {
        match self.entry(source).codec {
            Some(Codec::Dense(dtype)) if is_unscaled_float(dtype) => self.values(source),
            _ => None,
        }
    }

    pub fn have_same_bytes(&self, first: SourceId, second: SourceId) -> bool {
        let [first, second] = [first, second].map(|source| self.set.bytes(source.index()));
        first.is_some() && first == second
    }
}

/// What an argument should be.
#[derive(PartialEq)]
pub enum Side {
    Checkpoint,
    Gguf,
}

/// The set, if it is of that side and every part is there with a header that could be read.
pub fn checked(mut set: WeightSet, path: &Path, side: Side) -> Result<WeightSet, TraceError> {
    if let Some(format) = set.format()
        && set.is_gguf() != (side == Side::Gguf)
    {
        return Err(TraceError::WrongOrder { path: path.into(), format });
    }
    if let Some(first) = set.faults.iter().position(|fault| !fault.is_tolerated()) {
        return Err(set.faults.swap_remove(first).into());
    }
    match set.files.iter().find_map(WeightFile::fatal_finding) {
        Some(refusal) => Err(TraceError::RefusedFile(refusal.clone())),
        None => Ok(set),
    }
}
