//! One call of a graph, from a record or from our own run.

use std::sync::Arc;

use crate::{
    engine::run::Invocation,
    finding::{Scene, in_iteration},
    format::record::{Entry, Port, Record, Source},
    graph::workflow::{ComponentId, Program},
    tensor::{DType, NamedTensors, Tensor},
};

pub struct Observed {
    /// Among all invocations of the run.
    pub index: usize,
    /// As the user knows the step.
    pub name: String,
    pub component: ComponentId,
    pub iteration: Option<u64>,
    tensors: Tensors,
}

enum Tensors {
    /// They are read only when asked for, since a long record holds many states of a cache.
    Recorded(Arc<Record>),
    Held {
        inputs: NamedTensors,
        outputs: NamedTensors,
    },
}

/// What is known of a tensor without reading it.
#[derive(Clone, Copy)]
pub struct Outline<'a> {
    pub name: &'a str,
    pub dtype: DType,
    pub shape: &'a [usize],
}

impl Outline<'_> {
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }
}

pub fn named<'a>(tensors: &'a [(String, Tensor)], name: &str) -> Option<&'a Tensor> {
    tensors.iter().find(|(own, _)| own == name).map(|(_, tensor)| tensor)
}

/// The tensors, with those of the same names replaced.
pub fn changed(tensors: &[(String, Tensor)], changes: &[(String, Tensor)]) -> NamedTensors {
    let newest = |(name, old): &(String, Tensor)| (name.clone(), named(changes, name).unwrap_or(old).clone());
    tensors.iter().map(newest).collect()
}

fn outlines_of_ports(ports: &[Port]) -> Vec<Outline<'_>> {
    let outlines = ports.iter().map(|port| Outline {
        name: &port.name,
        dtype: port.dtype().unwrap_or(DType::Absent),
        shape: &port.shape,
    });
    outlines.collect()
}

pub(super) fn outlines_of_tensors(tensors: &NamedTensors) -> Vec<Outline<'_>> {
    let outlines = tensors
        .iter()
        .map(|(name, tensor)| Outline { name, dtype: tensor.dtype(), shape: tensor.shape() });
    outlines.collect()
}

fn read(record: &Record, ports: &[Port], name: &str) -> Option<Tensor> {
    let port = ports.iter().find(|port| port.name == name)?;
    Some(record.tensor(port).ok()??.contiguous())
}

impl Observed {
    /// The calls of graphs, and not of built-in steps.
    pub fn all_of(record: &Arc<Record>, program: &Program) -> Vec<Self> {
        let entries = record.entries.iter().enumerate();
        let of_graphs = entries.filter(|(_, entry)| record.header.graphs.contains_key(entry.graph()));
        let observed = |(index, entry): (usize, &Entry)| {
            Some(Self {
                index,
                name: entry.component.clone(),
                component: program.plan.component_named(entry.graph())?,
                iteration: entry.iteration,
                tensors: Tensors::Recorded(record.clone()),
            })
        };
        of_graphs.filter_map(observed).collect()
    }

    /// `None` unless it is of a graph. One that has failed has no outputs.
    pub fn of(program: &Program, done: &Invocation) -> Option<Self> {
        let invoke = program.plan.invoke_at(done.op)?;
        let component = invoke.component.filter(|&component| program.has_session(component))?;
        let inputs = invoke.inputs.iter().map(|(port, _)| port.to_string()).zip(done.inputs.clone());
        let outputs = invoke
            .outputs
            .iter()
            .map(|(port, _)| port.to_string())
            .zip(done.outputs.clone());
        Some(Self {
            index: done.index,
            name: invoke.name.to_string(),
            component,
            iteration: done.iteration,
            tensors: Tensors::Held {
                inputs: inputs.filter(|(_, tensor)| !tensor.is_absent()).collect(),
                outputs: outputs.collect(),
            },
        })
    }

    /// `None` for a call of our own run.
    pub fn entry(&self) -> Option<&Entry> {
        match &self.tensors {
            Tensors::Recorded(record) => Some(&record.entries[self.index]),
            Tensors::Held { .. } => None,
        }
    }

    /// For the input at this place of a recorded call: the latest output before it that holds the same values.
    pub fn source_of(&self, input: usize) -> Option<Source> {
        match &self.tensors {
            Tensors::Recorded(record) => record.source_of(self.index, input),
            Tensors::Held { .. } => None,
        }
    }

    /// Whether it gave no outputs.
    pub fn has_failed(&self) -> bool {
        match &self.tensors {
            Tensors::Recorded(record) => record.entries[self.index].error().is_some(),
            Tensors::Held { outputs, .. } => outputs.is_empty(),
        }
    }

    pub fn has_nan_output(&self) -> bool {
        match &self.tensors {
            Tensors::Recorded(record) => record.outputs_at(self.index).iter().any(|port| port.nans > 0),
            Tensors::Held { outputs, .. } => outputs.iter().any(|(_, tensor)| tensor.newest().stats().nans > 0),
        }
    }

    /// Whether the program crashed or was killed during it, so that it may take us down too.
    pub fn never_returned(&self) -> bool {
        let call = self.entry().and_then(|entry| entry.call.as_ref());
        call.is_some_and(|call| call.error.is_some() && !call.has_raised())
    }

    pub fn title(&self) -> String {
        in_iteration(&self.name, self.iteration)
    }

    pub fn scene(&self) -> Scene {
        let call = self.entry().and_then(|entry| entry.call.as_ref());
        Scene {
            component: Some(self.name.clone()),
            iteration: self.iteration,
            invocation: Some(self.index),
            site: call.map(|call| call.site.clone()).filter(|site| !site.is_empty()),
            ..Scene::default()
        }
    }

    pub fn scene_at_port(&self, port: &str) -> Scene {
        Scene { port: Some(port.into()), ..self.scene() }
    }

    pub fn scene_at_node(&self, node: Option<String>) -> Scene {
        Scene { node, ..self.scene() }
    }

    pub fn input_outlines(&self) -> Vec<Outline<'_>> {
        match &self.tensors {
            Tensors::Recorded(record) => outlines_of_ports(&record.entries[self.index].inputs),
            Tensors::Held { inputs, .. } => outlines_of_tensors(inputs),
        }
    }

    pub fn output_outlines(&self) -> Vec<Outline<'_>> {
        match &self.tensors {
            Tensors::Recorded(record) => outlines_of_ports(&record.entries[self.index].outputs),
            Tensors::Held { outputs, .. } => outlines_of_tensors(outputs),
        }
    }

    /// `None` too if the record does not have its contents.
    pub fn input(&self, name: &str) -> Option<Tensor> {
        match &self.tensors {
            Tensors::Recorded(record) => read(record, &record.entries[self.index].inputs, name),
            Tensors::Held { inputs, .. } => named(inputs, name).map(Tensor::contiguous),
        }
    }

    pub fn output(&self, name: &str) -> Option<Tensor> {
        match &self.tensors {
            Tensors::Recorded(record) => read(record, &record.entries[self.index].outputs, name),
            Tensors::Held { outputs, .. } => named(outputs, name).map(Tensor::contiguous),
        }
    }

    /// `None` unless all of them were kept.
    pub fn inputs(&self) -> Option<NamedTensors> {
        let input = |port: Outline| Some((port.name.to_owned(), self.input(port.name)?));
        self.input_outlines().into_iter().map(input).collect()
    }

    /// Those that were kept.
    pub fn outputs(&self) -> NamedTensors {
        let output = |port: Outline| Some((port.name.to_owned(), self.output(port.name)?));
        self.output_outlines().into_iter().filter_map(output).collect()
    }
}
