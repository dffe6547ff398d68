//! The Overview pane: counts, pins, advice, causes and the table by op. Each row leads to its nodes.

use std::collections::HashMap;

use super::CensusTab;
use crate::{
    app::{Link, Mark, Piece, Row, Tone},
    engine::census::{CensusReport, Depth, Pin, Status},
    finding::Finding,
    graph::{operators::NodeId, workflow::ComponentId},
    tensor::counted,
};

/// Of causes, faults, changes and inputs, so that the sections below stay within reach.
const LISTED: usize = 24;

fn filter(words: &str) -> Link {
    Link::Command(format!("filter {words}"))
}

fn coverage_rows(report: &CensusReport) -> [Row; 3] {
    let [holding, failing, without_rule] = report.census.coverage(Depth::Any);
    let row = |label: &str, count: usize| Row::plain(label).right(count.to_string(), Tone::Plain);
    [
        row("nodes whose guard holds", holding),
        row("whose guard does not", failing),
        row("of an op with no rule", without_rule),
    ]
}

fn count(report: &CensusReport, status: Status) -> usize {
    report.by_op.iter().map(|(_, counts)| counts[status as usize]).sum()
}

pub(super) fn count_row(mark: Mark, label: &str, count: usize) -> Row {
    Row::of(format!("{} {label:<9}", mark.symbol), mark.tone).then(format!("{count:>6}"), Tone::Plain)
}

impl CensusTab {
    pub(super) fn overview_rows(&self) -> Vec<Row> {
        let Some(report) = self.report() else {
            return vec![Row::of("Counting…", Tone::Dim)];
        };
        // Inside an invocation the values matter, and what folds is a step away.
        if let Some(probe) = self.probe() {
            return self.probe_rows(probe);
        }
        let mut rows = self.count_rows(report);
        rows.extend(Row::section("Pins", self.pin_rows(report)));
        rows.extend(Row::section("Faults", self.fault_rows(report)));
        rows.extend(Row::section("Changed by the last pins", self.change_rows(report)));
        rows.extend(Row::section("Held back by", self.cause_rows(report)));
        if self.subjects.len() > 1 {
            rows.extend(Row::section("Components", (0..self.subjects.len()).map(|at| self.component_row(at))));
        }
        rows.extend(Row::section("By op", report.by_op.iter().map(|(op, counts)| op_row(op, counts))));
        rows.extend(Row::section("Our folding rules cover", coverage_rows(report)));
        rows
    }

    /// For each node that the last pins changed, its status before and after.
    fn moves(&self, report: &CensusReport) -> Vec<(Status, Status)> {
        let with_new_status = |&(node, before): &(NodeId, Status)| (before, report.census.rulings[node].status);
        self.changes[self.current].iter().map(with_new_status).collect()
    }

    fn count_rows(&self, report: &CensusReport) -> Vec<Row> {
        let moves = self.moves(report);
        let mut rows = Vec::new();
        for status in Status::ALL {
            let count = count(report, status);
            let gained = moves.iter().filter(|&&(_, after)| after == status).count();
            let lost = moves.iter().filter(|&&(before, _)| before == status).count();
            let mut row = count_row(status.into(), status.name(), count).to(filter(status.name()));
            if gained != lost {
                row = row.then(format!(" {:+}", gained as isize - lost as isize), Tone::Changed);
            }
            if count > 0 || gained != lost || status == Status::Folded {
                rows.push(row.right_piece(Piece::Bar(count as f64 / report.census.rulings.len().max(1) as f64)));
            }
        }
        if !report.repeated.is_empty() {
            let row = count_row(Mark::new('↺', Tone::Plain), "repeated", report.repeated.len());
            rows.push(row.right("at every step", Tone::Dim).to(filter("repeated")));
        }
        rows
    }

    pub(super) fn subject_of(&self, component: ComponentId) -> Option<usize> {
        self.subjects.iter().position(|subject| subject.component == Some(component))
    }

