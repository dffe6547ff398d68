//! Why a layer loses accuracy: which of its tensors is rounded worst.

use std::iter::zip;

use super::{
    identity::WeightTally,
    matching::{Cut, Matching, Span, operands_of},
    rounding::{Rounded, Rounding, extremes},
};
use crate::{
    engine::{probe::Values, repair::Layer, weights::Dequantised},
    graph::operators::{Encoding, NodeId, ValueId},
    tensor::{Squares, Tensor, compare::tolerance::initializers::CORRECTED_STEPS},
};

/// These give their first operand a range of 8 bits as they run.
const DYNAMIC_QUANTISERS: [&str; 3] = ["DynamicQuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul"];

/// Gives the layer its reason and its histogram, if one of its tensors can be blamed.
///
/// `exact` has the reference's values around the span. Each weight that is compared is counted in `tally`.
pub fn explain(layer: &mut Layer, matching: &Matching, span: &Span, exact: &Values, tally: &mut WeightTally) {
    let operands = operands_of(&matching.quantised, &span.quantised_nodes);
    let mut roundings: Vec<_> = operands.filter_map(|value| weight(matching, span, value, tally)).collect();
    for (cuts, role) in [(&span.reads, "input"), (&span.makes, "output")] {
        let rounding = |cut: &Cut| activation(matching, span, cut, role, exact.get(&cut.original)?);
        roundings.extend(cuts.iter().filter_map(rounding));
    }
    let by_channel = roundings.iter().flat_map(Rounding::by_channel);
    if let Some(worst) = by_channel.max_by(|a, b| a.mean_error().total_cmp(&b.mean_error())) {
        layer.why = worst.text();
        layer.spread = Some(worst.rounding.spread());
    }
}

/// `None` unless the value is a quantised weight, and the reference's span reads one of its shape.
fn weight(matching: &Matching, span: &Span, value: ValueId, tally: &mut WeightTally) -> Option<Rounding> {
    let decoded = Dequantised::of_initializer(&matching.quantised, value).filter(|decoded| decoded.values.len() > 1)?;
    let (original, exact) = nearest_original(matching, span, &decoded)?;
    let name = &matching.reference.values[original].name;

    let errors = zip(&exact, &decoded.values).map(|(exact, rounded)| (exact - rounded).abs());
    let strays = zip(errors, &decoded.grid.steps).filter(|&(error, step)| error > CORRECTED_STEPS * step);
    tally.compared += 1;
    if strays.count() * 4 > exact.len() {
        tally.foreign.push(name.to_string());
    }

    let half_step = decoded.grid.largest_step() / 2.0;
    let (low, high) = extremes(&decoded.values);
    Some(Rounding {
        subject: format!("its weights `{name}`"),
        axes: if decoded.shape.len() > 1 { vec![0, 1] } else { vec![1] },
        shape: decoded.shape,
        exact,
        rounded: Rounded {
            values: decoded.values,
            range: (low - half_step, high + half_step),
            bits: decoded.grid.bits,
        },
    })
}

/// Of the constants that the reference's span reads, the nearest, with its elements in the order of the decoded ones.
fn nearest_original(matching: &Matching, span: &Span, decoded: &Dequantised) -> Option<(ValueId, Vec<f32>)> {
    let reference = &matching.reference;
    let mut candidates = Vec::new();
    for value in operands_of(reference, &span.original_nodes) {
        let Some(tensor) = reference.constant(value).filter(|tensor| tensor.dtype().is_float()) else {
            continue;
        };
        // An exporter may store the matrix either way round.
        if tensor.rank() == 2 && tensor.shape().iter().rev().eq(&decoded.shape) {
            candidates.push((value, tensor.permuted(&[1, 0])));
        }
        if tensor.shape() == decoded.shape {
            candidates.push((value, tensor));
        }
    }
    let error = |exact: &[f32]| Squares::of(exact, &decoded.values).error;
    let as_floats = candidates.into_iter().map(|(value, tensor)| (value, tensor.to_f32()));
    as_floats.min_by(|(_, a), (_, b)| error(a).total_cmp(&error(b)))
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
