//! Making a recorded call again, and saying where the result is not the recorded one.

use super::plan::Calls;
use crate::{
    engine::{
        pipeline::rules::{RECORD_DIFFERS, RECORD_RAISED, RECORD_REPLAY},
        probe::as_taken,
        run::{Backend, OnnxBackend, Ports, Review, RunError, Sessions},
    },
    finding::{Finding, Rule},
    format::record::{Entry, RecordError},
    tensor::{
        Tensor,
        compare::{Tolerance, compare},
    },
};

impl Calls {
    fn entry(&self, ports: &Ports) -> &Entry {
        &self.record.entries[ports.run.invocations]
    }

    fn recorded_output(&self, ports: &Ports, name: &str) -> Result<Option<Tensor>, RecordError> {
        match self.entry(ports).outputs.iter().find(|port| port.name == name) {
            Some(port) => self.record.tensor(port),
            None => Ok(None),
        }
    }

    /// A model that `--model` names may take other float types than the recorded one.
    fn run_graph(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        // A call that raised gets its inputs as they were, since their types may be why it did.
        if self.entry(ports).error().is_some() {
            return OnnxBackend.invoke(ports, sessions);
        }
        let Some(Ok(graph)) = ports.program.operators(ports.component) else {
            return OnnxBackend.invoke(ports, sessions);
        };
        let inputs: Vec<_> = ports
            .named_inputs()
            .map(|(name, tensor)| as_taken(graph, name, tensor))
            .collect();
        OnnxBackend.invoke(&Ports { inputs: &inputs, ..*ports }, sessions)
    }

    /// What a call that was not of a graph gave.
    fn recorded_outputs(&self, ports: &Ports) -> Result<Vec<Tensor>, RecordError> {
        let output = |name| Ok(self.recorded_output(ports, name)?.unwrap_or_else(Tensor::absent));
        ports.output_names().map(output).collect()
    }

    fn site(&self, ports: &Ports) -> Option<&str> {
        Some(&self.entry(ports).call.as_ref()?.site)
    }

    fn warn(&self, ports: &Ports, topic: &'static str, rule: &'static Rule, message: String) -> Review {
        let help = self.site(ports).map(|site| format!("the call was made at {site}"));
        let warning = Finding::warning(rule, message).about(ports.invoke.name.to_string()).help(help);
        Review { topic, warning }
    }

    fn compare_with_record(&self, ports: &Ports, outputs: &mut [Tensor]) -> Option<Review> {
        let mut first_difference = None;
        for (name, made) in ports.output_names().zip(outputs) {
            let recorded = match self.recorded_output(ports, name) {
                Ok(Some(recorded)) => recorded,
                Ok(None) => continue,
                Err(damage) => return Some(Review { topic: "damage", warning: damage.into() }),
            };
            let contiguous = recorded.contiguous();
            if contiguous == *made {
                // A cache in the record shares its rows with its earlier states, and so costs the history little.
                *made = recorded;
                continue;
            }
            let measure = compare(&contiguous, made, Tolerance::DEFAULT);
            if measure.differs() {
                first_difference.get_or_insert((name, measure));
            }
        }
        let (name, measure) = first_difference?;
        let message = format!("`{name}` is not what was recorded, and later calls may differ too: {measure}");
        Some(self.warn(ports, "difference", &RECORD_DIFFERS, message))
    }
}

impl Backend for Calls {
    fn invoke(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        if ports.graph().is_none() {
            return Ok(self.recorded_outputs(ports).map_err(Finding::from)?);
        }
        let error = match self.run_graph(ports, sessions) {
            Ok(outputs) => return Ok(outputs),
            Err(error) => error,
        };
        let was_caught = self.entry(ports).error().is_some() && ports.run.invocations + 1 < self.record.entries.len();
        if was_caught && !sessions.context.interrupt().is_raised() {
            // The program went on after this failure, and so does the replay.
            return Ok(ports.output_names().map(|_| Tensor::absent()).collect());
        }
        Err(match self.site(ports) {
            Some(site) => error.with_remark(&format!(" (called at {site})")),
            None => error,
        })
    }

    fn review(&self, ports: &Ports, outputs: &mut [Tensor]) -> Option<Review> {
        if ports.run.is_edited {
            let message = "it is not an ONNX graph, so it gives its recorded outputs whatever the fork has changed";
            let ignores_fork = ports.graph().is_none();
            return ignores_fork.then(|| self.warn(ports, "fork", &RECORD_REPLAY, message.into()));
        }
        let Some(error) = self.entry(ports).error() else {
            return self.compare_with_record(ports, outputs);
        };
        let has_failed = outputs.iter().all(Tensor::is_absent);
        let now = if has_failed { "fails again" } else { "works here" };
        Some(self.warn(ports, "exception", &RECORD_RAISED, format!("the call {now}; in the program: {error}")))
    }
}
