//! The subcommand of any diagnosis.

use super::{CommandResult, answer::answer, args::DiagnosisCommand, interface};

pub fn diagnose(command: &DiagnosisCommand, json: bool) -> CommandResult {
    let inquiry = command.inquiry()?;
    // A path that cannot be opened is wrong usage, in a terminal too.
    if interface::has_terminal(json)
        && command.operands_exist()
        && let Some(source) = inquiry.diagnosis.source_to_browse(&inquiry.question)
    {
        return interface::browse(source, &command.options, inquiry);
    }
    answer(&inquiry, command.options.run.runtime.settings())
}
