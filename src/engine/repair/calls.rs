//! The invocations that the samples lead to, and the few of them that a search measures with.

use std::collections::BTreeMap;

use super::{Repair, RepairError, bench::Bench, error::Nonfinite, timing::Workload};
use crate::{
    engine::{
        debugger::{Debugger, Goal, Stop, Stride, Unseen},
        pipeline::{Passes, Pipeline, Sample},
        probe::{Call, Values},
    },
    graph::{operators::ValueId, workflow::ComponentId},
    tensor::{Tensor, random},
};

/// About how many invocations of a graph are kept to search with. Each sample gives at least two, if it has them.
const CALLS_WANTED: usize = 8;

/// So many texts are also read in one pass, each up to so many new tokens.
const MOST_PASSES: usize = 16;
const LONGEST_PASS: usize = 64;

/// Some invocations of one graph, with the outputs that it gives in full precision.
#[derive(Default)]
pub struct Invocations {
    pub calls: Vec<Call>,
    pub workload: Workload,
}

pub type Calls = BTreeMap<ComponentId, Invocations>;

/// The first invocation of a graph, and some of the others by lot. A stride would miss whatever has its period.
#[derive(Default)]
struct Reservoir {
    calls: Vec<Call>,
    seen: usize,
}

impl Reservoir {
    fn offer(&mut self, call: Call, room: usize, seed: u64) {
        let lot = 1 + (random::uniform(seed, self.seen as u64) * self.seen as f64) as usize;
        if self.calls.len() < room {
            self.calls.push(call);
        } else if let Some(earlier) = self.calls.get_mut(lot) {
            *earlier = call;
        }
        self.seen += 1;
    }

    /// A decoder's first call reads the prompt, and all the others are alike.
    fn workload(&self) -> Workload {
        Workload(self.calls.iter().cloned().zip([1, self.seen - 1]).collect())
    }
}

/// The decoder's call that reads, at once, the text that the debugger has just made. It costs little more than one
/// token, and gives the logits of all. `None` for a model of another kind.
fn pass_over_text(debugger: &mut Debugger, sample: &Sample) -> Option<(ComponentId, Call)> {
    let pipeline = debugger.pipeline.clone();
    let generator = pipeline.as_token_generator()?;
    let tokens = generator.generated(&debugger.now.run).tokens;
    let last = tokens.len().min(LONGEST_PASS).checked_sub(1)?;
    let done = Passes::new(generator, &mut debugger.invoker, &sample.request, &tokens)
        .ok()?
        .fresh(last)
        .ok()?;
    let program = pipeline.program();
    let mut call = Call::of(program, &done).ok()?;
    drop_cache(&mut call, &*pipeline);
    Some((program.plan.invoke_at(done.op)?.component?, call))
}

impl Repair {
    /// Runs the reference on every sample, and keeps its warnings. `observe` sees every invocation of a graph.
    pub(super) fn run_samples(
        &mut self,
        bench: &Bench,
        mut observe: impl FnMut(ComponentId, &Call) -> Result<(), RepairError>,
    ) -> Result<Calls, RepairError> {
        let count = self.samples.count();
        let room = (CALLS_WANTED / count).max(2);
        let mut debugger = self.exact_debugger(bench);
        let mut fitting = Calls::new();
        let mut held_out = Calls::new();
        let mut has_signal = false;
        bench.progress.expect(count as u64);
        for (number, sample) in self.samples.iter().enumerate() {
            bench.progress.note(format!("running sample {} of {count}", number + 1));
            let mut reservoirs = BTreeMap::<_, Reservoir>::new();
            each_call(&mut debugger, sample, |component, call| {
                check_finite(&call)?;
                has_signal = has_signal || !is_blank(&call);
                observe(component, &call)?;
                reservoirs.entry(component).or_default().offer(call, room, number as u64);
                Ok(())
            })?;
            bench.progress.advance(1)?;

            let wants_pass = self.has_ladder() && !sample.is_held_out && number < MOST_PASSES;
            let mut pass = wants_pass.then(|| pass_over_text(&mut debugger, sample)).flatten();
            for (component, mut reservoir) in reservoirs {
                let fresh = || Invocations { calls: Vec::new(), workload: reservoir.workload() };
                let invocations = if sample.is_held_out {
                    &mut held_out
                } else {
                    &mut fitting
                };
                let invocations = invocations.entry(component).or_insert_with(fresh);
                if let Some((_, call)) = pass.take_if(|(decoder, _)| *decoder == component) {
                    reservoir.calls[0] = call;
                }
                if !sample.is_held_out || invocations.calls.is_empty() {
                    invocations.calls.extend(reservoir.calls);
                }
            }
            // Every sample is likely to give the same warnings.
            for warning in debugger.invoker.warnings.drain(..) {
                if self.warnings.iter().all(|earlier| earlier.message != warning.message) {
                    self.warnings.push(warning);
                }
            }
        }
        if !has_signal && !fitting.is_empty() {
            return Err(RepairError::BlankSamples);
        }
        // A graph that no other sample invokes must be fitted on something.
        for (component, calls) in held_out {
            fitting.entry(component).or_insert(calls);
        }
        Ok(fitting)
    }
}

