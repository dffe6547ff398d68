//! Forking, and the work that goes over the whole run.

use std::path::{Path, PathBuf};

use super::{Report, Status, Stepper, Work};
use crate::{
    engine::{
        background::jobs::{Answer, JobError},
        context::Cancelled,
        debugger::{Change, Debugger, Goal, Stop},
        diagnose::{BeginSurvey, Inquiry},
        record::recorder::Recorder,
    },
    finding::Finding,
    format::files::{self, Content},
};

/// A job that needs the run's sessions and history.
pub enum Task {
    Fork(Change),
    /// To the fork of this name, or without one to the next.
    Switch(String),
    Compare(String),
    /// Any diagnosis that watches a whole run.
    Survey {
        inquiry: Box<Inquiry>,
        begin: BeginSurvey,
    },
    Record {
        file: PathBuf,
        has_tensors: bool,
    },
}

impl Stepper {
    pub(super) fn run_task(&mut self, debugger: &mut Debugger, task: Task) {
        let before = std::mem::replace(&mut self.status, Status::Running);
        let fork = debugger.current_fork();
        let answer = match &before {
            Status::NotStarted(finding) => Err(finding.clone().into()),
            _ => debugger
                .contained(|debugger| self.carry_out(debugger, task))
                .map_err(JobError::Panicked)
                .flatten(),
        };
        self.status = before;
        // What is shown is of the end of the run, so the header and the panes go there too.
        if matches!(answer, Ok(Answer::Compared(_))) {
            self.go(debugger, Goal::Seek(usize::MAX));
        }
        if debugger.current_fork() != fork {
            self.go(debugger, Goal::Settle);
            self.decode(debugger);
        }
        _ = self.outbox.send(Work::Pass(Report::Answer(answer.into())));
    }

    fn carry_out(&mut self, debugger: &mut Debugger, task: Task) -> Result<Answer, JobError> {
        match task {
            Task::Fork(change) => {
                let from = debugger.current_fork();
                let fork = debugger.fork(&change)?;
                let iterations = debugger.now.iterations;
                _ = self
                    .outbox
                    .send(Work::Inherit { from, to: debugger.current_fork(), iterations });
                Ok(Answer::Forked(fork))
            }
            Task::Switch(name) => Ok(Answer::Switched(debugger.switch(&name)?)),
            Task::Compare(name) => Ok(Answer::Compared(
                debugger.compare_forks(&name, |debugger| self.watch(debugger, false))?.into(),
            )),
            Task::Survey { inquiry, begin } => self.survey(debugger, &inquiry, begin),
            Task::Record { file, has_tensors } => self.record(debugger, &file, has_tensors),
        }
    }

    fn survey(&mut self, debugger: &mut Debugger, inquiry: &Inquiry, begin: BeginSurvey) -> Result<Answer, JobError> {
        let mut survey = begin(&inquiry.question)?;
        let stop = debugger.survey(|debugger| {
            survey.observe(debugger);
            self.watch(debugger, false);
        });
        if !matches!(stop, Stop::Finished | Stop::Failed(_)) {
            return Err(Cancelled.into());
        }
        match (survey.finish(debugger, &stop), stop) {
            (Ok(diagnosed), stop) => Ok(Answer::Surveyed { diagnosed: inquiry.filed(diagnosed), stop }),
            // The run's own failure is the cause.
            (Err(_), Stop::Failed(error)) => Err(JobError::RunFailed(error.into())),
            (Err(error), _) => Err(error.into()),
        }
    }

    fn record(&mut self, debugger: &mut Debugger, file: &Path, has_tensors: bool) -> Result<Answer, JobError> {
        files::check_writable(file, Content::Other)?;
        let mut recorder = Recorder::create(file, debugger, has_tensors);
        let mut last = debugger.now.run.clone();
        let stop = debugger.survey(|debugger| {
            recorder.observe(debugger);
            last.clone_from(&debugger.now.run);
            self.watch(debugger, false);
        });
        let summary = recorder.finish(&debugger.program().plan, &last, &stop).map_err(Finding::from)?;
        Ok(Answer::Recorded { summary, stop })
    }
}
