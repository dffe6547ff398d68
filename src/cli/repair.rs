//! `repair`

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    CommandResult, args,
    lines::read_lines,
    progress::{context, with_bar},
    repair_keys,
    report::{Outcome, Usage, write_failure},
};
use crate::{
    engine::repair::{self, Layer, Part, Point, Question, Repair, RunOutput, Score, Target},
    finding::Printable,
    format::files::has_extension,
    tensor::{byte_size, counted},
};

/// Text shows this many layers or reasons of a graph. JSON has them all.
const SHOWN: usize = 10;

/// Every figure in decibels is null where there is no error at all.
#[derive(Default, Serialize)]
struct Report<'a> {
    headline: String,
    /// By component.
    kept: BTreeMap<&'a str, Vec<&'a str>>,
    /// By component.
    nodes_to_exclude: BTreeMap<&'a str, Vec<String>>,
    reasons: Vec<Row<'a, Layer>>,
    sensitivity: Vec<Row<'a, Layer>>,
    curve: Vec<Row<'a, Point>>,
    /// Of the worst graph.
    snr: Option<f64>,
    bytes: u64,
    source_bytes: u64,
    samples: usize,
    held_out: usize,
    run: &'a [RunOutput],
    #[serde(skip)]
    repair: Option<&'a Repair>,
}

/// A layer or a point of one graph.
#[derive(Serialize)]
struct Row<'a, T> {
    component: &'a str,
    #[serde(flatten)]
    item: &'a T,
}

pub fn repair(arguments: &args::Repair) -> CommandResult {
    if has_extension(&arguments.path, "gguf") {
        return repair_keys::repair(&arguments.path, arguments.reference.as_deref(), arguments.write.as_deref());
    }
    let settings = arguments.runtime.settings();
    if settings.emulation.is_some() {
        return Err(Usage("repair emulates float16 by itself, so it does not take --emulate".into()));
    }
    let question = Question {
        path: arguments.path.clone(),
        reference: arguments.reference.clone(),
        request: arguments.inputs.request_with(&arguments.shapes),
        prompts: arguments.prompts.as_deref().map(read_lines).transpose()?.unwrap_or_default(),
        min_snr: arguments.min_snr,
    };
    if let Some(target) = &arguments.write
        && let Err(error) = repair::check_writable(target, &question)
    {
        return write_failure(error);
    }

    let answered = with_bar("repairing", |progress| Ok(question.answer(&context(settings, progress))));
    let refused = |findings| Outcome::of(&Report::default()).with_findings(findings);
    let repair = match answered {
        Ok(Ok(repair)) => repair,
        Ok(Err(error)) => return error.into_findings().map(refused).map_err(|error| Usage(error.to_string())),
        Err(interrupted) => return Ok(refused(vec![interrupted])),
    };
    let mut outcome = Outcome::of(&Report::of(&repair))
        .with_findings(repair.findings())
        .concluding(repair.checks());
    if let Some(target) = &arguments.write
        && !outcome.failed
    {
        match repair.write(target) {
            Ok(line) => outcome.lines.push(line),
            Err(error) => outcome = outcome.with_findings(vec![error.into()]),
        }
    }
    Ok(outcome)
}

/// In ASCII, so that it passes through any terminal unchanged.
fn python_string(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.to_string(),
        ..='\u{ffff}' => format!("\\u{:04x}", u32::from(character)),
        _ => format!("\\U{:08x}", u32::from(character)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

impl<'a> Report<'a> {
    fn of(repair: &'a Repair) -> Self {
        let mut report = Self {
            headline: repair.headline(),
            snr: repair.parts.iter().map(|part| part.score().snr).reduce(f64::min),
            samples: repair.samples.count(),
            held_out: repair.samples.held_out(),
            run: &repair.run,
            repair: Some(repair),
            ..Self::default()
        };
        for part in &repair.parts {
            let component = &*part.component;
            let row = |item| Row { component, item };
            let ranked = part.layers.iter().filter(|layer| layer.damage.is_some());
            report.kept.insert(component, part.kept().map(|layer| &*layer.name).collect());
            report.nodes_to_exclude.insert(component, part.nodes_to_exclude());
            report.reasons.extend(part.kept().map(row));
            report.sensitivity.extend(ranked.map(row));
            report.curve.extend(part.curve.iter().map(|item| Row { component, item }));
            report.bytes += part.fitted.bytes;
            report.source_bytes += part.source_bytes;
        }
        report
    }
}

/// A line for each reason, with the first node that has it.
fn reason_lines(part: &Part) -> Vec<String> {
    let mut by_reason = Vec::<(&Layer, usize)>::new();
    for layer in part.kept() {
        match by_reason.iter_mut().find(|(first, _)| first.why == layer.why) {
            Some((_, others)) => *others += 1,
            None => by_reason.push((layer, 0)),
        }
    }
    let line = |(layer, others): (&Layer, usize)| match others {
        0 => format!("  {} `{}`: {}", layer.op, layer.name, layer.why),
        _ => format!("  {} `{}` and {others} more: {}", layer.op, layer.name, layer.why),
    };
    shortened(by_reason.into_iter().map(line).collect())
}

fn ranking_lines(part: &Part, target: Target) -> Vec<String> {
    let layer_line = |layer: &Layer| {
        let mark = if part.is_kept(layer) { '*' } else { ' ' };
        let damage = layer.damage.as_ref().map(Score::damage_text).unwrap_or_default();
        format!("  {mark} {damage:>11}  {} `{}`: {}", layer.op, layer.name, layer.why)
    };
    let point_line = |point: &Point| {
        let restored = counted(point.kept, "layer");
        format!("  {restored:>11} restored  {:>10}  {}", byte_size(point.bytes), point.score.text(target))
    };
    let names: Vec<_> = part.nodes_to_exclude().iter().map(|name| python_string(name)).collect();

    let mut lines = vec!["  the outputs with one layer quantised, the worst first; * is restored:".into()];
    lines.extend(shortened(part.layers.iter().map(layer_line).collect()));
    lines.push("  error against size:".into());
    lines.extend(part.curve.iter().map(point_line));
    lines.push(format!("  nodes_to_exclude=[{}]", names.join(", ")));
    lines
}

fn shortened(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > SHOWN {
        let hidden = lines.split_off(SHOWN);
        lines.push(format!("  and {} more; --json lists them", hidden.len()));
    }
    lines
}

impl Printable for Report<'_> {
    fn lines(&self) -> Vec<String> {
        let Some(repair) = self.repair else { return Vec::new() };
        let mut lines = vec![self.headline.clone()];
        for part in &repair.parts {
            lines.push(format!("{}: {}", part.component, part.summary(repair.target)));
            if repair.is_quantised() {
                lines.extend(ranking_lines(part, repair.target));
            } else {
                lines.extend(reason_lines(part));
            }
        }
        lines.extend(self.run.iter().map(|output| format!("in a whole run, {output}")));
        lines
    }
}
