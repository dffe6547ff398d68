//! How the answers of two runs of one call differ, in the terms of the model's task.

use std::iter::zip;

use super::{Lab, Observed, is_cache_name, named};
use crate::{
    engine::pipeline::{Label, Legend, Request, TaskAnswer},
    finding::{listed, quoted},
    tensor::{
        self, Distance, NamedTensors, Tensor, brief,
        compare::{logit_error, tolerance::cause::NOTICEABLE},
        rows,
    },
};

/// Which part of the outputs is the answer.
#[derive(Clone, Default)]
pub enum Focus {
    #[default]
    Whole,
    /// Of an output by token, the mean over the tokens that are shown: before the change, and after it.
    Pooled([Vec<Vec<bool>>; 2]),
    /// The same, with only the last token that is shown.
    NextToken([Vec<Vec<bool>>; 2]),
}

pub struct Contrast {
    /// The relative error of what the program got. It is infinite if that was not finite, or nothing.
    pub error: f64,
    /// What the changed call gives: `` `tabby` 0.91 in place of `wig` 0.12 ``.
    pub text: String,
}

/// One output of both runs, cut down to the answer of each row.
struct Pair<'a> {
    name: &'a str,
    before: Vec<Vec<f32>>,
    after: Vec<Vec<f32>>,
    is_by_token: bool,
}

pub fn percent(share: f64) -> String {
    match share * 100.0 {
        percent @ 10.0..1e4 => format!("{percent:.0}%"),
        percent @ 0.1..10.0 => format!("{percent:.1}%"),
        _ => tensor::percent(share),
    }
}

fn has_nonfinite(outputs: &NamedTensors) -> Option<&str> {
    let bad = outputs
        .iter()
        .find(|(_, tensor)| tensor.has_floats() && tensor.stats().nonfinite() > 0);
    bad.map(|(name, _)| &**name)
}

fn by_row(tensor: &Tensor) -> Vec<Vec<f32>> {
    let count = if tensor.rank() > 1 { tensor.shape()[0] } else { 1 };
    let width = tensor.len() / count.max(1);
    tensor.to_f32().chunks(width.max(1)).map(<[f32]>::to_vec).collect()
}

/// `None` unless it has a vector for each token, or for the last alone.
fn by_shown_token(tensor: &Tensor, shown: &[Vec<bool>], takes_last: bool) -> Option<Vec<Vec<f32>>> {
    let &[count, tokens, width] = tensor.shape() else {
        return None;
    };
    if count != shown.len() || (tokens != shown[0].len() && tokens != 1) {
        return None;
    }
    let of_row = |row: usize| {
        let mut places: Vec<_> = (0..tokens).filter(|&place| tokens == 1 || shown[row][place]).collect();
        if takes_last {
            places.drain(..places.len().saturating_sub(1));
        }
        let states = tensor.index_axis(0, row);
        let mut mean = vec![0.0; width];
        for &place in &places {
            let state = states.index_axis(0, place).to_f32();
            zip(&mut mean, state).for_each(|(sum, value)| *sum += value / places.len() as f32);
        }
        mean
    };
    Some((0..count).map(of_row).collect())
}

impl<'a> Pair<'a> {
    fn of(name: &'a str, [before, after]: [&Tensor; 2], focus: &Focus) -> Option<Self> {
        let by_token = match focus {
            Focus::Whole => None,
            Focus::Pooled([earlier, later]) | Focus::NextToken([earlier, later]) => {
                let takes_last = matches!(focus, Focus::NextToken(_));
                by_shown_token(before, earlier, takes_last).zip(by_shown_token(after, later, takes_last))
            }
        };
        let is_by_token = by_token.is_some();
        let whole = || (before.shape() == after.shape()).then(|| (by_row(before), by_row(after)));
        let (before, after) = by_token.or_else(whole)?;
        Some(Self { name, before, after, is_by_token })
    }

    /// The row that changes most, and by how much.
    fn worst(&self) -> (usize, f64) {
        let error = |(before, after): (&Vec<f32>, &Vec<f32>)| {
            // Logits mean the same whatever is added to them all.
            let error = if self.name.ends_with("logits") && after.len() > 1 {
                logit_error(after, before)
            } else {
                Distance::of_slices(after, before).relative()
            };
            if error.is_nan() { 0.0 } else { error }
        };
        let errors = zip(&self.before, &self.after).map(error).enumerate();
        errors.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((0, 0.0))
    }
}

