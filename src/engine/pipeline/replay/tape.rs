//! The inputs of each replayed call.

use std::collections::HashSet;

use super::{error::ReplayError, plan::Calls};
use crate::{
    engine::run::{Run, RunError, Tape, TapedCall},
    finding::Finding,
    format::record::{Entry, Source},
    tensor::Tensor,
};

impl Calls {
    /// Whether the call failed, and the program went on to another.
    pub fn was_caught(&self, call: usize) -> bool {
        self.record.entries[call].error().is_some() && call + 1 < self.record.entries.len()
    }

    /// The sessions that failed to load, of those that the program got past or of the others.
    fn failed_loads(&self, were_caught: bool) -> impl Iterator<Item = ReplayError> {
        self.record.header.sessions.iter().filter_map(move |session| {
            let failure = session.failure.as_ref().filter(|failure| failure.was_caught == were_caught)?;
            Some(ReplayError::Load {
                component: session.component.clone(),
                why: failure.error.clone(),
                site: session.site.clone(),
            })
        })
    }

    /// The first load that failed and that nothing followed.
    pub fn fatal_load(&self) -> Option<ReplayError> {
        self.failed_loads(false).next()
    }

    /// A warning for each, but once for a load that was tried again and again.
    pub fn caught_loads(&self) -> impl Iterator<Item = Finding> {
        let mut seen = HashSet::new();
        let distinct = self.failed_loads(true).filter(move |error| seen.insert(error.to_string()));
        distinct.map(|error| Finding::from(error).lowered())
    }

    /// In a fork, an input that was an earlier call's output is what that call has given now.
    fn passed_on(&self, run: &Run, input: usize) -> Option<Tensor> {
        let Source { entry, output } = self.record.source_of(run.invocations, input)?;
        let kind = &self.kinds[self.kind_of_call[entry]];
        // The run holds only the outputs of the latest call of each kind.
        let latest = kind.calls[..kind.calls.partition_point(|&call| call < run.invocations)].last();
        if latest != Some(&entry) {
            return None;
        }
        run.value(kind.outputs[output]).cloned()
    }

    /// `index` is the port's among the inputs of the next call.
    fn input(&self, run: &Run, entry: &Entry, index: usize) -> Result<Tensor, RunError> {
        if run.is_edited
            && let Some(tensor) = self.passed_on(run, index)
        {
            return Ok(tensor);
        }
        let port = &entry.inputs[index];
        let unseen = || ReplayError::UnseenInput {
            record: self.record.name.clone(),
            call: entry.title(),
            port: port.name.clone(),
            type_text: port.type_text(),
        };
        match self.record.tensor(port).map_err(Finding::from)? {
            Some(tensor) => Ok(tensor),
            // It is most likely why the call raised, and the calls after it can still be made.
            None if self.was_caught(run.invocations) => Ok(Tensor::absent()),
            None => Err(unseen().into()),
        }
    }
}

impl Tape for Calls {
    fn next_call(&self, run: &Run) -> Result<TapedCall, RunError> {
        let Some(entry) = self.record.entries.get(run.invocations) else {
            let no_more = || ReplayError::NoMoreCalls { record: self.record.name.clone() };
            return Err(self.fatal_load().unwrap_or_else(no_more).into());
        };
        let kind = self.kind_of_call[run.invocations];
        let mut inputs = Vec::new();
        for (index, &value) in self.kinds[kind].inputs.iter().enumerate() {
            inputs.push((value, self.input(run, entry, index)?));
        }
        Ok(TapedCall { kind, iteration: entry.iteration, inputs })
    }
}
