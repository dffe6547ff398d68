//! Where two runs part: a record against another, or against reference tensors.

mod gap;
mod operators;
mod references;

use std::{collections::BTreeMap, path::Path};

pub use gap::{Measure, Tolerance};
pub use operators::{OperatorGap, compare_operators};

use super::Progress;
use crate::{
    finding::{Finding, accepted, listed},
    format::{
        files::has_extension,
        record::{Entry, Record},
    },
    tensor::{Distance, counted},
};

/// One output port of one invocation.
pub struct Gap {
    /// The invocation's index. One past the last stands for the run's outputs.
    pub entry: usize,
    pub port: String,
    pub measure: Measure,
}

#[derive(Default)]
pub struct Difference {
    /// In the order of the run.
    pub gaps: Vec<Gap>,
    /// The invocation at which the two call different components, or one has ended.
    pub detour: Option<(usize, String)>,
    /// How the two were set up differently, and what could not be compared.
    pub notes: Vec<String>,
    pub findings: Vec<Finding>,
    /// The recorded outputs that had no reference, and the references that fit none.
    pub unreferenced: Vec<String>,
    pub unused: Vec<String>,
    pub other: Option<Record>,
}

impl Difference {
    /// `other` is a record, or a `.npz` or `.safetensors` file of references.
    pub fn between(record: &Record, other: &Path, tolerance: Tolerance, progress: &Progress) -> std::io::Result<Self> {
        let mut difference = Self { findings: record.findings.clone(), ..Self::default() };
        progress.expect(record.entries.len() as u64);
        let outcome = if has_extension(other, "npz") || has_extension(other, "safetensors") {
            std::fs::metadata(other)?;
            difference.against_references(record, other, tolerance, progress)
        } else {
            let other = Record::open(other)?;
            difference.findings.extend(other.findings.iter().cloned());
            let is_readable = !difference.findings.iter().any(|finding| finding.rule == "record/unreadable");
            let outcome =
                if is_readable { difference.against_record(record, &other, tolerance, progress) } else { Ok(()) };
            difference.other = Some(other);
            outcome
        };
        difference.findings.extend(outcome.err());
        let unchecked = difference.gaps.iter().filter(|gap| matches!(gap.measure, Measure::Unchecked)).count();
        let message = format!(
            "{} have other digests but no tensors, and their statistics do not settle it",
            counted(unchecked, "output")
        );
        difference.findings.extend((unchecked > 0).then(|| Finding::warning("diff/unchecked", message)));
        let parting = difference.verdict(record).map(|text| Finding::error("diff/parts", text));
        difference.findings.extend(parting);
        Ok(difference)
    }

    fn against_record(
        &mut self,
        a: &Record,
        b: &Record,
        tolerance: Tolerance,
        progress: &Progress,
    ) -> Result<(), Finding> {
        let components = |record: &Record| listed(record.header.graphs.keys());
        let starts_alike = a.entries.iter().zip(&b.entries).take(1).all(|(a, b)| is_same_call(a, b));
        if !starts_alike || !a.header.graphs.keys().eq(b.header.graphs.keys()) {
            let start = |record: &Record| {
                record.entries.first().map_or("nothing".into(), |entry| {
                    format!("`{}` making {}", entry.component, listed(entry.outputs.iter().map(|port| &port.name)))
                })
            };
            let sides = [a, b].map(|record| {
                format!("{} has the graphs {} and starts with {}", record.name, components(record), start(record))
            });
            return Err(Finding::error(
                "diff/workflows",
                format!("the records are of different workflows: {}", sides.join(", but ")),
            ));
        }
        self.note_set_up(a, b);
        for (index, (ours, theirs)) in a.entries.iter().zip(&b.entries).enumerate() {
            if !is_same_call(ours, theirs) {
                self.detour = Some((index, format!("one calls {} and the other {}", ours.title(), theirs.title())));
                return Ok(());
            }
            for port in &ours.outputs {
                let other = theirs.outputs.iter().find(|other| other.name == port.name).unwrap_or(port);
                self.gaps.push(Gap {
                    entry: index,
                    port: port.name.clone(),
                    measure: Measure::of_ports((a, port), (b, other), tolerance)?,
                });
            }
            progress.advance(1).map_err(|_| Finding::error("run/interrupted", "comparing was cancelled"))?;
        }
        let (shorter, common) = if (a.entries.len(), a.end.is_some()) <= (b.entries.len(), b.end.is_some()) {
            (a, a.entries.len())
        } else {
            (b, b.entries.len())
        };
        match (&shorter.end, a.entries.len() == b.entries.len()) {
            (Some(_), true) => {}
            (Some(end), false) if end.is_finished => {
                self.detour = Some((common, format!("{} has finished, and the other goes on", shorter.name)))
            }
            _ if self.first().is_some() => {}
            _ => {
                let message = format!(
                    "the runs agree for {}, but {} ends there, so the rest is unchecked",
                    counted(common, "invocation"),
                    shorter.name
                );
                return Err(Finding::error("diff/incomplete", message));
            }
        }
        Ok(())
    }

