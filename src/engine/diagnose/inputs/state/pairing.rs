//! Which output is meant to be fed back to an input.

use std::collections::{HashMap, VecDeque};

use crate::{
    engine::diagnose::case::{Observed, Outline, output_named_for},
    graph::operators::Operators,
};

/// The axis on which the output is longer, if that is all that their shapes differ in.
pub fn growth(input: &Outline, output: &Outline) -> Option<usize> {
    if input.shape.len() != output.shape.len() {
        return None;
    }
    let mut differing = (0..input.shape.len()).filter(|&axis| input.shape[axis] != output.shape[axis]);
    let axis = differing.next().filter(|&axis| input.shape[axis] < output.shape[axis])?;
    differing.next().is_none().then_some(axis)
}

/// By its name, or else as the one output that begins with the input's rows.
pub fn own_output<'a>(call: &'a Observed, input: &Outline) -> Option<&'a str> {
    let outputs = call.output_outlines();
    if let Some(output) = output_named_for(input.name, &outputs) {
        return Some(output.name);
    }
    let longer: Vec<_> = outputs
        .iter()
        .filter_map(|output| Some((output.name, growth(input, output)?)))
        .collect();
    if longer.is_empty() || input.is_empty() {
        return None;
    }
    let given = call.input(input.name)?;
    let begins_with_it = |&&(name, axis): &&(&str, usize)| {
        call.output(name)
            .is_some_and(|output| output.slice(axis, 0..input.shape[axis]) == given)
    };
    let mut extending = longer.iter().filter(begins_with_it);
    let (name, _) = extending.next()?;
    extending.next().is_none().then_some(name)
}

/// How many nodes lie between an input and each value that is computed from it.
fn distances_from(graph: &Operators, input: &str) -> HashMap<String, usize> {
    let mut distances = HashMap::new();
    let mut open = VecDeque::from_iter(graph.find(input).map(|value| (value, 0)));
    while let Some((value, distance)) = open.pop_front() {
        let readers = graph.values[value]
            .readers
            .iter()
            .filter(|&&node| !graph.reads_only_shape(node));
        for made in readers.flat_map(|&node| graph.nodes[graph.outermost(node)].makes()) {
            if !distances.contains_key(&*graph.values[made].name) {
                distances.insert(graph.values[made].name.to_string(), distance + 1);
                open.push_back((made, distance + 1));
            }
        }
    }
    distances
}

pub fn reaches(graph: &Operators, input: &str, output: &str) -> bool {
    distances_from(graph, input).contains_key(output)
}

/// For two inputs that are each fed the output beside it: whether the graph says that they are crossed.
///
/// A state passes through fewer nodes to its own output than to another.
/// Where that tells nothing, as inside one `LSTM`, exporters list the outputs in the order of the inputs.
pub fn are_crossed(graph: &Operators, [(first, of_first), (second, of_second)]: [(&str, &str); 2]) -> bool {
    let [from_first, from_second] = [first, second].map(|input| distances_from(graph, input));
    let length =
        |from: &HashMap<String, usize>, output: &str| from.get(output).copied().unwrap_or(graph.nodes.len() + 1);
    let as_fed = length(&from_first, of_first) + length(&from_second, of_second);
    let swapped = length(&from_first, of_second) + length(&from_second, of_first);
    let ports = &graph.model.graph;
    let input_place = |name: &str| ports.input.iter().position(|port| port.name() == name);
    let output_place = |name: &str| ports.output.iter().position(|port| port.name() == name);
    if output_place(of_first).is_none() || output_place(of_second).is_none() {
        return false;
    }
    let is_in_order = (input_place(first) < input_place(second)) == (output_place(of_first) < output_place(of_second));
    let is_unrelated = !from_first.contains_key(of_first) && !from_second.contains_key(of_second);
    (swapped <= as_fed && !is_in_order) || (swapped < as_fed && is_unrelated)
}
