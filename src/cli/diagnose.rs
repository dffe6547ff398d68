//! The subcommand of any diagnosis.

use super::{CommandResult, answer::answer, args::DiagnosisCommand, interface};

pub fn diagnose(command: &DiagnosisCommand, json: bool) -> CommandResult {
    let inquiry = command.inquiry()?;
    if interface::has_terminal(json)
        && let Some(source) = inquiry.diagnosis.source_to_browse(&inquiry.question)
    {
        return interface::browse(source, &command.options, inquiry);
    }
    answer(&inquiry, command.options.run.runtime.settings())
}
