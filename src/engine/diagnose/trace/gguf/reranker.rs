//! The head of a Qwen3 reranker, which llama.cpp's converter makes of the output layer's rows for "yes" and "no".

use serde_json::Value;

use super::{
    inputs::GgufInputs,
    recipe::{Change, Part, Recipe},
};
use crate::{
    engine::{
        diagnose::trace::SourceId,
        weights::{Values, nearest},
    },
    format::config,
    tensor::Squares,
};

pub const HEAD: &str = "cls.output.weight";
const ANSWERS: [&str; 2] = ["yes", "no"];

/// `table` is the checkpoint's output layer. Without its tokenizer, the rows are those that fit best.
pub fn head_recipe(inputs: &GgufInputs, tensor: usize, table: SourceId) -> Option<Recipe> {
    let &[_, width] = &inputs.checkpoint.entry(table).shape[..] else {
        return None;
    };
    let tokens = answer_tokens(inputs);
    let rows = match tokens {
        Some(tokens) => tokens.to_vec(),
        None => nearest_rows(&*inputs.checkpoint.values(table)?, &*inputs.stored(tensor)?, width as usize)?,
    };
    let parts = Vec::from_iter(rows.into_iter().map(|row| Part { source: table, change: Change::Row(row) }));
    Some(Recipe {
        parts,
        experts: None,
        is_by_content: tokens.is_none(),
    })
}

fn answer_tokens(inputs: &GgufInputs) -> Option<[usize; 2]> {
    let tokenizer: Value =
        serde_json::from_str(&config::read_text(&inputs.checkpoint.folder.join("tokenizer.json")).ok()?).ok()?;
    let [yes, no] = ANSWERS.map(|answer| tokenizer["model"]["vocab"][answer].as_u64());
    Some([yes? as usize, no? as usize])
}

fn nearest_rows(table: &Values, head: &Values, width: usize) -> Option<Vec<usize>> {
    if width == 0 || head.len != ANSWERS.len() * width {
        return None;
    }
    let row = |values: &Values, index: usize| values.floats(index * width..(index + 1) * width);
    let nearest_row = |answer: usize| {
        let stored = row(head, answer);
        nearest((0..table.len / width).map(|index| Squares::of(&row(table, index), &stored).error))
    };
    (0..ANSWERS.len()).map(nearest_row).collect()
}
