//! The damage that each quantised layer does to the final outputs, by experiment.
//!
//! A layer runs alone, on the reference's cached activations. Its error is then added at that place in the reference,
//! which has an input for each such place. So one session serves all the experiments.

use std::collections::HashSet;

use super::{
    activations::Activations,
    cause::explain,
    identity::WeightTally,
    matching::{Cut, Matching, Span},
};
use crate::{
    engine::{
        context::Note,
        probe::{Call, Prober, Values},
        repair::{
            Layer, RepairError,
            bench::{Bench, Trial},
            error::WrongReference,
            score::{Score, Scorer},
        },
    },
    format::onnx::proto::{ModelProto, NodeProto, ValueInfoProto},
    graph::{
        edit::{Draft, Splice},
        operators::{NodeId, ValueId},
    },
    tensor::{DType, Tensor},
};

/// What all the experiments on one graph share.
struct Experiments<'a> {
    matching: &'a Matching,
    calls: &'a [Call],
    activations: Activations,
    /// The reference, with its taps.
    reference: Trial,
    taps: Vec<Tap>,
    /// Of the quantised graph.
    prober: Prober,
}

/// An input of the reference that is added to one of its values.
struct Tap {
    value: ValueId,
    name: String,
    dtype: DType,
}

fn tapped(matching: &Matching) -> (ModelProto, Vec<Tap>) {
    let reference = &matching.reference;
    let types = reference.types();
    let cuts = matching.spans.iter().flat_map(|span| &span.makes);
    let made: HashSet<_> = cuts.map(|cut| cut.original).collect();
    let mut draft = Draft::of(&reference.model);
    let mut splice = Splice::beside(&draft.graph);
    let mut taps = Vec::new();
    for &node in &reference.main().order {
        let mut proto = reference.proto(node).clone();
        let mut sums = Vec::new();
        for (position, value) in reference.nodes[node].results().filter(|(_, value)| made.contains(value)) {
            let Some(dtype) = types[value].filter(|dtype| dtype.is_float()) else {
                continue;
            };
            let result = &reference.values[value].name;
            let name = splice.names.like(&format!("{result}_error"));
            let exact = splice.set_aside(&mut proto.output[position]);
            sums.push(NodeProto::of("Add", &[&exact, &name], result));
            draft.graph.input.push(ValueInfoProto::of_any_shape(&name, dtype));
            taps.push(Tap { value, name, dtype });
        }
        splice.push(proto);
        sums.into_iter().for_each(|sum| splice.push(sum));
    }
    draft.graph.node = splice.end_body();
    (draft.into_proto(), taps)
}

impl Tap {
    /// Its input, which is 0 unless `errors` has its value.
    fn input(&self, errors: &mut Values) -> (String, Tensor) {
        let zero = || Tensor::from_f32(Vec::new(), [0.0]).cast(self.dtype);
        (self.name.clone(), errors.remove(&self.value).unwrap_or_else(zero))
    }
}

impl<'a> Experiments<'a> {
    /// `largest` is the call that the probers' batches are planned for.
    fn prepare(matching: &'a Matching, calls: &'a [Call], largest: &Call, bench: &Bench) -> Result<Self, RepairError> {
        let prober = |graph| largest.on(graph).exact_prober(&bench.exact.uncounted());
        bench.progress.note("caching the reference's activations".into());
        let activations = Activations::take(matching, calls, &mut prober(&matching.reference)?)?;
        let (proto, taps) = tapped(matching);
        Ok(Self {
            matching,
            calls,
            activations,
            reference: Trial::load(&matching.reference.model, proto, &bench.exact)?,
            taps,
            prober: prober(&matching.quantised)?,
        })
    }

    /// The outputs with only this layer quantised.
    fn damage_of(&mut self, span: &Span) -> Result<Score, RepairError> {
        let mut scorer = Scorer::default();
        for (index, call) in self.calls.iter().enumerate() {
            let exact = self.activations.around(span, index)?;
            let mut errors = self.errors_of(span, exact)?;
            let inputs: Vec<_> = self.taps.iter().map(|tap| tap.input(&mut errors)).collect();
            scorer.absorb(self.reference.run(call, &inputs)?);
        }
        Ok(scorer.score())
    }

