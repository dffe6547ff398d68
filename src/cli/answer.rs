//! Any diagnosis without the interface: its progress, its text and JSON, and its exit status.

use std::path::Path;

use super::{
    CommandResult, Outcome, Usage,
    progress::{context, with_bar},
    report::write_failure,
};
use crate::engine::{
    context::Settings,
    diagnose::{DiagnosisError, Inquiry, Method},
};

/// `name` is what the text calls the thing that the question is about.
pub fn answer(inquiry: &Inquiry, name: &Path, settings: Settings) -> CommandResult {
    let Inquiry { diagnosis, question } = inquiry;
    let about = diagnosis.about();
    let Method::Alone(work) = inquiry.method() else {
        return Err(Usage(format!("{} needs a run to watch", about.name)));
    };
    let answered = with_bar(about.activity, |progress| match work(question, &context(settings, progress)) {
        Err(DiagnosisError::Cancelled(cancelled)) => Err(cancelled),
        answered => Ok(answered),
    });
    match answered.unwrap_or_else(|interrupted| Err(DiagnosisError::refused(interrupted))) {
        Ok(diagnosed) => Ok(Outcome { findings_are_answer: true, ..Outcome::default() }.with_answer(diagnosed, name)),
        Err(DiagnosisError::Usage(error)) => Err(Usage(error.to_string())),
        Err(DiagnosisError::Write(error)) => write_failure(error),
        Err(error) => {
            let outcome = Outcome { failed: true, ..Outcome::default() };
            Ok(outcome
                .printing(diagnosis.printout_of_refusal())
                .with_findings(error.into_findings()))
        }
    }
}
