//! Forking, and the orders that go over the whole run.

use super::{Errand, Remark, Report, Status, Stepper, Work};
use crate::{
    engine::{
        debugger::{Debugger, Goal, Stop},
        probe::HeadroomSurvey,
        recorder::Recorder,
    },
    finding::Conclusion,
    format::files::{self, Content},
};

impl Stepper {
    pub(super) fn run_errand(&mut self, debugger: &mut Debugger, errand: Errand) {
        let (before, fork) = (std::mem::replace(&mut self.status, Status::Running), debugger.current_fork());
        let outcome = match before {
            Status::NotStarted(ref finding) => Err(finding.message.clone()),
            _ => self.carry_out(debugger, errand),
        };
        self.status = before;
        if debugger.current_fork() != fork {
            self.go(debugger, Goal::Settle);
            self.decode(debugger);
        }
        _ = self.outbox.send(Work::Pass(Report::Done(outcome)));
    }

    fn carry_out(&mut self, debugger: &mut Debugger, errand: Errand) -> Result<Remark, String> {
        if let Errand::Headroom(Some(file)) | Errand::Record(file, _) = &errand {
            files::check_writable(file, Content::Other).map_err(|error| error.to_string())?;
        }
        match errand {
            Errand::Fork { name, target, value } => {
                let (from, message) = (debugger.current_fork(), debugger.fork(name.as_deref(), &target, &value)?);
                _ = self.outbox.send(Work::Inherit {
                    from,
                    to: debugger.current_fork(),
                    iterations: debugger.now.iterations,
                });
                Ok(Remark::plain(message))
            }
            Errand::Switch(name) => debugger.switch(&name).map(Remark::plain),
            Errand::Compare(name) => {
                let comparison = debugger.compare(&name, |debugger| self.watch(debugger, false))?;
                let is_warning = comparison.checks.conclusion() != Conclusion::Passed;
                let remark = Remark { text: comparison.summary(), is_warning };
                _ = self.outbox.send(Work::Pass(Report::Compared(Box::new(comparison))));
                Ok(remark)
            }
            Errand::Headroom(file) => {
                let mut survey = HeadroomSurvey::default();
                let stop = debugger.survey(|debugger| {
                    survey.observe(debugger);
                    self.watch(debugger, false);
                });
                if !matches!(stop, Stop::Finished | Stop::Failed(_)) {
                    return Err("measuring the headroom was cancelled".into());
                }
                let headroom = survey.finish(matches!(stop, Stop::Finished));
                file.iter().try_for_each(|file| headroom.write(file))?;
                let mut message = headroom.summary();
                message.extend(file.map(|file| format!("; the list is in {}", file.display())));
                let is_warning = headroom.checks.conclusion() != Conclusion::Passed || headroom.warning().is_some();
                _ = self.outbox.send(Work::Pass(Report::Headroom(headroom)));
                Ok(Remark { text: message, is_warning })
            }
            Errand::Record(file, has_tensors) => {
                let mut recorder = Recorder::create(&file, debugger, has_tensors);
                let mut last = debugger.now.run.clone();
                let stop = debugger.survey(|debugger| {
                    recorder.observe(debugger);
                    last.clone_from(&debugger.now.run);
                    self.watch(debugger, false);
                });
                let text = recorder.finish(&debugger.package().plan, &last, &stop)?;
                match stop {
                    Stop::Failed(finding) => Err(format!("{text}: {}", finding.message)),
                    _ => Ok(Remark { text, is_warning: !matches!(stop, Stop::Finished) }),
                }
            }
        }
    }
}
