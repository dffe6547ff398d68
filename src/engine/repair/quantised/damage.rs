//! The damage that each quantised layer does to the final outputs, by experiment.
//!
//! A layer runs alone, on the reference's cached activations. Its error is then added at that place in the reference,
//! which has an input for each such place. So one session serves all the experiments.

use std::{
    collections::{HashMap, HashSet},
    io,
};

use super::{
    cause::Cause,
    matching::{Cut, Matching, Span, another_model},
};
use crate::{
    engine::{
        probe::{Call, Prober, Spool, Spooled, Values},
        repair::{
            Layer,
            bench::Bench,
            score::{Score, Scorer},
        },
        task::Note,
    },
    finding::Finding,
    format::{
        files::unwritable,
        onnx::proto::{ModelProto, NodeProto, ValueInfoProto},
    },
    graph::{
        edit::{Draft, Splice},
        operators::{NodeId, ValueId},
    },
    tensor::{DType, Tensor},
};

/// The reference's values at the cuts of the quantised layers.
struct Activations {
    spool: Spool,
    /// By call.
    kept: Vec<HashMap<ValueId, Spooled>>,
}

fn spool_fault(why: io::Error) -> Finding {
    unwritable(&std::env::temp_dir(), why)
}

impl Activations {
    fn take(matching: &Matching, calls: &[Call], prober: &mut Prober) -> Result<Self, Finding> {
        let reference = &matching.reference;
        let wanted: HashSet<_> = matching
            .spans
            .iter()
            .flat_map(|span| span.reads.iter().chain(&span.makes))
            .map(|cut| cut.original)
            .collect();
        let mut activations = Self {
            spool: Spool::new().map_err(spool_fault)?,
            kept: Vec::new(),
        };
        for call in calls {
            let inputs = call.on(reference).inputs;
            let mut kept: HashMap<_, _> = inputs
                .iter()
                .map(|(&value, tensor)| (value, Spooled::InMemory(tensor.clone())))
                .collect();
            activations
                .spool
                .fill(
                    prober,
                    inputs,
                    |value, _| wanted.contains(&value),
                    |value, _, spooled| _ = kept.insert(value, spooled),
                )
                .map_err(spool_fault)?
                .map_err(|failure| failure.error)?;
            activations.kept.push(kept);
        }
        Ok(activations)
    }

