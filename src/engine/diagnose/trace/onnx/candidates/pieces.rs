//! The recipes that take a piece of one tensor, or join several.

use super::{Candidates, Oriented};
use crate::engine::{
    diagnose::trace::{
        SourceId,
        onnx::{
            recipe::{Change, Part, Recipe, Split},
            roles::Role,
            rounding::Rounding,
            sources::Layout,
        },
    },
    weights::{Piece, Values},
};

/// A part is at least this fraction of a fused tensor, as the keys are under grouped-query attention.
const SMALLEST_PART: usize = 80;
/// Where the positions of a table start. RoBERTa, BART and OPT keep two rows for padding.
const FIRST_POSITIONS: [usize; 2] = [0, 2];

/// The length of a row. `None` for a vector.
fn width(extents: &[usize]) -> Option<usize> {
    match extents {
        [_, .., last] => Some(*last),
        _ => None,
    }
}

impl Candidates<'_> {
    /// As the role has it, if the source is laid out as its module's kind does.
    fn as_applied(&self, id: SourceId) -> Option<Oriented> {
        self.oriented(id, self.role() == Role::Linear && self.sources[id].layout == Layout::InputsFirst)
    }

    /// The source as the role has it and its count of rows, if its rows are like the operand's.
    fn with_like_rows(&self, id: SourceId) -> Option<(Oriented, usize)> {
        let oriented = self.as_applied(id)?;
        let (&rows, row) = oriented.extents.split_first()?;
        (self.extents.get(1..) == Some(row)).then_some((oriented, rows))
    }

    /// The recipes that take the first, second or last part of a fused source.
    pub fn splits(&self, id: SourceId) -> Vec<Recipe> {
        let may_be_split = self.role() == Role::Linear || (self.role() == Role::Bias && self.extents.len() == 1);
        if !may_be_split {
            return Vec::new();
        }
        let Some((oriented, of)) = self.with_like_rows(id) else {
            return Vec::new();
        };
        let taken = self.extents[0];
        if taken >= of || taken * SMALLEST_PART < of {
            return Vec::new();
        }
        let mut starts = vec![0, of.saturating_sub(2 * taken), of - taken];
        starts.dedup();
        let recipe = |start| {
            Recipe::of(Part::rows(id, &oriented.values, Split { rows: start..start + taken, of })).with(oriented.change)
        };
        starts.into_iter().map(recipe).collect()
    }

    /// The recipe that has these sources one below the other.
    pub fn packed(&self, ids: &[SourceId]) -> Option<Recipe> {
        let mut recipe = Recipe::default();
        for &id in ids {
            let (oriented, _) = self.with_like_rows(id)?;
            recipe.parts.push(Part::of(id, oriented.values));
            recipe = recipe.with(oriented.change);
        }
        (recipe.len() == self.operand.len()).then_some(recipe)
    }

    /// Whichever sources are found in the operand, one below the other.
    pub fn packed_by_content(&self) -> Option<Recipe> {
        let as_part = |id: SourceId| {
            let Oriented { values, extents, change } = self.as_applied(id)?;
            let could_be_part =
                width(&extents) == width(&self.extents) && (2..self.operand.len()).contains(&values.len);
            could_be_part.then(|| Recipe::whole(id, values, change))
        };
        let mut parts: Vec<_> = self.sources.readable().filter_map(as_part).collect();
        // Whisper's keys have no bias.
        let third = self.operand.len() / 3;
        if width(&self.extents).is_none() && third > 1 {
            parts.insert(0, Recipe::of(Part::zeros(third)));
        }
        let mut recipe = Recipe::default();
        while recipe.len() < self.operand.len() {
            let offset = recipe.len();
            let fits = |part: &&Recipe| {
                offset + part.len() <= self.operand.len() && Rounding::new(self.operand, part).fits_samples(offset)
            };
            let part = parts.iter().find(fits)?;
            recipe.parts.extend(part.parts.iter().cloned());
            recipe = recipe.with(part.changes.first().copied());
        }
        recipe.anchor().is_some().then_some(recipe)
    }

    /// The recipes that have two matrices share the inputs between them, as MobileBERT's output layer does.
    pub fn side_by_side(&self) -> Vec<Recipe> {
        let (Role::Linear, &[outputs, inputs]) = (self.role(), &self.extents[..]) else {
            return Vec::new();
        };
        let narrower = |id: SourceId| {
            let ways = [self.oriented(id, false), self.oriented(id, true)];
            let fits =
                |way: &Oriented| matches!(way.extents[..], [rows, columns] if rows == outputs && columns < inputs);
            Some((id, ways.into_iter().flatten().find(fits)?))
        };
        let blocks: Vec<_> = self.sources.readable().filter_map(narrower).collect();
        let rows_of = |block: &Oriented| Piece::rows(&block.values, block.extents[1]);
        let mut recipes = Vec::new();
        for (first, left) in &blocks {
            for (second, right) in blocks.iter().filter(|(_, right)| left.extents[1] + right.extents[1] == inputs) {
                let values = Values::pieces(self.operand.len(), [rows_of(left), rows_of(right)]);
                let mut recipe = Recipe::whole(*first, values, Change::SideBySide);
                recipe.helpers.push(*second);
                recipes.push(recipe);
            }
        }
        recipes
    }

    /// With fixed shapes, an exporter looks up positions and token types itself: some first rows, or one row repeated.
    pub fn looked_up(&self, id: SourceId) -> Vec<Recipe> {
        let source = &self.sources[id];
        let is_table = source.is_table() && matches!(self.role(), Role::Bias | Role::Other);
        let (Some(values), Some(&width)) = (source.values(), source.shape.last()) else {
            return Vec::new();
        };
        if !is_table || self.operand.shape.len() < 2 || self.operand.shape.last() != Some(&width) {
            return Vec::new();
        }
        let total = self.operand.len();
        let of_one_batch = self.operand.shape[self.operand.shape.len() - 2] * width;
        let first_rows = FIRST_POSITIONS.map(|row| row * width..row * width + of_one_batch);
        let runs = first_rows.into_iter().chain(std::iter::once(0..width));
        let repeated = |run| Recipe::whole(id, values.strided(run, 0, total), Change::SomeRows);
        runs.filter(|run| run.end <= values.len).map(repeated).collect()
    }
}
