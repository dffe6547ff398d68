//! The subcommand of any diagnosis.

use std::{env, fs};

use super::{
    CommandResult, Usage,
    answer::answer,
    args::{DiagnosisCommand, ProgramOptions},
    interface, record,
};
use crate::engine::diagnose::Inquiry;

pub fn diagnose(command: &DiagnosisCommand, json: bool) -> CommandResult {
    let inquiry = command.inquiry()?;
    if !command.program.command.is_empty() {
        return record_first(inquiry, command, json);
    }
    // A path that cannot be opened is wrong usage, in a terminal too.
    if interface::has_terminal(json)
        && command.operands_exist()
        && let Some(source) = inquiry.diagnosis.source_to_browse(&inquiry.question)
    {
        return interface::browse(source, &command.options, inquiry);
    }
    let name = inquiry.question.path();
    answer(&inquiry, name, command.options.run.runtime.settings())
}

/// Unless it is to be kept, the record lies in a folder that only the user can read, and goes with it.
fn record_first(mut inquiry: Inquiry, command: &DiagnosisCommand, json: bool) -> CommandResult {
    let ProgramOptions { write, command: words } = &command.program;
    let scratch = private_folder().map_err(|error| Usage::unopenable(&env::temp_dir(), error))?;
    let file = write.clone().unwrap_or_else(|| scratch.path().join("program.run"));
    record::for_diagnosis(words, &file, write.is_some(), json)?;
    super::switch_off_telemetry();
    inquiry.question.opener.path = file;
    let name = write.as_deref().unwrap_or(words[0].as_ref());
    answer(&inquiry, name, command.options.run.runtime.settings())
}

fn private_folder() -> std::io::Result<tempfile::TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(<fs::Permissions as std::os::unix::fs::PermissionsExt>::from_mode(0o700));
    builder.prefix("lineage-tui-").tempdir()
}
