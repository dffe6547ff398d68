//! Why a tensor differs. A slip of the converter is named only if undoing it makes the whole tensor sound.

use std::sync::Arc;

use super::{
    Trace,
    compare::Comparison,
    recipe::{Change, Recipe, values_of},
};
use crate::{
    engine::{Progress, weights::Values},
    tensor::{brief, counted, dims},
};

/// The values in each of the three places at which a tensor is sampled. A multiple of every block size.
const SAMPLE: usize = 256;
/// With more than this share of its blocks bad, a tensor is wrong as a whole and not damaged in one place.
const LOCAL_SHARE: f64 = 0.02;

pub struct Cause {
    pub text: String,
    /// Whether it speaks against the checkpoint being the parent at all.
    pub is_foreign: bool,
}

impl Trace {
    /// The median of the relative errors at three places, so that damage at one does not count.
    pub(super) fn sampled_error(&self, tensor: usize, stored: &Values, recipe: &Recipe) -> Option<f64> {
        let source = recipe
            .fits(&self.checkpoint, &self.gguf.entry(tensor).shape)
            .then(|| recipe.values(&self.checkpoint))??;
        let mut errors = [1, 3, 5].map(|sixths| {
            let start = stored.len / 6 * sixths / SAMPLE * SAMPLE;
            let sample = self.noise_of(tensor).compare_range(
                &source,
                stored,
                start..stored.len.min(start + SAMPLE),
                &Progress::default(),
            );
            sample.map_or(f64::INFINITY, |sample| sample.relative_error())
        });
        source.release();
        errors.sort_by(f64::total_cmp);
        Some(errors[1])
    }

    fn comes_from(&self, tensor: usize, recipe: &Recipe, progress: &Progress) -> bool {
        let whole = || {
            let (stored, noise) = (values_of(&self.gguf, tensor)?, self.noise_of(tensor));
            self.sampled_error(tensor, &stored, recipe).filter(|&error| error <= 2.0 * noise.tensor_limit())?;
            let (comparison, _) = self
                .compare(
                    tensor,
                    &recipe.values(&self.checkpoint)?,
                    &stored,
                    &Progress::with(progress.interrupt.clone()),
                )
                .ok()?;
            Some(noise.explains(&comparison))
        };
        !progress.interrupt.is_raised() && whole() == Some(true)
    }

    pub(super) fn shape_cause(&self, tensor: usize, progress: &Progress) -> Cause {
        let (shape, expected) = (&self.gguf.entry(tensor).shape, self.recipes[tensor].shape(&self.checkpoint));
        let text = format!(
            "its shape is {}, and its source gives {}",
            dims(shape),
            expected.map_or("none".into(), |shape| dims(&shape))
        );
        self.slip(tensor, progress).map_or(Cause { text, is_foreign: true }, |text| Cause { text, is_foreign: false })
    }

    pub(super) fn cause(&self, tensor: usize, comparison: &Comparison, progress: &Progress) -> Cause {
        let Comparison { blocks, bad, nonfinite, zeroed, span, .. } = *comparison;
        let (noise, local) = (self.noise_of(tensor), |text| Cause { text, is_foreign: false });
        let (unit, is_few) = (
            if noise.typical.is_some() { "block" } else { "value" },
            bad > 0 && bad as f64 <= (blocks as f64 * LOCAL_SHARE).max(2.0),
        );
        let is_one_range = span.is_some_and(|(first, last)| last - first < blocks / 2);
        let error = format!(
            "{}% against the {}% that its type allows",
            brief(comparison.relative_error() * 100.0),
            brief(noise.typical.map_or(0.0, |_| noise.tensor_limit() * 100.0))
        );
        match () {
            () if !is_few && let Some(text) = self.slip(tensor, progress) => local(text),
            () if nonfinite > 0 && noise.typical.is_some() => {
                local(format!("{} with a non-finite scale", counted(nonfinite, unit)))
            }
            () if nonfinite > 0 => local(counted(nonfinite, "non-finite value")),
            () if zeroed > 0 && zeroed * 3 >= bad => {
                local(format!("a zeroed range of {}, as an unfinished download leaves", counted(zeroed, unit)))
            }
            () if is_few || is_one_range => local(format!("local damage in {bad} of {}", counted(blocks, unit))),
            () if comparison.cosine() > 0.5 => Cause {
                text: format!("it is near its source but off throughout, as after a fine-tune or a merge: {error}"),
                is_foreign: true,
            },
            () => Cause { text: format!("its values have nothing to do with its source's: {error}"), is_foreign: true },
        }
    }

