//! The inputs of each replayed call.

use std::sync::Arc;

use super::plan::Kinds;
use crate::{
    engine::{
        pipeline::rules::RECORD_REPLAY,
        run::{Run, RunError, Tape, TapedCall},
    },
    finding::Finding,
    format::record::{Record, Source},
    tensor::Tensor,
};

pub struct RecordTape {
    pub record: Arc<Record>,
    pub kinds: Arc<Kinds>,
}

impl RecordTape {
    /// In a fork, an input that was an earlier call's output is what that call has given now.
    fn passed_on(&self, run: &Run, input: usize) -> Option<Tensor> {
        let Source { entry, output } = self.record.source_of(run.invocations, input)?;
        let kind = &self.kinds.all[self.kinds.of_call[entry]];
        // The run holds only the outputs of the latest call of each kind.
        let latest = kind.calls[..kind.calls.partition_point(|&call| call < run.invocations)].last();
        run.value(kind.outputs[output]).filter(|_| latest == Some(&entry)).cloned()
    }
}

impl Tape for RecordTape {
    fn next_call(&self, run: &Run) -> Result<TapedCall, RunError> {
        let fault = |message: String| Finding::error(&RECORD_REPLAY, message).about(&self.record.name);
        let entry = self
            .record
            .entries
            .get(run.invocations)
            .ok_or_else(|| fault("the record has no more calls".into()))?;
        let kind = self.kinds.of_call[run.invocations];
        let mut inputs = Vec::new();
        for (index, (port, &value)) in entry.inputs.iter().zip(&self.kinds.all[kind].inputs).enumerate() {
            let tensor = match run.is_edited.then(|| self.passed_on(run, index)).flatten() {
                Some(tensor) => Some(tensor),
                None => self.record.tensor(port).map_err(Finding::from)?,
            };
            let unseen = || {
                fault(format!(
                    "{} cannot be replayed: the recorder could not read its input `{}`, {}",
                    entry.title(),
                    port.name,
                    port.type_text()
                ))
            };
            inputs.push((value, tensor.ok_or_else(unseen)?));
        }
        Ok(TapedCall { kind, iteration: entry.iteration, inputs })
    }
}
