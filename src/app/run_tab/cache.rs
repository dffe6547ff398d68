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
        let row = Row::plain(label).to(Link::Command("cache".into()));
        let Some(first) = tensors.first() else {
            return row.right("not computed yet", Tone::Dim);
        };
        if self.pipeline.as_foreign_decoder().is_some() {
            return row.right(format!("{}, in llama.cpp", counted(first.len(), "token")), Tone::Plain);
        }
        let mut size = byte_size(tensors.iter().map(|tensor| (tensor.len() * tensor.dtype().size()) as u64).sum());
        if let Some(length) = self.cached_tokens(first) {
            size = format!("{}, {size}", counted(length, "token"));
        }
        let example = format!("    {}, such as {first}", counted(tensors.len(), "tensor"));
        row.right(size, Tone::Plain).below().then(example, Tone::Dim)
    }

    fn cached_tokens(&self, part: &Tensor) -> Option<usize> {
        let &(_, axis) = self.pipeline.as_token_generator()?.decoder().caches.first()?;
        part.shape().get(axis).copied()
    }

    pub fn list_cache(&self, shell: &mut Shell) -> Acted {
        let mut choices = Vec::new();
        for (id, value) in self.plan().values.iter_enumerated().filter(|(_, value)| value.is_cache) {
            let is_copy = matches!(value.producer, Producer::Input | Producer::Join(_)) || self.is_cell_after_loop(id);
            if !is_copy && let Some(tensor) = self.state().value(id) {
                choices.push(Choice::new(&value.name, tensor.to_string(), Link::Tensor(Subject::Value(id))));
            }
        }
        if choices.is_empty() {
            return Err("the run holds no KV cache here".into());
        }
        shell.choose("The KV cache", choices.into_iter().collect());
        Ok(())
    }
}
