//! Whether an output that differs between the two sides is a fault. Each is judged alone, and an excuse needs evidence.

use super::{
    BisectError,
    baseline::{Baseline, ByName, Output, by_name, deviation},
    jumps::{Cuts, Jump},
    ruling::{Ruled, Ruling, Weighing},
};
use crate::{
    engine::runtime::isolated::{IsolatedRuntime, SessionOptions},
    graph::operators::Operators,
    tensor::{Distance, NamedTensors, Tensor, compare::tolerance::noise::COARSE_SWAMPED},
};

/// ONNX Runtime turns `DequantizeLinear` and `MatMul` into a `MatMulNBits` that rounds its activations to 8 bits.
/// With this entry, that computes in float32.
const FLOAT_ACTIVATIONS: (&str, &str) = ("session.qdq_matmulnbits_accuracy_level", "1");
/// The cuts that may excuse an output, in the order in which they are tried.
const EXCUSING_JUMPS: &[Jump] = &[Jump::Decision, Jump::Quantiser];

pub struct Weigher<'a> {
    pub isolated: &'a mut IsolatedRuntime,
    pub trusted: &'a SessionOptions,
    pub suspect: &'a SessionOptions,
}

fn is_ruined(output: &Output, suspect: &Tensor) -> bool {
    output.tensor.dtype().is_float() && Distance::between(&output.tensor, suspect).relative() > COARSE_SWAMPED
}

/// Whether ONNX Runtime may make a `MatMulNBits` of some of its nodes.
fn multiplies_by_dequantised_weights(graph: &Operators) -> bool {
    graph.order.iter().any(|&node| {
        let is_product = graph.proto(node).is("MatMul") || graph.proto(node).is("Gemm");
        let maker = graph.nodes[node].input(1).and_then(|weight| graph.producer(weight));
        is_product && maker.is_some_and(|maker| graph.proto(maker).op_type() == "DequantizeLinear")
    })
}

/// Why nothing after the cuts can be excused, if a value at one of them differs and could not be judged.
fn doubt_at_cuts(of_parts: &Weighing, whole_outputs: &ByName) -> Option<String> {
    let differs_at_cut = |ruled: &Ruled| !whole_outputs.contains_key(&*ruled.name) && !ruled.difference.is_empty();
    of_parts.outputs.iter().find_map(|ruled| match &ruled.ruling {
        Ruling::Unchecked(why) if differs_at_cut(ruled) => Some(format!("it follows from `{}`, and {why}", ruled.name)),
        _ => None,
    })
}

fn evidence_of_cuts(graph: &Operators, cuts: &Cuts) -> String {
    let nodes_get = match cuts.nodes[..] {
        [only] => format!("{} gets", graph.title(only)),
        _ => format!("{} nodes that round or decide get", cuts.nodes.len()),
    };
    format!("the sides agree once {nodes_get} the same values on both")
}