/// Runs the sample to its end, or to the first invocation of a graph for which `visit` fails.
pub fn each_call(
    debugger: &mut Debugger,
    sample: &Sample,
    mut visit: impl FnMut(ComponentId, Call) -> Result<(), RepairError>,
) -> Result<(), RepairError> {
    debugger.start(&sample.request)?;
    // What overflows, and what is sensitive, depends on the inputs.
    if let Some(what) = &debugger.now.run.setup.made_up {
        return Err(RepairError::MadeUpInputs { what: what.to_string() });
    }
    let mut unseen = Unseen::default();
    loop {
        let stop = debugger.go(Goal::Forward(Stride::Invocation), |_| {});
        if let Some((component, mut call)) = unseen.take_call(debugger) {
            drop_cache(&mut call, &*debugger.pipeline);
            visit(component, call)?;
        }
        if let Stop::Finished = stop.into_result()? {
            return Ok(());
        }
    }
}

/// A language model's KV cache is judged by the logits that follow from it in a whole run.
fn drop_cache(call: &mut Call, pipeline: &dyn Pipeline) {
    let graph = &call.graph;
    let is_cache = |&value: &ValueId| pipeline.is_cache_output(&graph.values[value].name);
    if !call.outputs.keys().all(is_cache) {
        call.outputs.retain(|value, _| !is_cache(value));
    }
}

fn is_blank(call: &Call) -> bool {
    let is_zeros = |tensor: &Tensor| tensor.dtype().is_float() && (tensor.is_empty() || tensor.stats().absmax() == 0.0);
    let is_empty = |tensor: &Tensor| tensor.dtype().is_dense() && tensor.is_empty();
    let reads_only_zeros = !call.inputs.is_empty() && call.inputs.values().all(is_zeros);
    reads_only_zeros || call.outputs.values().all(is_empty)
}

/// A mask may hold -inf among finite numbers, on its way in or out.
fn is_broken(tensor: &Tensor) -> bool {
    let stats = tensor.stats();
    if stats.nonfinite() == 0 {
        return false;
    }
    let has_nothing_finite = stats.min.is_nan();
    let mut has_nan_or_overflow = false;
    for (_, leaf) in tensor.leaves("") {
        leaf.for_each_f64(|x| has_nan_or_overflow |= x.is_nan() || x == f64::INFINITY);
    }
    has_nothing_finite || has_nan_or_overflow
}

fn first_broken(call: &Call, values: &Values) -> Option<Nonfinite> {
    let broken = values.iter().filter(|(_, tensor)| is_broken(tensor));
    let (&value, tensor) = broken.min_by_key(|&(&value, _)| value)?;
    Some(Nonfinite {
        name: call.graph.values[value].name.to_string(),
        call: call.title.clone(),
        counts: tensor.stats().nonfinite_text()?,
    })
}

/// A broken input is the cause of a broken output, and harmless without one.
fn check_finite(call: &Call) -> Result<(), RepairError> {
    let Some(output) = first_broken(call, &call.outputs) else {
        return Ok(());
    };
    Err(first_broken(call, &call.inputs).map_or(RepairError::NonfiniteOutput(output), RepairError::NonfiniteInput))
}