    /// Those that the span reads and makes, by the reference's value.
    fn around(&mut self, span: &Span, call: usize) -> Result<Values, Finding> {
        let kept = span
            .reads
            .iter()
            .chain(&span.makes)
            .filter_map(|cut| Some((cut.original, self.kept[call].get(&cut.original)?)));
        kept.map(|(value, spooled)| Ok((value, self.spool.get(spooled).map_err(spool_fault)?)))
            .collect()
    }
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
    let made: HashSet<_> = matching
        .spans
        .iter()
        .flat_map(|span| &span.makes)
        .map(|cut| cut.original)
        .collect();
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

/// By the reference's value: what the quantised layer adds to it.
fn errors_of(matching: &Matching, span: &Span, exact: &Values, prober: &mut Prober) -> Result<Values, Finding> {
    let as_held = |cut: &Cut| {
        let tensor = exact.get(&cut.original)?;
        let encoded = cut
            .encoding
            .as_ref()
            .map(|encoding| encoding.encode(tensor, matching.types[cut.value].unwrap_or(DType::U8)));
        Some((cut.value, encoded.unwrap_or_else(|| tensor.clone())))
    };
    let wanted: Vec<_> = span.makes.iter().map(|cut| cut.value).collect();
    let made = prober.evaluate(&span.reads.iter().filter_map(as_held).collect(), &wanted)?;

    let mut errors = Values::new();
    for cut in &span.makes {
        let Some((made, exact)) = made
            .get(&cut.value)
            .zip(exact.get(&cut.original))
            .filter(|(_, exact)| exact.dtype().is_float())
        else {
            continue;
        };
        if made.shape() != exact.shape() {
            let name = &matching.reference.values[cut.original].name;
            return Err(another_model(format!(
                "its value `{name}` is {exact}, where the quantised model has {made}"
            )));
        }
        let floats = cut
            .encoding
            .as_ref()
            .map_or_else(|| made.clone(), |encoding| encoding.decode(made))
            .to_f32();
        let error = Tensor::from_f32(
            exact.shape().to_vec(),
            floats.iter().zip(exact.to_f32()).map(|(made, exact)| made - exact),
        );
        errors.insert(cut.original, error.cast(exact.dtype()));
    }
    Ok(errors)
}

/// The worst first. The ranking so far is shown as it grows.
pub fn rank(matching: &Matching, calls: &[Call], bench: &Bench) -> Result<Vec<Layer>, Finding> {
    let size = |call: &&Call| call.outputs.values().map(Tensor::len).sum::<usize>();
    let (largest, call) = calls
        .iter()
        .enumerate()
        .max_by_key(|(_, call)| size(call))
        .expect("an invoked graph has a call");
    let quiet = bench.exact.uncounted();
    let prober = |graph| call.on(graph).exact_prober(&quiet);
    bench.progress.note("caching the reference's activations".into());
    let mut activations = Activations::take(matching, calls, &mut prober(&matching.reference)?)?;

    let (proto, taps) = tapped(matching);
    let mut reference = bench.load_proto(&matching.reference.model, proto, &bench.exact)?;
    let mut prober = prober(&matching.quantised)?;
    let varies = matching.reference.varying();
    let mut layers = Vec::<Layer>::new();
    let mut weights = WeightTally::default();
    bench.progress.expect(matching.spans.len() as u64);
    for span in &matching.spans {
        let cause = Cause::of(matching, span, &activations.around(span, largest)?);
        weights.add(&cause, matching.spans.len())?;
        let mut scorer = Scorer::default();
        for (index, call) in calls.iter().enumerate() {
            let mut errors = errors_of(matching, span, &activations.around(span, index)?, &mut prober)?;
            let error = |tap: &Tap| {
                errors
                    .remove(&tap.value)
                    .unwrap_or_else(|| Tensor::from_f32(Vec::new(), [0.0]).cast(tap.dtype))
            };
            let more: Vec<_> = taps.iter().map(|tap| tap.name.clone()).zip(taps.iter().map(error)).collect();
            reference.run(call, &more, &mut scorer)?;
        }

        let graph = &matching.reference;
        let computes = |&&node: &&NodeId| {
            graph.nodes[node].makes().any(|value| varies[value]) && !graph.proto(node).name().is_empty()
        };
        let score = scorer.score();
        let place =
            layers.partition_point(|other| other.damage.as_ref().is_some_and(|other| other.damage() >= score.damage()));
        let layer = Layer {
            id: span.node,
            name: graph.label(span.node),
            op: graph.proto(span.node).full_op(),
            why: cause.why,
            nodes: span
                .original_nodes
                .iter()
                .filter(computes)
                .flat_map(|&node| names_for_quantiser(matching, node))
                .collect(),
            damage: Some(score),
            spread: cause.spread,
        };
        layers.insert(place, layer);
        bench.progress.show(layers.iter().map(note_of));
        bench.progress.advance(1)?;
    }
    weights.conclude()?;
    Ok(layers)
}

/// `quantize_dynamic` turns a `Gemm` into a `MatMul` with a suffix to its name, before it looks at its list.
fn names_for_quantiser(matching: &Matching, node: NodeId) -> Vec<String> {
    let name = matching.reference.label(node);
    let renamed = format!("{name}_MatMul");
    let quantised = &matching.quantised;
    let is_renamed = matching.reference.proto(node).is("Gemm")
        && quantised
            .order
            .iter()
            .any(|&node| quantised.proto(node).name().starts_with(&renamed));
    if is_renamed { vec![name, renamed] } else { vec![name] }
}

fn note_of(layer: &Layer) -> Note {
    Note {
        subject: layer.name.clone(),
        result: layer.damage.as_ref().map(Score::damage_text),
    }
}

/// How many quantised weights are, and are not, the reference's weights rounded.
#[derive(Default)]
struct WeightTally {
    compared: usize,
    foreign: Vec<String>,
}

impl WeightTally {
    fn add(&mut self, cause: &Cause, layers: usize) -> Result<(), Finding> {
        self.compared += cause.weights_compared;
        self.foreign.extend(cause.foreign_weights.iter().cloned());
        if self.foreign.len() * 2 > layers {
            self.conclude()
        } else {
            Ok(())
        }
    }

    fn conclude(&self) -> Result<(), Finding> {
        if self.foreign.len() * 2 <= self.compared {
            return Ok(());
        }
        Err(another_model(format!(
            "the quantised weights are not roundings of its {}",
            crate::finding::listed(&self.foreign)
        )))
    }
}