    fn slip(&self, tensor: usize, progress: &Progress) -> Option<String> {
        let (recipe, entry) = (&self.recipes[tensor], self.gguf.entry(tensor));
        let &(source, change) = recipe.parts.first()?;
        let others = match change {
            Change::Permute(head_rows, _) => vec![
                (Change::None, "the permutation of the q and k rows is missing"),
                (Change::Permute(head_rows, 2), "the permutation of the q and k rows was done twice"),
            ],
            Change::AddOne => vec![(Change::None, "the +1 that this family's norms get is missing")],
            Change::Transpose => vec![(Change::None, "the transpose of this Conv1D weight is missing")],
            _ => [
                (Change::AddOne, "it has a +1 that this family does not get"),
                (Change::Transpose, "it is transposed, and should not be"),
            ]
            .into_iter()
            .chain(
                self.permutation(&entry.name, self.checkpoint.entry(source))
                    .map(|change| (change, "its rows have a permutation that this family does not get")),
            )
            .collect(),
        };
        let undone =
            others.into_iter().find(|&(other, _)| self.comes_from(tensor, &recipe.with_change(|_| other), progress));
        undone
            .map(|(_, text)| text.into())
            .or_else(|| self.expert_order(tensor, progress))
            .or_else(|| self.other_source(tensor, progress))
    }

    fn other_source(&self, tensor: usize, progress: &Progress) -> Option<String> {
        let name = |tensor| &self.gguf.entry(tensor).name;
        let alike = (0..self.gguf.len())
            .filter(|&other| other != tensor && self.gguf.entry(other).shape == self.gguf.entry(tensor).shape);
        let other = alike.into_iter().find(|&other| self.comes_from(tensor, &self.recipes[other], progress))?;
        Some(match self.comes_from(other, &self.recipes[tensor], progress) {
            true => format!("it is swapped with `{}`", name(other)),
            false => format!("it holds what belongs in `{}`", name(other)),
        })
    }

    fn expert_order(&self, tensor: usize, progress: &Progress) -> Option<String> {
        let (recipe, stored) = (&self.recipes[tensor], values_of(&self.gguf, tensor)?);
        let (count, noise) =
            (recipe.experts.filter(|&count| count as usize == recipe.parts.len())? as usize, self.noise_of(tensor));
        let sources: Vec<Arc<Values>> = recipe
            .parts
            .iter()
            .map(|&(source, change)| Recipe::of(source, change).values(&self.checkpoint))
            .collect::<Option<_>>()?;
        let nearest = |place: usize| {
            let len = stored.len / count;
            let own = Values::pieces(
                len,
                [crate::engine::weights::Piece { source: Some(stored.clone()), start: place * len, len, stride: 0 }],
            );
            let error = |source: &Arc<Values>| {
                noise
                    .compare_range(source, &own, 0..len.min(source.len).min(SAMPLE), &Progress::default())
                    .map_or(f64::INFINITY, |sample| sample.relative_error())
            };
            sources.iter().map(error).enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map(|(expert, _)| expert)
        };
        let order: Vec<_> = (0..count).map(nearest).collect::<Option<_>>()?;
        let reordered = Recipe { parts: order.iter().map(|&expert| recipe.parts[expert]).collect(), ..*recipe };
        self.comes_from(tensor, &reordered, progress)
            .then(|| format!("its experts are stacked in the wrong order: {}", dims(&order[..count.min(16)])))
    }
}