    /// By the reference's value: what the quantised layer adds to it.
    fn errors_of(&mut self, span: &Span, exact: Values) -> Result<Values, RepairError> {
        let matching = self.matching;
        let operand = |cut: &Cut| Some((cut.value, matching.encoded(cut, exact.get(&cut.original)?)));
        let wanted: Vec<_> = span.makes.iter().map(|cut| cut.value).collect();
        let operands = span.reads.iter().filter_map(operand).collect();
        let made = self.prober.evaluate(&operands, &wanted)?;

        let mut errors = Values::new();
        for cut in &span.makes {
            let exact = exact.get(&cut.original).filter(|exact| exact.dtype().is_float());
            let Some((made, exact)) = made.get(&cut.value).zip(exact) else {
                continue;
            };
            if made.shape() != exact.shape() {
                return Err(RepairError::WrongReference(WrongReference::Shape {
                    name: matching.reference.values[cut.original].name.to_string(),
                    reference: exact.to_string(),
                    quantised: made.to_string(),
                }));
            }
            let floats = cut.decoded(made).to_f32();
            let differences = floats.iter().zip(exact.to_f32()).map(|(made, exact)| made - exact);
            errors.insert(cut.original, Tensor::from_f32(exact.shape().to_vec(), differences).cast(exact.dtype()));
        }
        Ok(errors)
    }
}

/// The worst first. The ranking so far is shown as it grows.
pub fn rank(matching: &Matching, calls: &[Call], bench: &Bench) -> Result<Vec<Layer>, RepairError> {
    let size = |&index: &usize| calls[index].outputs.values().map(Tensor::len).sum::<usize>();
    let largest = (0..calls.len()).max_by_key(size).expect("an invoked graph has a call");
    let mut experiments = Experiments::prepare(matching, calls, &calls[largest], bench)?;

    let graph = &matching.reference;
    let varies = graph.varying();
    let can_be_excluded =
        |&node: &NodeId| graph.nodes[node].makes().any(|value| varies[value]) && !graph.proto(node).name().is_empty();
    let mut layers = Vec::<Layer>::new();
    let mut weights = WeightTally::default();
    bench.progress.expect(matching.spans.len() as u64);
    for span in &matching.spans {
        let excluded = span.original_nodes.iter().copied().filter(can_be_excluded);
        let names = excluded.flat_map(|node| names_for_quantiser(matching, node)).collect();
        let mut layer = Layer::new(graph, span.node, "the rounding inside it".into(), names);
        explain(&mut layer, matching, span, &experiments.activations.around(span, largest)?, &mut weights);
        // Once most layers are foreign, the others are not worth their experiments.
        if weights.foreign.len() * 2 > matching.spans.len() {
            weights.check()?;
        }
        let score = experiments.damage_of(span)?;
        let is_as_bad = |other: &Layer| other.damage.as_ref().is_some_and(|other| other.damage() >= score.damage());
        let place = layers.partition_point(is_as_bad);
        layer.damage = Some(score);
        layers.insert(place, layer);
        bench.progress.show(layers.iter().map(note_of));
        bench.progress.advance(1)?;
    }
    weights.check()?;
    Ok(layers)
}

/// `quantize_dynamic` turns a `Gemm` into a `MatMul` with a suffix to its name, before it looks at its list.
fn names_for_quantiser(matching: &Matching, node: NodeId) -> Vec<String> {
    let name = matching.reference.label(node);
    let renamed = format!("{name}_MatMul");
    let quantised = &matching.quantised;
    let has_new_name = |&node: &NodeId| quantised.proto(node).name().starts_with(&renamed);
    let is_renamed = matching.reference.proto(node).is("Gemm") && quantised.order.iter().any(has_new_name);
    if is_renamed { vec![name, renamed] } else { vec![name] }
}

fn note_of(layer: &Layer) -> Note {
    Note {
        subject: layer.name.clone(),
        result: layer.damage.as_ref().map(Score::damage_text),
    }
}