    /// By component, one line for the Run tab.
    pub(in crate::app) fn brief_rows(&self) -> HashMap<ComponentId, Row> {
        let row = |at: usize| Some((self.subjects[at].component?, self.brief_row(at)?));
        (0..self.subjects.len()).filter_map(row).collect()
    }

    fn brief_row(&self, subject: usize) -> Option<Row> {
        let report = self.reports[subject].as_ref()?;
        let mut parts = Vec::new();
        for status in Status::ALL.into_iter().filter(|&status| status != Status::Constant) {
            let count = count(report, status);
            if count > 0 || status == Status::Folded {
                parts.push(format!("{count} {}", status.name()));
            }
        }
        if !report.repeated.is_empty() {
            parts.push(format!("{} repeated", report.repeated.len()));
        }
        let row = Row::of("census ", Tone::Dim).then(parts.join(", "), Tone::Plain);
        Some(row.to(self.component_link(subject)))
    }

    fn component_link(&self, subject: usize) -> Link {
        Link::Command(format!("component {}", self.subjects[subject].name))
    }

    fn pin_rows(&self, report: &CensusReport) -> Vec<Row> {
        let subject = &self.subjects[self.current];
        let advice = report.advice.iter().map(|advice| {
            let symbols: Vec<_> = advice.symbols.iter().map(|(name, size)| format!("{name}={size}")).collect();
            Row::prose(advice.to_string(), Tone::Good).to(Link::Prompt(format!("dim {}", symbols.join(" "))))
        });
        let inputs = subject.graph.inputs().take(LISTED).map(|(input, _)| {
            let name = subject.graph.values[input].name.to_string();
            let origin = subject.origin_of(&name).map_or(String::new(), |origin| format!(" ({origin})"));
            let row = Row::named(&name, Tone::Plain).then(origin, Tone::Dim);
            let extents = report.census.facts[input].extents().unwrap_or_default();
            let link = Link::Prompt(format!("pin {}", Pin { name, extents }));
            row.right(report.census.type_text(input), Tone::Plain).to(link)
        });
        advice.chain(inputs).collect()
    }

    fn fault_rows(&self, report: &CensusReport) -> Vec<Row> {
        let row = |finding: &Finding| {
            let node = finding.subject.as_ref().and_then(|name| self.graph().find_node(name));
            Row::warning(&finding.message).to(node.map(|node| self.link(node)))
        };
        report.findings.iter().take(LISTED).map(row).collect()
    }

    fn change_rows(&self, report: &CensusReport) -> Vec<Row> {
        let mut moves = self.moves(report);
        moves.sort_unstable();
        let row = |same: &[(Status, Status)]| {
            let (before, after) = same[0];
            Row::of(format!("{} → {}", before.name(), after.name()), Tone::Changed)
                .right(counted(same.len(), "node"), Tone::Plain)
                .to(filter(&format!("changed {}", after.name())))
        };
        moves.chunk_by(|a, b| a == b).map(row).collect()
    }

    fn cause_rows(&self, report: &CensusReport) -> impl Iterator<Item = Row> {
        report.causes.iter().take(LISTED).zip(1..).map(|(cause, rank)| {
            Row::plain(&cause.label)
                .right(cause.held.len().to_string(), Tone::Plain)
                .to(filter(&format!("cause:{rank}")))
                .made_by(cause.node.map(|node| self.link(node)))
        })
    }

    fn component_row(&self, at: usize) -> Row {
        let subject = &self.subjects[at];
        let folded = self.reports[at].as_ref().map_or(0, |report| count(report, Status::Folded));
        let pointer = if at == self.current { '▶' } else { ' ' };
        Row::plain(format!("{pointer} {}", subject.name))
            .right(format!("{folded} of {} folded", subject.graph.nodes.len()), Tone::Dim)
            .to(self.component_link(at))
    }
}

fn op_row(op: &str, counts: &[usize; 6]) -> Row {
    let marks = Status::ALL.map(Mark::from).into_iter();
    let present = marks.zip(counts).filter(|&(_, &count)| count > 0);
    let row = Row::plain(op).to(filter(op));
    present.fold(row, |row, (mark, count)| row.right(format!(" {}{count}", mark.symbol), mark.tone))
}
