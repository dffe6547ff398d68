//! The Overview pane: counts, pins, advice, causes and the table by op. Each row leads to its nodes.

use std::collections::HashMap;

use super::{CensusTab, mark};
use crate::{
    app::{Link, Piece, Row, Tone},
    engine::census::{CensusReport, Depth, Pin, Status},
    graph::{operators::NodeId, workflow::ComponentId},
    tensor::counted,
};

/// Of causes, faults, changes and inputs, so that the sections below stay within reach.
const LISTED: usize = 24;

fn filter(words: &str) -> Link {
    Link::Command(format!("filter {words}"))
}

fn coverage_rows(report: &CensusReport) -> Vec<Row> {
    let labels = [
        "nodes whose guard holds",
        "whose guard does not",
        "of an op with no rule",
    ];
    let counts = labels.into_iter().zip(report.census.coverage(Depth::Any));
    counts
        .map(|(label, count)| Row::of(label, Tone::Plain).right(count.to_string(), Tone::Plain))
        .collect()
}

fn counts(report: &CensusReport) -> [usize; 6] {
    std::array::from_fn(|status| report.by_op.iter().map(|(_, counts)| counts[status]).sum())
}

impl CensusTab {
    pub(in crate::app) fn overview_rows(&self) -> Vec<Row> {
        let Some(report) = self.report() else {
            return vec![Row::of("Counting…", Tone::Dim)];
        };
        // Inside an invocation the values matter, and what folds is a step away.
        if let Some(probe) = self.probe() {
            return self.probe_rows(probe);
        }
        let mut rows = self.count_rows(self.current);
        let sections = [
            ("Pins", self.pin_rows(report)),
            ("Faults", self.fault_rows(report)),
            ("Changed by the last pins", self.change_rows(report)),
            ("Held back by", self.cause_rows(report)),
            ("Components", self.component_rows()),
            ("By op", op_rows(report)),
            ("Our folding rules cover", coverage_rows(report)),
        ];
        for (title, section) in sections.into_iter().filter(|(_, section)| !section.is_empty()) {
            rows.extend([Row::heading(title)].into_iter().chain(section));
        }
        rows
    }

    fn count_rows(&self, subject: usize) -> Vec<Row> {
        let Some(report) = &self.reports[subject] else {
            return Vec::new();
        };
        let (counts, rulings) = (counts(report), &report.census.rulings);
        let row = |status: Status| {
            let moved = |&(node, before): &(NodeId, Status)| {
                isize::from(rulings[node].status == status) - isize::from(before == status)
            };
            let change: isize = self.changes[subject].iter().map(moved).sum();
            let (count, (mark, tone)) = (counts[status as usize], mark(status));
            let row = Row::of(format!("{mark} {:<9}", status.name()), tone)
                .then(format!("{count:>6}"), Tone::Plain)
                .then(
                    if change == 0 {
                        String::new()
                    } else {
                        format!(" {change:+}")
                    },
                    Tone::Changed,
                )
                .right_piece(Piece::Bar(count as f64 / rulings.len().max(1) as f64));
            (count > 0 || change != 0 || status == Status::Folded).then(|| row.to(filter(status.name())))
        };
        let repeated = Row::of(format!("↺ {:<9}", "repeated"), Tone::Plain)
            .then(format!("{:>6}", report.repeated.len()), Tone::Plain)
            .right("at every step", Tone::Dim)
            .to(filter("repeated"));
        Status::ALL
            .into_iter()
            .filter_map(row)
            .chain((!report.repeated.is_empty()).then_some(repeated))
            .collect()
    }

    pub(in crate::app) fn subject_of(&self, component: ComponentId) -> Option<usize> {
        self.subjects.iter().position(|subject| subject.component == Some(component))
    }

    /// By component, one line for the Run tab.
    pub(in crate::app) fn brief_rows(&self) -> HashMap<ComponentId, Row> {
        let rows = self.subjects.iter().enumerate();
        rows.filter_map(|(index, subject)| Some((subject.component?, self.brief_row(index)?)))
            .collect()
    }

