//! Whether a record is finished, and whether its tensors are those that were recorded.

use super::{ContentCheck, rules::RECORD_UNFINISHED};
use crate::{
    engine::context::{Cancelled, Progress},
    finding::{Finding, accepted},
    format::record::Record,
    tensor::counted,
};

/// A record with no end at all has a finding from its reader already.
pub fn unfinished(record: &Record) -> Option<Finding> {
    let end = record.end.as_ref().filter(|end| !end.is_finished)?;
    let invocations = counted(record.entries.len(), "invocation");
    let message = format!("{} is unfinished: its run ended after {invocations} ({})", record.name, end.outcome);
    Some(Finding::warning(&RECORD_UNFINISHED, message).about(&record.name))
}

pub fn check(record: &Record, check: &mut ContentCheck, progress: &Progress) -> Result<(), Cancelled> {
    check.holds = record.contents();
    let mut first_damage = record.verify_kept().err();
    let mut not_kept = 0;
    progress.expect(record.ports().count() as u64);
    for port in record.ports() {
        match record.verify(port) {
            Ok(()) if port.is_kept() => check.checks.passed += 1,
            Ok(()) => not_kept += 1,
            Err(damage) => _ = first_damage.get_or_insert(damage),
        }
        check.tensors_hashed.count(port.is_kept());
        progress.advance(1)?;
    }
    check.add_findings(Vec::from_iter(first_damage.map(Finding::from)));
    if not_kept > 0 {
        check.leave_unchecked(counted(not_kept, "tensor"), why_not_kept(record));
    }
    if !record.is_finished() && accepted(&record.findings) {
        check.leave_unchecked("the rest of the run", "the record is unfinished");
    }
    Ok(())
}

fn why_not_kept(record: &Record) -> &'static str {
    if record.header.has_tensors {
        "the recorder could not read them"
    } else {
        "the record holds only their statistics and digests"
    }
}
