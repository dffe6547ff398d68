//! `--check-cache` and `:check-cache` on a record. They ask what `diagnose` asks of a program's decoding loop.

use std::{path::Path, sync::Arc};

use serde_json::json;

use super::recorded;
use crate::{
    engine::{
        debugger::Debugger,
        diagnose::{
            Diagnosed, DiagnosisError, Report, Topic,
            case::{Examined, Lab, Observed, Rank, warm_up},
        },
    },
    finding::{Checks, Printout, Verdict},
    format::record::Record,
};

struct RecordedCache {
    summary: String,
    /// The call whose logits are not those of a fresh pass.
    invocation: Option<usize>,
}

pub fn check(record: &Arc<Record>, replaying: &Debugger) -> Result<Diagnosed, DiagnosisError> {
    // The experiments get a debugger of their own, so that the user's stays where it is.
    let request = replaying.request();
    let mut lab = Lab::new(Debugger::new(replaying.pipeline.clone(), replaying.context().uncounted()), request);
    lab.obstacle = lab.debugger.start(request).err().map(|error| error.to_string());
    let mut calls = Observed::all_of(record, replaying.program());
    let warm_up = warm_up::take_out(&mut calls, &mut lab);
    let mut examined = recorded::examine(&calls, &mut lab)?.unwrap_or_else(|| {
        Examined::impossible(Rank::Cache, recorded::WHAT, "no recorded call reads token ids and a cache")
    });

    examined.unchecked.extend(warm_up);

    let (verdict, reason) = examined.verdict();
    let invocation = examined.findings.first().and_then(|finding| finding.scene.as_ref()?.invocation);
    let summary = match (&verdict, invocation) {
        (Verdict::Failed, Some(call)) => format!("the KV cache goes wrong at call {call}"),
        (Verdict::Unchecked(_), _) => format!("the KV cache is unchecked: {reason}"),
        _ => reason,
    };
    let mut checks = Checks::default();
    examined.count_in(&mut checks);
    let report = RecordedCache { summary: summary.clone(), invocation };
    Ok(Diagnosed {
        topic: Some(Topic::titled("checking the cache")),
        ..Diagnosed::judged(summary, checks, examined.findings, report)
    })
}

impl Report for RecordedCache {
    fn printout(&self, _: &Path) -> Printout {
        let fields = json!({"cache": {"invocation": self.invocation}});
        Printout {
            lines: vec![self.summary.clone()],
            ..Printout::json_of(&fields)
        }
    }
}
