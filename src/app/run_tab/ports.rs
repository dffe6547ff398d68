//! The Ports pane: what the selected step reads and defines, and what the last invocation did.

use super::{
    RunTab,
    summary::{has_nonfinite, summary},
};
use crate::{
    app::{Flow, Link, Piece, Row, Subject, Tone, tree::sort_numbered},
    engine::run::Invocation,
    format::record::{Record, Source},
    format::workflow::Recurrence,
    graph::workflow::{Emit, Invoke, Loop, OpKind, Producer, StepId, StepShape, ValueId},
    tensor::{Tensor, counted, duration},
};

/// Which invocation of a step its ports are shown for.
#[derive(Clone, Copy)]
enum Occasion<'a> {
    Next,
    Done(&'a Invocation),
    /// None in particular: the values are those that the run holds now.
    Now,
}

/// A value that a step reads or defines.
struct Port<'a> {
    label: &'a str,
    flow: Flow,
    id: ValueId,
    tensor: Option<&'a Tensor>,
}

impl RunTab {
    pub(super) fn ports_title(&self, step: Option<StepId>) -> String {
        let Some(step) = step else { return "Ports".into() };
        let when = match self.occasion(step) {
            Occasion::Next => "Next",
            Occasion::Done(_) => "Last",
            Occasion::Now => "Ports",
        };
        format!("{when}: {}", self.plan().steps[step].label)
    }

