//! The inputs of each replayed call.

use super::{error::ReplayError, plan::Calls};
use crate::{
    engine::run::{Run, RunError, Tape, TapedCall},
    finding::Finding,
    format::record::{Entry, Source},
    tensor::Tensor,
};

impl Calls {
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
        Ok(self.record.tensor(port).map_err(Finding::from)?.ok_or_else(unseen)?)
    }
}

impl Tape for Calls {
    fn next_call(&self, run: &Run) -> Result<TapedCall, RunError> {
        let Some(entry) = self.record.entries.get(run.invocations) else {
            return Err(ReplayError::NoMoreCalls { record: self.record.name.clone() }.into());
        };
        let kind = self.kind_of_call[run.invocations];
        let mut inputs = Vec::new();
        for (index, &value) in self.kinds[kind].inputs.iter().enumerate() {
            inputs.push((value, self.input(run, entry, index)?));
        }
        Ok(TapedCall { kind, iteration: entry.iteration, inputs })
    }
}