impl Weigher<'_> {
    pub fn weigh(&mut self, baseline: &mut Baseline, suspect: &NamedTensors) -> Result<Weighing, BisectError> {
        let weighing = match self.weigh_with_float_activations(baseline, suspect)? {
            Some(weighing) => weighing,
            None => self.weigh_cutting(baseline, suspect, EXCUSING_JUMPS)?,
        };
        if weighing.has_fault() {
            return Ok(weighing);
        }
        Ok(self.fault_under_noise(baseline)?.unwrap_or(weighing))
    }

    /// The noise of an output does not excuse the integers that went into it.
    fn fault_under_noise(&mut self, baseline: &Baseline) -> Result<Option<Weighing>, BisectError> {
        let results: Vec<_> = baseline.graph.main().results().collect();
        let cuts = Cuts::before(&baseline.graph, &results, Jump::Conversion);
        let Some((parts, of_parts)) = self.run_parts(baseline, &cuts)? else {
            return Ok(None);
        };
        let fault = Weighing::of_exact_fault(&parts, &of_parts);
        Ok(fault.map(|fault| Weighing { pinned: Some(parts.case), ..fault }))
    }

    /// `None` if the runtime has not rounded any activations on purpose.
    fn weigh_with_float_activations(
        &mut self,
        baseline: &mut Baseline,
        suspect: &NamedTensors,
    ) -> Result<Option<Weighing>, BisectError> {
        let mut as_it_runs = Weighing::at_a_glance(baseline, suspect);
        if !as_it_runs.has_fault() || !multiplies_by_dequantised_weights(&baseline.graph) {
            return Ok(None);
        }
        let (key, value) = FLOAT_ACTIVATIONS;
        let options = self.suspect.with_entry(key, value);
        let precise = baseline.case.run(self.isolated, &options)?.unwrap_or_default();
        if precise.len() != suspect.len() || precise == *suspect {
            return Ok(None);
        }
        let Self { isolated, trusted, .. } = self;
        let mut weigher = Weigher { isolated, trusted, suspect: &options };
        let weighing = weigher.weigh_cutting(baseline, &precise, EXCUSING_JUMPS)?;
        if weighing.has_fault() {
            return Ok(Some(weighing));
        }
        let tensors = by_name(suspect);
        for index in as_it_runs.open(baseline) {
            let output = &baseline.outputs[index];
            let is_ruined = tensors.get(&*output.name).is_none_or(|made| is_ruined(output, made));
            as_it_runs.outputs[index].ruling = match weighing.outputs[index].ruling.clone() {
                Ruling::Agrees(_) if is_ruined => continue,
                Ruling::Agrees(_) => Ruling::Rounding(format!(
                    "the runtime rounds activations to 8 bits on purpose, and agrees with {key}={value}"
                )),
                ruling => ruling,
            };
        }
        Ok(Some(as_it_runs))
    }

    /// Tries each kind of cut in turn on the outputs that are off, and then their noise.
    fn weigh_cutting(
        &mut self,
        baseline: &mut Baseline,
        suspect: &NamedTensors,
        jumps: &[Jump],
    ) -> Result<Weighing, BisectError> {
        if let Some(fault) = Weighing::of_exact_fault(baseline, suspect) {
            return Ok(fault);
        }
        let mut weighing = Weighing::at_a_glance(baseline, suspect);
        let tensors = by_name(suspect);
        for index in self.tied(baseline, &weighing.open(baseline), &tensors)? {
            weighing.outputs[index].ruling = Ruling::Rounding("those lie half-way between two steps".into());
        }
        for (position, &jump) in jumps.iter().enumerate() {
            if let Some(fault) = self.weigh_parts(baseline, &tensors, &mut weighing, jump, &jumps[position + 1..])? {
                return Ok(fault);
            }
        }
        for index in weighing.open(baseline) {
            if let Some(made) = tensors.get(&*baseline.outputs[index].name) {
                weighing.outputs[index].ruling = self.by_noise(baseline, index, made)?;
            }
        }
        Ok(weighing)
    }

    /// Cuts the model at one kind of jump, and gives a fault that its parts have.
    ///
    /// If they have none, that excuses each output that the suspect makes the same from the parts as from the whole.
    /// Any other may have its fault in a fusion across a cut.
    fn weigh_parts(
        &mut self,
        baseline: &Baseline,
        suspect: &ByName,
        weighing: &mut Weighing,
        jump: Jump,
        further: &[Jump],
    ) -> Result<Option<Weighing>, BisectError> {
        let open = weighing.open(baseline);
        let cuts = Cuts::before(&baseline.graph, &baseline.values_of(&open), jump);
        let Some((mut parts, of_parts)) = self.run_parts(baseline, &cuts)? else {
            return Ok(None);
        };
        let inner = self.weigh_cutting(&mut parts, &of_parts, further)?;
        if inner.has_fault() {
            return Ok(Some(Weighing {
                pinned: inner.pinned.or(Some(parts.case)),
                outputs: inner.outputs,
            }));
        }
        let of_parts = by_name(&of_parts);
        let doubt = doubt_at_cuts(&inner, suspect);
        let evidence = evidence_of_cuts(&baseline.graph, &cuts);
        for index in open {
            let output = &baseline.outputs[index];
            let name = &*output.name;
            let Some(&of_whole) = suspect.get(name) else { continue };
            let Some(ruled) = inner.outputs.iter().find(|ruled| ruled.name == name) else {
                continue;
            };
            let is_as_in_the_whole = deviation(of_whole, of_parts.get(name).copied()) <= output.floor;
            if !is_as_in_the_whole {
                continue;
            }
            let is_ruined = is_ruined(output, of_whole);
            weighing.outputs[index].ruling = match (&doubt, &ruled.ruling) {
                (Some(why), _) | (None, Ruling::Unchecked(why)) => Ruling::Unchecked(why.clone()),
                (None, Ruling::Agrees(_) | Ruling::Rounding(_)) if is_ruined => Ruling::Swamped(evidence.clone()),
                (None, Ruling::Agrees(_)) => Ruling::Rounding(evidence.clone()),
                (None, ruling) => ruling.clone(),
            };
        }
        Ok(None)
    }

    /// The pinned case on both sides, with the suspect's values at the cuts. `None` if there is no cut, or it does not run.
    fn run_parts(&mut self, whole: &Baseline, cuts: &Cuts) -> Result<Option<(Baseline, NamedTensors)>, BisectError> {
        if cuts.nodes.is_empty() {
            return Ok(None);
        }
        let exposed = cuts.exposed(&whole.case);
        let at_cuts = exposed.run(self.isolated, self.suspect)?.unwrap_or_default();
        let Some(case) = cuts.pinned(&whole.case, &at_cuts) else {
            return Ok(None);
        };
        let trusted = case.run(self.isolated, self.trusted)?;
        let suspect = case.run(self.isolated, self.suspect)?;
        let (Ok(trusted), Ok(suspect)) = (trusted, suspect) else {
            return Ok(None);
        };
        let graph = case.graph()?;
        let mut parts = Baseline::new(case, graph, trusted);
        if whole.outputs.iter().any(|output| output.is_unsteady) {
            self.repeat(&mut parts)?;
        }
        Ok(Some((parts, suspect)))
    }
}
