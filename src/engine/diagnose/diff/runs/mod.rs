//! Where two runs diverge: a record against another, or against reference tensors.

mod error;
mod records;
mod references;
mod relations;
mod setup;
mod side;

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
    sync::Arc,
};

use records::Records;
pub use relations::ChangedInput;

use super::{
    Options,
    operators::OperatorGap,
    rerun::Site,
    rules::{DIFF_ORDER, DIFF_PARTS, DIFF_UNCHECKED},
    survey::Survey,
};
use crate::{
    finding::{Checks, Claim, Finding, Verdict, in_iteration, listed},
    format::{
        onnx::Model,
        record::{Entry, Record},
    },
    tensor::{Distance, Tensor, compare::Measure, counted, relation::Relation},
};

pub struct RunDiff {
    /// The one that is held against the reference.
    pub record: Arc<Record>,
    /// In the order of the run.
    pub gaps: Vec<Gap>,
    pub detour: Option<Detour>,
    /// Inside the invocation of the first difference: the first operator that differs on the same inputs.
    pub culprit: Option<OperatorGap>,
    /// The operators of that invocation that add error, the worst first.
    pub ranking: Vec<OperatorGap>,
    /// How B's value is made from A's, at the first difference. `None` if it was not looked for.
    pub relation: Option<Relation>,
    pub inputs: Vec<ChangedInput>,
    pub survey: Survey,
    /// How the two were set up differently.
    pub notes: Vec<String>,
    pub findings: Vec<Finding>,
    pub checks: Checks,
    /// The recorded outputs that had no reference.
    pub unreferenced: Vec<String>,
    /// The references that fit nothing in the record.
    pub unused: Vec<String>,
    /// What is wrong, if it is not a value.
    fault: Option<Fault>,
}

#[derive(Clone, Copy)]
enum Fault {
    /// The runs agree as far as the shorter record goes.
    Incomplete,
    OrderOfOutputs,
}

/// One value that was compared, or was meant to be.
pub struct Gap {
    /// The invocation's index. One past the last stands for the end of the run.
    pub entry: usize,
    pub role: Role,
    pub name: String,
    /// The node that makes it, where that was looked up.
    pub site: Option<Site>,
    pub measure: Measure,
    /// A's and B's, for the first difference from a reference.
    sides: Option<[Tensor; 2]>,
    /// Orders the values of one invocation.
    turn: Turn,
}

/// When a value is made in its invocation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    /// The place of its node, or of the outermost node that holds it, in the graph's order.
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
    how: String,
}

/// An iteration's output with the lowest signal to noise.
pub struct Growth<'a> {
    pub iteration: u64,
    pub component: &'a str,
    pub port: &'a str,
    pub distance: &'a Distance,
}

impl RunDiff {
    fn new(record: &Arc<Record>) -> Self {
        Self {
            record: record.clone(),
            gaps: Vec::new(),
            detour: None,
            culprit: None,
            ranking: Vec::new(),
            relation: None,
            inputs: Vec::new(),
            survey: Survey::default(),
            notes: Vec::new(),
            findings: record.findings.clone(),
            checks: Checks::default(),
            unreferenced: Vec::new(),
            unused: Vec::new(),
            fault: None,
        }
    }

    /// `path` is that of a `.npz` or a `.safetensors` file.
    pub(super) fn against_references(path: &Path, record: Arc<Record>, options: &Options) -> Self {
        let mut diff = Self::new(&record);
        if !record.is_unreadable()
            && let Err(error) = diff.compare_references(&record, path, options)
        {
            diff.findings.push(error.into());
        }
        diff.relate_to_references();
        diff.conclude(None);
        diff
    }

    pub fn against_record(reference: &Record, other: Arc<Record>, options: &Options) -> Self {
        let mut diff = Self::new(&other);
        diff.findings.extend_from_slice(&reference.findings);
        if !other.is_unreadable() && !reference.is_unreadable() {
            let records = Records { reference, other: &other };
            if let Err(error) = diff.compare_records(records, options) {
                diff.findings.push(error.into());
            }
            diff.relate_records(records);
            if options.may_rerun
                && let Err(why) = diff.compare_operators(records, options)
            {
                diff.notes.push(why.note());
            }
        }
        diff.conclude(Some(reference));
        diff
    }

    /// Turns the gaps into verdicts and findings.
    fn conclude(&mut self, reference: Option<&Record>) {
        let mut of_values = Checks::default();
        for gap in &self.gaps {
            of_values.add(gap.title(&self.record), Verdict::from(&gap.measure));
        }
        if let Some(first) = of_values.unchecked.first() {
            let values = counted(of_values.unchecked.len(), "value");
            let message = format!("{values} could not be compared, such as {first}");
            self.findings.push(Finding::warning(&DIFF_UNCHECKED, message));
        }
        self.checks.merge(of_values);
        if let Some(divergence) = self.divergence(reference) {
            self.findings.push(Finding::error(&DIFF_PARTS, divergence));
        }
        self.checks.failed += self.findings.iter().filter(|finding| finding.is_error()).count();

        // Seeded values reach few rows of an embedding, and only one side of a Relu.
        let is_made_up = self.record.header.made_up || reference.is_some_and(|reference| reference.header.made_up);
        if is_made_up && self.first_entry().is_none() {
            let why = "the inputs were made up; give real ones with --input";
            self.checks.add("whether they agree in use", Verdict::Unchecked(why.into()));
        }
    }

