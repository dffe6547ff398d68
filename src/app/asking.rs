//! Putting a question to a diagnosis. Nothing here knows one diagnosis from another.

use super::{Acted, App, Link, Pane, Tab};
use crate::{
    engine::{
        background::{jobs::Job, worker::Task},
        debugger::Goal,
        diagnose::{Argument, Arguments, Diagnosis, Inquiry, Method, Question, Selection, Takes},
        open::{Opener, Source},
        probe::Call,
    },
    format::files::typed_path,
};

impl App {
    /// Carries out a diagnosis's `:` command. `text` is what was typed after its name.
    pub(super) fn ask(&mut self, diagnosis: &'static dyn Diagnosis, takes: &Takes, text: &str) -> Acted {
        let needs = &diagnosis.about().needs;
        if !(needs.is_met)(&self.opened) {
            return Err(needs.refusal.into());
        }
        let mut arguments = Arguments::default();
        let mut call = None;
        match takes {
            Takes::Path(parameter) if !text.is_empty() => {
                arguments.set(parameter, Argument::Path(typed_path(text.as_ref())));
            }
            Takes::Text(parameter) if !text.is_empty() => arguments.set(parameter, Argument::Word(text.into())),
            Takes::Step => call = Some(self.tabs.run()?.call_of_step(text, &self.shell)?),
            Takes::Path(_) | Takes::Text(_) | Takes::Nothing => {}
        }
        let question = self.question(arguments, call);
        self.pursue(Inquiry { diagnosis, question })
    }

    /// For a question that a tab has, and that must not take the user away from it.
    pub(super) fn ask_in_background(&mut self, diagnosis: &'static dyn Diagnosis, call: Option<Call>) {
        let inquiry = Inquiry {
            diagnosis,
            question: self.question(Arguments::default(), call),
        };
        if let Method::Alone(work) = inquiry.method() {
            self.shell.start(Job::Diagnose { inquiry: inquiry.into(), work });
        }
    }

    pub(super) fn pursue(&mut self, inquiry: Inquiry) -> Acted {
        match inquiry.method() {
            Method::Alone(work) if inquiry.diagnosis.answers_in_findings() => {
                self.shell.start(Job::Diagnose { inquiry: inquiry.into(), work });
                self.shell.jump(Pane::Findings, 0);
                Ok(())
            }
            Method::Alone(work) => {
                self.investigate(Job::Diagnose { inquiry: inquiry.into(), work });
                Ok(())
            }
            Method::Survey(begin) => self.tabs.run()?.start_task(Task::Survey { inquiry: inquiry.into(), begin }),
            Method::Move(goal) => self.go(goal),
        }
    }

    /// Moves the run. In the Record tab, the cursor goes to such an invocation instead.
    pub(super) fn go(&mut self, goal: Goal) -> Acted {
        let is_in_record = self.shell.focus.tab() == Tab::Record;
        match goal {
            Goal::Seek(invocation) if is_in_record => self.follow(Link::Row(Pane::Invocations, invocation)),
            Goal::FirstNonfinite if is_in_record => self.tabs.record()?.go_to_first_nonfinite(&mut self.shell),
            _ => self.tabs.run()?.go(goal, &mut self.shell),
        }
    }

    /// What is open, with the inputs that the run has now.
    pub(super) fn opener(&self) -> Opener {
        let mut opener = match &self.shell.preferences.source {
            Source::Path(opener) => opener.clone(),
            Source::Trace { converted, .. } => Opener::of(converted),
        };
        if let Some(run) = &self.tabs.run {
            opener.request = run.request.clone();
        }
        opener
    }

    fn question(&self, arguments: Arguments, call: Option<Call>) -> Question {
        let graph = self.tabs.census.as_ref().map(|census| census.current_graph());
        Question {
            opener: self.opener(),
            arguments,
            tolerance: self.shell.preferences.tolerance,
            selection: Some(Selection { opened: self.opened.clone(), graph, call }),
        }
    }
}
