//! The operands of `LSTM`, `GRU` and `RNN`, from PyTorch's tensors.

use super::{
    recipe::{Change, Part, Recipe},
    roles::{Cell, RecurrentInput},
    sources::Sources,
};
use crate::engine::{diagnose::trace::SourceId, weights::Values};

/// What the name of a layer's first tensor starts with. `_l0` and `_reverse` may follow.
pub const INPUT_WEIGHTS: &str = "weight_ih";

/// For each of ONNX's gates, its place in PyTorch.
fn gate_order(cell: Cell) -> &'static [usize] {
    match cell {
        // Input, output, forget and cell, from input, forget, cell and output.
        Cell::Lstm => &[0, 3, 1, 2],
        // Update, reset and new, from reset, update and new.
        Cell::Gru => &[1, 0, 2],
        Cell::Plain => &[0],
    }
}

/// One operand of the layer whose forward input weights are `layer`.
pub fn recipe(
    sources: &Sources,
    layer: SourceId,
    cell: Cell,
    input: RecurrentInput,
    directions: usize,
) -> Option<Recipe> {
    let suffix = sources[layer]
        .name
        .leaf
        .strip_prefix(INPUT_WEIGHTS)
        .filter(|suffix| !suffix.ends_with("_reverse"))?;
    let stems: &[&str] = match input {
        RecurrentInput::InputWeights => &[INPUT_WEIGHTS],
        RecurrentInput::HiddenWeights => &["weight_hh"],
        RecurrentInput::Biases => &["bias_ih", "bias_hh"],
    };
    let order = gate_order(cell);
    let mut recipe = Recipe::default().with((order.len() > 1).then_some(Change::GatesReordered));
    for direction in ["", "_reverse"].get(..directions)? {
        for stem in stems {
            let source = sources.sibling(layer, &format!("{stem}{suffix}{direction}"))?;
            let values = sources[source]
                .values()
                .filter(|values| values.len.is_multiple_of(order.len()))?;
            let gates: Vec<_> = order.iter().map(|&gate| values.rows(gate..gate + 1, order.len())).collect();
            recipe.parts.push(Part::of(source, Values::concatenated(&gates)));
        }
    }
    Some(recipe)
}