    /// Values are compared by name, but most programs read them by place.
    pub(super) fn compare_order_of_outputs(&mut self, reference: &Model, other: &Model) {
        let of_other = shared_outputs(other, reference);
        let of_reference = shared_outputs(reference, other);
        if of_other != of_reference {
            let fault = "the outputs come in another order, so a program that reads them by place gets other values";
            let message = format!("{fault}: {} against {}", listed(of_other), listed(of_reference));
            self.findings.push(Finding::error(&DIFF_ORDER, message));
            self.checks.failed += 1;
            self.fault.get_or_insert(Fault::OrderOfOutputs);
        }
    }

    /// The first value that differs, unless the runs took different steps before it.
    pub(super) fn first(&self) -> Option<&Gap> {
        let first = self.gaps.iter().find(|gap| gap.measure.differs())?;
        let is_after_detour = self.detour.as_ref().is_some_and(|detour| first.entry >= detour.entry);
        (!is_after_detour).then_some(first)
    }

    /// The index of the invocation at which the runs diverge.
    pub fn first_entry(&self) -> Option<usize> {
        let of_detour = self.detour.as_ref().map(|detour| detour.entry);
        self.first().map(|gap| gap.entry).or(of_detour)
    }

    /// Where and how the runs first diverge.
    fn divergence(&self, reference: Option<&Record>) -> Option<String> {
        let Some(Gap { entry: index, role, name, site, measure, .. }) = self.first() else {
            let Detour { entry, how, .. } = self.detour.as_ref()?;
            return Some(format!("the runs diverge at invocation {entry}: {how}"));
        };
        let Some(entry) = self.record.entries.get(*index) else {
            return Some(format!("`{name}` differs at the end of the run: {measure}"));
        };
        let value = match (role, site) {
            (_, Some(site)) => format!("`{name}`, which {} makes", site.title),
            (Role::Input, None) => format!("the input `{name}`"),
            (Role::Inner, None) => format!("the value `{name}`"),
            (Role::Output, None) => format!("the port `{name}`"),
        };
        let mut text =
            format!("the runs first diverge at invocation {index} ({}), in {value}: {measure}", entry.title());
        let records = reference.map(|reference| Records { reference, other: &self.record });
        text.extend(records.and_then(|records| records.inputs_text(*index)));
        Some(text)
    }

    /// The verdict, and how much was looked at.
    pub fn headline(&self) -> String {
        let mut differing = self.gaps.iter().filter(|gap| gap.measure.differs());
        let is_only_rounding = self.detour.is_none() && differing.all(|gap| gap.measure.is_only_rounding());
        let failed = match (self.fault, self.first_entry()) {
            (Some(Fault::Incomplete), _) => "the runs do not end alike",
            (Some(Fault::OrderOfOutputs), None) => "the outputs agree by name, but not by place",
            (None, None) if self.survey.misnaming.is_some() => "the tensors agree, but not the answers",
            (None, None) => "the runs could not be compared",
            (_, Some(_)) if is_only_rounding => "the runs differ, but only by rounding for their dtypes",
            (_, Some(_)) => "the runs differ",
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

    pub fn growth(&self) -> Vec<Growth<'_>> {
        let mut worst = BTreeMap::<u64, Growth>::new();
        for Gap { entry, name: port, measure, .. } in &self.gaps {
            if let Some(&Entry { ref component, iteration: Some(iteration), .. }) = self.record.entries.get(*entry)
                && let Some(distance) = measure.distance()
                && worst
                    .get(&iteration)
                    .is_none_or(|kept| distance.relative() > kept.distance.relative())
            {
                worst.insert(iteration, Growth { iteration, component, port, distance });
            }
        }
        worst.into_values().collect()
    }
}

impl Gap {
    /// It has no site, and comes first in its invocation if it is an input, and else last.
    fn new(entry: usize, role: Role, name: &str, measure: Measure) -> Self {
        let turn = if role == Role::Input { Turn::FIRST } else { Turn::LAST };
        Self {
            entry,
            role,
            name: name.into(),
            site: None,
            measure,
            sides: None,
            turn,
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

/// Only the outputs that both have count, so that one which was added or removed moves none.
fn shared_outputs<'a>(model: &'a Model, counterpart: &Model) -> Vec<&'a str> {
    let mut unpaired: HashSet<_> = counterpart.graph.output.iter().map(|output| output.name()).collect();
    let names = model.graph.output.iter().map(|output| output.name());
    names.filter(|name| unpaired.remove(name)).collect()
}
