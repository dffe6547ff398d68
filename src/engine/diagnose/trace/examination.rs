//! `trace` as a part of `diagnose`, if `--reference` is a checkpoint.

use std::{path::Path, sync::Arc};

use super::{TraceDiagnosis, gguf::GgufTrace, keys::judge_export, onnx::OnnxInputs};
use crate::{
    engine::{
        diagnose::{
            Diagnosed, DiagnosisError,
            case::{Case, Examination, Examined, Outcome, Rank},
        },
        pipeline::home_of,
    },
    format::{
        files::has_extension,
        weights::{checkpoint_folder, is_checkpoint},
    },
};

pub const CHECKPOINT: Examination = Examination { name: "trace", examine };

const WHAT: &str = "the weights, the settings and the tokenizer against their checkpoint";

/// A lone safetensors file may also hold references for `diff`. That of a checkpoint has a configuration beside it.
pub fn names_checkpoint(path: &Path) -> bool {
    is_checkpoint(path) || (has_extension(path, "safetensors") && checkpoint_folder(path).join("config.json").exists())
}

fn examine(case: &mut Case) -> Outcome {
    let is_gguf = case.opened.weights.as_ref().is_some_and(|set| set.is_gguf());
    if !is_gguf && case.opened.subjects.is_empty() {
        return Ok(None);
    }
    let Some(checkpoint) = case.reference.as_deref().filter(|path| names_checkpoint(path)) else {
        return Ok(Some(Examined::impossible(Rank::Checkpoint, WHAT, "give its folder with --reference")));
    };
    let traced = if is_gguf {
        of_gguf(case, checkpoint)
    } else {
        of_graphs(case, checkpoint)
    };
    Ok(Some(match traced {
        Ok(Diagnosed { headline, checks, findings, .. }) => {
            Examined::of_answer(Rank::Checkpoint, headline, checks.unwrap_or_default(), findings)
        }
        Err(DiagnosisError::Cancelled(cancelled)) => return Err(cancelled),
        Err(error) => Examined::impossible(Rank::Checkpoint, WHAT, error.to_string()),
    }))
}

fn of_gguf(case: &Case, checkpoint: &Path) -> Result<Diagnosed, DiagnosisError> {
    let trace = Arc::new(GgufTrace::open(checkpoint, case.question.path()).map_err(DiagnosisError::refused)?);
    trace.judge(&case.context.progress.uncounted())?;
    Ok(TraceDiagnosis::of_gguf(trace))
}

/// The graphs that run, and not the other variants in their folder.
fn of_graphs(case: &Case, checkpoint: &Path) -> Result<Diagnosed, DiagnosisError> {
    let graphs: Vec<_> = case.opened.subjects.iter().map(|subject| subject.graph.clone()).collect();
    let home = home_of(&graphs[0].model.path);
    if graphs.iter().any(|graph| home_of(&graph.model.path) != home) {
        return Err(DiagnosisError::usage(
            "its graphs lie in several folders; `trace CHECKPOINT FOLDER` takes one",
        ));
    }
    let inputs = OnnxInputs::open(checkpoint, graphs).map_err(DiagnosisError::refused)?;
    let mut trace = inputs.trace(&case.context.progress.uncounted())?;
    trace.keys = judge_export(&checkpoint_folder(checkpoint), &home);
    Ok(Diagnosed::judged(trace.headline(), trace.checks(), trace.findings(), trace))
}
