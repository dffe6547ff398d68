//! What an export keeps of training: dropout, and statistics that are taken from the batch.

use crate::graph::operators::{NodeId, Operators, is_random_op};

const COMPARISONS: [&str; 4] = ["Greater", "GreaterOrEqual", "Less", "LessOrEqual"];

/// Tacotron's prenet keeps its dropout at inference, by design.
fn is_meant(graph: &Operators, node: NodeId) -> bool {
    graph.label(node).to_lowercase().contains("prenet")
}

fn only_reader(graph: &Operators, node: NodeId) -> Option<NodeId> {
    let mut uses = graph.uses(graph.nodes[node].makes().next()?);
    let (reader, _) = uses.next()?;
    uses.next().is_none().then_some(reader)
}

/// Some exporters write a dropout as a mask of zeros and ones that is drawn, and multiplied with.
fn draws_dropout_mask(graph: &Operators, node: NodeId) -> bool {
    let op_of = |node: NodeId| graph.proto(node).op_type();
    let mask = match op_of(node) {
        "Bernoulli" => Some(node),
        "RandomUniform" | "RandomUniformLike" => {
            let reader = only_reader(graph, node);
            // Stochastic depth adds the share to keep, and rounds down.
            let floor = || only_reader(graph, reader?).filter(|&next| op_of(next) == "Floor");
            reader.filter(|&reader| COMPARISONS.contains(&op_of(reader))).or_else(floor)
        }
        _ => None,
    };
    let readers = std::iter::successors(mask, |&node| only_reader(graph, node));
    let mut past_casts = readers.skip(1).skip_while(|&reader| op_of(reader) == "Cast");
    past_casts.next().is_some_and(|reader| op_of(reader) == "Mul")
}

fn drops_out(graph: &Operators, node: NodeId) -> bool {
    let drops_some = || {
        let ratio = graph.nodes[node].input(1).and_then(|ratio| graph.constant(ratio));
        ratio.is_none_or(|ratio| ratio.stats().max > 0.0)
    };
    let is_live = graph.proto(node).is("Dropout") && graph.draws(node) && drops_some();
    is_live || draws_dropout_mask(graph, node)
}

/// The first of the nodes that the output needs.
fn first_before(graph: &Operators, output: &str, is_sought: impl Fn(NodeId) -> bool) -> Option<NodeId> {
    let mut sought = graph.order.iter().copied().filter(|&node| is_sought(node)).peekable();
    sought.peek()?;
    let is_needed = graph.needed_for(graph.find(output).as_slice(), |_| false);
    sought.find(|&node| is_needed[graph.outermost(node)])
}

pub fn live_dropout(graph: &Operators, output: &str) -> Option<NodeId> {
    first_before(graph, output, |node| drops_out(graph, node) && !is_meant(graph, node))
}

pub fn live_batch_norm(graph: &Operators, output: &str) -> Option<NodeId> {
    // Before opset 14, its further outputs alone say so. Since then, they come with `training_mode`.
    let is_live = |node: NodeId| graph.proto(node).is("BatchNormalization") && graph.nodes[node].makes().count() > 1;
    first_before(graph, output, is_live)
}

/// Whether noise that the graph draws on purpose goes into the output.
pub fn is_noisy(graph: &Operators, output: &str) -> bool {
    let draws_on_purpose = |node: NodeId| match drops_out(graph, node) {
        true => is_meant(graph, node),
        false => is_random_op(graph.proto(node).op_type()),
    };
    first_before(graph, output, draws_on_purpose).is_some()
}
