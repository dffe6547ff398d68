//! The checkpoint's tensors, found by a few of their elements or by name.

use std::{collections::HashMap, sync::Arc};

use ndarray::{Array2, ArrayView2};

use crate::{engine::weights::Values, format::weights::WeightSet, tensor::Distance};

const SKETCH_LENGTH: usize = 96;
/// Past this relative error, a tensor is not taken for the source.
const NEAR: f64 = 0.6;
/// Words in which a checkpoint's names and a graph's differ for nothing.
const IDLE_WORDS: [&str; 6] = ["", "model", "weight", "matmul", "quantized", "q4"];

pub struct Sources {
    tensors: Vec<Option<Source>>,
    by_width: HashMap<usize, Vec<usize>>,
    by_name: HashMap<Vec<String>, usize>,
}

struct Source {
    name: Vec<String>,
    rows: usize,
    width: usize,
    values: Arc<Values>,
    sketch: Vec<f32>,
}

/// Some rows of a weight, and the rows of a source that they are.
#[derive(Clone, Copy)]
pub struct Block {
    pub source: usize,
    pub source_row: usize,
    pub rows: usize,
    /// Whether it is the source plus 1, as Gemma's norms are.
    pub adds_one: bool,
    pub error: f64,
}

/// `/model/layers.0/self_attn/q_proj` and `model.layers.0.attn.q_proj.weight` have the same words.
pub fn words(name: &str) -> Vec<String> {
    let lower = name
        .to_lowercase()
        .replace("self_attn", "attn")
        .replace("_quantized", "")
        .replace("_q4", "");
    lower
        .split(['/', '.'])
        .filter(|word| !IDLE_WORDS.contains(word))
        .map(str::to_owned)
        .collect()
}

/// The step is prime, so that they do not fall in one column.
fn positions(len: usize) -> impl Iterator<Item = usize> {
    (0..SKETCH_LENGTH.min(len)).map(move |index| index * 1_000_003 % len)
}

fn sample(values: &Values, start: usize, len: usize) -> Vec<f32> {
    let mut sketch = Vec::new();
    for position in positions(len) {
        let mut one = Vec::new();
        values.read(start + position..start + position + 1, &mut one);
        sketch.extend(one);
    }
    sketch
}

impl Sources {
    pub fn new(checkpoint: &WeightSet) -> Self {
        let mut sources = Self {
            tensors: Vec::new(),
            by_width: HashMap::new(),
            by_name: HashMap::new(),
        };
        for (index, entry) in checkpoint.entries().enumerate() {
            let rows = entry
                .shape
                .iter()
                .find(|&&extent| extent != 1)
                .map(|&rows| rows as usize)
                .filter(|&rows| rows > 0);
            let is_float = entry.type_name.to_uppercase().contains('F');
            let values =
                Values::of_entry(&checkpoint.file_of(index).1, entry).filter(|values| is_float && values.len > 0);
            let source = rows.zip(values).map(|(rows, values)| Source {
                name: words(&entry.name),
                rows,
                width: values.len / rows,
                sketch: sample(&values, 0, values.len),
                values,
            });
            if let Some(source) = &source {
                sources.by_width.entry(source.width).or_default().push(index);
                sources.by_name.insert(source.name.clone(), index);
            }
            sources.tensors.push(source);
        }
        sources
    }

    pub fn all(&self) -> impl Iterator<Item = usize> {
        (0..self.tensors.len()).filter(|&index| self.tensors[index].is_some())
    }

    fn get(&self, source: usize) -> &Source {
        self.tensors[source].as_ref().expect("only readable tensors are listed")
    }

    pub fn words_of(&self, source: usize) -> &[String] {
        &self.get(source).name
    }

    /// The tensor with these words, or the only one whose name ends with them.
    pub fn named(&self, words: &[String]) -> Option<usize> {
        let mut longer = self
            .all()
            .filter(|&source| words.len() > 1 && self.get(source).name.ends_with(words));
        self.by_name
            .get(words)
            .copied()
            .or_else(|| longer.next().filter(|_| longer.next().is_none()))
    }

    pub fn read(&self, block: Block) -> Array2<f32> {
        let Source { width, values, .. } = self.get(block.source);
        let mut floats = Vec::new();
        values.read(block.source_row * width..(block.source_row + block.rows) * width, &mut floats);
        Array2::from_shape_vec((block.rows, *width), floats).expect("whole rows were read")
            + f32::from(u8::from(block.adds_one))
    }

    fn whole(&self, source: usize) -> Block {
        Block {
            source,
            source_row: 0,
            rows: self.get(source).rows,
            adds_one: false,
            error: 0.0,
        }
    }

    /// The other tensors with exactly its values.
    pub fn twins_of(&self, source: usize) -> impl Iterator<Item = usize> {
        let own = self.get(source);
        let alike = self.by_width[&own.width]
            .iter()
            .copied()
            .filter(move |&other| other != source && self.get(other).sketch == own.sketch);
        alike.filter(move |&other| self.read(self.whole(other)) == self.read(self.whole(source)))
    }

    /// How the first rows of `weight` may come from this source: as all of it, or as one of its equal parts.
    pub fn best_block(&self, source: usize, weight: ArrayView2<f32>) -> Option<Block> {
        let Source { rows, width, values, sketch, .. } = self.get(source);
        let taken = weight.nrows().min(*rows);
        if *width != weight.ncols() || rows % taken != 0 || rows / taken > 4 {
            return None;
        }
        let own: Vec<_> = positions(taken * width)
            .map(|position| weight[(position / width, position % width)])
            .collect();
        let mut blocks = Vec::new();
        for source_row in (0..*rows).step_by(taken) {
            let mut sketch = if taken == *rows {
                sketch.clone()
            } else {
                sample(values, source_row * width, taken * width)
            };
            for adds_one in [false, true].into_iter().take(if *width == 1 { 2 } else { 1 }) {
                sketch.iter_mut().for_each(|value| *value += f32::from(u8::from(adds_one)));
                blocks.push(Block {
                    source,
                    source_row,
                    rows: taken,
                    adds_one,
                    error: Distance::of_slices(&sketch, &own).relative(),
                });
            }
        }
        blocks.into_iter().min_by(|a, b| a.error.total_cmp(&b.error))
    }

    /// The sources that are packed into the weight, one below the other.
    pub fn cover(&self, mut weight: ArrayView2<f32>) -> Option<Vec<Block>> {
        let mut blocks = Vec::new();
        while weight.nrows() > 0 {
            let candidates = self
                .by_width
                .get(&weight.ncols())?
                .iter()
                .filter_map(|&source| self.best_block(source, weight));
            let is_whole = |block: &Block| block.rows == weight.nrows() && block.rows == self.get(block.source).rows;
            let best = candidates
                .filter(|block| block.error < NEAR)
                .min_by(|a, b| a.error.total_cmp(&b.error).then(is_whole(b).cmp(&is_whole(a))))?;
            weight = weight.split_at(ndarray::Axis(0), best.rows).1;
            blocks.push(best);
        }
        Some(blocks)
    }
}
