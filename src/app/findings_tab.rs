//! The Findings tab: what was found and what is still unchecked, and the selected one explained.

use std::collections::BTreeMap;

use unicode_width::UnicodeWidthStr;

use super::{App, Link, Pane, Row, Rows, Tab, Tone};
use crate::{
    engine::jobs::Job,
    finding::{Excerpt, Finding, Place, Rule, Unchecked, accepted, rule},
};

#[derive(Default)]
pub struct FindingsTab {
    /// The contents are checked when the tab is first shown, and after a cancel only on request.
    was_shown: bool,
    results: BTreeMap<CheckKind, CheckResult>,
}

/// A check's result replaces only that of the last check of its kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CheckKind {
    Contents,
    /// The values in a weight file, or the files that a manifest describes.
    Bytes,
    /// A trace, a diff or the folds of a census.
    Comparison,
}

pub struct CheckResult {
    /// How much was looked at.
    pub summary: String,
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
}

impl App {
    pub(super) fn check_when_shown(&mut self) {
        if self.focus().tab() == Tab::Findings && !std::mem::replace(&mut self.findings_tab.was_shown, true) {
            self.check_contents();
        }
    }

    fn check_contents(&mut self) {
        if self.opened.package.is_some() || self.opened.record.is_some() {
            self.start(Job::CheckContents(self.opened.contents()));
        }
    }

    /// All that `check` does with `--artifacts`.
    pub(super) fn check_everything(&mut self) -> Result<(), String> {
        self.check_contents();
        if self.opened.unverified("").is_some() {
            self.verify("")?;
        }
        Ok(())
    }

    pub(super) fn take_check(&mut self, kind: CheckKind, mut result: CheckResult) {
        let of_run = self.findings.split_off(self.findings_of_files);
        // A run says some of the same things as it starts.
        result.findings.retain(|finding| !of_run.iter().any(|known| known.message == finding.message));
        self.findings_tab.results.insert(kind, result);
        self.findings.truncate(self.opened.findings.len());
        self.findings.extend(self.findings_tab.results.values().flat_map(|result| &result.findings).cloned());
        self.findings_of_files = self.findings.len();
        self.findings.extend(of_run);
    }

    /// What no check has come to yet.
    fn not_yet_checked(&self) -> Vec<Unchecked> {
        let why = if self.jobs.is_empty() { "press v to check" } else { "not checked yet" };
        let lacks = |kind| !self.findings_tab.results.contains_key(&kind);
        let mut unchecked = Vec::new();
        if lacks(CheckKind::Contents) {
            unchecked.extend(self.opened.contents_unchecked(why));
        }
        if lacks(CheckKind::Bytes) {
            unchecked.extend(self.opened.unverified(why));
        }
        if lacks(CheckKind::Comparison) && self.opened.trace.is_some() {
            unchecked.push(Unchecked::new("the tensors against their checkpoint", "the trace has not finished"));
        }
        unchecked
    }

    fn left_unchecked(&self) -> impl Iterator<Item = &Unchecked> {
        self.findings_tab.results.values().flat_map(|result| &result.unchecked)
    }

    fn unchecked_count(&self) -> usize {
        let left: usize = self.findings_tab.results.values().map(|result| result.unchecked.len()).sum();
        self.not_yet_checked().len() + left
    }

    /// By its row, which follows those of the findings.
    fn unchecked_at(&self, row: usize) -> Option<Unchecked> {
        let index = row.checked_sub(self.findings.len())?;
        let pending = self.not_yet_checked();
        pending.iter().chain(self.left_unchecked()).nth(index).cloned()
    }

    /// For the header. A zero would claim too much while something is unchecked.
    pub fn findings_badge(&self) -> (String, Tone) {
        match self.findings.len() {
            0 if self.unchecked_count() > 0 => ("(?)".into(), Tone::Plain),
            0 => ("(0)".into(), Tone::Plain),
            count => (format!("({count})"), if accepted(&self.findings) { Tone::Warning } else { Tone::Bad }),
        }
    }

