//! `diff` as a part of `diagnose`, if `--reference` runs or is a record.
//!
//! `diff` fails any difference. Here one is a cause only if it can make an answer bad, and a quantised model is allowed
//! what quantising usually costs.

use std::path::Path;

use super::{
    Diff, Options, RunDiff, TokenDiff, compare_operands,
    operand::{Operand, own_requests},
    rules::DIFF_PARTS,
    runs::Role,
};
use crate::{
    engine::{
        diagnose::{
            DiagnosisError,
            case::{Case, Examination, Examined, Origin, Outcome, Rank},
            trace::examination::names_checkpoint,
        },
        pipeline::{self, MODEL, PROMPT, Recognised, Request},
    },
    finding::{Finding, Scene},
    format::onnx::is_model_name,
    tensor::{
        DType, brief,
        compare::{Measure, tolerance::cause},
        percent,
    },
};

pub const REFERENCE: Examination = Examination { name: "diff", examine };

const WHAT: &str = "the answers against a reference's";
const REPAIR: &str = "`repair PATH --reference MODEL` finds the layers that quantising has ruined";

/// How much a difference means.
enum Weight {
    /// With a phrase about it.
    Harmless(String),
    UsualForItsType(String),
    Harmful(String),
}

fn examine(case: &mut Case) -> Outcome {
    let runs = |path: &&Path| !names_checkpoint(path) || Recognised::of(path).is_some();
    let is_coarse = is_coarse(case);
    let Some(reference) = case.reference.as_deref().filter(runs) else {
        let why = "give the float model with --reference, and samples of your own";
        return Ok(is_coarse.then(|| Examined::impossible(Rank::Answers, "what quantising or float16 has cost", why)));
    };
    if let Some(obstacle) = case.lab.as_ref().and_then(|lab| lab.obstacle.as_ref())
        && case.opened.record.is_none()
    {
        return Ok(Some(Examined::impossible(Rank::Answers, WHAT, obstacle)));
    }
    let compared = compare(case, reference);
    case.context.check_cancelled()?;
    let mut examined = match compared {
        Ok(Diff::Runs(diff)) => of_runs(*diff, is_coarse),
        Ok(Diff::Tokens(diff)) => of_tokens(*diff, is_coarse),
        Ok(Diff::Modules(diff)) => Examined::of_answer(Rank::Answers, diff.headline(), diff.checks, diff.findings),
        Err(error) => Examined::impossible(Rank::Answers, WHAT, error.to_string()),
    };
    // Random or made-up inputs lie outside the range for which a model was quantised.
    let is_made_up = match case.origin {
        Origin::StandIns { flag } => flag != PROMPT.name,
        origin => origin == Origin::Noise,
    };
    if is_coarse && is_made_up {
        examined = Examined::impossible(Rank::Answers, WHAT, "what quantising costs shows only on real inputs");
    }
    Ok(Some(examined))
}

/// Whether a graph is quantised, or holds half precision.
fn is_coarse(case: &Case) -> bool {
    case.opened.subjects.iter().any(|subject| {
        let graph = &subject.graph;
        let is_half = |dtype: DType| dtype.is_float() && dtype.size() < 4;
        let has_halves = graph
            .model
            .graph
            .initializer
            .iter()
            .any(|weight| weight.dtype().is_some_and(is_half));
        has_halves || graph.nodes.keys().any(|node| graph.quantises(node))
    })
}

fn compare(case: &Case, reference: &Path) -> Result<Diff, DiagnosisError> {
    let path = case.question.path();
    let context = case.context.uncounted();
    let options = Options {
        tolerance: case.question.tolerance,
        may_rerun: true,
        context: &context,
    };
    let [own, of_reference] = own_requests([path, reference], &case.request);
    let reference = match &case.opened.record {
        // The recorded calls are made again on that model.
        Some(record) if is_model_name(reference) => {
            let [only] = &Vec::from_iter(record.header.graphs.keys())[..] else {
                return Err(DiagnosisError::usage("the record has several models; give a good record as --reference"));
            };
            let request = Request::default().with(&MODEL, format!("{only}={}", reference.display()));
            let pipeline = Some(pipeline::open(path, &request)?);
            Operand { path: reference, request, pipeline }
        }
        _ => Operand::open(reference, of_reference.without_variant())?,
    };
    compare_operands(Operand::open(path, own)?, reference, None, &options)
}

