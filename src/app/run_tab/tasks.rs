//! Forks, records and probes: asking for each, and saying how it ended.

use super::RunTab;
use crate::{
    app::{Acted, Level, Link, Pane, Shell, search::Choice, shell::Refusal},
    engine::{
        background::{
            jobs::Job,
            worker::{Order, Task},
        },
        debugger::{Change, ForkComparison, ForkView, Stop, rules::RUN_NONFINITE},
        diagnose::{headroom::Headroom, nonfinite::FirstNonfinite},
        pipeline::Pass,
        probe::Call,
        run::Invocation,
    },
    finding::{Conclusion, Finding, listed},
    format::files::typed_path,
    tensor::counted,
};

impl RunTab {
    pub fn start_task(&mut self, task: Task) -> Acted {
        self.order(Order::Task(task));
        self.check_can_start()
    }

    pub fn fork(&mut self, change: &str) -> Acted {
        let (names, text) = change.split_once('=').ok_or("usage: fork [NAME] VALUE=TEXT")?;
        let (name, target) = match names.trim().split_once(' ') {
            Some((name, target)) => (Some(name.into()), target),
            None => (None, names),
        };
        let text = text.trim().trim_matches('"').into();
        self.start_task(Task::Fork(Change { name, target: target.trim().into(), text }))
    }

    pub fn say_forked(&self, fork: &ForkView, shell: &mut Shell) {
        let mut message = format!("now in the fork {}: {}", fork.name, fork.origin);
        if let Some(ops) = &fork.recomputed {
            let mut names: Vec<_> = ops.iter().filter_map(|&op| Some(&*self.plan().invoke_at(op)?.name)).collect();
            names.dedup();
            message += &format!("; it recomputes {}", listed(names));
        }
        shell.say(Level::Success, message);
    }

    pub fn say_switched(&self, fork: &ForkView, shell: &mut Shell) {
        shell.say(Level::Success, format!("now in the fork {}", fork.name));
    }

    pub fn take_comparison(&mut self, comparison: Box<ForkComparison>, shell: &mut Shell) {
        let level = match comparison.checks.conclusion() {
            Conclusion::Passed => Level::Success,
            _ => Level::Warning,
        };
        shell.say(level, comparison.summary());
        shell.go_to(Pane::Steps, shell.selected(Pane::Steps));
        self.comparison = Some(comparison);
    }

    pub fn record(&mut self, arguments: &str) -> Acted {
        let file = arguments.trim_end_matches("--no-tensors").trim_end();
        self.start_task(Task::Record {
            file: typed_path(file.as_ref()),
            has_tensors: file.len() == arguments.len(),
        })
    }

    pub fn say_recorded(&mut self, summary: String, stop: Stop, shell: &mut Shell) -> Acted {
        let level = match stop {
            Stop::Finished => Level::Success,
            _ => Level::Warning,
        };
        self.say_if_failed(&summary, stop, shell)?;
        shell.say(level, summary);
        Ok(())
    }

    /// For work that goes over the run as far as it gets.
    pub fn say_if_failed(&mut self, summary: &str, stop: Stop, shell: &mut Shell) -> Acted {
        let Stop::Failed(error) = stop else {
            return Ok(());
        };
        let refusal = format!("{summary}: {error}");
        self.note_fault(error.into(), shell);
        Err(refusal.into())
    }

    pub fn list_headroom(&mut self, headroom: &Headroom, shell: &mut Shell) {
        let choices = headroom.peaks.iter().map(|peak| {
            let text = format!("{} {}: {}", if peak.needs_float32() { '!' } else { ' ' }, peak.component, peak.node);
            Choice::new(&text, peak.text(), Link::Command(format!("why {}:{}", peak.component, peak.qualified)))
        });
        if !headroom.peaks.is_empty() {
            let meaning = if headroom.is_verified {
                "must stay float32"
            } else {
                "is near it or past it"
            };
            shell.choose(&format!("Largest magnitudes against 65504; ! {meaning}"), choices.collect());
        }
        if let Some(warning) = overflow_warning(headroom) {
            self.note_fault(warning, shell);
        }
        for unchecked in &headroom.checks.unchecked {
            shell.say(Level::Warning, format!("unchecked: {unchecked}"));
        }
        if let Some(warning) = headroom.warning() {
            shell.say(Level::Warning, &warning.message);
        }
    }

    pub fn say_all_finite(&self, invocations: usize, is_original: bool, shell: &mut Shell) {
        let finite = format!("every invocation's outputs are finite, over {}", counted(invocations, "invocation"));
        if is_original {
            shell.say(Level::Success, finite);
        } else {
            shell.say(Level::Warning, format!("{finite}, but as recomputed and not as first run"));
        }
    }

    /// The next invocation of the step with this label if it is about to run, else its latest.
    /// Without a label, the step is the selected one.
    fn with_invocation<T>(
        &self,
        label: &str,
        shell: &Shell,
        take: impl FnOnce(&Invocation) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let plan = self.plan();
        let selected = self.selected_step(shell);
        let is_meant = |op: usize| match label {
            "" => Some(plan.ops[op].step) == selected,
            _ => plan.steps[plan.ops[op].step].label == label,
        };
        let next = self.state().next_invocation(plan).filter(|next| is_meant(next.op));
        let invocation = next.as_ref().or(self.latest(is_meant));
        take(invocation.ok_or("that step invokes nothing, or has not run yet")?)
    }

    pub fn call_of_step(&self, label: &str, shell: &Shell) -> Result<Call, Refusal> {
        self.with_invocation(label, shell, |invocation| Ok(Call::of(self.program(), invocation)?))
    }

    /// `None` unless llama.cpp runs it.
    fn pass_of(&self, invocation: &Invocation) -> Option<Result<Pass, Finding>> {
        self.pipeline.as_foreign_decoder()?.pass_of(&self.request, invocation)
    }

    pub fn step_into(&self, label: &str, shell: &mut Shell) -> Acted {
        // No other step of a GGUF has an inside.
        let generator = self.pipeline.as_foreign_decoder().and(self.pipeline.as_token_generator());
        let label = match (generator, label) {
            (Some(generator), "") => generator.labels().decoder_step,
            _ => label,
        };
        let job = self.with_invocation(label, shell, |invocation| match self.pass_of(invocation) {
            Some(pass) => Ok(Job::Inside(pass?)),
            None => Ok(Job::Probe(Call::of(self.program(), invocation)?)),
        })?;
        shell.start(job);
        Ok(())
    }

    /// Looks for the operator that made the last invocation's outputs bad.
    pub(super) fn probe_last(&mut self, shell: &mut Shell) {
        let Some((step, last)) = self.last() else { return };
        let call = Call::of(self.program(), last);
        let pass = self.pass_of(last);
        shell.jump(Pane::Steps, self.reveal(step));
        if let Ok(call) = call {
            shell.follow(Link::Diagnose(&FirstNonfinite, Some(call.into())));
        } else if let Some(Ok(pass)) = pass {
            shell.start(Job::Inside(pass));
        }
    }
}

fn overflow_warning(headroom: &Headroom) -> Option<Finding> {
    let overflowed: Vec<_> = headroom.peaks.iter().filter(|peak| peak.made.is_infinite()).collect();
    let first = overflowed.first()?;
    let count = counted(overflowed.len(), "node");
    let message = format!("{count} overflowed, such as `{}` of {}", first.node, first.component);
    Some(Finding::warning(&RUN_NONFINITE, message).help("`!` finds the first".to_owned()))
}
