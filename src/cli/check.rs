//! `check`

use serde_json::{Map, Value, json};

use super::{
    CommandResult, Outcome,
    args::Check,
    progress::with_bar,
    target::{self, Target},
};
use crate::{
    app::Opened,
    engine::{
        Cancelled, Progress,
        fold::Census,
        run::{Request, Run},
        weights::{self, verdict_word},
    },
    finding::Verdict,
    tensor::counted,
};

pub fn check(arguments: &Check) -> CommandResult {
    let (mut outcome, mut accepted) = (Outcome::default(), "accepted");
    match Target::of(&arguments.path)? {
        Target::Workflow(file) if arguments.metadata_only => {
            outcome.findings = target::open_metadata(&file)?.findings();
            accepted = "the metadata is accepted, and no other file was read";
        }
        _ => {
            let mut opened = target::open(&arguments.path, &arguments.lineage)?;
            outcome.findings = std::mem::take(&mut opened.findings);
            for subject in
                opened.subjects.iter().filter(|_| opened.package.as_ref().is_some_and(|package| package.is_lone()))
            {
                // With no budget only shape arithmetic folds, which is enough to find the nodes that cannot run.
                outcome
                    .findings
                    .extend(Census::take(subject.graph.clone(), subject.pins(), 0).iter().flat_map(Census::findings));
            }
            if let Some(package) = opened.package.as_ref().filter(|package| package.export().is_some()) {
                // Starting a run reads the tokenizers and the scheduler's settings, and runs nothing.
                let started = Run::start(
                    package,
                    &Request { prompt: Some(String::new()), ..Request::default() },
                    &mut outcome.findings,
                );
                outcome.findings.extend(started.err());
            }
            if arguments.metadata_only {
                accepted = "the header is accepted, and no tensor was read";
            } else if let Err(finding) =
                with_bar("verifying", |progress| read_weights(&opened, arguments, &mut outcome, progress))
            {
                outcome.findings.push(finding);
            }
            // The process is about to end, and freeing a large manifest piece by piece takes a while.
            std::mem::forget(opened);
        }
    }
    let errors = outcome.findings.iter().filter(|finding| finding.is_error()).count();
    let counts = format!("{}, {}", counted(errors, "error"), counted(outcome.findings.len() - errors, "warning"));
    outcome.lines.push(format!(
        "{}: {} ({counts})",
        arguments.path.display(),
        if errors == 0 { accepted } else { "refused" }
    ));
    outcome.lines.extend(
        outcome
            .findings
            .first()
            .map(|finding| format!("`lineage-tui explain {}` says more about that rule.", finding.rule)),
    );
    Ok(Outcome { findings_are_answer: true, failed: errors > 0, ..outcome.with("accepted", errors == 0) })
}

fn read_weights(
    opened: &Opened,
    arguments: &Check,
    outcome: &mut Outcome,
    progress: &Progress,
) -> Result<(), Cancelled> {
    if let Some(set) = &opened.weights
        && let Some(format) = set.format()
    {
        let check = weights::check_weights(set, false, progress)?;
        outcome.lines.push(format!("{format}: read every value of {}", check.summary()));
        outcome.findings.extend(check.findings);
        outcome.unchecked.extend(check.checks.unchecked);
    }
    if let Some(record) = &opened.record {
        outcome.findings.extend(record.ports().find_map(|port| record.tensor(port).err()));
        outcome.lines.push(format!("a record of {}", counted(record.entries.len(), "invocation")));
    }
    let Some(lineage) = &opened.lineage else { return Ok(()) };
    if let Some(package) = &opened.package {
        outcome.findings.extend(weights::unmatched_weights(package, lineage, progress)?);
    }
    if arguments.lineage.artifacts.is_none() {
        outcome.lines.push("The manifest was not held against its files; --artifacts DIR does that.".into());
        return Ok(());
    }
    let verification = weights::verify(lineage, &opened.artifacts, progress)?;
    let described = |verdict: &Verdict| match verdict {
        Verdict::Unchecked(reason) => json!({"verdict": verdict_word(verdict), "reason": &**reason}),
        _ => json!({"verdict": verdict_word(verdict)}),
    };
    let nodes = lineage
        .manifest()
        .nodes
        .iter()
        .zip(&verification.verdicts)
        .rev()
        .map(|(node, verdict)| (node.node_id.to_string(), described(verdict)));
    outcome.fields.insert("nodes".into(), Value::Object(nodes.collect::<Map<_, _>>()));
    outcome.lines.push(verification.summary());
    outcome.findings.extend(verification.findings);
    Ok(())
}
