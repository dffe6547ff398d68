//! The Ports pane: what the selected step reads and defines, and what the last invocation did.

use super::{RunTab, summary::summary};
use crate::{
    app::{Link, Row, Subject, Tone, tree::sort_numbered},
    engine::run::Invocation,
    format::workflow::{Name, Recurrence},
    graph::workflow::{Invoke, OpKind, Producer, StepId, StepShape, ValueId},
    tensor::{Tensor, counted, duration},
};

impl RunTab {
    fn last(&self) -> Option<(StepId, &Invocation)> {
        self.snapshot
            .moment
            .last
            .as_deref()
            .map(|last| (self.plan().ops[last.op].step, last))
    }

    pub(in crate::app) fn ports_title(&self, step: Option<StepId>) -> String {
        let Some(step) = step else { return "Ports".into() };
        let when = if self.current_step() == Some(step) {
            "Next"
        } else if self.last().is_some_and(|(last, _)| last == step) {
            "Last"
        } else {
            "Ports"
        };
        format!("{when}: {}", self.plan().steps[step].label)
    }

    /// `first_finding` is the index in the Findings tab of the run's own first finding.
    pub(in crate::app) fn port_rows(&self, step: Option<StepId>, first_finding: usize) -> Vec<Row> {
        let (plan, is_next) = (self.plan(), step == self.current_step());
        let failure = self.failure().filter(|_| is_next || self.current_step().is_none());
        let mut rows: Vec<_> = failure
            .iter()
            .map(|finding| Row::prose(&finding.message, Tone::Bad).to(Link::Finding(first_finding)))
            .collect();
        let Some(step) = step else { return rows };
        let info = &plan.steps[step];
        let reads = |label: &str, id: ValueId| self.port_row(label, '←', id, None, self.state().value(id), false);
        match (info.shape, plan.ops.get(info.ops.start).map(|op| &op.kind)) {
            (StepShape::Invoke, Some(OpKind::Invoke(invoke))) => {
                let done = self.last().filter(|&(last, _)| last == step && !is_next).map(|(_, done)| done);
                rows.extend(self.invoke_rows(invoke, done, is_next));
                rows.extend(
                    invoke
                        .component
                        .and_then(|component| self.census_notes.get(&component))
                        .cloned(),
                );
            }
            (StepShape::Emit, Some(OpKind::Emit(emit))) => {
                let named = [
                    ("value", &emit.value),
                    ("when", &emit.when),
                    ("valid_length", &emit.valid_length),
                ];
                rows.extend(
                    named
                        .iter()
                        .filter_map(|(label, read)| Some(reads(label, read.as_ref()?.value))),
                );
                let contract = emit.output.map(|output| plan.outputs[output].output.contract.to_string());
                let row = Row::of(format!("{} → {}", emit.mode, emit.name), Tone::Plain)
                    .right(contract.unwrap_or_default(), Tone::Dim);
                rows.push(row.to(Link::Tensor(Subject::Output(emit.name.to_string()))));
            }
            (StepShape::Branch, Some(OpKind::Branch(branch))) => {
                rows.push(reads("predicate", branch.predicate.value));
                rows.extend(
                    branch
                        .joins
                        .iter()
                        .map(|&(id, _)| self.port_row("join", '→', id, None, self.state().value(id), false)),
                );
            }
            (StepShape::Loop(index), _) => {
                let each = &plan.loops[index];
                rows.extend([
                    reads("max_iterations", each.max_iterations.value),
                    reads("continue_when", each.continue_when.value),
                ]);
                rows.extend(
                    each.iteration
                        .map(|id| self.port_row("iteration", '→', id, None, self.state().value(id), false)),
                );
                for carry in each.carries.iter().filter(|carry| !plan.values[carry.inside].is_cache) {
                    let kind = match carry.recurrence {
                        Recurrence::Invariant => "invariant".into(),
                        Recurrence::Growing { axis, .. } => format!("growing on axis {axis}"),
                        Recurrence::Bounded { axis, .. } => format!("bounded on axis {axis}"),
                    };
                    let (id, contract) = (carry.next.value, format!("{}, {kind}", carry.cell.contract));
                    rows.push(self.port_row(
                        &plan.values[carry.inside].name,
                        '←',
                        id,
                        Some(contract),
                        self.state().value(id),
                        false,
                    ));
                }
            }
            _ => rows.push(Row::of("Select a step inside this one to see its ports.", Tone::Dim)),
        }
        if let Some(timing) = self.snapshot.moment.timings.get(step).filter(|timing| timing.calls > 1) {
            let (calls, mean) = (
                counted(timing.calls as usize, "call"),
                duration(timing.total.div_f64(timing.calls as f64)),
            );
            rows.push(Row {
                is_heading: true,
                ..Row::of(format!("{calls}, {} in all, {mean} each", duration(timing.total)), Tone::Dim)
            });
        }
        if let Some((last, done)) = self.last().filter(|_| is_next) {
            rows.extend([
                Row::blank(),
                Row::heading(format!("Last: {}", plan.steps[last].label)).right(duration(done.elapsed), Tone::Dim),
            ]);
            rows.extend(
                plan.invoke_at(done.op)
                    .into_iter()
                    .flat_map(|invoke| self.invoke_rows(invoke, Some(done), false)),
            );
        }
        rows
    }

