//! Running a case again on the trusted side, as it is or nudged, to see how far its outputs move by themselves.

use super::{
    BisectError,
    baseline::{Baseline, Output, by_name},
    jitter::jittered,
    ruling::Ruling,
    weigh::Weigher,
};
use crate::{
    engine::probe::rounding::Nudge,
    tensor::{
        Distance, Tensor, brief,
        compare::tolerance::{Arithmetic, noise},
    },
};

const LEAST_NUDGES: u64 = 4;
const MOST_NUDGES: u64 = 8;

fn is_swamped(output: &Output, suspect: &Tensor) -> bool {
    let is_quantised = output.arithmetic == Arithmetic::Quantised;
    let most = if is_quantised {
        noise::COARSE_SWAMPED
    } else {
        noise::SWAMPED
    };
    !suspect.dtype().is_float() || Distance::between(&output.tensor, suspect).relative() > most
}

impl Weigher<'_> {
    /// Runs it once more, and marks the outputs that come out otherwise. Gives whether there is one.
    pub fn repeat(&mut self, baseline: &mut Baseline) -> Result<bool, BisectError> {
        if !baseline.has_been_repeated {
            let again = baseline.case.run(self.isolated, self.trusted)?.unwrap_or_default();
            let again = by_name(&again);
            for output in &mut baseline.outputs {
                output.is_unsteady |= output.deviation(again.get(&*output.name).copied()) > output.floor;
            }
            baseline.has_been_repeated = true;
        }
        Ok(baseline.outputs.iter().any(|output| output.is_unsteady))
    }

    pub fn by_noise(&mut self, baseline: &mut Baseline, index: usize, made: &Tensor) -> Result<Ruling, BisectError> {
        let is_explained = self.noise_explains(baseline, index, made)?;
        let output = &baseline.outputs[index];
        if !is_explained {
            let is_beyond_noise = output.deviation(Some(made)) > output.allowed();
            let bound = if is_beyond_noise {
                output.allowed()
            } else {
                output.floor
            };
            return Ok(Ruling::Fault(bound));
        }
        let nudge = brief(noise::nudge(output.arithmetic));
        let evidence = format!("changing inputs and inner values by {nudge} of their size moves it as much");
        Ok(if is_swamped(output, made) {
            Ruling::Unchecked(format!("it is too noisy to judge: {evidence}"))
        } else if let Some(holder) = baseline.holder_hiding_integers(index) {
            let holder = baseline.graph.title(holder);
            Ruling::Unchecked(format!("its noise may hide wrong integers inside {holder}: {evidence}"))
        } else {
            Ruling::Rounding(evidence)
        })
    }

    /// Whether changing the last digits of the inputs, biases and inexact results can do to this output what the
    /// suspect did. The nudges add up, and count for every output that takes a nudge of their size.
    fn noise_explains(&mut self, baseline: &mut Baseline, index: usize, made: &Tensor) -> Result<bool, BisectError> {
        let output = &baseline.outputs[index];
        let deviation = output.deviation(Some(made));
        if output.arithmetic == Arithmetic::Exact || deviation.is_infinite() {
            return Ok(false);
        }
        let is_quantised = baseline.quantises_on_the_way_to(index);
        let has_had_enough = |output: &Output| {
            // The noise of a smooth function shows at once. A jump may take more nudges.
            let is_smooth = made.dtype().is_float() && !is_quantised;
            let is_far_beyond = is_smooth && deviation > noise::WIDE_MARGIN * output.allowed();
            let enough = if is_far_beyond { LEAST_NUDGES } else { MOST_NUDGES };
            output.noise.nudges >= enough
        };
        let mut is_explained = output.is_within_noise(made, is_quantised);
        if is_explained || has_had_enough(output) {
            return Ok(is_explained);
        }

        let size = noise::nudge(output.arithmetic);
        let first = Nudge { size, seed: output.noise.nudges };
        let Baseline { case, graph, outputs, .. } = baseline;
        let (free, pinned) = case.inputs.split_at(case.inputs.len() - case.pinned);
        first.repeat::<BisectError>(&case.model, free, |nudge, model, mut inputs| {
            // Every other pair of nudges goes without jitter, which may break a size that is computed in floats.
            let is_jittered = nudge.seed % 4 >= 2;
            let model = if is_jittered {
                jittered(&model, graph, nudge)
            } else {
                model
            };
            inputs.extend_from_slice(pinned);
            let nudged = self.isolated.run(&model, &inputs, self.trusted)?.unwrap_or_default();
            let nudged = by_name(&nudged);
            for output in outputs.iter_mut().filter(|output| noise::nudge(output.arithmetic) == size) {
                output.add_noise(nudged.get(&*output.name).copied());
            }
            is_explained = outputs[index].is_within_noise(made, is_quantised);
            let is_settled = is_explained || has_had_enough(&outputs[index]);
            Ok((!is_settled).then_some(size))
        })?;
        Ok(is_explained)
    }
}
