//! `diff`

mod modules;
mod report;
mod text;

use report::Report;

use super::{
    CommandResult,
    args::{Diff, Interface},
    interface,
    progress::{context, with_bar},
    report::{Outcome, Usage},
};
use crate::engine::{
    diagnose::diff::{Compared, Question, QuestionError, runs::Options},
    jobs::Job,
    open::Opener,
};

pub fn diff(arguments: Diff, json: bool) -> CommandResult {
    let prompts = arguments.prompts.as_deref().map(interface::read_lines).transpose()?;
    if prompts.as_ref().is_some_and(Vec::is_empty) {
        return Err(Usage("the file of --prompts has no prompt".into()));
    }
    let question = Question {
        a: arguments.a.clone(),
        b: arguments.b.clone(),
        request: arguments.inputs.request_with(&arguments.shapes),
        variant_of_b: arguments.variant_b.clone(),
        prompts: prompts.unwrap_or_default(),
    };
    // Two records are always printed, since scripts that run in a terminal rely on it.
    if interface::has_terminal(json) && !arguments.print && !arguments.no_operators && question.runs() {
        return open_interface(arguments, question);
    }
    let settings = arguments.runtime.settings();
    let compared = with_bar("comparing", |progress| {
        let options = Options {
            tolerance: arguments.tolerance.tolerance(),
            may_rerun: !arguments.no_operators,
            context: &context(settings, progress),
        };
        Ok(options.compare(&question))
    });
    let compared = match compared.unwrap_or_else(|finding| Err(finding.into())) {
        Ok(compared) => compared,
        Err(QuestionError::Refused(findings)) => {
            return Ok(Outcome::of(&report::Stopped { first: () }).with_findings(findings));
        }
        Err(usage) => return Err(Usage(usage.to_string())),
    };
    let outcome = match &compared {
        Compared::Runs { record, difference } => Outcome::of(&Report::new(record, difference)),
        Compared::Text(comparison) => Outcome::of(&text::Report::of(comparison)),
        Compared::Modules(comparison) => Outcome::of(&modules::Report::of(comparison)),
    };
    let (checks, findings) = compared.verdicts();
    Ok(Outcome { findings_are_answer: true, ..outcome }
        .with_findings(findings.to_vec())
        .concluding(checks.clone()))
}

fn open_interface(arguments: Diff, question: Question) -> CommandResult {
    let mut options = Interface::plain(false);
    options.run.inputs = arguments.inputs;
    options.run.runtime = arguments.runtime;
    options.tolerance = arguments.tolerance;
    let opener = Opener::Path {
        path: arguments.a,
        request: question.request.clone(),
        manifest: None,
        artifacts: None,
    };
    let job = Job::Compare { question, tolerance: options.tolerance.tolerance() };
    interface::show_result(opener, &options, job)
}
