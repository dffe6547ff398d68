//! `check` as the first part of `diagnose`. It also learns whether the graphs are safe to load in this process.

use super::judgement::Judgement;
use crate::engine::{
    diagnose::case::{Case, Examination, Examined, Outcome, Rank},
    runtime::onnx::Runtime,
};

pub const FILES: Examination = Examination { name: "check", examine };

fn examine(case: &mut Case) -> Outcome {
    let opened = &case.opened;
    if !opened.subjects.is_empty() {
        // `check` alone never fetches the runtime. Whatever keeps it away is reported where it is needed.
        _ = Runtime::get(&case.context);
    }
    let mut judgement = Judgement::default();
    // Whether a record's cache is fed back has a judge of its own, which goes by the values.
    let of_opening = opened.record.as_ref().map_or(&opened.findings, |record| &record.findings);
    judgement.add_structure(of_opening.clone());
    judgement.add_contents(opened, case.question.opener.artifacts.is_some(), &case.context.uncounted())?;
    case.loading = judgement.loading;
    let summary = match &judgement.coverage[..] {
        [] => "the files' structure".into(),
        phrases => phrases.join("; "),
    };
    Ok(Some(Examined::of_answer(Rank::Files, summary, judgement.checks, judgement.findings)))
}