/// `` `tabby` 0.91 in place of `wig` 0.12 ``
fn in_place_of((new, likelihood): (String, f32), (old, old_likelihood): (String, f32)) -> String {
    if new == old {
        // A sure answer stays sure, and only later digits tell the two apart.
        let differs = |&digits: &usize| format!("{likelihood:.digits$}") != format!("{old_likelihood:.digits$}");
        let digits = (2..6).find(differs).unwrap_or(6);
        format!("{new} has {likelihood:.digits$} in place of {old_likelihood:.digits$}")
    } else {
        format!("{new} {likelihood:.2} in place of {old} {old_likelihood:.2}")
    }
}

fn of_answers(before: TaskAnswer, after: TaskAnswer, row: usize) -> Option<String> {
    use TaskAnswer::*;

    match (before, after) {
        (Labels { rows: before, .. }, Labels { rows: after, .. }) => {
            let top = |rows: &[Vec<Label>]| {
                let Label { label, probability, .. } = rows.get(row)?.first()?;
                // ImageNet's labels go on with other names for the same thing.
                Some((format!("`{}`", label.split(", ").next()?), *probability))
            };
            Some(in_place_of(top(&after)?, top(&before)?))
        }
        (Transcript { text: before, .. }, Transcript { text: after, .. }) => {
            (before != after).then(|| format!("it hears {} in place of {}", quoted(&after), quoted(&before)))
        }
        (Boxes(before), Boxes(after)) => {
            let [before, after] = [before, after].map(|found| listed(found.iter().map(|one| &one.label.label)));
            (before != after).then(|| format!("it finds {after} in place of {before}"))
        }
        _ => None,
    }
}

impl Contrast {
    /// `before` is `None` if the call failed as it was. It gives `None` if no output can be compared.
    pub fn of(
        lab: &mut Lab,
        call: &Observed,
        before: Option<&NamedTensors>,
        after: &NamedTensors,
        focus: &Focus,
    ) -> Option<Self> {
        let cured = |text: String| Some(Self { error: f64::INFINITY, text });
        let Some(before) = before else {
            return cured("the call runs".into());
        };
        if let (Some(name), None) = (has_nonfinite(before), has_nonfinite(after)) {
            return cured(format!("`{name}` is finite"));
        }
        let answers = after
            .iter()
            .filter(|(name, tensor)| !is_cache_name(name) && tensor.dtype().is_numeric());
        let pairs: Vec<_> = answers
            .filter_map(|(name, tensor)| Pair::of(name, [named(before, name)?, tensor], focus))
            .collect();
        let legend = lab.model(call).map(|model| Legend::of(&[model], None, &Request::default()));
        let in_words = |name: &str, row: usize| {
            let answer = |outputs: &NamedTensors| {
                let beside = |name: &str| named(outputs, name).cloned();
                legend.as_ref()?.answer(named(outputs, name)?, &beside)
            };
            of_answers(answer(before)?, answer(after)?, row)
        };

        let noticed = pairs.iter().find(|pair| pair.worst().1 > NOTICEABLE);
        let Some(pair) = noticed.or(pairs.first()) else {
            // A sound of another length gives outputs of another length.
            let (name, tensor) = after.first()?;
            let of_shape = || Some(format!("`{name}` is {tensor} in place of {}", named(before, name)?));
            return Some(Self {
                error: 1.0,
                text: in_words(name, 0).or_else(of_shape)?,
            });
        };
        let (row, error) = pair.worst();
        let text = in_words(pair.name, row).unwrap_or_else(|| pair.in_numbers(lab, call, focus));
        Some(Self { error, text })
    }

    pub fn is_noticeable(&self) -> bool {
        self.error > NOTICEABLE
    }
}

impl Pair<'_> {
    fn in_numbers(&self, lab: &mut Lab, call: &Observed, focus: &Focus) -> String {
        let (row, error) = self.worst();
        let name = self.name;
        let plain = format!("`{name}` changes by {}", percent(error));
        let (Some(before), Some(after)) = (self.before.get(row), self.after.get(row)) else {
            return plain;
        };
        let expected = lab.expected(call);
        let likeliest = |logits: &[f32]| {
            let id = rows::highest(logits);
            let piece = expected.tokenizer().map(|tokenizer| tokenizer.decode(&[id as i64], false));
            (
                piece.map_or(format!("token {id}"), |piece| format!("{piece:?}")),
                rows::softmax(logits)[id],
            )
        };
        match (focus, &before[..], &after[..]) {
            (_, &[before], &[after]) => {
                format!("`{name}` is {} in place of {}", brief(after.into()), brief(before.into()))
            }
            (Focus::NextToken(_), ..) if self.is_by_token && name.ends_with("logits") => {
                format!("as the next token, {}", in_place_of(likeliest(after), likeliest(before)))
            }
            (Focus::Pooled(_), ..) => {
                format!("{plain}, to a cosine of {:.3} with what it was", rows::cosine(before, after))
            }
            _ => plain,
        }
    }
}