    fn occasion(&self, step: StepId) -> Occasion<'_> {
        match self.last() {
            _ if self.current_step() == Some(step) => Occasion::Next,
            Some((last, done)) if last == step => Occasion::Done(done),
            _ => Occasion::Now,
        }
    }

    /// `first_finding` is the index in the Findings tab of the run's own first finding.
    pub(super) fn port_rows(&self, step: Option<StepId>, first_finding: usize) -> Vec<Row> {
        let mut rows = Vec::new();
        let is_next = step == self.current_step();
        if let Some(failure) = self.failure()
            && (is_next || self.current_step().is_none())
        {
            rows.push(Row::prose(&failure.message, Tone::Bad).to(Link::Finding(first_finding)));
        }
        let Some(step) = step else { return rows };
        rows.extend(self.rows_of_step(step));
        if let Some(timing) = self.snapshot.moment.timings.get(step).filter(|timing| timing.calls > 1) {
            let calls = counted(timing.calls as usize, "call");
            let mean = duration(timing.total.div_f64(timing.calls as f64));
            let total = duration(timing.total);
            rows.push(Row::of(format!("{calls}, {total} in all, {mean} each"), Tone::Dim).unselectable());
        }
        if is_next && let Some((last, done)) = self.last() {
            let title = Row::heading(format!("Last: {}", self.plan().steps[last].label));
            rows.extend([Row::blank(), title.right(duration(done.elapsed), Tone::Dim)]);
            if let Some(invoke) = self.plan().invoke_at(done.op) {
                rows.extend(self.invoke_rows(invoke, Occasion::Done(done)));
            }
        }
        rows
    }

    fn rows_of_step(&self, step: StepId) -> Vec<Row> {
        let plan = self.plan();
        let first_op = plan.ops.get(plan.steps[step].ops.start);
        match (plan.steps[step].shape, first_op.map(|op| &op.kind)) {
            (StepShape::Invoke, Some(OpKind::Invoke(invoke))) => {
                let mut rows = self.invoke_rows(invoke, self.occasion(step));
                rows.extend(invoke.component.and_then(|id| self.census_notes.get(&id)).cloned());
                rows
            }
            (StepShape::Emit, Some(OpKind::Emit(emit))) => self.emit_rows(emit),
            (StepShape::Branch, Some(OpKind::Branch(branch))) => {
                let mut rows = vec![self.operand_row("predicate", Flow::In, branch.predicate.value)];
                rows.extend(branch.joins.iter().map(|&(id, _)| self.operand_row("join", Flow::Out, id)));
                rows
            }
            (StepShape::Loop(index), _) => self.loop_rows(&plan.loops[index]),
            _ => vec![Row::of("Select a step inside this one to see its ports.", Tone::Dim)],
        }
    }

    fn emit_rows(&self, emit: &Emit) -> Vec<Row> {
        let mut rows = Vec::new();
        for (label, read) in [
            ("value", &emit.value),
            ("when", &emit.when),
            ("valid_length", &emit.valid_length),
        ] {
            rows.extend(read.iter().map(|read| self.operand_row(label, Flow::In, read.value)));
        }
        let contract = emit.output.map(|at| self.plan().outputs[at].output.contract.to_string());
        let row = Row::plain(format!("{} → {}", emit.mode, emit.name)).right(contract.unwrap_or_default(), Tone::Dim);
        rows.push(row.to(Link::Tensor(Subject::Output(emit.name.to_string()))));
        rows
    }

    fn loop_rows(&self, each: &Loop) -> Vec<Row> {
        let values = &self.plan().values;
        let mut rows = vec![
            self.operand_row("max_iterations", Flow::In, each.max_iterations.value),
            self.operand_row("continue_when", Flow::In, each.continue_when.value),
        ];
        rows.extend(each.iteration.map(|id| self.operand_row("iteration", Flow::Out, id)));
        for carry in each.carries.iter().filter(|carry| !values[carry.inside].is_cache) {
            let kind = match carry.recurrence {
                Recurrence::Invariant => "invariant".into(),
                Recurrence::Growing { axis, .. } => format!("growing on axis {axis}"),
                Recurrence::Bounded { axis, .. } => format!("bounded on axis {axis}"),
            };
            let port = self.port(&values[carry.inside].name, Flow::In, carry.next.value);
            rows.push(self.port_row(&port, Tone::Plain, &format!("{}, {kind}", carry.cell.contract)));
        }
        rows
    }

    fn invoke_rows(&self, invoke: &Invoke, occasion: Occasion) -> Vec<Row> {
        let inputs = invoke.inputs.iter().map(|(name, read)| self.port(name, Flow::In, read.value));
        let outputs = invoke.outputs.iter().map(|(name, id)| self.port(name, Flow::Out, *id));
        let mut inputs: Vec<_> = inputs.collect();
        let mut outputs: Vec<_> = outputs.collect();
        let call = match occasion {
            Occasion::Now => None,
            Occasion::Next => {
                // What an output holds before the step runs is the last iteration's.
                outputs.iter_mut().for_each(|port| port.tensor = None);
                Some(self.state().invocations)
            }
            Occasion::Done(done) => {
                for (ports, tensors) in [(&mut inputs, &done.inputs), (&mut outputs, &done.outputs)] {
                    ports
                        .iter_mut()
                        .enumerate()
                        .for_each(|(at, port)| port.tensor = tensors.get(at));
                }
                Some(done.index)
            }
        };
        let mut rows = Vec::from_iter(call.and_then(|call| self.site_row(call)));
        for ports in [inputs, outputs] {
            let is_cache = |port: &Port| self.plan().values[port.id].is_cache;
            let (caches, mut others): (Vec<_>, Vec<_>) = ports.into_iter().partition(is_cache);
            sort_numbered(&mut others, |port| port.label);
            for port in &others {
                let row = self.port_row(port, Tone::Strong, &self.contract(invoke, port).unwrap_or_default());
                rows.push(self.with_source(row, call, port));
            }
            if let Some(first) = caches.first() {
                let label = format!("KV cache {}", first.flow.arrow());
                let row = self.cache_row(&label, caches.iter().filter_map(|port| port.tensor));
                rows.push(self.with_cache_sources(row, call, &caches));
            }
        }
        rows
    }

    /// Where no contract is declared, the graph's own type stands in.
    fn contract(&self, invoke: &Invoke, port: &Port) -> Option<String> {
        let (_, component) = &self.plan().components[invoke.component?];
        let graph = self.program().graph(invoke.component?).map(|model| &model.graph);
        let (declared, in_graph) = match port.flow {
            Flow::In => (&component.inputs, graph.map(|graph| &graph.input)),
            Flow::Out => (&component.outputs, graph.map(|graph| &graph.output)),
        };
        match declared.get(port.label) {
            Some(contract) => Some(contract.to_string()),
            None => Some(in_graph?.iter().find(|info| info.name() == port.label)?.signature().to_string()),
        }
    }

    /// In a replay: the line of the program that made the call.
    fn site_row(&self, call: usize) -> Option<Row> {
        let site = &self.pipeline.as_replay()?.record().entries.get(call)?.call.as_ref()?.site;
        Some(Row::note("at ").then(site, Tone::Accent))
    }

    /// In a replay: the earlier output that an input equals.
    fn source_of(&self, call: Option<usize>, port: &Port) -> Option<(&Record, Source)> {
        let record = self.pipeline.as_replay()?.record();
        let inputs = &record.entries.get(call?)?.inputs;
        let index = inputs
            .iter()
            .position(|input| port.flow == Flow::In && input.name == port.label)?;
        Some((record, record.source_of(call?, index)?))
    }

    fn with_source(&self, row: Row, call: Option<usize>, port: &Port) -> Row {
        match self.source_of(call, port) {
            Some((record, source)) => with_origin(row, record.source_text(source), Tone::Accent, source),
            None => row,
        }
    }

    /// One row stands for all the layers, so it must not hide one that the program has changed.
    fn with_cache_sources(&self, row: Row, call: Option<usize>, ports: &[Port]) -> Row {
        let sources: Vec<_> = ports.iter().filter_map(|port| Some(self.source_of(call, port)?.1)).collect();
        let Some(&latest) = sources.iter().max_by_key(|source| source.entry) else {
            return row;
        };
        match ports.len() - sources.len() {
            0 => with_origin(row, format!("= outputs of call {}", latest.entry), Tone::Accent, latest),
            others => with_origin(row, format!("{others} of {} equal no output", ports.len()), Tone::Warning, latest),
        }
    }

    /// With what the run holds now.
    fn port<'a>(&'a self, label: &'a str, flow: Flow, id: ValueId) -> Port<'a> {
        Port { label, flow, id, tensor: self.state().value(id) }
    }

    /// A value of a step that invokes nothing.
    fn operand_row(&self, label: &str, flow: Flow, id: ValueId) -> Row {
        let contract = self.plan().values[id].contract.as_ref().map(ToString::to_string);
        self.port_row(&self.port(label, flow, id), Tone::Plain, &contract.unwrap_or_default())
    }

    fn port_row(&self, &Port { label, flow, id, tensor }: &Port, label_tone: Tone, contract: &str) -> Row {
        let value = &self.plan().values[id];
        let mut row = Row::of(label, label_tone)
            .then(format!(" {} ", flow.arrow()), Tone::Dim)
            .name(value.name.to_string(), Tone::Plain)
            .right(tensor.map(Tensor::to_string).unwrap_or_default(), Tone::Plain);
        if let Some(tensor) = tensor.filter(|tensor| tensor.len() <= 2 || has_nonfinite(tensor)) {
            row = summary(row.then("  ", Tone::Plain), tensor);
        }
        let origin = match &value.producer {
            _ if flow == Flow::Out => String::new(),
            Producer::Input => "an input".into(),
            Producer::Presence => "a presence flag".into(),
            Producer::Port(step, port) => format!("from {}.{port}", self.plan().steps[*step].label),
            Producer::Iteration(_) => "the loop's counter".into(),
            Producer::Cell(_) => "a state cell".into(),
            Producer::Join(_) => "from a branch".into(),
            Producer::Recorded => "as recorded".into(),
            Producer::Undefined => "not defined".into(),
        };
        if !contract.is_empty() || !origin.is_empty() {
            row = row.below().then(format!("  {contract}"), Tone::Dim).right(origin, Tone::Dim);
        }
        // A port of the last invocation may hold a tensor that its value no longer has.
        let is_current = |tensor: &Tensor| self.state().value(id).is_some_and(|current| current.is(tensor));
        let subject = match tensor {
            Some(tensor) if !is_current(tensor) => Subject::Fixed(value.name.to_string(), tensor.clone()),
            _ => Subject::Value(id),
        };
        row.to(Link::Tensor(subject)).made_by(self.writer_link(id))
    }
}

fn with_origin(row: Row, text: String, tone: Tone, source: Source) -> Row {
    let row = row.on_last_line(|line| line.right = vec![Piece::Text(text, tone)]);
    row.made_by(Some(Link::Invocation(source.entry)))
}
