//! The damage that each quantised layer does to the final outputs, by experiment.
//!
//! One graph has every layer in both forms, and an input that says which layer is the quantised one. So one session
//! serves all the experiments, inside a branch or a loop too.

use std::collections::{HashMap, HashSet};

use super::{
    matching::{Matching, Span},
    restoration::Restoration,
};
use crate::{
    engine::{
        context::{Optimize, Settings},
        probe::Call,
        repair::{
            RepairError,
            bench::{Bench, Trial},
            error::WrongReference,
            score::Score,
        },
    },
    format::onnx::proto::{NodeProto, ValueInfoProto},
    tensor::{DType, Tensor},
};

/// In decibels. Fused and approximated operators, and float16, stay far above it.
const SAME_REST: f64 = 20.0;

pub struct Switchboard {
    trial: Trial,
    /// The name of its input.
    choice: String,
}

impl Switchboard {
    /// `layers` has the spans of each.
    pub fn load(matching: &Matching, layers: &[&[usize]], bench: &Bench) -> Result<Self, RepairError> {
        let numbered = layers.iter().enumerate();
        let spans = numbered.flat_map(|(layer, spans)| spans.iter().map(move |&span| (span, layer)));
        let mut spans: Vec<_> = spans.filter(|&(span, _)| matching.spans[span].is_quantised).collect();
        spans.sort_unstable();
        let all: HashSet<_> = spans.iter().map(|&(span, _)| span).collect();

        let mut restoration = Restoration::taking_over(matching, &all);
        let choice = restoration.added.names.like("quantised_layer");
        restoration
            .draft
            .graph
            .input
            .push(ValueInfoProto::of_any_shape(&choice, DType::I32));
        let made: HashSet<_> = spans
            .iter()
            .flat_map(|&(span, _)| &matching.spans[span].makes)
            .map(|cut| cut.original)
            .collect();
        let mut set_aside = HashMap::new();
        for &(span, _) in &spans {
            restoration.copy_span(&matching.spans[span], |node, mut proto, splice| {
                let cuts = matching.reference.nodes[node]
                    .results()
                    .filter(|(_, value)| made.contains(value));
                for (position, value) in cuts {
                    let name = proto.output[position].clone();
                    set_aside.insert(value, (name, splice.set_aside(&mut proto.output[position])));
                }
                splice.push(proto);
            })?;
        }
        for (span, layer) in spans {
            let span = &matching.spans[span];
            let names: Vec<_> = span.makes.iter().map(|cut| &set_aside[&cut.original]).collect();
            add_switches(&mut restoration, matching, span, &names, (&choice, layer));
        }
        // Past this level, ONNX Runtime fuses a `DequantizeLinear` in a branch, and then fails to find its weights.
        let settings = Settings {
            optimize: Some(Optimize::Basic),
            ..bench.exact.settings.clone()
        };
        let context = bench.exact.with_settings(settings);
        let trial = Trial::load(&matching.quantised.model, restoration.finish()?, &context)?;
        Ok(Self { trial, choice })
    }

    /// With no layer quantised it must give the reference's outputs.
    /// Else each layer would be blamed for the difference.
    pub fn check_rest(&mut self, matching: &Matching, calls: &[Call]) -> Result<(), RepairError> {
        let draws = matching.reference.nodes.iter().any(|node| node.is_random);
        if draws || !matching.unchecked.is_empty() {
            return Ok(());
        }
        let no_layer = matching.spans.len();
        match self.damage_of(no_layer, calls)?.snr {
            snr if snr < SAME_REST => Err(WrongReference::Rest { snr }.into()),
            _ => Ok(()),
        }
    }

    /// The outputs with only this layer quantised.
    pub fn damage_of(&mut self, layer: usize, calls: &[Call]) -> Result<Score, RepairError> {
        self.trial.score_with(calls, &[(self.choice.clone(), number(layer))])
    }
}

fn number(layer: usize) -> Tensor {
    Tensor::from_i64(Vec::new(), [layer as i64]).cast(DType::I32)
}

/// `names` has, for each cut that the span makes, the name that its readers know and that of the exact value.
fn add_switches(
    restoration: &mut Restoration,
    matching: &Matching,
    span: &Span,
    names: &[&(String, String)],
    (choice, layer): (&str, usize),
) {
    let quantised = &matching.quantised;
    let own_number = restoration.added.constant(&number(layer), "layer");
    let is_chosen = restoration.added.add("Equal", &[choice, &own_number], "is_chosen");
    for (cut, (name, exact)) in span.makes.iter().zip(names) {
        restoration.added.begin_body();
        let mut renamed = HashMap::<String, String>::new();
        for &node in &span.quantised_nodes {
            let mut proto = NodeProto { name: None, ..quantised.proto(node).clone() };
            for input in &mut proto.input {
                *input = renamed.get(input).unwrap_or(input).clone();
            }
            for output in proto.output.iter_mut().filter(|output| !output.is_empty()) {
                let fresh = restoration.added.names.like(output);
                renamed.insert(std::mem::replace(output, fresh.clone()), fresh);
            }
            restoration.added.push(proto);
        }
        let mut rounded = renamed[&*quantised.values[cut.value].name].clone();
        if let Some(encoding) = &cut.encoding {
            let decoded = restoration.added.names.like(&format!("{name}_rounded"));
            restoration.add_decoder(cut, encoding, &rounded, &decoded);
            rounded = decoded;
        }
        let quantised_nodes = restoration.added.end_body();

        let kept = restoration.added.names.like(&format!("{name}_kept"));
        let switch = NodeProto::of("If", &[&is_chosen], name)
            .with_branch("then_branch", quantised_nodes, &rounded)
            .with_branch("else_branch", vec![NodeProto::of("Identity", &[exact], &kept)], &kept);
        restoration.added.push(switch);
    }
    restoration.place(quantised.values[span.makes[0].value].body);
}
