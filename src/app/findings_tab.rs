//! The Findings tab: what was found and what is still unchecked, and the selected one explained.

use std::sync::Arc;

use unicode_width::UnicodeWidthStr;

use super::{
    Acted, Action, Link, Mark, Pane, Row, Rows, Shell, Tab, TabState, Tone,
    search::{Choice, Choices},
};
use crate::{
    engine::{
        diagnose::{cause::Diagnose, check::Check, trace::TraceDiagnosis},
        open::Opened,
    },
    finding::{Excerpt, Finding, Place, Rule, Unchecked, accepted},
};

pub struct FindingsTab {
    opened: Arc<Opened>,
    /// Whether a GGUF is being held against its checkpoint.
    has_trace: bool,
    /// Facts about the files, shown while no finding is selected.
    pub(super) about: Vec<Row>,
    /// The contents are checked when the tab is first shown, and after a cancel only on request.
    was_shown: bool,
}

impl TabState for FindingsTab {
    fn rows<'a>(&'a self, pane: Pane, shell: &'a Shell) -> Rows<'a> {
        match pane {
            Pane::Findings => self.finding_rows(shell),
            _ => self.explanation_rows(shell).into(),
        }
    }

    fn searchable(&self, shell: &Shell) -> Choices {
        let choice = |(index, finding): (usize, &Finding)| {
            Choice::new(&format!("{} {:.200}", finding.rule.id, finding.message), "", Link::Finding(index))
        };
        shell.findings.all().iter().enumerate().map(choice).collect()
    }

    fn act(&mut self, action: Action, shell: &mut Shell) -> Option<Acted> {
        match action {
            Action::Follow => shell.follow(Link::Cause(self.selected_index(shell))),
            // All that `check` does with `--artifacts`.
            Action::Check => {
                self.check_contents(shell);
                if self.opened.unverified("").is_some() {
                    shell.follow(Link::Command("verify".into()));
                }
            }
            _ => return None,
        }
        Some(Ok(()))
    }

    fn sync(&mut self, shell: &mut Shell) {
        if shell.focus.tab() == Tab::Findings && !std::mem::replace(&mut self.was_shown, true) {
            self.check_contents(shell);
        }
    }
}

impl FindingsTab {
    pub(super) fn new(opened: Arc<Opened>, has_trace: bool) -> Self {
        Self {
            opened,
            has_trace,
            about: Vec::new(),
            was_shown: false,
        }
    }

    fn contents_unchecked(&self, why: &str) -> Option<Unchecked> {
        let is_gguf = self.opened.weights.as_ref().is_some_and(|set| set.is_gguf());
        let keys = is_gguf.then(|| Unchecked::new("whether llama.cpp takes its keys", why));
        keys.or_else(|| self.opened.contents_unchecked(why))
    }

    fn check_contents(&self, shell: &mut Shell) {
        if self.contents_unchecked("").is_some() {
            shell.follow(Link::Diagnose(&Check, None));
        }
    }

    /// What no check has come to yet.
    fn not_yet_checked(&self, shell: &Shell) -> Vec<Unchecked> {
        let why = if shell.jobs.is_empty() {
            "press v to check"
        } else {
            "not checked yet"
        };
        let mut unchecked = Vec::new();
        if self.opened.runs() && !shell.findings.is_diagnosed() {
            let is_under_way = shell.jobs.is_about(&Diagnose::topic_of_cause());
            let why = if is_under_way {
                "being diagnosed; Esc stops it"
            } else {
                "press d to diagnose"
            };
            unchecked.push(Unchecked::new("the inputs and the answers", why));
        }
        // A diagnosis begins with that check. It reads no files behind a manifest.
        let is_diagnosed = shell.findings.is_diagnosed();
        if !shell.findings.has_check(&Check::contents_topic()) && !is_diagnosed {
            unchecked.extend(self.contents_unchecked(why));
        }
        let has_read_weights = is_diagnosed && self.opened.lineage.is_none();
        if !shell.findings.has_check(&Check::bytes_topic()) && !has_read_weights {
            unchecked.extend(self.opened.unverified(why));
        }
        if self.has_trace && !shell.findings.has_check(&TraceDiagnosis::gguf_topic()) {
            unchecked.push(Unchecked::new("the tensors against their checkpoint", "the trace has not finished"));
        }
        unchecked
    }

    fn unchecked_count(&self, shell: &Shell) -> usize {
        let left: usize = shell.findings.checks().map(|result| result.unchecked.len()).sum();
        self.not_yet_checked(shell).len() + left
    }

    /// By its row, which follows those of the findings and of what has passed.
    fn unchecked_at(&self, row: usize, shell: &Shell) -> Option<Unchecked> {
        let index = row.checked_sub(shell.findings.all().len() + passed(shell).count())?;
        let left = shell.findings.checks().flat_map(|result| &result.unchecked);
        self.not_yet_checked(shell).iter().chain(left).nth(index).cloned()
    }

    /// For the header. A zero would claim too much while something is unchecked.
    pub fn badge(&self, shell: &Shell) -> (String, Tone) {
        let findings = shell.findings.all();
        match findings.len() {
            0 if self.unchecked_count(shell) > 0 => ("(?)".into(), Tone::Plain),
            0 => ("(0)".into(), Tone::Plain),
            count => (format!("({count})"), if accepted(findings) { Tone::Warning } else { Tone::Bad }),
        }
    }