    fn brief_row(&self, subject: usize) -> Option<Row> {
        let report = self.reports[subject].as_ref()?;
        let (counts, repeated) = (counts(report), report.repeated.len());
        let shown = Status::ALL
            .into_iter()
            .skip(1)
            .filter(|&status| counts[status as usize] > 0 || status == Status::Folded);
        let parts = shown.map(|status| format!("{} {}", counts[status as usize], status.name()));
        let text = parts
            .chain((repeated > 0).then(|| format!("{repeated} repeated")))
            .collect::<Vec<_>>()
            .join(", ");
        let link = Link::Command(format!("component {}", self.subjects[subject].name));
        Some(Row::of("census ", Tone::Dim).then(text, Tone::Plain).to(link))
    }

    fn pin_rows(&self, report: &CensusReport) -> Vec<Row> {
        let (subject, census) = (&self.subjects[self.current], &report.census);
        let advice = report.advice.iter().map(|advice| {
            let symbols: Vec<_> = advice.symbols.iter().map(|(name, size)| format!("{name}={size}")).collect();
            Row::prose(advice.to_string(), Tone::Good).to(Link::Prompt(format!("dim {}", symbols.join(" "))))
        });
        let inputs = subject.graph.inputs().take(LISTED).map(|(input, _)| {
            let name = subject.graph.values[input].name.to_string();
            let row = Row::named(&name, Tone::Plain)
                .then(subject.origin_of(&name).map_or(String::new(), |origin| format!(" ({origin})")), Tone::Dim);
            let pin = Pin {
                name,
                extents: census.facts[input].extents().unwrap_or_default(),
            };
            row.right(census.type_text(input), Tone::Plain)
                .to(Link::Prompt(format!("pin {pin}")))
        });
        advice.chain(inputs).collect()
    }

    fn fault_rows(&self, report: &CensusReport) -> Vec<Row> {
        let row = |finding: &crate::finding::Finding| {
            let node = finding.subject.as_ref().and_then(|name| self.graph().find_node(name));
            Row::prose(&finding.message, Tone::Warning).to(node.map(|node| self.link(node)))
        };
        report.findings.iter().take(LISTED).map(row).collect()
    }

    fn change_rows(&self, report: &CensusReport) -> Vec<Row> {
        let mut moves: Vec<_> = self.changes[self.current]
            .iter()
            .map(|&(node, before)| (before, report.census.rulings[node].status))
            .collect();
        moves.sort_unstable();
        let row = |same: &[(Status, Status)]| {
            let (before, after) = (same[0].0.name(), same[0].1.name());
            Row::of(format!("{before} → {after}"), Tone::Changed)
                .right(counted(same.len(), "node"), Tone::Plain)
                .to(filter(&format!("changed {after}")))
        };
        moves.chunk_by(|a, b| a == b).map(row).collect()
    }

    fn cause_rows(&self, report: &CensusReport) -> Vec<Row> {
        let rows = report.causes.iter().take(LISTED).zip(1..).map(|(cause, rank)| {
            let row = Row::of(&cause.label, Tone::Plain).right(cause.held.len().to_string(), Tone::Plain);
            Row {
                producer: cause.node.map(|node| self.link(node)),
                ..row.to(filter(&format!("cause:{rank}")))
            }
        });
        rows.collect()
    }

    fn component_rows(&self) -> Vec<Row> {
        let rows = self
            .subjects
            .iter()
            .zip(&self.reports)
            .enumerate()
            .map(|(at, (subject, report))| {
                let folded = report.as_ref().map_or(0, |report| counts(report)[Status::Folded as usize]);
                Row::of(format!("{} {}", if at == self.current { '▶' } else { ' ' }, subject.name), Tone::Plain)
                    .right(format!("{folded} of {} folded", subject.graph.nodes.len()), Tone::Dim)
                    .to(Link::Command(format!("component {}", subject.name)))
            });
        if self.subjects.len() > 1 {
            rows.collect()
        } else {
            Vec::new()
        }
    }
}

fn op_rows(report: &CensusReport) -> Vec<Row> {
    let row = |(op, counts): &(String, [usize; 6])| {
        let present = Status::ALL.into_iter().zip(counts).filter(|&(_, &count)| count > 0);
        let row = Row::of(op, Tone::Plain).to(filter(op));
        present.fold(row, |row, (status, count)| {
            row.right(format!(" {}{count}", mark(status).0), mark(status).1)
        })
    };
    report.by_op.iter().map(row).collect()
}
