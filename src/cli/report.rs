//! What a command has to say, as compiler-style text or as one JSON object.

use std::{
    fmt::Display,
    io::{self, BufWriter, IsTerminal, Write},
    path::Path,
};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde_json::{Map, Value, json};

use crate::{
    engine::{diagnose::Diagnosed, pipeline::PathError},
    finding::{Checks, Excerpt, Finding, Place, Printable, Printout, Unchecked, accepted, printable},
    format::files::WriteError,
};

/// Text shows this many findings. JSON has them all.
const SHOWN: usize = 100;
const CONSEQUENCES_SHOWN: usize = 8;
const UNCHECKED_SHOWN: usize = 8;

/// Wrong usage, or a path that cannot be opened.
pub struct Usage(pub String);

impl Usage {
    pub fn unopenable(path: &Path, why: impl Display) -> Self {
        Self(format!("cannot open {}: {why}", path.display()))
    }
}

impl From<PathError> for Usage {
    fn from(error: PathError) -> Self {
        Self(error.to_string())
    }
}

#[derive(Default)]
pub struct Outcome {
    pub findings: Vec<Finding>,
    /// What the command did not look at.
    pub unchecked: Vec<Unchecked>,
    pub(super) fields: Map<String, Value>,
    pub lines: Vec<String>,
    /// Text of our own making, whose tabs and line ends must stay as they are.
    pub verbatim: String,
    pub failed: bool,
    /// Whether the findings are the answer, and so go to standard output in text too.
    pub findings_are_answer: bool,
}

impl Outcome {
    pub fn judged(findings: Vec<Finding>) -> Self {
        Self {
            failed: !accepted(&findings),
            findings,
            ..Self::default()
        }
    }

    pub fn of(printable: &impl Printable) -> Self {
        Self::default().printing(Printout::of(printable))
    }

    pub fn printing(mut self, printout: Printout) -> Self {
        self.fields.extend(printout.fields);
        self.lines.extend(printout.lines);
        self
    }

    /// Takes an answer's text, fields and findings. Its verdicts decide the exit status.
    pub fn with_answer(mut self, diagnosed: Diagnosed, path: &Path) -> Self {
        self = self.printing(diagnosed.report.printout(path)).with_findings(diagnosed.findings);
        // The process is about to end, and freeing a large report piece by piece takes a while.
        std::mem::forget(diagnosed.report);
        match diagnosed.checks {
            Some(checks) => self.concluding(checks),
            None => self,
        }
    }

    /// An error among them fails the command.
    pub fn with_findings(mut self, findings: Vec<Finding>) -> Self {
        self.failed |= !accepted(&findings);
        self.findings.extend(findings);
        self
    }

    /// Takes the exit status and the list of what is unchecked from the verdicts.
    pub fn concluding(mut self, checks: Checks) -> Self {
        self.failed |= checks.conclusion().is_failure();
        self.unchecked.extend(checks.unchecked);
        self
    }

    pub fn line(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }
}

/// A target that would destroy something is wrong usage. One that the disk refuses is a finding.
pub fn write_failure(error: WriteError) -> Result<Outcome, Usage> {
    if error.is_wrong_target() {
        Err(Usage(error.to_string()))
    } else {
        Ok(Outcome::judged(vec![error.into()]))
    }
}

/// Writes to standard error, which may have been closed.
pub fn tell(text: &str) {
    _ = writeln!(io::stderr(), "{}", printable(text));
}

/// Gives the exit status.
pub fn print(outcome: Result<Outcome, Usage>, json: bool, strict: bool) -> i32 {
    let outcome = match outcome {
        Ok(outcome) => outcome,
        Err(Usage(message)) => {
            tell(&format!("error: {message}"));
            return 2;
        }
    };
    let failed = outcome.failed || (strict && !outcome.unchecked.is_empty());
    match if json {
        print_json(&outcome)
    } else {
        print_text(&outcome)
    } {
        // A reader that has seen enough is no failure of ours.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            tell(&format!("error: cannot write the output: {error}"));
            1
        }
        _ => failed.into(),
    }
}

fn print_json(outcome: &Outcome) -> io::Result<()> {
    let (mut out, mut cause) = (BufWriter::new(io::stdout().lock()), 0);
    write!(out, "{{")?;
    for (field, value) in &outcome.fields {
        write!(out, "\"{field}\":{value},")?;
    }
    write!(out, "\"unchecked\":{},", json!(outcome.unchecked))?;
    // One at a time, since there may be hundreds of thousands.
    write!(out, "\"findings\":[")?;
    for (index, finding) in outcome.findings.iter().enumerate() {
        let mut object = finding_json(finding);
        if finding.follows {
            object["follows"] = cause.into();
        } else {
            cause = index;
        }
        write!(out, "{}{object}", if index == 0 { "" } else { "," })?;
    }
    writeln!(out, "]}}")?;
    out.flush()
}

fn place_json(place: &Place) -> Value {
    let (line, column) = place.line_column();
    json!({"file": place.source.name, "line": line, "column": column})
}

