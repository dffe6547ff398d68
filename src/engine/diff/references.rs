//! Holding a record against tensors that were saved from another framework.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use super::{Difference, Gap, Measure, Tolerance};
use crate::{
    engine::Progress,
    finding::{Finding, listed},
    format::{
        files::has_extension,
        npy,
        record::{Port, Record},
        weights::WeightFile,
    },
    tensor::{Codec, Tensor},
};

type References = BTreeMap<String, Tensor>;

fn read(path: &Path) -> Result<References, String> {
    if has_extension(path, "npz") {
        return npy::read_archive(path).map(BTreeMap::from_iter);
    }
    let weights = WeightFile::open(path).map_err(|error| error.to_string())?;
    if let Some(fault) = weights.findings.iter().find(|finding| finding.is_error()) {
        return Err(fault.message.clone());
    }
    let file = bytes::Bytes::from_owner(weights.file.clone());
    let tensors = weights.tensors.iter().filter_map(|entry| {
        let Codec::Dense(dtype) = weights.codec_of(entry)? else { return None };
        let shape = entry.shape.iter().map(|&extent| extent as usize).collect();
        Some((
            entry.name.clone(),
            Tensor::new(dtype, shape, file.slice(entry.offset as usize..entry.end() as usize)).ok()?,
        ))
    });
    Ok(tensors.collect())
}

/// In a loop, `NAME.3` is iteration 3, and so is row 3 of a `NAME` that has one more axis.
fn find(references: &References, name: &str, iteration: Option<u64>, port: &Port) -> Option<(String, Tensor)> {
    let named = |key: String| references.get(&key).cloned().map(|tensor| (key, tensor));
    let Some(iteration) = iteration.map(|iteration| iteration as usize) else { return named(name.into()) };
    named(format!("{name}.{iteration}")).or_else(|| {
        let (key, stack) = named(name.into()).filter(|(_, stack)| {
            stack.shape().split_first().is_some_and(|(&rows, rest)| iteration < rows && rest == port.shape)
        })?;
        Some((
            key,
            Tensor::new(stack.dtype(), port.shape.clone(), stack.slice(0, iteration..iteration + 1).bytes().clone())
                .ok()?,
        ))
    })
}

impl Difference {
    pub(super) fn against_references(
        &mut self,
        record: &Record,
        path: &Path,
        tolerance: Tolerance,
        progress: &Progress,
    ) -> Result<(), Finding> {
        let unreadable = |why| Finding::error("diff/references", format!("{} cannot be read: {why}", path.display()));
        let (references, mut used, mut unreferenced) =
            (read(path).map_err(unreadable)?, BTreeSet::new(), BTreeSet::new());
        let slots: Vec<_> = record.end.iter().flat_map(|end| &end.outputs).collect();
        let made = record
            .entries
            .iter()
            .enumerate()
            .flat_map(|(index, entry)| entry.outputs.iter().map(move |port| (index, Some(entry), port)));
        for (index, entry, port) in made.chain(slots.iter().map(|&port| (record.entries.len(), None, port))) {
            let iteration = entry.and_then(|entry| entry.iteration);
            // A name that an output slot has means the slot, and `component.port` the first call that makes it.
            let own =
                Some(port.value.clone()).filter(|name| entry.is_none() || slots.iter().all(|slot| slot.name != *name));
            let by_port = entry.map(|entry| format!("{}.{}", entry.component, port.name));
            let found = own.into_iter().chain(by_port).filter_map(|name| find(&references, &name, iteration, port));
            let Some((_, reference)) = found.into_iter().find(|(key, _)| used.insert((key.clone(), iteration))) else {
                unreferenced.insert(port.value.clone());
                continue;
            };
            let measure = match record.tensor(port)? {
                Some(tensor) => Measure::of(&tensor, &reference, tolerance),
                None => Measure::by_statistics(&port.stats(), reference.stats(), tolerance),
            };
            self.gaps.push(Gap { entry: index, port: port.name.clone(), measure });
            _ = progress.advance(1);
        }
        let used: BTreeSet<_> = used.into_iter().map(|(key, _)| key).collect();
        self.unused = references.into_keys().filter(|key| !used.contains(key)).collect();
        self.unreferenced = Vec::from_iter(unreferenced);
        self.notes.extend(
            (!self.unreferenced.is_empty())
                .then(|| format!("no reference, in some or all iterations, for {}", listed(&self.unreferenced))),
        );
        self.notes.extend(
            (!self.unused.is_empty()).then(|| format!("nothing in the record goes by {}", listed(&self.unused))),
        );
        match self.gaps.is_empty() {
            true => Err(Finding::error(
                "diff/references",
                format!("no tensor in {} is named after an output slot, a value or a `component.port`", path.display()),
            )),
            false => Ok(()),
        }
    }
}
