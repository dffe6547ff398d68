//! The background jobs that are under way.

use crate::{
    app::{Status, Tone},
    engine::{
        background::jobs::Activity,
        context::{Listing, Progress},
        diagnose::Topic,
    },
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
    topic: Option<Topic>,
    progress: Progress,
}

pub struct Finished {
    pub topic: Option<Topic>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.progress.interrupt.raise();
    }
}

impl Jobs {
    /// Gives the job's number.
    pub(super) fn add(&mut self, activity: Activity, topic: Option<Topic>) -> (u64, Progress) {
        if activity != Activity::SAVING {
            self.running.retain(|other| other.activity != activity);
        }
        self.started += 1;
        let progress = Progress::default();
        self.running.push(Running {
            number: self.started,
            activity,
            topic,
            progress: progress.clone(),
        });
        (self.started, progress)
    }

    /// `None` if the job was replaced or cancelled, and its answer is no longer wanted.
    pub fn finish(&mut self, number: u64) -> Option<Finished> {
        let job = self.running.extract_if(.., |job| job.number == number).next()?;
        Some(Finished { topic: job.topic.clone() })
    }

    /// What the jobs have found since they were last asked.
    pub fn take_interim(&self) -> Vec<(Topic, Listing)> {
        let of_job = |job: &Running| job.topic.clone().zip(job.progress.take_interim());
        self.running.iter().filter_map(of_job).collect()
    }

    pub fn is_about(&self, topic: &Topic) -> bool {
        self.running.iter().any(|job| job.topic.as_ref() == Some(topic))
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn has(&self, activity: Activity) -> bool {
        self.running.iter().any(|job| job.activity == activity)
    }

    pub fn has_foreground(&self) -> bool {
        self.running.iter().any(|job| job.activity.is_in_foreground())
    }

    /// Gives a word for what was cancelled.
    pub fn cancel_foreground(&mut self) -> Option<&'static str> {
        let cancelled = self.running.extract_if(.., |job| job.activity.is_in_foreground());
        Some(cancelled.last()?.activity.word)
    }

    pub(super) fn cancel_all(&mut self) {
        self.running.retain(|job| job.activity == Activity::SAVING);
    }

    pub fn status(&self) -> Option<Status> {
        let job = self.running.iter().find(|job| job.activity.is_in_foreground())?;
        Some(Status {
            word: job.activity.word.into(),
            tone: Tone::Accent,
            facts: vec![format!("{}%", job.progress.percent())],
        })
    }
}
