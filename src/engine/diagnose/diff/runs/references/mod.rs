//! A record against tensors that were saved from another framework.

mod inner;
mod recorded;
mod reference;
mod watcher;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::Path,
};

use inner::{Inner, Lookup};
use recorded::Recorded;
use reference::Reference;

use super::{Difference, Options, Role, cancelled};
use crate::{
    engine::diagnose::diff::rules::DIFF_REFERENCES,
    finding::{Finding, Verdict, listed},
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

#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error(transparent)]
    Archive(#[from] npy::NpyError),
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error(transparent)]
    Refused(Finding),
}

fn read(path: &Path) -> Result<References, ReadError> {
    if has_extension(path, "npz") {
        return Ok(npy::read_archive(path)?
            .into_iter()
            .map(|(key, tensor)| (key, Some(tensor)))
            .collect());
    }
    let weights = WeightFile::open(path)?;
    if let Some(fault) = weights.findings.iter().find(|finding| finding.is_error()) {
        return Err(ReadError::Refused(fault.clone()));
    }
    let file = bytes::Bytes::from_owner(weights.file.clone());
    let tensor = |entry| {
        let Codec::Dense(dtype) = weights.codec_of(entry)? else {
            return None;
        };
        let shape = entry.shape.iter().map(|&extent| extent as usize).collect();
        Tensor::new(dtype, shape, file.slice(entry.offset as usize..entry.end() as usize)).ok()
    };
    Ok(weights
        .tensors
        .iter()
        .map(|entry| (entry.name.clone(), tensor(entry)))
        .collect())
}

impl Difference {
    pub(super) fn against_references(
        &mut self,
        record: &Record,
        path: &Path,
        options: &Options,
    ) -> Result<(), Finding> {
        let unreadable = |why| Finding::error(&DIFF_REFERENCES, format!("{} cannot be read: {why}", path.display()));
        let references = read(path).map_err(unreadable)?;
        let recorded = Recorded::new(record);
        let mut inner = Inner::new(record);
        let end = record.entries.len();
        options.context.progress.expect(references.len() as u64);
        for (key, tensor) in &references {
            let Some(tensor) = tensor else {
                self.leave_unused(key, "its dtype is not one that we read");
                continue;
            };
            if let Some(gaps) = recorded.compare(key, tensor, options.tolerance)? {
                self.gaps.extend(gaps);
            } else {
                match inner.look_up(key, tensor) {
                    Lookup::Found => {}
                    _ if recorded.could_make(key) => {
                        self.gaps.extend(Reference::new(key, tensor, Vec::new()).finish(end))
                    }
                    Lookup::Unchecked(why) => self.leave_unused(key, &why),
                    Lookup::Unknown => self.leave_unused(key, "nothing in the run has that name"),
                }
            }
            options.context.progress.advance(1).map_err(|_| cancelled())?;
        }
        self.gaps.extend(inner.compare(options));
        options.context.progress.check_cancelled().map_err(|_| cancelled())?;
        let first_entry = self.gaps.iter().filter(|gap| gap.measure.differs()).map(|gap| gap.entry).min();
        if let Some(index) = first_entry.filter(|_| options.may_rerun) {
            inner.place_outputs(index, &mut self.gaps);
        }
        self.gaps.sort_by_key(|gap| (gap.entry, gap.turn));
        self.list_unreferenced(record, &recorded);
        if !record.is_finished() {
            self.checks
                .add("the rest of the run", Verdict::Unchecked(record.outcome().into()));
        }
        if self.gaps.iter().all(|gap| gap.role == Role::Input && !gap.measure.differs()) {
            let message = format!(
                "no tensor in {} is named after an output, a `component.port` or a value that the run makes",
                path.display()
            );
            return Err(Finding::error(&DIFF_REFERENCES, message));
        }
        Ok(())
    }

    fn leave_unused(&mut self, key: &str, why: &str) {
        self.unused.push(key.into());
        self.checks
            .add(format_args!("the reference `{key}`"), Verdict::Unchecked(why.into()));
    }

    /// A final output without a reference is unchecked. The values on the way to it are only listed.
    fn list_unreferenced(&mut self, record: &Record, recorded: &Recorded) {
        let outputs = self.gaps.iter().filter(|gap| gap.role == Role::Output);
        let compared: HashSet<_> = outputs.map(|gap| (gap.entry, &*gap.name)).collect();
        let is_compared = |index: usize, port: &Port| {
            let has_gap = |port: &Port| compared.contains(&(index, &*port.name));
            has_gap(port) || (!port.items.is_empty() && port.items.iter().all(has_gap))
        };
        let is_compared_slot = |name: &str| {
            recorded
                .place_of_slot(name)
                .is_some_and(|(index, port)| is_compared(index, port))
        };
        let mut unreferenced = BTreeSet::new();
        for (index, entry) in record.entries.iter().enumerate() {
            let ports = entry.outputs.iter().filter(|port| !is_compared(index, port));
            unreferenced.extend(ports.map(|port| &port.value).filter(|name| !is_compared_slot(name)));
        }
        for slot in record
            .outputs_at(record.entries.len())
            .iter()
            .filter(|slot| !is_compared_slot(&slot.name))
        {
            self.checks.add(
                format_args!("the output `{}`", slot.name),
                Verdict::Unchecked("it has no reference".into()),
            );
            unreferenced.insert(&slot.name);
        }
        self.unreferenced = unreferenced.into_iter().cloned().collect();
        if !self.unreferenced.is_empty() {
            self.notes
                .push(format!("no reference, in some or all iterations, for {}", listed(&self.unreferenced)));
        }
    }
}
