//! The inputs that a repair rests on, and the invocations that they lead to.

use std::{
    collections::BTreeMap,
    fmt, fs,
    path::{Path, PathBuf},
};

use super::bench::Bench;
use crate::{
    engine::{
        debugger::{Debugger, Goal, Stride},
        outputs::{self, OutputView},
        pipeline::{PROMPT, Request},
        probe::Call,
        run::input_fault,
        sampled::Sampled,
    },
    finding::Finding,
    format::files::has_extension,
    graph::workflow::{ComponentId, Plan},
    tensor::counted,
};

const MAX_SAMPLES: usize = 1000;
/// With more samples than this, each one of this many is held out.
const FEW: usize = 4;
/// About how many invocations of a graph are kept to measure with. Each sample gives at least two, if it has them.
const CALLS_WANTED: usize = 8;

#[derive(Clone)]
pub struct Samples(Vec<Request>);

/// Invocations of one graph, with the outputs that it gives in full precision.
#[derive(Default)]
pub struct Calls {
    pub fitting: Vec<Call>,
    pub held_out: Vec<Call>,
}

pub struct Evidence {
    pub calls: BTreeMap<ComponentId, Calls>,
    /// Of the first sample. Empty if the run is a single invocation.
    pub outputs: Vec<OutputView>,
    pub warnings: Vec<Finding>,
}

fn is_test_data(folder: &Path) -> bool {
    folder.join("input_0.pb").exists()
}

/// In the order of their names.
fn samples_in(folder: &Path) -> Result<Vec<PathBuf>, Finding> {
    let fault =
        |why: String| input_fault("--input", format!("the samples in {} cannot be used: {why}", folder.display()));
    let entries = fs::read_dir(folder).map_err(|why| fault(why.to_string()))?;
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_sample = |path: &PathBuf| {
        !is_hidden(path) && (has_extension(path, "npy") || has_extension(path, "npz") || is_test_data(path))
    };
    let mut samples: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_sample).collect();
    samples.sort();
    if samples.is_empty() {
        Err(fault("it has no .npy or .npz file, and no test_data_set folder".into()))
    } else {
        Ok(samples)
    }
}

impl Samples {
    /// Each input that is a folder gives a file to each sample, and `prompts` gives a line.
    pub fn of(request: &Request, prompts: &[String], plan: &Plan) -> Result<Self, Finding> {
        let mut folders = Vec::new();
        for (index, (_, path)) in request.inputs.iter().enumerate() {
            if Path::new(path).is_dir() && !is_test_data(path.as_ref()) {
                folders.push((index, samples_in(path.as_ref())?));
            }
        }
        let counts: Vec<_> = folders
            .iter()
            .map(|(_, files)| files.len())
            .chain(Some(prompts.len()).filter(|&count| count > 0))
            .collect();
        let count = counts.first().copied().unwrap_or(1);
        if counts.iter().any(|&other| other != count) {
            return Err(input_fault(
                "--input",
                format!("each input needs as many samples as the others, and they have {counts:?}"),
            ));
        }
        if count > MAX_SAMPLES {
            return Err(input_fault("--input", format!("{count} samples are past the limit of {MAX_SAMPLES}")));
        }

        let sample = |number: usize| {
            let mut request = prompts
                .get(number)
                .into_iter()
                .fold(request.clone(), |request, prompt| request.with(&PROMPT, prompt));
            for (index, files) in &folders {
                let (name, path) = &mut request.inputs[*index];
                *path = files[number].display().to_string();
                if let [only] = &plan.inputs[..]
                    && name.is_empty()
                    && has_extension(&files[number], "npy")
                {
                    *name = only.name.to_string();
                }
            }
            request
        };
        Ok(Self((0..count).map(sample).collect()))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn first(&self) -> &Request {
        &self.0[0]
    }

    fn is_held_out(&self, sample: usize) -> bool {
        self.count() > FEW && sample % FEW == FEW - 1
    }

    pub fn held_out(&self) -> usize {
        (0..self.count()).filter(|&sample| self.is_held_out(sample)).count()
    }

    /// Runs every sample. `observe` sees every invocation of a graph.
    pub(super) fn run(
        &self,
        debugger: &mut Debugger,
        bench: &Bench,
        mut observe: impl FnMut(ComponentId, &Call) -> Result<(), Finding>,
    ) -> Result<Evidence, Finding> {
        let program = debugger.program().clone();
        let mut evidence = Evidence {
            calls: BTreeMap::new(),
            outputs: Vec::new(),
            warnings: Vec::new(),
        };
        bench.progress.expect(self.count() as u64);
        for (number, request) in self.0.iter().enumerate() {
            bench
                .progress
                .note(format!("running sample {} of {}", number + 1, self.count()));
            let mut sampled = Sampled::default();
            let mut observed = Ok(());
            let mut watch = |debugger: &mut Debugger| {
                if let Some((component, done)) = sampled.observe(debugger).filter(|_| observed.is_ok())
                    && let Ok(call) = Call::of(&program, done)
                {
                    observed = check_finite(&call).and_then(|()| observe(component, &call));
                }
            };
            let ran = debugger.run_to(request, Goal::Forward(Stride::All), &mut watch);
            watch(debugger);
            observed.and(ran)?;
            bench.progress.advance(1)?;

            for (component, samples) in sampled.components {
                let calls = evidence.calls.entry(component).or_default();
                let calls = if self.is_held_out(number) {
                    &mut calls.held_out
                } else {
                    &mut calls.fitting
                };
                let step = (samples.kept.len() / (CALLS_WANTED / self.count()).max(2)).max(1);
                calls.extend(
                    samples
                        .kept
                        .iter()
                        .step_by(step)
                        .filter_map(|done| Call::of(&program, done).ok()),
                );
            }
            if number == 0 && debugger.now.run.invocations > 1 {
                evidence.outputs = outputs::list(&program.plan, &debugger.now.run, 0, |_, slot| slot.joined());
            }
        }
        for calls in evidence.calls.values_mut().filter(|calls| calls.fitting.is_empty()) {
            calls.fitting = std::mem::take(&mut calls.held_out);
        }
        evidence.warnings = debugger.invoker.warnings.drain(..).map(louder).collect();
        evidence.warnings.dedup_by(|a, b| a.message == b.message);
        Ok(evidence)
    }
}

fn louder(warning: Finding) -> Finding {
    if warning.rule != "run/made-up" {
        return warning;
    }
    let message = format!("THIS REPAIR RESTS ON MADE-UP INPUTS, and may fail on real ones: {}", warning.message);
    Finding::warning("repair/made-up", message)
        .help("give real ones with --input, or repair a record of your program".to_owned())
}

fn check_finite(call: &Call) -> Result<(), Finding> {
    for (values, role, caveat) in [
        (&call.inputs, "input", ""),
        (&call.outputs, "output", ", even in full precision"),
    ] {
        let faults = values
            .iter()
            .filter_map(|(&value, tensor)| Some((value, tensor.stats().nonfinite_text()?)));
        if let Some((value, fault)) = faults.min() {
            let name = &*call.graph.values[value].name;
            let message = format!("the {role} `{name}` of {} is not finite{caveat}: it has {fault}", call.title);
            return Err(Finding::error("repair/inputs", message).about(name));
        }
    }
    Ok(())
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.held_out() {
            0 => write!(f, "on {}", counted(self.count(), "sample")),
            held_out => write!(f, "chosen on {} samples, and measured on {held_out} more", self.count() - held_out),
        }
    }
}
