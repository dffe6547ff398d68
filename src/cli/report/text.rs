//! An outcome as text, with its findings in the style of a compiler's.

use std::io::{self, BufWriter, IsTerminal, Write};

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Renderer, Snippet};

use super::Outcome;
use crate::{
    cli::look::colour_is_unwanted,
    finding::{Excerpt, Finding, Unchecked, printable},
};

/// Text shows this many findings. JSON has them all.
const SHOWN: usize = 100;
const CONSEQUENCES_SHOWN: usize = 8;
const UNCHECKED_SHOWN: usize = 8;

pub(super) fn print(outcome: &Outcome) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    if outcome.findings_are_answer {
        out.write_all(findings_text(&outcome.findings, io::stdout()).as_bytes())?;
    } else {
        _ = io::stderr().write_all(findings_text(&outcome.findings, io::stderr()).as_bytes());
    }
    out.write_all(outcome.verbatim.as_bytes())?;
    for line in outcome
        .lines
        .iter()
        .chain(&outcome.written)
        .chain(&unchecked_lines(&outcome.unchecked))
    {
        writeln!(out, "{}", printable(line))?;
    }
    out.flush()
}

/// In colour if the stream that it is for shows colour.
fn findings_text(findings: &[Finding], stream: impl IsTerminal) -> String {
    let has_colour = stream.is_terminal() && !colour_is_unwanted();
    let renderer = if has_colour {
        Renderer::styled()
    } else {
        Renderer::plain()
    };
    let mut groups = findings.chunk_by(|_, next| next.follows);
    let shown = groups.by_ref().take(SHOWN);
    let text: String = shown.map(|group| render(&group[0], &group[1..], &renderer) + "\n\n").collect();
    match groups.count() {
        0 => text,
        more => format!("{text}... and {more} more; --json and the Findings tab list them all\n\n"),
    }
}

/// Neighbours with one reason share a line.
fn unchecked_lines(unchecked: &[Unchecked]) -> Vec<String> {
    let mut groups = unchecked.chunk_by(|a, b| a.why == b.why);
    let mut lines = Vec::new();
    for group in groups.by_ref().take(UNCHECKED_SHOWN) {
        let Unchecked { what, why } = &group[0];
        lines.push(match group.len() - 1 {
            0 => format!("unchecked: {what}: {why}"),
            more => format!("unchecked: {what} and {more} more: {why}"),
        });
    }
    if groups.next().is_some() {
        lines.push(format!("{} unchecked in all; --json lists them", unchecked.len()));
    }
    lines
}

pub fn render(finding: &Finding, consequences: &[Finding], renderer: &Renderer) -> String {
    let level = if finding.is_error() {
        Level::ERROR
    } else {
        Level::WARNING
    };
    let mut group = Group::with_title(level.primary_title(printable(&finding.message)).id(finding.rule.id));
    let note = |text: &str| Level::NOTE.message(printable(text).into_owned());
    if let Some(place) = &finding.place {
        let excerpt = place.excerpt(0);
        let is_cut = excerpt.cut;
        let snippet = snippet(excerpt, AnnotationKind::Primary, finding.path.as_deref().unwrap_or_default());
        group = if is_cut {
            // The renderer would count the column from the start of the part that is shown.
            group.element(snippet).element(note(&format!("at {place}")))
        } else {
            group.element(snippet.path(printable(&place.source.name)))
        };
    }
    for (place, label) in &finding.related {
        group = group.element(snippet(place.excerpt(0), AnnotationKind::Context, label));
    }
    let labelled = |label: &'static str, text: &str| Level::NOTE.with_name(label).message(printable(text).into_owned());
    let group = group
        .elements(finding.scene.iter().map(|scene| labelled("where", &scene.to_string())))
        .elements(finding.proof.iter().map(|proof| labelled("proof", proof)));
    let group = group.elements(notes(finding, consequences).iter().map(|text| note(text)));
    renderer.render(&[group.elements(finding.help.iter().map(|help| Level::HELP.message(printable(help))))])
}

fn snippet<'a>(excerpt: Excerpt, kind: AnnotationKind, label: &'a str) -> Snippet<'a, Annotation<'a>> {
    let snippet = Snippet::source(excerpt.text).line_start(excerpt.first_line);
    snippet.annotation(kind.span(excerpt.mark).label(printable(label)))
}

/// The two sides unless the message has them, then what follows from the finding.
fn notes(finding: &Finding, consequences: &[Finding]) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some((expected, found)) = &finding.sides
        && !(finding.message.contains(expected) && finding.message.contains(found))
    {
        notes.extend([format!("expected {expected}"), format!("found    {found}")]);
    }
    for other in consequences.iter().take(CONSEQUENCES_SHOWN) {
        notes.push(format!("so too {}: {}", other.rule.id, other.message));
    }
    if consequences.len() > CONSEQUENCES_SHOWN {
        notes.push(format!("and {} more that follow from this", consequences.len() - CONSEQUENCES_SHOWN));
    }
    notes
}