    fn note_set_up(&mut self, a: &Record, b: &Record) {
        let (a, b) = (&a.header, &b.header);
        self.notes.extend((a.identity != b.identity).then(|| "the metadata differs".into()));
        let graphs: Vec<_> = a
            .graphs
            .iter()
            .filter(|&(name, graph)| graph.sha256 != b.graphs[name].sha256)
            .map(|(name, _)| name)
            .collect();
        self.notes.extend((!graphs.is_empty()).then(|| format!("the graph files differ for {}", listed(graphs))));
        let settings = a
            .settings
            .iter()
            .filter_map(|(key, ours)| Some((key, ours, b.settings.get(key).filter(|&theirs| theirs != ours)?)));
        self.notes.extend(settings.map(|(key, ours, theirs)| format!("{key} was {ours} and {theirs}")));
    }

    pub fn first(&self) -> Option<&Gap> {
        self.gaps.iter().find(|gap| gap.measure.parts())
    }

    pub fn is_equal(&self) -> bool {
        accepted(&self.findings)
    }

    /// Where and how the runs first part.
    fn verdict(&self, record: &Record) -> Option<String> {
        let Some(gap) = self.first() else {
            return self.detour.as_ref().map(|(index, how)| format!("the runs part at invocation {index}: {how}"));
        };
        let Some(entry) = record.entries.get(gap.entry) else {
            return Some(format!("the output `{}` parts: {}", gap.port, gap.measure));
        };
        let theirs = self.other.iter().flat_map(|other| &other.entries[gap.entry].inputs);
        let differing: Vec<_> = theirs
            .filter(|theirs| entry.inputs.iter().any(|ours| ours.name == theirs.name && ours.sha256 != theirs.sha256))
            .collect();
        let inputs = match &self.other {
            None => String::new(),
            Some(_) if differing.is_empty() => "; its inputs were the same".into(),
            Some(_) => format!("; its inputs differed already in {}", listed(differing.iter().map(|port| &port.name))),
        };
        Some(format!(
            "the runs first part at invocation {} ({}), in the port `{}`: {}{inputs}",
            gap.entry,
            entry.title(),
            gap.port,
            gap.measure
        ))
    }

    pub fn summary(&self) -> String {
        let equal = self.gaps.iter().filter(|gap| matches!(gap.measure, Measure::Equal)).count();
        let within = self.gaps.iter().filter(|gap| gap.measure.distance().is_some() && !gap.measure.parts()).count();
        let parting = self.gaps.iter().filter(|gap| gap.measure.parts()).count();
        let unchecked = self.gaps.len() - equal - within - parting;
        format!(
            "{}: {equal} equal, {within} within the tolerance, {parting} beyond it, {unchecked} unchecked",
            counted(self.gaps.len(), "output")
        )
    }

    /// For each iteration, the port with the lowest signal to noise.
    pub fn growth<'a>(&'a self, record: &'a Record) -> Vec<(u64, &'a Gap, &'a Distance)> {
        let mut worst = BTreeMap::<u64, (&Gap, &Distance)>::new();
        for (gap, distance) in self.gaps.iter().filter_map(|gap| Some((gap, gap.measure.distance()?))) {
            if let Some(iteration) = record.entries.get(gap.entry).and_then(|entry| entry.iteration) {
                let kept = worst.entry(iteration).or_insert((gap, distance));
                *kept = if distance.relative() > kept.1.relative() { (gap, distance) } else { *kept };
            }
        }
        worst.into_iter().map(|(iteration, (gap, distance))| (iteration, gap, distance)).collect()
    }
}

fn is_same_call(a: &Entry, b: &Entry) -> bool {
    let has_ports = a.outputs.iter().all(|port| b.outputs.iter().any(|other| other.name == port.name));
    (&a.component, a.iteration) == (&b.component, b.iteration) && has_ports
}
