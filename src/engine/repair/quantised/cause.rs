//! Why a layer loses accuracy: which of its tensors is rounded worst.

use std::collections::HashMap;

use super::{
    matching::rescaling::{WeightPair, weight_pairs},
    matching::{Cut, Matching, Span, operands_of},
    rounding::{Rounded, Rounding, extremes},
};
use crate::{
    engine::{probe::Values, repair::Spread},
    graph::operators::{Encoding, NodeId, ValueId},
    tensor::Tensor,
};

/// These give their first operand a range of 8 bits as they run.
const DYNAMIC_QUANTISERS: [&str; 3] = ["DynamicQuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul"];

/// The tensor of a span that is rounded worst.
pub struct Explanation {
    pub why: String,
    pub spread: Spread,
    /// The mean over its channels, as a share of their power.
    pub error: f64,
}

/// By span. `None` if it has no tensor to blame.
#[derive(Default)]
pub struct Explanations(HashMap<usize, Option<Explanation>>);

/// Explains each quantised span as a sweep of the reference passes it.
pub struct Explainer<'a> {
    matching: &'a Matching,
    /// By the reference's node: the spans that it lies in.
    spans_at: HashMap<NodeId, Vec<usize>>,
    /// The values at the cuts of the spans that the sweep is in.
    gathered: HashMap<usize, Values>,
    explained: Explanations,
}

impl<'a> Explainer<'a> {
    pub fn new(matching: &'a Matching) -> Self {
        let mut spans_at = HashMap::<_, Vec<_>>::new();
        for (index, span) in matching.spans.iter().enumerate().filter(|(_, span)| span.is_quantised) {
            span.original_nodes
                .iter()
                .for_each(|&node| spans_at.entry(node).or_default().push(index));
        }
        Self {
            matching,
            spans_at,
            gathered: HashMap::new(),
            explained: Explanations::default(),
        }
    }

    /// `values` has what the reference's node read and made.
    pub fn observe(&mut self, node: NodeId, values: &Values) {
        for &index in self.spans_at.get(&node).into_iter().flatten() {
            if self.explained.0.contains_key(&index) {
                continue;
            }
            let span = &self.matching.spans[index];
            let at_hand = span
                .cuts()
                .filter_map(|cut| Some((cut.original, values.get(&cut.original)?.clone())));
            self.gathered.entry(index).or_default().extend(at_hand);
            if span.original_nodes.last() == Some(&node) {
                let exact = self.gathered.remove(&index).unwrap_or_default();
                self.explained.0.insert(index, explain(self.matching, span, &exact));
            }
        }
    }

    pub fn finish(self) -> Explanations {
        self.explained
    }
}

impl Explanations {
    /// Of the worst of these spans. `None` if no sweep has reached any.
    pub fn take(&mut self, spans: &[usize]) -> Option<Option<Explanation>> {
        let reached: Vec<_> = spans.iter().filter_map(|index| self.0.remove(index)).collect();
        (!reached.is_empty()).then(|| reached.into_iter().flatten().max_by(|a, b| a.error.total_cmp(&b.error)))
    }
}

/// `exact` has the reference's values around the span.
fn explain(matching: &Matching, span: &Span, exact: &Values) -> Option<Explanation> {
    let mut roundings: Vec<_> = weight_pairs(matching, span).map(|pair| weight(matching, pair)).collect();
    for (cuts, role) in [(&span.reads, "input"), (&span.makes, "output")] {
        let rounding = |cut: &Cut| activation(matching, span, cut, role, exact.get(&cut.original)?);
        roundings.extend(cuts.iter().filter_map(rounding));
    }
    let by_channel = roundings.iter().flat_map(Rounding::by_channel);
    let worst = by_channel.max_by(|a, b| a.mean_error().total_cmp(&b.mean_error()))?;
    let foreign =
        operands_of(&matching.reference, &span.original_nodes).find(|read| matching.rescaling.foreign.contains(read));
    let of_foreign =
        |weight: ValueId| format!("its weights are no rounding of `{}`", matching.reference.values[weight].name);
    Some(Explanation {
        why: foreign.map_or_else(|| worst.text(), of_foreign),
        spread: worst.rounding.spread(),
        error: worst.mean_error(),
    })
}

fn weight(matching: &Matching, mut pair: WeightPair) -> Rounding {
    let name = &matching.reference.values[pair.original].name;
    let mut subject = format!("its weights `{name}`");
    if let Some(factors) = matching.rescaling.factors.get(&pair.original) {
        factors.apply(&mut pair.exact);
        subject = format!("its rescaled weights `{name}`");
    }
    let decoded = pair.decoded;
    let half_step = decoded.grid.largest_step() / 2.0;
    let (low, high) = extremes(&decoded.values);
    Rounding {
        subject,
        axes: if decoded.shape.len() > 1 { vec![0, 1] } else { vec![1] },
        shape: decoded.shape,
        exact: pair.exact,
        rounded: Rounded {
            values: decoded.values,
            range: (low - half_step, high + half_step),
            bits: decoded.grid.bits,
        },
    }
}

/// `None` if the layer has the value as floats.
fn activation(matching: &Matching, span: &Span, cut: &Cut, role: &str, exact: &Tensor) -> Option<Rounding> {
    if !exact.dtype().is_float() || exact.is_empty() {
        return None;
    }
    // Channels come last in a transformer, and second anywhere else.
    let channel_axis = if exact.rank() == 3 { 2 } else { 1 };
    Some(Rounding {
        rounded: rounded(matching, span, cut, exact)?,
        subject: format!("its {role} `{}`", matching.reference.values[cut.original].name),
        shape: exact.shape().to_vec(),
        exact: exact.to_f32(),
        axes: vec![channel_axis],
    })
}

/// As the cut holds it, or else as the first node of the span that quantises it does.
fn rounded(matching: &Matching, span: &Span, cut: &Cut, exact: &Tensor) -> Option<Rounded> {
    let graph = &matching.quantised;
    let by_encoding = |encoding: &Encoding, integers: ValueId| {
        let dtype = matching.integer_type(integers);
        Rounded {
            values: encoding.decode(&encoding.encode(exact, dtype)).to_f32(),
            range: encoding.range(dtype),
            bits: 8 * dtype.size(),
        }
    };
    if let Some(encoding) = &cut.encoding {
        return Some(by_encoding(encoding, cut.value));
    }
    let is_dynamic = |node: NodeId| DYNAMIC_QUANTISERS.contains(&graph.proto(node).op_type());
    let reads_cut = |&node: &NodeId| graph.nodes[node].input(0) == Some(cut.value);
    let mut readers = span.quantised_nodes.iter().copied().filter(reads_cut);
    let quantiser = readers.find(|&node| is_dynamic(node) || graph.proto(node).op_type() == "QuantizeLinear")?;
    if is_dynamic(quantiser) {
        return Some(rounded_dynamically(exact.to_f32()));
    }
    let integers = graph.nodes[quantiser].makes().next()?;
    Some(by_encoding(&graph.encoding_of(integers)?, integers))
}

fn rounded_dynamically(mut values: Vec<f32>) -> Rounded {
    let (low, high) = extremes(&values);
    let step = ((high - low) / 255.0).max(f32::MIN_POSITIVE);
    for value in &mut values {
        *value = (*value / step).round_ties_even() * step;
    }
    Rounded { values, range: (low, high), bits: 8 }
}
