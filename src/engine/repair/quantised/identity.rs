//! Whether the reference has the ports of the model that was quantised.

use std::collections::BTreeSet;

use crate::{engine::repair::error::WrongReference, format::onnx::proto::ValueInfoProto, graph::operators::Operators};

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