    fn finding_rows<'a>(&'a self, shell: &'a Shell) -> Rows<'a> {
        let findings = shell.findings.all();
        let count = findings.len() + passed(shell).count() + self.unchecked_count(shell);
        if count == 0 {
            return vec![Row::of(
                "✓ No findings in the files, and nothing of them was left unchecked.",
                Tone::Good,
            )]
            .into();
        }
        Rows::new(count, |index| match self.unchecked_at(index, shell) {
            Some(unchecked) => Row::of("? unchecked ", Tone::Warning).then(format!(" {unchecked}"), Tone::Plain),
            None if index < findings.len() => finding_row(&findings[index]),
            None => {
                let line = passed_at(index, shell).cloned().unwrap_or_default();
                Row::of("✓ passed ", Tone::Good).then(format!("    {line}"), Tone::Plain)
            }
        })
    }

    fn selected_index(&self, shell: &Shell) -> usize {
        shell.selected(Pane::Findings).min(self.finding_rows(shell).len - 1)
    }

    /// What is unchecked and why, how much was looked at, and what the files are.
    fn coverage_rows(&self, shell: &Shell) -> Vec<Row> {
        let mut rows = Vec::new();
        if let Some(Unchecked { what, why }) = self.unchecked_at(self.selected_index(shell), shell) {
            rows.extend([Row::fact("unchecked", what), Row::fact("because", why)]);
        }
        rows.extend(passed_at(self.selected_index(shell), shell).map(|line| Row::fact("passed", line)));
        let results = shell.findings.checks().filter(|result| !result.summary.is_empty());
        rows.extend(results.map(|result| Row::fact("checked", &result.summary)));
        if !rows.is_empty() {
            rows.push(Row::blank());
        }
        rows.extend(self.about.iter().cloned());
        rows
    }

    fn explanation_rows(&self, shell: &Shell) -> Vec<Row> {
        let findings = shell.findings.all();
        let index = self.selected_index(shell);
        let Some(finding) = findings.get(index) else {
            return self.coverage_rows(shell);
        };
        let tone = severity(finding).tone;
        let mut rows =
            vec![Row::prose(format!("{}: ", finding.severity.name()), tone).then(&finding.message, Tone::Strong)];
        rows.extend(finding.scene.iter().map(|scene| Row::fact("where", scene.to_string())));
        rows.extend(finding.proof.iter().map(|proof| Row::fact("proof", proof)));
        if finding.follows
            && let Some(cause) = findings[..index].iter().rfind(|other| !other.follows)
        {
            rows.push(Row::fact("follows from", &cause.message));
        }
        let checks = shell.findings.checks_that_found(finding);
        rows.extend(checks.filter_map(|topic| Some(Row::fact("found by", topic.title.as_ref()?))));
        if let Some((expected, found)) = &finding.sides {
            rows.extend([Row::fact("expected", expected), Row::fact("found", found)]);
        }
        if let Some(place) = &finding.place {
            rows.extend(source_rows(place, 2, finding.path.as_deref().unwrap_or_default()));
        }
        if let Some(help) = &finding.help {
            rows.push(Row::prose("help: ", Tone::Accent).then(help, Tone::Plain));
        }
        rows.extend(finding.related.iter().flat_map(|(place, label)| source_rows(place, 0, label)));
        rows.extend([Row::blank(), Row::heading(finding.rule.id)]);
        rows.extend(rule_rows(finding.rule));
        rows
    }
}

fn passed(shell: &Shell) -> impl Iterator<Item = &String> {
    shell.findings.checks().flat_map(|result| &result.passed)
}

/// By its row, which follows those of the findings.
fn passed_at(row: usize, shell: &Shell) -> Option<&String> {
    passed(shell).nth(row.checked_sub(shell.findings.all().len())?)
}

pub fn finding_row(finding: &Finding) -> Row {
    let Mark { symbol, tone } = severity(finding);
    let place = finding.place.as_ref().map(Place::line_column);
    Row::of(if finding.follows { "  └ " } else { "" }, Tone::Dim)
        .then(format!("{symbol} {} ", finding.rule.id), tone)
        .then(format!(" {}", finding.message), Tone::Plain)
        .right(place.map_or(String::new(), |(line, column)| format!("{line}:{column}")), Tone::Dim)
}

pub(super) fn severity(finding: &Finding) -> Mark {
    if finding.is_error() {
        Mark::FAILED
    } else {
        Mark::new('!', Tone::Warning)
    }
}

pub fn rule_rows(rule: &Rule) -> Vec<Row> {
    rule.sections().map(|(title, text)| Row::fact(title, text)).into()
}

fn source_rows(place: &Place, context: usize, label: &str) -> Vec<Row> {
    /// Long lines are shown from near their fault, so that it is in a narrow pane too.
    const LEAD: usize = 44;
    let Excerpt { first_line, text, mark, .. } = place.excerpt(context);
    let (line, column) = place.line_column();
    let file = place.source.name.rsplit(['/', '\\']).next().unwrap_or_default();
    let mut rows = vec![Row::note(format!("{file}:{line}:{column}  {label}"))];
    let before = text[..mark.start].rsplit('\n').next().unwrap_or_default();
    let skipped = before.chars().count().saturating_sub(LEAD);
    let shifted = |line: &str| match skipped {
        0 => line.to_owned(),
        _ => "…".chars().chain(line.chars().skip(skipped)).collect(),
    };
    for (number, whole) in (first_line..).zip(text.split('\n')) {
        let row = Row::of(format!("{number:>5} │ "), Tone::Dim);
        if number != line {
            rows.push(row.then(shifted(whole), Tone::Plain));
            continue;
        }
        let lead = shifted(before);
        let marked = &text[mark.clone()];
        let carets = format!("{}{}", " ".repeat(lead.width()), "^".repeat(marked.width().max(1)));
        let row = row
            .then(lead, Tone::Plain)
            .then(marked, Tone::Marked)
            .then(whole.get(before.len() + marked.len()..).unwrap_or_default(), Tone::Plain);
        rows.push(row.below().then("      │ ", Tone::Dim).then(carets, Tone::Bad));
    }
    rows
}
