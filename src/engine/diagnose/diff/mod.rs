//! `diff` of anything that runs. What is not a record is run first, and text models are compared token by token.

mod blocks;
mod cost;
mod diagnosis;
pub mod examination;
mod figure;
mod modules;
mod operand;
mod operators;
mod printout;
mod recorded_text;
mod rerun;
pub mod rules;
mod runs;
mod survey;
mod text_model;
mod tokenizers;
mod tokens;

use std::sync::Arc;

pub use blocks::StageGap;
pub use diagnosis::DiffDiagnosis;
use diagnosis::{B, FLAGS_OF_B, NO_OPERATORS, PROMPTS, VARIANT_B};
pub use modules::{ModuleDiff, ModuleVerdict};
use operand::Operand;
pub use operators::OperatorGap;
pub use runs::{Gap, Role, RunDiff};
use survey::Survey;
pub use tokens::{ComparedToken, TokenDiff};

use super::{DiagnosisError, Question};
use crate::{
    engine::{context::Context, pipeline::unreadable},
    tensor::compare::Tolerance,
};

pub enum Diff {
    Runs(Box<RunDiff>),
    Tokens(Box<TokenDiff>),
    Modules(ModuleDiff),
}

/// How to compare.
pub struct Options<'a> {
    pub tolerance: Tolerance,
    /// Whether a graph may be run again, to look inside it.
    pub may_rerun: bool,
    pub context: &'a Context,
}

fn diff(question: &Question, context: &Context) -> Result<Diff, DiagnosisError> {
    let arguments = &question.arguments;
    let options = Options {
        tolerance: question.tolerance,
        may_rerun: !arguments.has(&NO_OPERATORS),
        context,
    };
    let prompts = arguments.lines(&PROMPTS);
    if prompts.is_some_and(<[_]>::is_empty) {
        return Err(DiagnosisError::usage("the file of --prompts has no prompt"));
    }
    let paths = [question.path(), arguments.operand(&B)];
    let [of_a, mut of_b] = operand::own_requests(paths, question.request());
    for (parameter, flag) in FLAGS_OF_B {
        if let Some(value) = arguments.word(parameter) {
            of_b = of_b.with(flag, value);
        }
    }
    let a = Operand::open(paths[0], of_a)?;
    let b = Operand::open(paths[1], of_b.with_variant(arguments.word(&VARIANT_B)))?;
    compare_operands(a, b, prompts, &options)
}

fn compare_operands<'a>(
    mut a: Operand<'a>,
    mut b: Operand<'a>,
    prompts: Option<&[String]>,
    options: &Options,
) -> Result<Diff, DiagnosisError> {
    let takes_texts = |side: &Operand| side.pipeline.as_ref().is_some_and(|pipeline| pipeline.takes_several_prompts());
    let texts = if takes_texts(&a) && takes_texts(&b) {
        prompts
    } else {
        None
    };
    let survey = Survey::take([&mut a, &mut b], texts.unwrap_or_default(), options)?;
    if let Some(mut sides) = operand::text_models(&a, &b, options.context)? {
        let mut diff = TokenDiff::of(&mut sides, prompts, options).map_err(DiagnosisError::refused)?;
        survey.add_to(&mut diff.findings, &mut diff.checks);
        diff.survey = survey;
        return Ok(Diff::Tokens(diff.into()));
    }
    if prompts.is_some() && texts.is_none() {
        return Err(DiagnosisError::usage("--prompts is for text models, and both A and B must be one"));
    }
    if let Some(diff) = recorded_text::diff(&a, &b, options)? {
        return Ok(Diff::Tokens(diff.into()));
    }
    let (reference, other) = reference_and_other(a, b);
    diff_records(&reference, &other, survey, options)
}

/// The user names the reference last. This is the one place at which A and B change their order.
///
/// Only the logits of text models are measured from A, since B is fed A's tokens.
fn reference_and_other<T>(a: T, b: T) -> (T, T) {
    (b, a)
}

fn diff_records(
    reference: &Operand,
    other: &Operand,
    survey: Survey,
    options: &Options,
) -> Result<Diff, DiagnosisError> {
    let scratch = tempfile::tempdir().map_err(unreadable(&std::env::temp_dir()))?;
    let mut warnings = Vec::new();
    let record = Arc::new(other.record(&scratch.path().join("A.run"), &mut warnings, options.context)?);
    let is_of_pytorch = record.header.export.is_some();
    if is_of_pytorch && let Some(export) = &reference.pipeline {
        let diff = ModuleDiff::of(record, export.program(), options.context);
        return diff.map(Diff::Modules).map_err(DiagnosisError::refused);
    }

    let mut diff = if reference.holds_references() {
        RunDiff::against_references(reference.path, record, options)
    } else {
        let reference = reference.record(&scratch.path().join("B.run"), &mut warnings, options.context)?;
        RunDiff::against_record(&reference, record, options)
    };
    if let Some((reference, other)) = reference.lone_model().zip(other.lone_model()) {
        diff.compare_order_of_outputs(reference, other);
    }
    warnings.dedup_by(|later, earlier| later.message == earlier.message);
    diff.findings.extend(warnings);
    survey.add_to(&mut diff.findings, &mut diff.checks);
    diff.survey = survey;
    Ok(Diff::Runs(diff.into()))
}

fn push_new<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
