//! `diff`

mod report;

use std::sync::Arc;

use report::Report;
use serde_json::Value;

use super::{CommandResult, Outcome, args::Diff, progress::with_bar, report::tell, target::unopenable};
use crate::{
    engine::{
        diff::{Difference, Options, Rerun},
        runtime::Announce,
    },
    format::record::Record,
};

pub fn diff(arguments: &Diff) -> CommandResult {
    let record = Record::open(&arguments.a).map_err(|error| unopenable(&arguments.a, error))?;
    let settings = arguments.runtime.settings();
    let announce: Announce = Arc::new(tell);
    let rerun = (!arguments.no_operators).then_some(Rerun { settings: &settings, announce: &announce });
    let compared = with_bar("comparing", |progress| {
        let options = Options { tolerance: arguments.tolerance.tolerance(), progress, rerun };
        Ok(Difference::between(&record, &arguments.b, &options))
    });
    let difference = match compared {
        Ok(opened) => opened.map_err(|error| unopenable(&arguments.b, error))?,
        Err(finding) => return Ok(Outcome::judged(vec![finding]).with("first", Value::Null)),
    };
    let report = Report::new(&record, &difference);
    let Ok(Value::Object(fields)) = serde_json::to_value(&report) else { unreachable!("a report is an object") };
    let lines = report.lines();
    let outcome = Outcome { fields, lines, findings_are_answer: true, ..Outcome::judged(difference.findings) };
    Ok(outcome.concluding(difference.checks))
}
