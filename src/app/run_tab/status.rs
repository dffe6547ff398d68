//! How far the run is, for the header and the timeline.

use super::RunTab;
use crate::{
    app::{self, Row, Tone},
    engine::{
        background::worker::Status,
        debugger::{Goal, Provenance, Stop},
    },
    tensor::counted,
};

impl RunTab {
    pub fn status(&self) -> app::Status {
        let loading = self
            .snapshot
            .to_load
            .map(|graph| format!("loading {}", self.plan().components[graph].0));
        let (word, tone) = match &self.snapshot.status {
            _ if !self.program().can_start() => ("refused", Tone::Bad),
            Status::Running if let Some(loading) = &loading => (&**loading, Tone::Accent),
            Status::Running => ("running", Tone::Accent),
            _ if self.is_moving() && self.goal != Goal::Settle => ("running", Tone::Accent),
            _ if self.snapshot.orders_done == 0 && self.is_busy() => ("starting", Tone::Accent),
            Status::NotStarted(_) => ("needs input", Tone::Warning),
            Status::Stopped(Stop::Paused | Stop::Interrupted) => ("paused", Tone::Strong),
            Status::Stopped(Stop::Breakpoint(_) | Stop::Condition(_) | Stop::Nonfinite(_)) => {
                ("breakpoint", Tone::Warning)
            }
            Status::Stopped(Stop::Finished) => ("finished", Tone::Good),
            Status::Stopped(Stop::Failed(_)) => ("failed", Tone::Bad),
        };
        let mut facts = Vec::new();
        if let Some(frame) = self.state().frames.last() {
            facts.push(format!("{} {}/{}", self.pipeline.iteration_noun(), frame.iteration, frame.limit));
        }
        if self.has_started() {
            facts.push(counted(self.state().invocations, "invocation"));
        }
        app::Status { word: word.into(), tone, facts }
    }

    /// The most invocations that this fork has had.
    fn extent(&self) -> usize {
        let fork = self.snapshot.forks.get(self.snapshot.fork);
        fork.map_or(0, |fork| fork.extent).max(self.state().invocations)
    }

    /// The invocations done, and how many the timeline stands for.
    pub fn progress(&self) -> (usize, usize) {
        let expected = self.pipeline.expected_invocations(self.state());
        (self.state().invocations, self.extent().max(expected))
    }

    pub fn timeline_label(&self) -> Row {
        let caveat = match self.snapshot.moment.provenance {
            Provenance::Original => "",
            Provenance::Unchecked => "recomputed, unchecked  ",
            Provenance::Differs(_) => "recomputed, NOT the original  ",
        };
        let mut row = Row::plain(" ").then(caveat, Tone::Bad);
        if self.snapshot.forks.len() > 1
            && let Some(fork) = self.snapshot.forks.get(self.snapshot.fork)
        {
            row = row.then(format!("{}  ", fork.name), Tone::Accent);
        }
        let mut count = counted(self.state().invocations, "invocation");
        if self.state().invocations < self.extent() {
            count += &format!(" of {}", self.extent());
        }
        row.then(count + " ", Tone::Plain)
    }
}