fn finding_json(finding: &Finding) -> Value {
    let mut object = finding.place.as_ref().map_or(json!({}), place_json);
    let subject = finding.subject.as_deref().or(finding.path.is_none().then_some(finding.rule.id));
    let texts = [
        ("rule", Some(finding.rule.id)),
        ("severity", Some(finding.severity.name())),
        ("message", Some(&finding.message)),
        ("path", finding.path.as_deref()),
        ("subject", subject),
        ("expected", finding.sides.as_ref().map(|(expected, _)| &**expected)),
        ("found", finding.sides.as_ref().map(|(_, found)| &**found)),
        ("help", finding.help.as_deref()),
    ];
    texts
        .into_iter()
        .filter_map(|(key, text)| Some((key, text?)))
        .for_each(|(key, text)| object[key] = text.into());
    let related = |(place, label): &(Place, String)| {
        let mut object = place_json(place);
        object["label"] = label.as_str().into();
        object
    };
    if !finding.related.is_empty() {
        object["related"] = finding.related.iter().map(related).collect();
    }
    object
}

fn print_text(outcome: &Outcome) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let is_terminal = if outcome.findings_are_answer {
        io::stdout().is_terminal()
    } else {
        io::stderr().is_terminal()
    };
    let renderer = if is_terminal && !super::look::colour_is_unwanted() {
        Renderer::styled()
    } else {
        Renderer::plain()
    };
    let groups: Vec<_> = outcome.findings.chunk_by(|_, next| next.follows).collect();
    let mut text: String = groups
        .iter()
        .take(SHOWN)
        .map(|group| render(&group[0], &group[1..], &renderer) + "\n\n")
        .collect();
    if groups.len() > SHOWN {
        text += &format!("... and {} more; --json and the Findings tab list them all\n\n", groups.len() - SHOWN);
    }
    if outcome.findings_are_answer {
        out.write_all(text.as_bytes())?;
    } else {
        _ = io::stderr().write_all(text.as_bytes());
    }
    out.write_all(outcome.verbatim.as_bytes())?;
    for line in outcome.lines.iter().chain(&unchecked_lines(&outcome.unchecked)) {
        writeln!(out, "{}", printable(line))?;
    }
    out.flush()
}

/// Neighbours with one reason share a line.
fn unchecked_lines(unchecked: &[Unchecked]) -> Vec<String> {
    let groups: Vec<_> = unchecked.chunk_by(|a, b| a.why == b.why).collect();
    let mut lines = Vec::new();
    for group in groups.iter().take(UNCHECKED_SHOWN) {
        let Unchecked { what, why } = &group[0];
        lines.push(match group.len() - 1 {
            0 => format!("unchecked: {what}: {why}"),
            more => format!("unchecked: {what} and {more} more: {why}"),
        });
    }
    if groups.len() > UNCHECKED_SHOWN {
        lines.push(format!("{} unchecked in all; --json lists them", unchecked.len()));
    }
    lines
}

pub(super) fn render(finding: &Finding, consequences: &[Finding], renderer: &Renderer) -> String {
    let level = if finding.is_error() {
        Level::ERROR
    } else {
        Level::WARNING
    };
    let mut group = Group::with_title(level.primary_title(printable(&finding.message)).id(finding.rule.id));
    let own = finding
        .place
        .iter()
        .map(|place| (place, AnnotationKind::Primary, finding.path.as_deref().unwrap_or_default()));
    for (place, kind, label) in own.chain(
        finding
            .related
            .iter()
            .map(|(place, label)| (place, AnnotationKind::Context, &**label)),
    ) {
        let Excerpt { first_line, text, mark, cut } = place.excerpt(0);
        let snippet = Snippet::source(text)
            .line_start(first_line)
            .annotation(kind.span(mark).label(printable(label)));
        group = match kind {
            // The renderer would count the column from the start of the part that is shown.
            AnnotationKind::Primary if cut => group
                .element(snippet)
                .element(Level::NOTE.message(format!("at {}", printable(&place.to_string())))),
            AnnotationKind::Primary => group.element(snippet.path(printable(&place.source.name))),
            _ => group.element(snippet),
        };
    }
    let sides = finding
        .sides
        .iter()
        .filter(|(expected, found)| !finding.message.contains(expected) || !finding.message.contains(found));
    let sides = sides.flat_map(|(expected, found)| [format!("expected {expected}"), format!("found    {found}")]);
    let following = consequences
        .iter()
        .take(CONSEQUENCES_SHOWN)
        .map(|other| format!("so too {}: {}", other.rule.id, other.message));
    let more = (consequences.len() > CONSEQUENCES_SHOWN)
        .then(|| format!("and {} more that follow from this", consequences.len() - CONSEQUENCES_SHOWN));
    let group = group.elements(
        sides
            .chain(following)
            .chain(more)
            .map(|note| Level::NOTE.message(printable(&note).into_owned())),
    );
    renderer.render(&[group.elements(finding.help.iter().map(|help| Level::HELP.message(printable(help))))])
}
