//! Where two runs diverge: a record against another, or against reference tensors.

mod operators;
mod order;
mod originals;
mod records;
mod references;
mod rerun;
mod side;

use std::{collections::BTreeMap, io, path::Path};

pub use operators::{Contender, OperatorGap, Ranking, rank};
pub use rerun::{RerunError, Site};

use super::rules::{DIFF_PARTS, DIFF_UNCHECKED};
use crate::{
    engine::task::{Context, rules::RUN_INTERRUPTED},
    finding::{Checks, Claim, Finding, Verdict, in_iteration},
    format::{
        files::has_extension,
        record::{Entry, Record},
    },
    tensor::{
        Distance,
        compare::{Measure, Tolerance},
        counted,
    },
};

/// How to compare.
pub struct Options<'a> {
    pub tolerance: Tolerance,
    /// Whether a recorded graph may be run again, to look inside it.
    pub may_rerun: bool,
    pub context: &'a Context,
}

/// One value that was compared, or was meant to be.
#[derive(Clone)]
pub struct Gap {
    /// The invocation's index. One past the last stands for the end of the run.
    pub entry: usize,
    pub role: Role,
    pub name: String,
    /// The node that makes it, where that was looked up.
    pub site: Option<Site>,
    pub measure: Measure,
    /// Orders the values of one invocation.
    turn: Turn,
}

/// When a value is made in its invocation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    /// The place of its node, or of the outermost node that holds it, in the main graph's order.
    node: usize,
    /// How many nodes had run by then, at any depth.
    step: usize,
}

impl Turn {
    const FIRST: Self = Self { node: 0, step: 0 };
    const LAST: Self = Self { node: usize::MAX, step: usize::MAX };
}

/// What a value is to its invocation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Input,
    Inner,
    Output,
}

/// The invocation at which the runs call different components, or at which only one goes on.
pub struct Detour {
    pub entry: usize,
    pub component: Option<String>,
    pub iteration: Option<u64>,
    pub how: String,
}

/// An iteration's output with the lowest signal to noise.
pub struct Growth<'a> {
    pub iteration: u64,
    pub component: &'a str,
    pub port: &'a str,
    pub distance: &'a Distance,
}

#[derive(Default)]
pub struct Difference {
    /// In the order of the run.
    pub gaps: Vec<Gap>,
    pub detour: Option<Detour>,
    /// Inside the invocation of the first difference: the first operator that differs on the same inputs.
    pub culprit: Option<OperatorGap>,
    /// The operators there that add error, the worst first.
    pub ranking: Vec<OperatorGap>,
    /// How the two were set up differently.
    pub notes: Vec<String>,
    pub findings: Vec<Finding>,
    pub checks: Checks,
    /// The recorded outputs that had no reference, and the references that fit none.
    pub unreferenced: Vec<String>,
    pub unused: Vec<String>,
}

impl Difference {
    /// `other` is a record, or a `.npz` or `.safetensors` file of references.
    pub fn between(record: &Record, other: &Path, options: &Options) -> io::Result<Self> {
        if !has_extension(other, "npz") && !has_extension(other, "safetensors") {
            return Ok(Self::between_records(record, &Record::open(other)?, options));
        }
        std::fs::metadata(other)?;
        let mut difference = Self {
            findings: record.findings.clone(),
            ..Self::default()
        };
        if difference.is_readable() {
            let compared = difference.against_references(record, other, options);
            difference.findings.extend(compared.err());
        }
        difference.conclude(record, None);
        Ok(difference)
    }

    pub fn between_records(record: &Record, other: &Record, options: &Options) -> Self {
        let mut difference = Self {
            findings: [&record.findings[..], &other.findings].concat(),
            ..Self::default()
        };
        if difference.is_readable() {
            let compared = difference.against_record(record, other, options);
            difference.findings.extend(compared.err());
            difference.compare_operators(record, other, options);
        }
        difference.conclude(record, Some(other));
        difference
    }

    fn is_readable(&self) -> bool {
        !self.findings.iter().any(|finding| finding.rule.id == "record/unreadable")
    }

    /// Turns the gaps into verdicts and findings.
    fn conclude(&mut self, record: &Record, other: Option<&Record>) {
        let mut checks = Checks::default();
        for gap in &self.gaps {
            checks.add(gap.title(record), Verdict::from(&gap.measure));
        }
        if let Some(first) = checks.unchecked.first() {
            let message =
                format!("{} could not be compared, such as {first}", counted(checks.unchecked.len(), "value"));
            self.findings.push(Finding::warning(&DIFF_UNCHECKED, message));
        }
        self.findings
            .extend(self.divergence(record, other).map(|text| Finding::error(&DIFF_PARTS, text)));
        for error in self.findings.iter().filter(|finding| finding.is_error()) {
            checks.add(error.rule.id, Verdict::Failed);
        }
        self.checks.merge(checks);
    }

