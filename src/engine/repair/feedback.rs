//! A whole run of a record, in which the program gave outputs back as inputs, as it does a state or a KV cache.

use std::collections::BTreeMap;

use super::{
    RepairError,
    bench::run_call,
    score::{judged_outputs, signal_to_noise},
    whole_run::RunOutput,
};
use crate::{
    engine::{context::Progress, probe::Call, runtime::onnx::Session},
    graph::workflow::ComponentId,
    tensor::Tensor,
};

/// The outputs of each graph's latest call.
#[derive(Default)]
pub struct Feedback(BTreeMap<ComponentId, Vec<Output>>);

struct Output {
    exact: Tensor,
    repaired: Tensor,
}

impl Feedback {
    /// Runs the call on the repaired graphs' own earlier outputs.
    /// Gives its worst output and its logits, if it takes any.
    ///
    /// `alone` is what the repaired graph gives for the call as it was recorded.
    pub fn follow(
        &mut self,
        component: ComponentId,
        call: &Call,
        alone: Vec<Tensor>,
        session: &mut Session,
        progress: &Progress,
    ) -> Result<Vec<RunOutput>, RepairError> {
        let mut fed = call.clone();
        let mut is_fed = false;
        for input in fed.inputs.values_mut().filter(|input| input.dtype().is_float()) {
            if let Some(earlier) = self.0.values().flatten().find(|earlier| earlier.exact == *input) {
                *input = earlier.repaired.clone();
                is_fed = true;
            }
        }
        let repaired = if is_fed {
            run_call(session, &fed, &[], progress)?
        } else {
            alone
        };

        let mut figures = Vec::new();
        let mut outputs = Vec::new();
        for ((name, exact), repaired) in judged_outputs(call).into_iter().zip(repaired) {
            if is_fed {
                let measure = |exact: &Tensor, repaired: &Tensor| signal_to_noise(Some(call), exact, repaired);
                figures.push(RunOutput::of(name, exact, Some(&repaired), measure));
            }
            if exact.shape() == repaired.shape() {
                outputs.push(Output { exact: exact.clone(), repaired });
            }
        }
        self.0.insert(component, outputs);
        figures.sort_by(|a, b| a.figure().total_cmp(&b.figure()));
        let is_told = |(place, output): &(usize, RunOutput)| *place == 0 || output.choices.is_some();
        Ok(figures
            .into_iter()
            .enumerate()
            .filter(is_told)
            .map(|(_, output)| output)
            .collect())
    }
}
