//! Making a recorded call again, and saying where the result is not the recorded one.

use super::plan::Calls;
use crate::{
    engine::{
        context::Settings,
        pipeline::rules::{RECORD_DIFFERS, RECORD_NONFINITE, RECORD_RAISED, RECORD_REPLAY},
        probe::as_taken,
        run::{Backend, OnnxBackend, Ports, Review, RunError, Sessions},
        runtime::onnx::is_replayed,
    },
    finding::{Finding, Rule, Unchecked, listed},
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
        let call = self.entry(ports).call.as_ref();
        sessions.get(ports.component)?.flushes_subnormals = call.is_some_and(|call| call.flushes_subnormals);
        // A call that raised gets its inputs as they were, since their types may be why it did.
        if self.entry(ports).error().is_some() {
            return OnnxBackend.invoke(ports, sessions);
        }
        let Some(Ok(graph)) = ports.program.operators(ports.component) else {
            return self.call(ports, sessions);
        };
        let inputs: Vec<_> = ports
            .named_inputs()
            .map(|(name, tensor)| as_taken(graph, name, tensor))
            .collect();
        self.call(&Ports { inputs: &inputs, ..*ports }, sessions)
    }

    /// An output that the program had written over an input is so again.
    fn call(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        let in_place = self.entry(ports).call.as_ref().map_or(&[][..], |call| &call.in_place);
        if in_place.is_empty() {
            return OnnxBackend.invoke(ports, sessions);
        }
        let interrupt = sessions.context.interrupt().clone();
        let session = sessions.get(ports.component)?;
        let outputs = session.run_in_place(ports.named_inputs(), ports.output_names(), in_place, &interrupt);
        outputs.map_err(|error| ports.runtime_error(error))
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
        self.remark(ports, topic, Finding::warning(rule, message))
    }

    fn remark(&self, ports: &Ports, topic: &'static str, finding: Finding) -> Review {
        let help = self.site(ports).map(|site| format!("the call was made at {site}"));
        Review {
            topic,
            finding: finding.about(ports.invoke.name.to_string()).help(help),
            unchecked: None,
        }
    }

    /// Whether the user has asked for another run than the program's.
    fn is_changed(&self, settings: &Settings) -> bool {
        let has_other_optimisers = settings.optimize.is_some() || !settings.disabled_optimizers.is_empty();
        self.has_chosen_models || has_other_optimisers || settings.emulation.is_some()
    }

    /// Whether the call raised, and the program then failed without making another.
    fn has_ended_program(&self, ports: &Ports) -> bool {
        let has_raised = self.entry(ports).call.as_ref().is_some_and(|call| call.has_raised());
        let has_failed = self.record.end.as_ref().is_some_and(|end| end.has_failed());
        has_raised && has_failed && !self.was_caught(ports.run.invocations)
    }

    /// What is known to set the replay apart from the program's run.
    fn known_gaps(&self, ports: &Ports, settings: &Settings) -> String {
        let mut text = String::new();
        let call = self.entry(ports).call.as_ref();
        let session = call.and_then(|call| self.record.header.sessions.get(call.session));
        if let Some(provider) = session.and_then(|session| session.providers.first())
            && !provider.to_lowercase().starts_with(&settings.provider.to_lowercase())
        {
            text += &format!("; the program ran it on {provider}");
        }
        if let Some(dtype) = self.record.header.settings.get("emulate")
            && settings.emulation.is_none()
        {
            text += &format!("; it was recorded with --emulate {dtype}, so give that again");
        }
        let setup = &ports.program.loadings[ports.component].setup;
        let left_out: Vec<_> = setup.config.keys().filter(|key| !is_replayed(key)).collect();
        if !left_out.is_empty() {
            text += &format!("; the replay leaves out {}", listed(left_out));
        }
        if setup.is_partly_known {
            text += "; the recorder did not see how its session was made, so the options or the model may be others";
        }
        if !setup.initializers.is_empty() {
            text += "; its supplied weights are as they were when the session was made";
        }
        text
    }

    fn compare_with_record(&self, ports: &Ports, outputs: &mut [Tensor], settings: &Settings) -> Option<Review> {
        let mut first_difference = None;
        for (name, made) in ports.output_names().zip(outputs) {
            let recorded = match self.recorded_output(ports, name) {
                Ok(Some(recorded)) => recorded,
                Ok(None) => continue,
                Err(damage) => {
                    return Some(Review {
                        topic: "damage",
                        finding: damage.into(),
                        unchecked: None,
                    });
                }
            };
            let contiguous = recorded.contiguous();
            if contiguous == *made {
                // A cache in the record shares its rows with its earlier states, and so costs the history little.
                *made = recorded;
                continue;
            }
            if !self.is_changed(settings)
                && let Some(text) = contiguous.stats().nonfinite_text()
                && made.stats().nonfinite() == 0
            {
                let gaps = self.known_gaps(ports, settings);
                let message = format!("`{name}` had {text} in the program, and is finite in the replay{gaps}");
                return Some(self.remark(ports, "nonfinite", Finding::error(&RECORD_NONFINITE, message)));
            }
            let measure = compare(&contiguous, made, Tolerance::DEFAULT);
            if measure.differs() {
                first_difference.get_or_insert((name, measure));
            }
        }
        let (name, measure) = first_difference?;
        let gaps = self.known_gaps(ports, settings);
        let message = format!("`{name}` is not what was recorded, and later calls may differ too: {measure}{gaps}");
        if self.is_changed(settings) {
            return Some(self.warn(ports, "difference", &RECORD_DIFFERS, message));
        }
        // Another processor may round differently, but options that are missing make it another run.
        let component = &ports.invoke.name;
        let lacks_options = self
            .record
            .header
            .setup_of(component)
            .is_some_and(|setup| setup.is_partly_known);
        let finding = match lacks_options {
            true => Finding::error(&RECORD_DIFFERS, message),
            false => Finding::warning(&RECORD_DIFFERS, message),
        };
        let unchecked =
            Unchecked::new(format!("what `{component}` computed in the program"), "the replay differs from it");
        Some(Review {
            unchecked: Some(unchecked),
            ..self.remark(ports, "difference", finding)
        })
    }
}

