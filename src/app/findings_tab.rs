//! The Findings tab: the list, and the selected finding with its source lines and its rule.

use unicode_width::UnicodeWidthStr;

use super::{App, Link, Pane, Row, Rows, Tone};
use crate::finding::{Excerpt, Finding, Place, Rule, rule};

impl App {
    pub(super) fn finding_rows(&self) -> Rows<'_> {
        if self.findings.is_empty() {
            return vec![Row::of("✓ No findings.", Tone::Good)].into();
        }
        Rows::new(self.findings.len(), |index| {
            let finding = &self.findings[index];
            let (mark, tone) = severity(finding);
            let place = finding.place.as_ref().map(Place::line_column).map(|(line, column)| format!("{line}:{column}"));
            let row = Row::of(if finding.follows { "  └ " } else { "" }, Tone::Dim)
                .then(format!("{mark} {} ", finding.rule), tone)
                .then(format!(" {}", finding.message), Tone::Plain);
            row.right(place.unwrap_or_default(), Tone::Dim)
        })
    }

    fn selected_finding(&self) -> Option<&Finding> {
        self.findings.get(self.cursor(Pane::Findings).selected).or(self.findings.last())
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
        let Some(finding) = self.selected_finding() else { return self.info() };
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