/// The errors about values become one finding, or none. Any others, as about the tokenizer, stand as they are.
fn weighed(mut examined: Examined, weight: Weight, scene: Scene, help: Option<String>) -> Examined {
    let Some(first) = examined.findings.iter().position(Finding::is_error) else {
        return examined;
    };
    match weight {
        Weight::Harmless(phrase) => {
            examined.findings.retain(|finding| !finding.is_error());
            examined.pass(phrase);
        }
        Weight::UsualForItsType(phrase) => {
            examined.findings.retain(|finding| !finding.is_error());
            let message = format!("it differs from the reference by what quantising or float16 may cost: {phrase}");
            examined
                .findings
                .push(Finding::warning(&DIFF_PARTS, message).help(REPAIR.to_owned()));
            examined.pass(phrase);
        }
        Weight::Harmful(phrase) => {
            let finding = examined.findings.remove(first);
            let help = finding.help.clone().or(help);
            examined.findings.insert(0, finding.proved(phrase).help(help).in_scene(scene));
        }
    }
    examined
}

fn of_runs(diff: RunDiff, is_coarse: bool) -> Examined {
    let of_outputs = diff.gaps.iter().filter(|gap| gap.role != Role::Input && gap.measure.differs());
    let error_of = |measure: &Measure| measure.distance().map_or(f64::INFINITY, |distance| distance.relative());
    let error = of_outputs.map(|gap| error_of(&gap.measure)).fold(0.0, f64::max);
    let of_values = format!("the outputs are up to {} off the reference's", percent(error));
    let figure = diff.survey.figure();
    let phrase = figure.map_or(of_values.clone(), |figure| format!("{}; {of_values}", figure.sentence));
    let relations: Vec<_> = diff.inputs.iter().filter_map(|input| input.relation.as_ref()).collect();
    let is_only_resampled =
        !relations.is_empty() && relations.iter().all(|own| own.is_found() && own.steps().is_empty());
    let is_about_values = diff.first().is_some() && diff.detour.is_none();
    let does_its_task = figure.and_then(|figure| figure.is_good).unwrap_or(error < cause::MOST_ERROR);

    let weight = if is_about_values && is_only_resampled {
        Weight::Harmless(format!("the inputs differ only as two resamplers do; {phrase}"))
    } else if is_about_values && error < cause::NOTICEABLE {
        Weight::Harmless(phrase)
    } else if is_about_values && is_coarse && diff.inputs.is_empty() && does_its_task {
        Weight::UsualForItsType(phrase)
    } else {
        Weight::Harmful(phrase)
    };
    let culprit = if is_coarse {
        diff.ranking.first()
    } else {
        diff.culprit.as_ref()
    };
    let entry = diff.first_entry().and_then(|entry| diff.record.entries.get(entry));
    let scene = Scene {
        component: entry.map(|entry| entry.component.clone()),
        iteration: entry.and_then(|entry| entry.iteration),
        invocation: diff.first_entry(),
        port: diff.inputs.first().map(|input| input.port.clone()),
        node: culprit.map(|culprit| culprit.site.node.clone()),
        site: entry.and_then(|entry| Some(entry.call.as_ref()?.site.clone())),
    };
    let explanations = diff.explanations();
    let help = match culprit {
        _ if !explanations.is_empty() => Some(format!("with the reference as B, {}", explanations.join("; "))),
        Some(culprit) if is_coarse => Some(format!("{} adds the most error; {REPAIR}", culprit.site.title)),
        Some(culprit) => Some(format!("on the same inputs, the first operator to differ is {}", culprit.site.title)),
        None => None,
    };
    let examined = Examined::of_answer(Rank::Answers, diff.headline(), diff.checks, diff.findings);
    weighed(examined, weight, scene, help)
}

fn of_tokens(diff: TokenDiff, is_coarse: bool) -> Examined {
    let figures = diff.figures();
    let phrase = format!("the mean KL against the reference is {}", brief(figures.mean_kl));
    // Where llama.cpp runs a side, `diff` has made its own allowance for the types.
    let is_about_logits = diff.cost.is_none() && diff.checks.failed > 0 && diff.tokens().count() > 0;
    let weight = match figures.mean_kl {
        kl if is_about_logits && kl < cause::NOTICEABLE.powi(2) => Weight::Harmless(phrase),
        kl if is_about_logits && is_coarse && kl < cause::MOST_KL => Weight::UsualForItsType(phrase),
        _ => Weight::Harmful(phrase),
    };
    let worst = diff
        .ranked()
        .first()
        .map(|(component, gap)| (component.to_string(), gap.site.clone()));
    let help = worst.as_ref().map(|(_, site)| {
        let cure = if is_coarse {
            format!("; {REPAIR}")
        } else {
            String::new()
        };
        format!("{} adds the most error{cure}", site.title)
    });
    let (component, site) = worst.unzip();
    let scene = Scene {
        component: component.or(Some(diff.labels.decoder_step.into())),
        node: site.map(|site| site.node),
        ..Scene::default()
    };
    let examined = Examined::of_answer(Rank::Answers, diff.headline(), diff.checks, diff.findings);
    weighed(examined, weight, scene, help)
}