impl Backend for Calls {
    fn invoke(&self, ports: &Ports, sessions: &mut Sessions) -> Result<Vec<Tensor>, RunError> {
        if !ports.program.has_session(ports.component) {
            return Ok(self.recorded_outputs(ports).map_err(Finding::from)?);
        }
        let error = match self.run_graph(ports, sessions) {
            Ok(outputs) => return Ok(outputs),
            Err(error) => error,
        };
        if self.was_caught(ports.run.invocations) && !sessions.context.interrupt().is_raised() {
            // The program went on after this failure, and so does the replay.
            return Ok(ports.output_names().map(|_| Tensor::absent()).collect());
        }
        Err(match self.site(ports) {
            Some(site) => error.with_remark(&format!(" (called at {site})")),
            None => error,
        })
    }

    fn review(&self, ports: &Ports, outputs: &mut [Tensor], settings: &Settings) -> Option<Review> {
        if ports.run.is_edited {
            let message = "it is not an ONNX graph, so it gives its recorded outputs whatever the fork has changed";
            let ignores_fork = !ports.program.has_session(ports.component);
            return ignores_fork.then(|| self.warn(ports, "fork", &RECORD_REPLAY, message.into()));
        }
        let Some(error) = self.entry(ports).error() else {
            return self.compare_with_record(ports, outputs, settings);
        };
        let has_failed = outputs.iter().all(Tensor::is_absent);
        let now = if has_failed { "fails again" } else { "works here" };
        let message = format!("the call {now}; in the program: {error}");
        if self.has_ended_program(ports) && !self.is_changed(settings) {
            return Some(self.remark(ports, "exception", Finding::error(&RECORD_RAISED, message)));
        }
        Some(self.warn(ports, "exception", &RECORD_RAISED, message))
    }
}
