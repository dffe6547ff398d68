//! The rows of a call's batch, and a second row for a call that has only one.

use std::collections::HashSet;

use super::Subject;
use crate::{
    engine::diagnose::case::{
        TokenCall,
        conventions::{is_batch_name, is_sequence_name},
    },
    format::onnx::Model,
    tensor::{NamedTensors, Scalar, Tensor, strides},
};

/// The axis of the batch in each input that has one.
pub struct Batch {
    axes: Vec<(String, usize)>,
    /// Whether the graph calls it a batch. Else it may be the nodes of a mesh, or the steps of a sequence.
    pub is_named: bool,
}

impl Batch {
    pub fn of(model: &Model, inputs: &NamedTensors) -> Option<Self> {
        let dims_of = |name: &str| model.input_signature(name)?.shape;
        let by_name =
            |(name, _): &(String, Tensor)| Some((name.clone(), dims_of(name)?.iter().position(is_batch_name)?));
        let axes: Vec<_> = inputs.iter().filter_map(by_name).collect();
        if !axes.is_empty() {
            return Some(Self { axes, is_named: true });
        }
        let is_free = |(name, tensor): &&(String, Tensor)| {
            tensor.rank() > 1
                && dims_of(name).is_some_and(|dims| dims[0].fixed().is_none() && !is_sequence_name(&dims[0]))
        };
        let free: Vec<_> = inputs.iter().filter(is_free).collect();
        let is_usual = |(name, tensor): &&(String, Tensor)| {
            matches!(tensor.shape(), [_, 3, (8..), (8..)] | [_, (8..), (8..), 3]) || name == "input_ids"
        };
        let is_named = free.iter().any(is_usual);
        let axes: Vec<_> = free.iter().map(|(name, _)| (name.clone(), 0)).collect();
        (!axes.is_empty()).then_some(Self { axes, is_named })
    }

    fn axis_of(&self, name: &str) -> Option<usize> {
        self.axes.iter().find(|(own, _)| own == name).map(|&(_, axis)| axis)
    }

    /// `None` unless all inputs agree.
    pub fn rows(&self, inputs: &NamedTensors) -> Option<usize> {
        let extent = |(name, tensor): &(String, Tensor)| tensor.shape().get(self.axis_of(name)?).copied();
        let counts: HashSet<_> = inputs.iter().filter_map(extent).collect();
        counts.iter().next().copied().filter(|&count| counts.len() == 1 && count > 0)
    }

    pub fn row(&self, inputs: &NamedTensors, row: usize) -> NamedTensors {
        self.changed(inputs, |_, tensor, axis| tensor.slice(axis, row..row + 1))
    }

    pub fn changed(&self, inputs: &NamedTensors, change: impl Fn(&str, &Tensor, usize) -> Tensor) -> NamedTensors {
        let of_input = |(name, tensor): &(String, Tensor)| match self.axis_of(name) {
            Some(axis) if tensor.dtype().is_numeric() => (name.clone(), change(name, tensor, axis)),
            _ => (name.clone(), tensor.clone()),
        };
        inputs.iter().map(of_input).collect()
    }
}

/// Another row of the same kind: floats are reversed and weakened, and the inner tokens of a text are reversed.
fn other_row(row: &Tensor, batch_axis: usize, text_length: Option<usize>) -> Tensor {
    let axis = (0..row.rank()).rfind(|&axis| axis != batch_axis && row.shape()[axis] > 3);
    let axis = axis.unwrap_or(row.rank() - 1);
    if row.is_empty() {
        return row.clone();
    }
    let reversed = |part: &Tensor| {
        let mut steps: Vec<_> = strides(part.shape()).into_iter().map(|step| step as isize).collect();
        let last = (part.shape()[axis] - 1) * steps[axis] as usize;
        steps[axis] *= -1;
        part.strided(part.shape().to_vec(), last, &steps)
    };
    match text_length {
        Some(length @ 4..) if length <= row.shape()[axis] => {
            let [start, inner, end] =
                [0..1, 1..length - 1, length - 1..row.shape()[axis]].map(|range| row.slice(axis, range));
            Tensor::concat(&[&start, &reversed(&inner), &end], axis)
        }
        Some(_) => row.clone(),
        None => {
            // Other statistics too, which a mean over the batch would pick up.
            let (mean, mirrored) = (row.stats().mean, reversed(row));
            let weakened = mirrored.scalars().map(|value| Scalar::Float(0.6 * value.to_f64() + 0.2 * mean));
            Tensor::from_scalars(row.dtype(), row.shape().to_vec(), weakened)
        }
    }
}

/// The mask of one row, with a third of its text hidden. A graph may read one row's mask for all.
fn shorter(mask: &Tensor) -> Tensor {
    let mut shown = mask.to_f32();
    let length = shown.iter().rposition(|&place| place != 0.0).map_or(0, |last| last + 1);
    shown[length - length / 3..].fill(0.0);
    Tensor::from_f32(mask.shape().to_vec(), shown).cast(mask.dtype())
}

/// The call's first two rows if they differ, or else its first with another that is made from it.
pub fn two_rows(subject: &mut Subject, batch: &Batch, inputs: &NamedTensors) -> Option<[NamedTensors; 2]> {
    let (first, last) = (batch.row(inputs, 0), batch.row(inputs, batch.rows(inputs)? - 1));
    if first != last {
        return Some([first, last]);
    }
    let tokens = TokenCall::read(subject.call, subject.lab);
    let other = batch.changed(&first, |name, tensor, axis| match &tokens {
        Some(tokens) if tokens.ids.port == name => other_row(tensor, axis, Some(tokens.text(0).len())),
        Some(tokens) if !tokens.is_decoder && tokens.mask.as_ref().is_some_and(|mask| mask.port == name) => {
            shorter(tensor)
        }
        _ if tensor.dtype().is_float() && tensor.rank() > 1 && !name.contains("mask") => other_row(tensor, axis, None),
        _ => tensor.clone(),
    });
    Some([first, other])
}
