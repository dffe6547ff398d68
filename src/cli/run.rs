//! `run`

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Map, Value, json};

use super::{
    CommandResult, Outcome,
    args::{Run, RunOptions},
    report::tell,
    signals,
    target::{self, Target},
};
use crate::{
    engine::{
        Interrupt,
        debugger::{Debugger, Goal, Stop},
        outputs::{self, OutputView},
        run::Invoker,
    },
    finding::{Finding, accepted, printable},
    graph::workflow::Package,
    tensor::{counted, duration},
};

/// The text summary lists this many outputs. JSON has them all.
const SHOWN: usize = 40;

pub fn run(Run { path, options }: &Run) -> CommandResult {
    let package = match Target::of(path)? {
        Target::Workflow(file) => Arc::new(target::open_metadata(&file)?.with_files()),
        _ => return Err(target::unopenable(path, "only a package can be run; try `lineage-tui check` on it")),
    };
    let (mut findings, started) = (package.findings_for_run(), Instant::now());
    let (interrupt, bar) = (Interrupt::default(), progress_bar());
    let (raised, paused) = (interrupt.clone(), bar.clone());
    signals::on_termination(move || raised.raise(), || {});
    let announce = Arc::new(move |text: &str| paused.suspend(|| tell(text)));
    let mut debugger = Debugger::new(Invoker::new(package.clone(), options.runtime.settings(), interrupt, announce));
    let stop = accepted(&findings).then(|| drive(&mut debugger, options, &bar));
    let elapsed = started.elapsed();
    bar.finish_and_clear();
    findings.append(&mut debugger.invoker.warnings);

    let run = &debugger.now.run;
    let outputs = if matches!(stop, Some(Stop::Finished)) {
        outputs::list(&package.plan, run, usize::MAX, |_, slot| slot.joined())
    } else {
        Vec::new()
    };
    let invocations = counted(run.invocations, "invocation");
    let (reason, verdict) = match stop {
        None => (None, "refused, so nothing ran".to_owned()),
        Some(Stop::Finished) => (None, format!("finished: {invocations} in {}", duration(elapsed))),
        Some(Stop::Failed(finding)) => {
            findings.push(finding);
            (Some("error"), format!("failed after {invocations}"))
        }
        Some(_) => {
            findings
                .push(Finding::error("run/interrupted", "the run was stopped by a signal, and no output was written"));
            (Some("interrupted"), format!("interrupted after {invocations}"))
        }
    };
    let stopped = reason.map(|reason| {
        let component = package.plan.invoke_at(run.position).map(|invoke| &*invoke.name);
        json!({"reason": reason, "component": component, "iteration": run.iteration(), "node": null, "op": null})
    });
    let mut lines = summary(&outputs);
    lines.push(verdict);
    if let Some(folder) = options.out.as_ref().filter(|_| accepted(&findings)) {
        match outputs::write(&package.plan, &outputs, folder) {
            Ok(count) => lines.push(format!("wrote {} to {}", counted(count, "file"), folder.display())),
            Err(finding) => findings.push(finding),
        }
    }
    let described = |view: &OutputView| {
        (view.name.clone(), json!({"dtype": view.tensor.dtype().name(), "shape": view.tensor.shape()}))
    };
    Ok(Outcome { lines, ..Outcome::judged(findings) }
        .with("outputs", outputs.iter().map(described).collect::<Map<_, _>>())
        .with("invocations", run.invocations)
        .with("stopped", stopped.unwrap_or(Value::Null)))
}

fn drive(debugger: &mut Debugger, options: &RunOptions, bar: &ProgressBar) -> Stop {
    // A provider that was asked for by name must be there, even if the run would invoke no graph.
    let needs_runtime = options.runtime.settings().provider != "cpu";
    let ready = debugger
        .start(&options.request())
        .and_then(|()| if needs_runtime { debugger.invoker.runtime().map(drop) } else { Ok(()) });
    if let Err(finding) = ready {
        return Stop::Failed(finding);
    }
    let package: Arc<Package> = debugger.package().clone();
    let is_shown = !bar.is_hidden();
    if is_shown {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    debugger.go(Goal::End, |debugger| {
        let run = &debugger.now.run;
        if let Some(frame) = run.frames.first().filter(|_| is_shown) {
            bar.set_length(frame.limit);
            bar.set_position(frame.iteration);
        }
        if let Some(invoke) = package.plan.invoke_at(run.position).filter(|_| is_shown) {
            bar.set_message(printable(&invoke.name).into_owned());
        }
    })
}

fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("[{bar:30}] iteration {pos}/{len}  {elapsed}  {wide_msg}")
        .expect("the template is valid");
    ProgressBar::no_length().with_style(style.progress_chars("=> "))
}

fn summary(outputs: &[OutputView]) -> Vec<String> {
    let shown = &outputs[..outputs.len().min(SHOWN)];
    let name_width = shown.iter().map(|view| view.name.chars().count()).max().unwrap_or(0).min(60);
    let type_width = shown.iter().map(|view| view.tensor.to_string().len()).max().unwrap_or(0).min(60);
    let line = |OutputView { name, tensor, .. }: &OutputView| {
        let values = tensor.elements_text(8).unwrap_or_else(|| tensor.stats().spread_text());
        let nonfinite = tensor.stats().nonfinite_text().map(|text| format!("  ! {text}")).unwrap_or_default();
        format!(
            "{name:name_width$}  {:type_width$}  {}  {values}{nonfinite}",
            tensor.to_string(),
            tensor.digest().short()
        )
    };
    shown
        .iter()
        .map(line)
        .chain((outputs.len() > SHOWN).then(|| format!("... and {} more", outputs.len() - SHOWN)))
        .collect()
}