    /// The first value that differs, unless the runs took different steps before it.
    pub fn first(&self) -> Option<&Gap> {
        let first = self.gaps.iter().find(|gap| gap.measure.differs())?;
        self.detour
            .as_ref()
            .is_none_or(|detour| first.entry < detour.entry)
            .then_some(first)
    }

    /// The index of the invocation at which the runs diverge.
    pub fn first_entry(&self) -> Option<usize> {
        self.first()
            .map(|gap| gap.entry)
            .or(self.detour.as_ref().map(|detour| detour.entry))
    }

    /// Where and how the runs first diverge.
    fn divergence(&self, record: &Record, other: Option<&Record>) -> Option<String> {
        let Some(gap) = self.first() else {
            let Detour { entry, how, .. } = self.detour.as_ref()?;
            return Some(format!("the runs diverge at invocation {entry}: {how}"));
        };
        let Some(entry) = record.entries.get(gap.entry) else {
            return Some(format!("`{}` differs at the end of the run: {}", gap.name, gap.measure));
        };
        let value = match (gap.role, &gap.site) {
            (_, Some(site)) => format!("`{}`, which {} makes", gap.name, site.title),
            (Role::Input, None) => format!("the input `{}`", gap.name),
            (Role::Inner, None) => format!("the value `{}`", gap.name),
            (Role::Output, None) => format!("the port `{}`", gap.name),
        };
        let theirs = other.and_then(|other| other.entries.get(gap.entry));
        let inputs = theirs.map(|theirs| records::inputs_text(entry, theirs)).unwrap_or_default();
        let (index, title) = (gap.entry, entry.title());
        Some(format!(
            "the runs first diverge at invocation {index} ({title}), in {value}: {}{inputs}",
            gap.measure
        ))
    }

    /// The verdict, and how much was looked at.
    pub fn headline(&self) -> String {
        let has_rule = |rule| self.findings.iter().any(|finding| finding.rule.id == rule);
        let mut parting = self.gaps.iter().filter(|gap| gap.measure.differs());
        let failed = if has_rule("diff/incomplete") {
            "the runs do not end alike"
        } else if self.first_entry().is_none() && has_rule("diff/order") {
            "the outputs agree by name, but not by place"
        } else if self.first_entry().is_none() {
            "the runs could not be compared"
        } else if self.detour.is_none() && parting.all(|gap| gap.measure.is_only_rounding()) {
            "the runs differ, but only by rounding for their dtypes"
        } else {
            "the runs differ"
        };
        format!("{}; {}", self.checks.headline(Claim { passed: "the runs agree", failed }), self.tally())
    }

    fn tally(&self) -> String {
        let count = |is_counted: fn(&Measure) -> bool| self.gaps.iter().filter(|gap| is_counted(&gap.measure)).count();
        format!(
            "{}: {} equal, {} within the tolerance, {} beyond it, {} unchecked",
            counted(self.gaps.len(), "value"),
            count(|measure| matches!(measure, Measure::Equal)),
            count(|measure| measure.distance().is_some() && !measure.differs()),
            count(Measure::differs),
            count(|measure| matches!(measure, Measure::Unchecked(_))),
        )
    }

    pub fn growth<'a>(&'a self, record: &'a Record) -> Vec<Growth<'a>> {
        let mut worst = BTreeMap::<u64, Growth>::new();
        for gap in &self.gaps {
            let Some(Entry { component, iteration: Some(iteration), .. }) = record.entries.get(gap.entry) else {
                continue;
            };
            let Some(distance) = gap.measure.distance() else {
                continue;
            };
            if worst
                .get(iteration)
                .is_none_or(|kept| distance.relative() > kept.distance.relative())
            {
                worst.insert(
                    *iteration,
                    Growth {
                        iteration: *iteration,
                        component,
                        port: &gap.name,
                        distance,
                    },
                );
            }
        }
        worst.into_values().collect()
    }
}

impl Gap {
    fn of_output(entry: usize, name: &str, measure: Measure) -> Self {
        Self {
            entry,
            role: Role::Output,
            name: name.into(),
            site: None,
            measure,
            turn: Turn::LAST,
        }
    }

    /// `unet.out_sample, iteration 3`, or ``the output `image` ``.
    fn title(&self, record: &Record) -> String {
        match record.entries.get(self.entry) {
            Some(entry) => in_iteration(format_args!("`{}.{}`", entry.component, self.name), entry.iteration),
            None if self.role == Role::Output => format!("the output `{}`", self.name),
            None => format!("the reference `{}`", self.name),
        }
    }
}

fn cancelled() -> Finding {
    Finding::error(&RUN_INTERRUPTED, "comparing was cancelled")
}
