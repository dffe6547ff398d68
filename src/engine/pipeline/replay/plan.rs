//! The plan of a replay: a loop over the calls, with one step for each kind of call, however long the record is.

use std::{collections::HashMap, sync::Arc};

use super::error::ReplayError;
use crate::{
    engine::pipeline::planning::described,
    finding::{Finding, Origin},
    format::{
        record::{Entry, Record},
        workflow::{Component, Implementation, Output},
    },
    graph::workflow::{Emit, NewInvoke, Plan, PlanBuilder, Producer, StepShape, ValueId},
};

pub const CALLS: &str = "calls";
pub const GOES_ON: &str = "goes_on";

/// Of all kinds of call together. Each moment of a run holds a list of them.
const MAX_PORTS: usize = 40_000;

/// The calls of one component with the same ports.
#[derive(Default)]
pub struct CallKind {
    /// In the order of the record's input ports.
    pub inputs: Vec<ValueId>,
    /// In the order of the record's output ports.
    pub outputs: Vec<ValueId>,
    /// The indices of its calls, rising.
    pub calls: Vec<usize>,
}

/// The calls of a record, sorted into kinds. It is both the tape and the backend of their replay.
pub struct Calls {
    pub record: Arc<Record>,
    pub kinds: Vec<CallKind>,
    /// As far as the limit allows.
    pub kind_of_call: Vec<usize>,
    /// Whether `--model` has named any.
    pub has_chosen_models: bool,
}

/// What the calls of one kind have in common.
#[derive(PartialEq, Eq, Hash)]
struct CallKey<'a> {
    component: &'a str,
    graph: &'a str,
    inputs: Vec<&'a str>,
    outputs: Vec<&'a str>,
}

/// With those that a failed call asked for.
fn output_names(entry: &Entry) -> Vec<&str> {
    let wanted = entry.call.iter().flat_map(|call| &call.wanted);
    let given = entry.outputs.iter().map(|port| &port.name);
    given.chain(wanted).map(String::as_str).collect()
}

fn sort_into_kinds(record: Arc<Record>) -> Calls {
    let mut kinds = Vec::new();
    let mut kind_of_call = Vec::new();
    let mut known = HashMap::new();
    let mut ports = 0;
    for (index, entry) in record.entries.iter().enumerate() {
        let key = CallKey {
            component: &entry.component,
            graph: entry.graph(),
            inputs: entry.inputs.iter().map(|port| &*port.name).collect(),
            outputs: output_names(entry),
        };
        let kind = *known.entry(key).or_insert(kinds.len());
        if kind == kinds.len() {
            ports += 1 + entry.inputs.len() + entry.outputs.len();
            if ports > MAX_PORTS {
                break;
            }
            kinds.push(CallKind::default());
        }
        kinds[kind].calls.push(index);
        kind_of_call.push(kind);
    }
    Calls {
        record,
        kinds,
        kind_of_call,
        has_chosen_models: false,
    }
}

/// What keeps the record from being replayed, its models aside.
pub fn obstacle(Calls { record, kind_of_call, .. }: &Calls) -> Option<Finding> {
    if let Some(damage) = record.findings.iter().find(|finding| finding.is_error()) {
        return Some(damage.clone());
    }
    let name = record.name.clone();
    let error = if record.header.export.is_some() {
        ReplayError::OfModule { record: name }
    } else if !record.header.has_tensors {
        ReplayError::NoTensors { record: name }
    } else if kind_of_call.len() < record.entries.len() {
        ReplayError::TooManyPorts { record: name, limit: MAX_PORTS }
    } else {
        return None;
    };
    Some(error.into())
}

/// Exporters name a cache `past…` on its way in, and `present…` on its way out.
fn is_cache(port: &str) -> bool {
    port.starts_with("past") || port.starts_with("present")
}

pub fn plan(record: Arc<Record>) -> (Plan, Calls) {
    let mut sorted = sort_into_kinds(record);
    let mut builder = PlanBuilder::default();
    let calls = builder.required_input(CALLS, described("int64[1]"));
    let goes_on = builder.required_input(GOES_ON, described("bool[1]"));
    builder.mark_as_internal([calls, goes_on]);
    builder.begin_loop(Origin::default());
    let open = builder.begin_body(calls.into(), None, Vec::new());
    builder.continue_when(&open, goes_on.into());
    let mut declared = Vec::new();
    builder.dispatch(sorted.kinds.len(), |builder, index| {
        let kind = &mut sorted.kinds[index];
        add_call(builder, &sorted.record, kind, &mut declared);
        (kind.inputs.clone(), kind.outputs.clone())
    });
    builder.end_loop(open, Vec::new());
    (builder.finish(), sorted)
}

/// `declared` has the names of the plan's outputs so far. Each holds what its port gave last.
fn add_call(builder: &mut PlanBuilder, record: &Record, kind: &mut CallKind, declared: &mut Vec<String>) {
    let entry = &record.entries[kind.calls[0]];
    match record.header.graphs.get(entry.graph()) {
        Some(file) => builder.graph_component(entry.graph(), &file.path),
        None => builder.component(entry.graph(), Component::new(Implementation::BuiltIn)),
    }
    let mut invoke = NewInvoke::of(entry.graph());
    for port in &entry.inputs {
        let value = builder.value(port.name.as_str().into(), None, Producer::Recorded);
        builder.mark_as_cache(is_cache(&port.name).then_some(value));
        invoke = invoke.input(&port.name, value);
        kind.inputs.push(value);
    }
    let outputs = output_names(entry);
    kind.outputs = builder.invoke(invoke.outputs(&outputs));
    builder.show_last_as(&entry.component);

    builder.begin_group(StepShape::Outputs, "outputs");
    for (port, &value) in outputs.iter().zip(&kind.outputs) {
        if is_cache(port) {
            builder.mark_as_cache([value]);
            continue;
        }
        let name = format!("{}.{port}", entry.component);
        builder.add_emit(Emit::replace(&name, value));
        if !declared.contains(&name) {
            builder.output(name.as_str(), Output::tensor(described("as recorded")));
            declared.push(name);
        }
    }
    builder.end_step();
}
