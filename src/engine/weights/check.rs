//! Reading every tensor of a weight file, or of all its shards or splits.

use rayon::prelude::*;

use super::{Digests, Values, digests::Hasher, rules::WEIGHTS_NONFINITE};
use crate::{
    engine::context::{Cancelled, Progress},
    finding::{Checks, Finding, Verdict},
    format::weights::{Entry, Place, WeightFile, WeightSet},
    tensor::{Codec, Stats, Tally, counted, value_count},
};

#[derive(Clone, Copy)]
pub struct Measured {
    pub digests: Option<Digests>,
    pub stats: Stats,
}

pub struct WeightCheck {
    /// By tensor; `None` for one that was not read.
    pub measured: Vec<Option<Measured>>,
    /// Those about values. The set has those about its headers.
    pub findings: Vec<Finding>,
    pub checks: Checks,
}

impl WeightCheck {
    pub fn summary(&self) -> String {
        format!("{} of {}", self.measured.iter().flatten().count(), counted(self.measured.len(), "tensor"))
    }
}

pub fn check_weights(set: &WeightSet, with_digests: bool, progress: &Progress) -> Result<WeightCheck, Cancelled> {
    let mut measured = Vec::new();
    for file in &set.files {
        measured.extend(measure_file(file, with_digests, progress)?);
    }
    let mut findings = Vec::new();
    let mut checks = Checks::default();
    for (tensor, measured) in measured.iter().enumerate() {
        let verdict = match measured {
            Some(Measured { stats, .. }) if stats.nonfinite() > 0 => {
                findings.extend(nonfinite_finding(set, tensor, stats));
                Verdict::Failed
            }
            Some(_) => Verdict::Passed,
            None => Verdict::Unchecked(set.why_unreadable(tensor).unwrap_or("it overlaps other tensors".into())),
        };
        checks.add(&set.entry(tensor).name, verdict);
    }
    for name in &set.unread {
        checks.add(
            name,
            Verdict::Unchecked("it is no part of this checkpoint; check it by its own name".into()),
        );
    }
    checks.failed += set.findings().iter().filter(|finding| finding.is_error()).count();
    Ok(WeightCheck { measured, findings, checks })
}

/// `None` if the tensor cannot be decoded.
pub fn measure_entry(
    file: &WeightFile,
    entry: &Entry,
    with_digests: bool,
    progress: &Progress,
) -> Result<Option<Measured>, Cancelled> {
    let Some((values, codec)) = Values::of_entry(file, entry).zip(entry.codec) else {
        return Ok(None);
    };
    let mut hasher = with_digests.then(|| Hasher::new(&values, codec, &entry.shape));
    let mut tally = Tally::default();
    values.scan(progress, |range, chunk| {
        match values.wide(range.clone()) {
            Some(wide) => wide.for_each_f64(|value| tally.add(value)),
            None => chunk.iter().for_each(|&value| tally.add(value.into())),
        }
        if let Some(hasher) = &mut hasher {
            hasher.update(range, chunk);
        }
    })?;
    Ok(Some(Measured {
        digests: hasher.map(Hasher::finish),
        stats: tally.stats(),
    }))
}

fn measure_file(
    file: &WeightFile,
    with_digests: bool,
    progress: &Progress,
) -> Result<Vec<Option<Measured>>, Cancelled> {
    let entries = affordable_entries(file);
    progress.expect(entries.iter().flatten().filter_map(|entry| value_count(&entry.shape)).sum());
    entries
        .par_iter()
        .with_max_len(1)
        .map(|entry| entry.map_or(Ok(None), |entry| measure_entry(file, entry, with_digests, progress)))
        .collect()
}

/// By tensor. Overlaps could make a small file claim any amount of work, so at most twice its bytes are read.
fn affordable_entries(file: &WeightFile) -> Vec<Option<&Entry>> {
    let mut allowance = 2 * file.file.len() as u64;
    let afford = |entry| {
        file.codec_of(entry)?;
        allowance = allowance.checked_sub(entry.byte_len)?;
        Some(entry)
    };
    file.tensors.iter().map(afford).collect()
}

fn nonfinite_finding(set: &WeightSet, tensor: usize, stats: &Stats) -> Option<Finding> {
    let file = set.file_of(tensor);
    let entry = set.entry(tensor);
    let Place { row, column, offset, .. } = file.place(entry, stats.first_nonfinite?);
    let counts = stats.nonfinite_text()?;
    let what = match entry.codec? {
        Codec::Dense(_) => format!("has non-finite values, {counts}; the first"),
        Codec::Blocks(_) => format!("has non-finite block scales, which give {counts}; the first block"),
    };
    let name = &entry.name;
    let message =
        format!("the tensor `{name:.300}` {what} is in row {row}, column {column}, at byte {offset} of the file");
    Some(set.within(file, Finding::error(&WEIGHTS_NONFINITE, message).about(name)))
}
