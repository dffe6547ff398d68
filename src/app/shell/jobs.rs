//! The background jobs that are under way.

use super::Check;
use crate::{
    app::{Status, Tone},
    engine::{jobs::Activity, task::Progress},
};

#[derive(Default)]
pub struct Jobs {
    running: Vec<Running>,
    started: u64,
}

/// Dropping it cancels the job.
struct Running {
    number: u64,
    activity: Activity,
    check: Check,
    progress: Progress,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.progress.interrupt.raise();
    }
}

pub fn word(activity: Activity) -> String {
    format!("{activity:?}").to_lowercase()
}

/// Whether the user waits for it, sees its progress, and may cancel it.
fn is_in_foreground(activity: Activity) -> bool {
    !matches!(activity, Activity::Counting | Activity::Saving | Activity::Reloading)
}

impl Jobs {
    /// Gives the job's number.
    pub(super) fn add(&mut self, activity: Activity, check: Check) -> (u64, Progress) {
        if activity != Activity::Saving {
            self.running.retain(|other| other.activity != activity);
        }
        self.started += 1;
        let progress = Progress::default();
        self.running.push(Running {
            number: self.started,
            activity,
            check,
            progress: progress.clone(),
        });
        (self.started, progress)
    }

    /// What the job was asked, if its answer is still wanted.
    pub fn finish(&mut self, number: u64) -> Option<Check> {
        let job = self.running.extract_if(.., |job| job.number == number).next()?;
        Some(job.check.clone())
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn has(&self, activity: Activity) -> bool {
        self.running.iter().any(|job| job.activity == activity)
    }

    /// Gives a word for what was cancelled.
    pub fn cancel_foreground(&mut self) -> Option<String> {
        self.running
            .extract_if(.., |job| is_in_foreground(job.activity))
            .map(|job| word(job.activity))
            .last()
    }

    pub(super) fn cancel_all(&mut self) {
        self.running.retain(|job| job.activity == Activity::Saving);
    }

    pub fn status(&self) -> Option<Status> {
        let job = self.running.iter().find(|job| is_in_foreground(job.activity))?;
        Some(Status {
            word: word(job.activity),
            tone: Tone::Accent,
            facts: vec![format!("{}%", job.progress.percent())],
        })
    }
}
