//! Making a recorded call again, and saying where the result is not the recorded one.

use std::sync::Arc;

use crate::{
    engine::{
        pipeline::rules::{RECORD_DIFFERS, RECORD_RAISED, RECORD_REPLAY},
        probe::as_taken,
        run::{Backend, OnnxBackend, Ports, Sessions},
    },
    finding::{Finding, Rule},
    format::record::{Entry, Record},
    graph::workflow::ComponentId,
    tensor::{
        Tensor,
        compare::{Tolerance, compare},
    },
};

pub struct Replayer {
    pub record: Arc<Record>,
}

impl Replayer {
    fn entry(&self, ports: &Ports) -> &Entry {
        &self.record.entries[ports.index]
    }

    fn recorded_output(&self, entry: &Entry, name: &str) -> Result<Option<Tensor>, Finding> {
        entry
            .outputs
            .iter()
            .find(|port| port.name == name)
            .map_or(Ok(None), |port| self.record.tensor(port))
    }

    /// A model that `--model` names may take other float types than the recorded one.
    fn run_graph(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, Finding> {
        let graph = ports.program.operators(ports.component).and_then(Result::ok);
        let Some(graph) = graph.filter(|_| self.entry(ports).error().is_none()) else {
            return OnnxBackend.invoke(ports, sessions);
        };
        let inputs: Vec<_> = ports
            .named_inputs()
            .map(|(name, tensor)| as_taken(graph, name, tensor))
            .collect();
        OnnxBackend.invoke(&Ports { inputs: &inputs, ..*ports }, sessions)
    }

    fn warning(&self, ports: &Ports, rule: &'static Rule, message: String) -> Finding {
        let site = self
            .entry(ports)
            .call
            .as_ref()
            .map(|call| format!("the call was made at {}", call.site));
        Finding::warning(rule, message).about(ports.invoke.name.to_string()).help(site)
    }
}

impl Backend for Replayer {
    fn load(&self, component: ComponentId, sessions: &mut Sessions) -> Result<(), Finding> {
        if sessions.program().graph(component).is_some() {
            OnnxBackend.load(component, sessions)
        } else {
            Ok(())
        }
    }

    fn invoke(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, Finding> {
        let entry = self.entry(ports);
        if ports.program.graph(ports.component).is_none() {
            return ports
                .output_names()
                .map(|name| Ok(self.recorded_output(entry, name)?.unwrap_or_else(Tensor::absent)))
                .collect();
        }
        let was_caught = entry.error().is_some() && ports.index + 1 < self.record.entries.len();
        match self.run_graph(ports, sessions) {
            // The program went on after this failure, and so does the replay.
            Err(_) if was_caught && !sessions.context.interrupt().is_raised() => {
                Ok(ports.output_names().map(|_| Tensor::absent()).collect())
            }
            Err(mut finding) => {
                finding
                    .message
                    .extend(entry.call.as_ref().map(|call| format!(" (called at {})", call.site)));
                Err(finding)
            }
            made => made,
        }
    }

    fn review(&self, ports: &Ports, outputs: &mut [Tensor]) -> Option<Finding> {
        let entry = self.entry(ports);
        if ports.is_edited {
            let message =
                "it is not an ONNX graph, so it gives its recorded outputs whatever the fork has changed".into();
            return ports
                .program
                .graph(ports.component)
                .is_none()
                .then(|| self.warning(ports, &RECORD_REPLAY, message));
        }
        if let Some(error) = entry.error() {
            let now = if outputs.iter().all(Tensor::is_absent) {
                "fails again"
            } else {
                "works here"
            };
            return Some(self.warning(ports, &RECORD_RAISED, format!("the call {now}; in the program: {error}")));
        }
        let mut first = None;
        for (name, made) in ports.output_names().zip(outputs) {
            let measure = match self.recorded_output(entry, name) {
                Ok(Some(recorded)) if recorded.contiguous() == *made => {
                    // A cache in the record shares its rows with its earlier states, and so costs the history little.
                    *made = recorded;
                    continue;
                }
                Ok(Some(recorded)) => compare(&recorded.contiguous(), made, Tolerance::DEFAULT),
                Ok(None) => continue,
                Err(damage) => return Some(damage),
            };
            if measure.differs() {
                first.get_or_insert(format!(
                    "`{name}` is not what was recorded, and later calls may differ too: {measure}"
                ));
            }
        }
        first.map(|message| self.warning(ports, &RECORD_DIFFERS, message))
    }
}