    pub(super) fn finding_rows(&self) -> Rows<'_> {
        let count = self.findings.len() + self.unchecked_count();
        if count == 0 {
            return vec![Row::of("✓ No findings, and nothing was left unchecked.", Tone::Good)].into();
        }
        Rows::new(count, |index| match self.unchecked_at(index) {
            Some(unchecked) => Row::of("? unchecked ", Tone::Warning).then(format!(" {unchecked}"), Tone::Plain),
            None => finding_row(&self.findings[index]),
        })
    }

    fn selected_row(&self) -> usize {
        self.cursor(Pane::Findings).selected.min(self.finding_rows().len - 1)
    }

    fn selected_finding(&self) -> Option<&Finding> {
        self.findings.get(self.selected_row())
    }

    /// What is unchecked and why, how much was looked at, and what the files are.
    fn coverage_rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        if let Some(Unchecked { what, why }) = self.unchecked_at(self.selected_row()) {
            rows.extend([Row::fact("unchecked", what), Row::fact("because", why)]);
        }
        let summaries = self.findings_tab.results.values().filter(|result| !result.summary.is_empty());
        rows.extend(summaries.map(|result| Row::fact("checked", &result.summary)));
        if !rows.is_empty() {
            rows.push(Row::blank());
        }
        rows.extend(self.info());
        rows
    }

    pub(super) fn finding_link(&self) -> Option<Link> {
        let finding = self.selected_finding()?;
        let step = || self.opened.package.as_ref()?.plan.step_at(finding.path.as_ref()?).map(Link::Step);
        let tensor =
            || self.opened.weights.as_ref()?.entries().position(|entry| Some(&entry.name) == finding.subject.as_ref());
        let node = || self.node_link(finding.subject.as_ref().filter(|_| finding.rule.starts_with("census/"))?);
        node()
            .or_else(|| self.vertex_link(finding))
            .or_else(step)
            .or_else(|| self.trace.as_ref()?.link_to(finding.subject.as_ref()?))
            .or_else(|| Some(Link::Row(Pane::Tensors, tensor()?)))
    }

    pub(super) fn explanation_rows(&self) -> Vec<Row> {
        let Some(finding) = self.selected_finding() else { return self.coverage_rows() };
        let (_, tone) = severity(finding);
        let mut rows =
            vec![Row::prose(format!("{}: ", finding.severity.name()), tone).then(&finding.message, Tone::Strong)];
        let cause = self
            .findings
            .iter()
            .take(self.cursor(Pane::Findings).selected)
            .rfind(|other| !other.follows)
            .filter(|_| finding.follows);
        rows.extend(cause.map(|cause| Row::fact("follows from", &cause.message)));
        rows.extend(
            finding
                .sides
                .iter()
                .flat_map(|(expected, found)| [Row::fact("expected", expected), Row::fact("found", found)]),
        );
        rows.extend(
            finding.place.iter().flat_map(|place| source_rows(place, 2, finding.path.as_deref().unwrap_or_default())),
        );
        rows.extend(finding.help.iter().map(|help| Row::prose("help: ", Tone::Accent).then(help, Tone::Plain)));
        rows.extend(finding.related.iter().flat_map(|(place, label)| source_rows(place, 0, label)));
        rows.extend([Row::blank(), Row::heading(finding.rule)]);
        rows.extend(rule(finding.rule).into_iter().flat_map(rule_rows));
        rows
    }
}

fn finding_row(finding: &Finding) -> Row {
    let (mark, tone) = severity(finding);
    let place = finding.place.as_ref().map(Place::line_column).map(|(line, column)| format!("{line}:{column}"));
    let row = Row::of(if finding.follows { "  └ " } else { "" }, Tone::Dim)
        .then(format!("{mark} {} ", finding.rule), tone)
        .then(format!(" {}", finding.message), Tone::Plain);
    row.right(place.unwrap_or_default(), Tone::Dim)
}

fn severity(finding: &Finding) -> (char, Tone) {
    if finding.is_error() { ('✗', Tone::Bad) } else { ('!', Tone::Warning) }
}

pub fn rule_rows(rule: &Rule) -> Vec<Row> {
    rule.sections().map(|(title, text)| Row::fact(title, text)).into()
}

fn source_rows(place: &Place, context: usize, label: &str) -> Vec<Row> {
    /// Long lines are shown from near their fault, so that it is in a narrow pane too.
    const LEAD: usize = 44;
    let Excerpt { first_line, text, mark, .. } = place.excerpt(context);
    let ((line, column), file) =
        (place.line_column(), place.source.name.rsplit(['/', '\\']).next().unwrap_or_default());
    let mut rows = vec![Row::prose(format!("{file}:{line}:{column}  {label}"), Tone::Dim)];
    let before = text[..mark.start].rsplit('\n').next().unwrap_or_default();
    let skipped = before.chars().count().saturating_sub(LEAD);
    let shifted = |line: &str| {
        if skipped == 0 { line.to_owned() } else { "…".chars().chain(line.chars().skip(skipped)).collect() }
    };
    for (number, whole) in (first_line..).zip(text.split('\n')) {
        let row = Row::of(format!("{number:>5} │ "), Tone::Dim);
        if number != line {
            rows.push(row.then(shifted(whole), Tone::Plain));
            continue;
        }
        let (lead, marked) = (shifted(before), &text[mark.clone()]);
        let carets = format!("{}{}", " ".repeat(lead.width()), "^".repeat(marked.width().max(1)));
        let row = row
            .then(lead, Tone::Plain)
            .then(marked, Tone::Marked)
            .then(whole.get(before.len() + marked.len()..).unwrap_or_default(), Tone::Plain);
        rows.push(row.below().then("      │ ", Tone::Dim).then(carets, Tone::Bad));
    }
    rows
}
