//! Running a text model's graphs, so that each state of the KV cache shares its rows with the one before.

use std::sync::Arc;

use super::{
    cache::{CachePort, Growth},
    ports::{Graph, Graphs, Role},
};
use crate::{
    engine::{
        run::{Backend, Ports, RunError, Sessions},
        runtime::onnx::SharedCache,
    },
    tensor::{Room, Tensor},
};

pub struct GraphBackend {
    graphs: Arc<Graphs>,
    /// Among [`Graphs::all`].
    index: usize,
}

/// A cache that this invocation extends.
struct Extended<'a> {
    port: &'a CachePort,
    axis: usize,
    past: &'a Tensor,
    /// Set if ONNX Runtime writes the new rows in place.
    room: Option<Room>,
}

impl GraphBackend {
    pub fn new(graphs: Arc<Graphs>, component: &str) -> Self {
        let index = graphs.all().position(|graph| graph.component == component).unwrap_or(0);
        Self { graphs, index }
    }

    fn graph(&self) -> &Graph {
        self.graphs.all().nth(self.index).unwrap_or(&self.graphs.decoder)
    }

    fn extended<'a>(&'a self, ports: &Ports<'a>, may_share: bool) -> Vec<Extended<'a>> {
        let input = |role| ports.input(&self.graph().port(role)?.name);
        let added = input(Role::Tokens).map_or(0, Tensor::len);
        let total = input(Role::Mask).map(Tensor::len);
        let is_made = |port: &&CachePort| ports.output_names().any(|name| name == port.present);
        let mut extended = Vec::new();
        for port in self.graphs.cache.iter().filter(is_made) {
            let Some((past, axis)) = ports.input(&port.past).zip(port.axis) else {
                continue;
            };
            // The operator learns from the mask where to write, and that must be just after the rows that are there.
            let writes_at_end = total == past.shape().get(axis).map(|rows| rows + added);
            let is_in_place = may_share && port.growth == Growth::InPlace && writes_at_end;
            extended.push(Extended {
                port,
                axis,
                past,
                room: is_in_place.then(|| past.room_for(axis, added)),
            });
        }
        extended
    }
}

impl Extended<'_> {
    fn shared(&self) -> Option<SharedCache<'_>> {
        Some(SharedCache {
            input: &self.port.past,
            output: &self.port.present,
            dtype: self.past.dtype(),
            room: self.room.as_ref()?,
        })
    }

    /// `present` is what ONNX Runtime gave, if it did not write in place.
    fn finish(self, present: Option<Tensor>) -> Option<Tensor> {
        let Self { port, axis, past, room } = self;
        if let Some(room) = room {
            return Some(room.grown());
        }
        let present = present?;
        let rows = past.shape()[axis];
        let is_longer = past.joins(&present, axis) && present.shape()[axis] > rows;
        if is_longer && (port.growth == Growth::Appended || present.slice(axis, 0..rows) == *past) {
            return Some(past.extended_to(&present, axis));
        }
        Some(present.copied())
    }
}

impl Backend for GraphBackend {
    /// Exporters differ in whether ids and masks are int32 or int64, and features float16 or float32.
    fn convert_input(&self, port: &str, tensor: &Tensor) -> Tensor {
        let port = self.graph().inputs.iter().find(|other| other.name == port);
        match port.and_then(|port| port.signature.dtype) {
            Some(dtype) if dtype != tensor.dtype() => tensor.contiguous().cast(dtype),
            _ => tensor.clone(),
        }
    }

    fn invoke(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        let mut extended = self.extended(ports, sessions.context.settings.is_plain_cpu());
        let shared: Vec<_> = extended.iter().filter_map(Extended::shared).collect();
        let is_shared_input = |name: &str| shared.iter().any(|cache| cache.input == name);
        let is_shared_output = |name: &str| shared.iter().any(|cache| cache.output == name);
        let inputs = ports.named_inputs().filter(|(name, _)| !is_shared_input(name));
        let wanted: Vec<_> = ports.output_names().filter(|name| !is_shared_output(name)).collect();
        let interrupt = sessions.context.interrupt().clone();
        let made = sessions.get(ports.component)?.run_sharing(inputs, &wanted, &shared, &interrupt);
        let made = made.map_err(|error| ports.runtime_error(error))?;

        let mut made = wanted.into_iter().zip(made).peekable();
        let mut outputs = Vec::new();
        for name in ports.output_names() {
            let tensor = made.next_if(|(other, _)| *other == name).map(|(_, tensor)| tensor);
            outputs.extend(match extended.iter().position(|cache| cache.port.present == name) {
                Some(index) => extended.swap_remove(index).finish(tensor),
                None => tensor.map(|tensor| tensor.copied()),
            });
        }
        Ok(outputs)
    }
}
