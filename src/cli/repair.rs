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
    engine::repair::{
        self, Cure, Excluding, Layer, Limits, Part, Point, Question, Repair, RunOutput, Rung, Score, Target, Version,
    },
    finding::Printable,
    format::files::has_extension,
    tensor::byte_size,
};

/// Text shows this many layers or reasons of a graph. JSON has them all.
const SHOWN: usize = 10;

/// Every figure in decibels is null where there is no error at all.
#[derive(Default, Serialize)]
struct Report<'a> {
    headline: String,
    /// By component.
    kept: BTreeMap<&'a str, Vec<&'a str>>,
    /// By component and node.
    precisions: BTreeMap<&'a str, BTreeMap<&'a str, Rung>>,
    /// By component, for those that have such a list.
    nodes_to_exclude: BTreeMap<&'a str, Vec<String>>,
    reasons: Vec<Row<'a, Layer>>,
    sensitivity: Vec<Row<'a, Layer>>,
    curve: Vec<Row<'a, Point>>,
    /// Of the worst graph.
    snr: Option<f64>,
    kl: Option<f64>,
    agreement: Option<f64>,
    models: Vec<Version>,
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

fn question_of(arguments: &args::Repair) -> Result<Question, Usage> {
    let cure = match (&arguments.reference, &arguments.to) {
        (Some(reference), _) => Cure::Reference(reference.clone()),
        (None, Some(form)) if form.eq_ignore_ascii_case("smallest") => Cure::Smallest,
        (None, _) => Cure::Float16,
    };
    Ok(Question {
        prompts: arguments.prompts.as_deref().map(read_lines).transpose()?.unwrap_or_default(),
        target: Target {
            snr: arguments.min_snr,
            kl: arguments.max_kl,
            agreement: arguments.min_agreement,
            ..Target::default()
        },
        limits: Limits {
            bytes: arguments.max_size,
            time: arguments.max_time,
        },
        precisions: arguments.precisions.clone(),
        ..Question::new(arguments.path.clone(), cure, arguments.inputs.request_with(&arguments.shapes))
    })
}

pub fn repair(arguments: &args::Repair) -> CommandResult {
    if has_extension(&arguments.path, "gguf") {
        return repair_keys::repair(&arguments.path, arguments.reference.as_deref(), arguments.write.as_deref());
    }
    let settings = arguments.runtime.settings();
    if settings.emulation.is_some() {
        return Err(Usage("repair emulates float16 by itself, so it does not take --emulate".into()));
    }
    let question = question_of(arguments)?;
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
        let models = repair.versions();
        let repaired = &models[models.len() - 1];
        let mut report = Self {
            headline: repair.headline(),
            snr: repaired.snr,
            kl: repaired.kl,
            agreement: repaired.agreement,
            models,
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
            report
                .nodes_to_exclude
                .extend(part.nodes_to_exclude().map(|names| (component, names)));
            for (layer, &rung) in part.layers.iter().zip(&part.plan) {
                let rungs = layer.labels.iter().map(|label| (&**label, rung));
                report.precisions.entry(component).or_default().extend(rungs);
            }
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

fn ranking_lines(repair: &Repair, part: &Part) -> Vec<String> {
    let width = part.plan.iter().take(SHOWN).map(|rung| rung.name().len()).max().unwrap_or(0);
    let layer_line = |(layer, rung): (&Layer, &Rung)| {
        let damage = layer.damage.as_ref().map(Score::damage_text).unwrap_or_default();
        format!("  {damage:>11}  {rung:width$}  {} `{}`: {}", layer.op, layer.name, layer.why)
    };
    let point_line = |point: &Point| {
        let line = format!("  {:>11}  {}", byte_size(point.bytes), point.score.text(part.target));
        point.precision.map_or(line.clone(), |rung| format!("{line}; all {rung}"))
    };
    let experiment = if repair.question.reference().is_some() {
        "quantised"
    } else {
        "on its lowest rung"
    };

    let mut lines = vec![format!(
        "  the outputs with one layer {experiment}, the worst first, and what it becomes:"
    )];
    lines.extend(shortened(part.layers.iter().zip(&part.plan).map(layer_line).collect()));
    lines.push("  error against size:".into());
    // Two models may be too alike for their lines to tell them apart.
    let mut curve: Vec<_> = part.curve.iter().map(point_line).collect();
    curve.dedup();
    lines.extend(curve);
    if let Some(names) = part.nodes_to_exclude().filter(|names| !names.is_empty()) {
        lines.extend(part.with_exclusions.iter().map(|excluding| match excluding {
            Excluding::Everything => {
                "  every layer was improved, so this list leaves your quantiser the float model:".into()
            }
            Excluding::Measured(point) => {
                let (size, score) = (byte_size(point.bytes), point.score.text(part.target));
                format!("  your quantiser, told to skip the improved layers, would give {size} and {score}:")
            }
        }));
        let names: Vec<_> = names.iter().map(|name| python_string(name)).collect();
        lines.push(format!("  nodes_to_exclude=[{}]", names.join(", ")));
    }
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
        if repair.has_ladder() {
            lines.extend(repair.comparison_lines());
        }
        for part in &repair.parts {
            lines.push(format!("{}: {}", part.component, part.summary()));
            if repair.has_ladder() {
                lines.extend(ranking_lines(repair, part));
            } else {
                lines.extend(reason_lines(part));
            }
        }
        lines.extend(self.run.iter().map(|output| format!("in a whole run, {output}")));
        lines
    }
}