    fn invoke_rows(&self, invoke: &Invoke, done: Option<&Invocation>, is_next: bool) -> Vec<Row> {
        let component = invoke.component.map(|id| &self.plan().components[id].1);
        let graph = invoke.component.and_then(|id| self.program().graph(id));
        // Where no contract is declared, the graph's own type stands in.
        let contract = |port: &Name, is_input: bool| {
            let declared = component.and_then(|component| {
                let ports = if is_input {
                    &component.inputs
                } else {
                    &component.outputs
                };
                ports.get(port)
            });
            let in_graph = || {
                let graph = &graph?.graph;
                let ports = if is_input { &graph.input } else { &graph.output };
                Some(ports.iter().find(|found| found.name() == &**port)?.signature().to_string())
            };
            Some(declared.map(ToString::to_string).or_else(in_graph).unwrap_or_default())
        };
        let input =
            |index: usize| done.map_or(self.state().value(invoke.inputs[index].1.value), |done| done.inputs.get(index));
        // What the value holds before the step runs is the last iteration's.
        let output = |index: usize| {
            done.map_or(self.state().value(invoke.outputs[index].1).filter(|_| !is_next), |done| {
                done.outputs.get(index)
            })
        };
        let is_cache = |id: ValueId| self.plan().values[id].is_cache;
        let (pasts, mut inputs): (Vec<_>, Vec<_>) =
            (0..invoke.inputs.len()).partition(|&index| is_cache(invoke.inputs[index].1.value));
        let (presents, mut outputs): (Vec<_>, Vec<_>) =
            (0..invoke.outputs.len()).partition(|&index| is_cache(invoke.outputs[index].1));
        sort_numbered(&mut inputs, |&index| &invoke.inputs[index].0);
        sort_numbered(&mut outputs, |&index| &invoke.outputs[index].0);
        let call = done.map(|done| done.index).or(is_next.then_some(self.state().invocations));

        let mut rows = Vec::from_iter(call.and_then(|call| self.site_row(call)));
        for index in inputs {
            let (port, read) = &invoke.inputs[index];
            rows.push(self.with_source(
                self.port_row(port, '←', read.value, contract(port, true), input(index), true),
                call,
                port,
            ));
        }
        if let Some(&first) = pasts.first() {
            rows.push(self.with_source(
                self.cache_row("KV cache ←", pasts.iter().copied().filter_map(input)),
                call,
                &invoke.inputs[first].0,
            ));
        }
        for index in outputs {
            let (port, id) = &invoke.outputs[index];
            rows.push(self.port_row(port, '→', *id, contract(port, false), output(index), true));
        }
        rows.extend(
            (!presents.is_empty()).then(|| self.cache_row("KV cache →", presents.iter().copied().filter_map(output))),
        );
        rows
    }

    /// In a replay: the line of the program that made the call.
    fn site_row(&self, call: usize) -> Option<Row> {
        let site = &self.pipeline.as_replay()?.record().entries.get(call)?.call.as_ref()?.site;
        Some(Row::prose("at ", Tone::Dim).then(site, Tone::Accent))
    }

    /// In a replay: the earlier output that the input equals.
    fn with_source(&self, mut row: Row, call: Option<usize>, port: &str) -> Row {
        let Some((replay, call)) = self.pipeline.as_replay().zip(call) else {
            return row;
        };
        let record = replay.record();
        let index = record
            .entries
            .get(call)
            .and_then(|entry| entry.inputs.iter().position(|input| input.name == port));
        if let Some(source) = index.and_then(|index| record.source_of(call, index))
            && let Some(line) = row.lines.last_mut()
        {
            line.right = vec![crate::app::Piece::Text(record.source_text(source), Tone::Accent)];
            row.producer = Some(Link::Invocation(source.entry));
        }
        row
    }

    fn port_row(
        &self,
        port: &str,
        arrow: char,
        id: ValueId,
        contract: Option<String>,
        tensor: Option<&Tensor>,
        is_port: bool,
    ) -> Row {
        let (plan, value) = (self.plan(), &self.plan().values[id]);
        let producer = match &value.producer {
            _ if arrow == '→' => String::new(),
            Producer::Input => "an input".into(),
            Producer::Presence => "a presence flag".into(),
            Producer::Port(step, port) => format!("from {}.{port}", plan.steps[*step].label),
            Producer::Iteration(_) => "the loop's counter".into(),
            Producer::Cell(_) => "a state cell".into(),
            Producer::Join(_) => "from a branch".into(),
            Producer::Recorded => "as recorded".into(),
            Producer::Undefined => "not defined".into(),
        };
        let contract = contract
            .or_else(|| value.contract.as_ref().map(ToString::to_string))
            .unwrap_or_default();
        let mut row = Row::of(port, if is_port { Tone::Strong } else { Tone::Plain })
            .then(format!(" {arrow} "), Tone::Dim)
            .name(value.name.to_string(), Tone::Plain)
            .right(tensor.map(Tensor::to_string).unwrap_or_default(), Tone::Plain);
        let is_notable =
            |tensor: &&Tensor| tensor.len() <= 2 || tensor.ready_stats().is_some_and(|stats| stats.nonfinite() > 0);
        if let Some(tensor) = tensor.filter(is_notable) {
            row = summary(row.then("  ", Tone::Plain), tensor);
        }
        // A port of the last invocation may hold a tensor that its value no longer has.
        let is_outdated = |tensor: &&Tensor| !self.state().value(id).is_some_and(|current| current.is(tensor));
        let subject = tensor
            .filter(is_outdated)
            .map_or(Subject::Value(id), |tensor| Subject::Fixed(value.name.to_string(), tensor.clone()));
        if !contract.is_empty() || !producer.is_empty() {
            row = row.below().then(format!("  {contract}"), Tone::Dim).right(producer, Tone::Dim);
        }
        Row {
            producer: self.writer_link(id),
            ..row.to(Link::Tensor(subject))
        }
    }
}
