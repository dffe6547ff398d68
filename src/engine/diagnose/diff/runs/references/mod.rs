//! A record against tensors that were saved from another framework.

mod inner;
mod recorded;
mod reference;
mod watcher;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    error::Error,
    path::Path,
};

use inner::{Inner, Lookup};
use recorded::Recorded;
use reference::Reference;

use super::{Role, RunDiff, error::RunDiffError};
use crate::{
    engine::diagnose::diff::Options,
    finding::{Verdict, listed},
    format::{
        files::has_extension,
        npy,
        record::{Port, Record},
        weights::WeightFile,
    },
    tensor::{Codec, Tensor},
};

/// `None` for a tensor that is not stored as plain numbers.
type References = BTreeMap<String, Option<Tensor>>;

fn read(path: &Path) -> Result<References, Box<dyn Error>> {
    if has_extension(path, "npz") {
        let arrays = npy::read_archive(path)?.into_iter();
        return Ok(arrays.map(|(key, tensor)| (key, Some(tensor))).collect());
    }
    let weights = WeightFile::open(path)?;
    if let Some(fault) = weights.findings.iter().find(|finding| finding.is_error()) {
        return Err(fault.clone().into());
    }
    let file = bytes::Bytes::from_owner(weights.file.clone());
    let tensor = |entry| {
        let Codec::Dense(dtype) = weights.codec_of(entry)? else {
            return None;
        };
        let shape = entry.shape.iter().map(|&extent| extent as usize).collect();
        Tensor::new(dtype, shape, file.slice(entry.offset as usize..entry.end() as usize)).ok()
    };
    let entries = weights.tensors.iter();
    Ok(entries.map(|entry| (entry.name.clone(), tensor(entry))).collect())
}

impl RunDiff {
    pub(super) fn compare_references(
        &mut self,
        record: &Record,
        path: &Path,
        options: &Options,
    ) -> Result<(), RunDiffError> {
        let references = read(path).map_err(|why| RunDiffError::UnreadableReferences { path: path.into(), why })?;
        let recorded = Recorded::new(record);
        let mut inner = Inner::new(record);
        let progress = &options.context.progress;
        progress.expect(references.len() as u64);
        for (key, tensor) in &references {
            let Some(tensor) = tensor else {
                self.leave_unused(key, "its dtype is not one that we read");
                continue;
            };
            match recorded.compare(key, tensor, options.tolerance)? {
                Some(gaps) => self.gaps.extend(gaps),
                None => self.look_inside(key, tensor, &recorded, &mut inner),
            }
            progress.advance(1)?;
        }
        self.gaps.extend(inner.compare(options));
        progress.check_cancelled()?;

        let differing = self.gaps.iter().filter(|gap| gap.measure.differs());
        if options.may_rerun
            && let Some(first) = differing.map(|gap| gap.entry).min()
        {
            inner.place_outputs(first, &mut self.gaps);
        }
        self.gaps.sort_by_key(|gap| (gap.entry, gap.turn));
        self.list_unreferenced(record, &recorded);
        if !record.is_finished() {
            self.checks
                .add("the rest of the run", Verdict::Unchecked(record.outcome().into()));
        }
        if self.gaps.iter().all(|gap| gap.role == Role::Input && !gap.measure.differs()) {
            return Err(RunDiffError::NoReference { path: path.into() });
        }
        Ok(())
    }

    /// For a reference that names no recorded tensor.
    fn look_inside(&mut self, key: &str, tensor: &Tensor, recorded: &Recorded, inner: &mut Inner) {
        match inner.look_up(key, tensor) {
            Lookup::Found => {}
            _ if recorded.could_make(key) => {
                let unreached = Reference::new(key, tensor, Vec::new());
                self.gaps.extend(unreached.finish(self.record.entries.len()));
            }
            Lookup::Unchecked(why) => self.leave_unused(key, &why),
            Lookup::Unknown => self.leave_unused(key, "nothing in the run has that name"),
        }
    }

    fn leave_unused(&mut self, key: &str, why: &str) {
        self.unused.push(key.into());
        self.checks
            .add(format!("the reference `{key}`"), Verdict::Unchecked(why.into()));
    }

    /// A final output without a reference is unchecked. The values on the way to it are only listed.
    fn list_unreferenced(&mut self, record: &Record, recorded: &Recorded) {
        let outputs = self.gaps.iter().filter(|gap| gap.role == Role::Output);
        let compared: HashSet<_> = outputs.map(|gap| (gap.entry, &*gap.name)).collect();
        let is_compared = |(index, port): (usize, &Port)| {
            let has_gap = |port: &Port| compared.contains(&(index, &*port.name));
            has_gap(port) || (!port.items.is_empty() && port.items.iter().all(has_gap))
        };
        let is_compared_slot = |name: &str| recorded.place_of_slot(name).is_some_and(is_compared);
        let mut unreferenced = BTreeSet::new();
        for (index, entry) in record.entries.iter().enumerate() {
            let ports = entry.outputs.iter().filter(|port| !is_compared((index, port)));
            unreferenced.extend(ports.map(|port| &port.value).filter(|name| !is_compared_slot(name)));
        }
        let slots = record.outputs_at(record.entries.len()).iter().map(|slot| &slot.name);
        for name in slots.filter(|name| !is_compared_slot(name)) {
            let verdict = Verdict::Unchecked("it has no reference".into());
            self.checks.add(format!("the output `{name}`"), verdict);
            unreferenced.insert(name);
        }
        self.unreferenced = unreferenced.into_iter().cloned().collect();
        if !self.unreferenced.is_empty() {
            let names = listed(&self.unreferenced);
            self.notes.push(format!("no reference, in some or all iterations, for {names}"));
        }
    }
}
