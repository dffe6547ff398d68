//! `diff`

mod report;

use std::sync::Arc;

use report::Report;

use super::{CommandResult, Outcome, Usage, args::Diff, progress::with_bar, report::tell};
use crate::{
    engine::{
        diff::{Difference, Options, Rerun},
        runtime::Announce,
    },
    format::record::Record,
};

pub fn diff(arguments: &Diff) -> CommandResult {
    let record = Record::open(&arguments.a).map_err(|error| Usage::unopenable(&arguments.a, error))?;
    let settings = arguments.runtime.settings();
    let announce: Announce = Arc::new(tell);
    let rerun = (!arguments.no_operators).then_some(Rerun { settings: &settings, announce: &announce });
    let compared = with_bar("comparing", |progress| {
        let options = Options { tolerance: arguments.tolerance.tolerance(), progress, rerun };
        Ok(Difference::between(&record, &arguments.b, &options))
    });
    let difference = match compared {
        Ok(opened) => opened.map_err(|error| Usage::unopenable(&arguments.b, error))?,
        Err(finding) => return Ok(Outcome::of(&report::Stopped { first: () }).with_findings(vec![finding])),
    };
    let outcome = Outcome { findings_are_answer: true, ..Outcome::of(&Report::new(&record, &difference)) };
    Ok(outcome.with_findings(difference.findings).concluding(difference.checks))
}
