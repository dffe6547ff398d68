//! A KV cache as one row, in place of two for each layer.

use super::RunTab;
use crate::{
    app::{
        Link, Row, Subject, Tone,
        search::Choice,
        shell::{Acted, Shell},
    },
    graph::workflow::Producer,
    tensor::{Tensor, byte_size, counted},
};

impl RunTab {
    /// `tensors` are those of its parts that have been computed.
    pub(super) fn cache_row<'a>(&self, label: &str, tensors: impl Iterator<Item = &'a Tensor>) -> Row {
        let tensors: Vec<_> = tensors.collect();
        let row = Row::of(label, Tone::Plain).to(Link::Command("cache".into()));
        let Some(first) = tensors.first() else {
            return row.right("not computed yet", Tone::Dim);
        };
        let axis = self
            .pipeline
            .as_token_generator()
            .and_then(|generator| Some(generator.decoder().caches.first()?.1));
        let length = axis
            .and_then(|axis| first.shape().get(axis))
            .map(|&length| format!("{}, ", counted(length, "token")));
        let size = byte_size(tensors.iter().map(|tensor| (tensor.len() * tensor.dtype().size()) as u64).sum());
        let row = row.right(length.unwrap_or_default() + &size, Tone::Plain);
        row.below()
            .then(format!("    {}, such as {first}", counted(tensors.len(), "tensor")), Tone::Dim)
    }

    pub fn list_cache(&self, shell: &mut Shell) -> Acted {
        let plan = self.plan();
        let mut choices = Vec::new();
        for (id, value) in plan.values.iter_enumerated().filter(|(_, value)| value.is_cache) {
            let is_copy = matches!(value.producer, Producer::Input | Producer::Join(_))
                || plan.carries().any(|carry| carry.after == id);
            if let Some(tensor) = self.state().value(id).filter(|_| !is_copy) {
                choices.push(Choice {
                    text: value.name.to_string(),
                    note: tensor.to_string().into(),
                    link: Link::Tensor(Subject::Value(id)),
                });
            }
        }
        if choices.is_empty() {
            return Err("the run holds no KV cache here".into());
        }
        shell.choose("The KV cache", choices.into_iter().collect());
        Ok(())
    }
}
