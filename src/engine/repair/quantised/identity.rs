//! Whether the reference is the model that was quantised. A repair against another would silently make a third.

use std::collections::BTreeSet;

use crate::{
    engine::repair::error::WrongReference,
    format::onnx::proto::ValueInfoProto,
    graph::operators::Operators,
    tensor::{Distance, compare::tolerance::initializers::SAME_WEIGHT},
};

/// How many quantised weights are, and are not, the reference's weights rounded.
#[derive(Default)]
pub struct WeightTally {
    pub compared: usize,
    /// The reference's weights of which the quantised ones are no rounding.
    pub foreign: Vec<String>,
}

impl WeightTally {
    /// Refuses if most of the weights so far are foreign.
    pub fn check(&self) -> Result<(), WrongReference> {
        if self.foreign.len() * 2 > self.compared {
            return Err(WrongReference::QuantisedWeights { names: self.foreign.clone() });
        }
        Ok(())
    }
}

fn port_text(port: &ValueInfoProto) -> String {
    match port.signature().dtype {
        Some(dtype) => format!("{}: {dtype}", port.name()),
        None => port.name().to_owned(),
    }
}

fn required_inputs(graph: &Operators) -> BTreeSet<String> {
    let required = graph.inputs().filter(|&(_, has_default)| !has_default);
    required
        .filter_map(|(input, _)| graph.declaration(input))
        .map(port_text)
        .collect()
}

fn outputs(graph: &Operators) -> BTreeSet<String> {
    graph.model.graph.output.iter().map(port_text).collect()
}

pub fn check_ports(reference: &Operators, quantised: &Operators) -> Result<(), WrongReference> {
    let graphs = [reference, quantised];
    for (role, [reference, quantised]) in [
        ("inputs", graphs.map(required_inputs)),
        ("outputs", graphs.map(outputs)),
    ] {
        if reference != quantised {
            return Err(WrongReference::Ports { role, reference, quantised });
        }
    }
    Ok(())
}

/// What the quantiser has left as floats must be the reference's own.
pub fn check_float_weights(reference: &Operators, quantised: &Operators) -> Result<(), WrongReference> {
    for name in quantised.model.graph.initializer.iter().map(|stored| stored.name()) {
        let floats = |graph: &Operators| graph.constant(graph.find(name)?).filter(|tensor| tensor.dtype().is_float());
        if let Some((original, kept)) = floats(reference).zip(floats(quantised))
            && original.shape() == kept.shape()
            && original.bytes() != kept.bytes()
            && Distance::between(&original, &kept).relative() > SAME_WEIGHT
        {
            return Err(WrongReference::FloatWeight { name: name.into() });
        }
    }
    Ok(())
}
