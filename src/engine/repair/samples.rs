//! The inputs that a repair rests on, and the invocations that they lead to.

use std::{
    collections::BTreeMap,
    fmt, fs,
    path::{Path, PathBuf},
};

use super::{
    bench::Bench,
    rules::{REPAIR_INPUTS, REPAIR_MADE_UP},
};
use crate::{
    engine::{
        debugger::{Debugger, Goal, Stop, Stride, Unseen},
        pipeline::{PROMPT, Request},
        probe::Call,
        run::input_fault,
    },
    finding::Finding,
    format::files::has_extension,
    graph::{
        operators::ValueId,
        workflow::{ComponentId, Plan},
    },
    tensor::{Tensor, counted, random},
};

const MAX_SAMPLES: usize = 1000;
/// With more samples than this, each one of this many is held out.
const FEW: usize = 4;
/// About how many invocations of a graph are kept to search with. Each sample gives at least two, if it has them.
const CALLS_WANTED: usize = 8;

#[derive(Clone)]
pub struct Samples(Vec<Sample>);

#[derive(Clone)]
pub struct Sample {
    pub request: Request,
    /// `sample 4 (samples/3.npy)`
    pub label: String,
    pub is_held_out: bool,
}

pub struct Evidence {
    /// Some invocations of each graph, with the outputs that it gives in full precision.
    pub calls: BTreeMap<ComponentId, Vec<Call>>,
    pub warnings: Vec<Finding>,
}

/// The first invocation of a graph, and some of the others by lot. A stride would miss whatever has its period.
#[derive(Default)]
struct Reservoir {
    calls: Vec<Call>,
    seen: usize,
}

impl Reservoir {
    fn offer(&mut self, call: Call, room: usize, seed: u64) {
        if self.calls.len() < room {
            self.calls.push(call);
        } else {
            let place = 1 + (random::uniform(seed, self.seen as u64) * self.seen as f64) as usize;
            if let Some(earlier) = self.calls.get_mut(place) {
                *earlier = call;
            }
        }
        self.seen += 1;
    }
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
            let label = match (folders.first(), count) {
                (Some((_, files)), _) => format!("sample {} ({})", number + 1, files[number].display()),
                (None, 1) => "the sample".into(),
                (None, _) => format!("sample {}", number + 1),
            };
            let is_held_out = count > FEW && number % FEW == FEW - 1;
            Sample { request, label, is_held_out }
        };
        Ok(Self((0..count).map(sample).collect()))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Sample> {
        self.0.iter()
    }

    pub fn held_out(&self) -> usize {
        self.iter().filter(|sample| sample.is_held_out).count()
    }

    /// Runs every sample. `observe` sees every invocation of a graph.
    pub(super) fn run(
        &self,
        debugger: &mut Debugger,
        bench: &Bench,
        mut observe: impl FnMut(ComponentId, &Call) -> Result<(), Finding>,
    ) -> Result<Evidence, Finding> {
        let room = (CALLS_WANTED / self.count()).max(2);
        let mut fitting = BTreeMap::<_, Vec<_>>::new();
        let mut held_out = BTreeMap::new();
        let mut warnings = Vec::<Finding>::new();
        let mut has_signal = false;
        bench.progress.expect(self.count() as u64);
        for (number, sample) in self.iter().enumerate() {
            bench
                .progress
                .note(format!("running sample {} of {}", number + 1, self.count()));
            let mut reservoirs = BTreeMap::<_, Reservoir>::new();
            each_call(debugger, sample, |component, call| {
                check_finite(&call)?;
                has_signal = has_signal || !is_blank(&call);
                observe(component, &call)?;
                reservoirs.entry(component).or_default().offer(call, room, number as u64);
                Ok(())
            })?;
            bench.progress.advance(1)?;

            for (component, reservoir) in reservoirs {
                if sample.is_held_out {
                    held_out.entry(component).or_insert(reservoir.calls);
                } else {
                    fitting.entry(component).or_default().extend(reservoir.calls);
                }
            }
            for warning in debugger.invoker.warnings.drain(..) {
                if warnings.iter().all(|earlier| earlier.message != warning.message) {
                    warnings.push(warning);
                }
            }
        }
        if !has_signal && !fitting.is_empty() {
            return Err(Finding::error(
                &REPAIR_INPUTS,
                "the samples show nothing: every input is empty or all zeros, or every output is empty",
            ));
        }
        // A graph that no other sample invokes must be fitted on something.
        for (component, calls) in held_out {
            fitting.entry(component).or_insert(calls);
        }
        Ok(Evidence { calls: fitting, warnings })
    }
}

/// Runs the sample to its end, or to the first invocation of a graph for which `visit` fails.
pub(super) fn each_call(
    debugger: &mut Debugger,
    sample: &Sample,
    mut visit: impl FnMut(ComponentId, Call) -> Result<(), Finding>,
) -> Result<(), Finding> {
    let program = debugger.program().clone();
    debugger.start(&sample.request)?;
    refuse_made_up(debugger)?;
    let feeds_cache_back = debugger.pipeline.as_token_generator().is_some();
    let mut unseen = Unseen::default();
    loop {
        let stop = debugger.go(Goal::Forward(Stride::Invocation), |_| {});
        if let Some(done) = unseen.take(debugger) {
            let component = program.plan.invoke_at(done.op).and_then(|invoke| invoke.component);
            if let Some((component, mut call)) = component.zip(Call::of(&program, done).ok()) {
                if feeds_cache_back {
                    drop_cache(&mut call);
                }
                visit(component, call)?;
            }
        }
        if let Stop::Finished = stop.into_result()? {
            return Ok(());
        }
    }
}

/// A language model's KV cache is judged by the logits that follow from it in a whole run.
fn drop_cache(call: &mut Call) {
    let graph = &call.graph;
    let is_cache = |&value: &ValueId| graph.values[value].name.starts_with("present");
    if !call.outputs.keys().all(is_cache) {
        call.outputs.retain(|value, _| !is_cache(value));
    }
}

/// What overflows, and what is sensitive, depends on the inputs.
fn refuse_made_up(debugger: &Debugger) -> Result<(), Finding> {
    let Some(what) = &debugger.now.run.setup.made_up else {
        return Ok(());
    };
    let message = format!("a repair needs real inputs, and {what}");
    Err(Finding::error(&REPAIR_MADE_UP, message)
        .help("give real ones with --input, or repair a record of your program".to_owned()))
}

fn is_blank(call: &Call) -> bool {
    let is_zeros = |tensor: &Tensor| tensor.dtype().is_float() && (tensor.is_empty() || tensor.stats().absmax() == 0.0);
    let is_empty = |tensor: &Tensor| tensor.dtype().is_dense() && tensor.is_empty();
    (!call.inputs.is_empty() && call.inputs.values().all(is_zeros)) || call.outputs.values().all(is_empty)
}

/// A mask may hold -inf, on its way in or out.
fn check_finite(call: &Call) -> Result<(), Finding> {
    let is_bad = |tensor: &Tensor| {
        let mut is_bad = false;
        if tensor.stats().nonfinite() > 0 {
            for (_, leaf) in tensor.leaves("") {
                leaf.for_each_f64(|x| is_bad |= x.is_nan() || x == f64::INFINITY);
            }
        }
        is_bad || (tensor.stats().nonfinite() > 0 && tensor.stats().min.is_nan())
    };
    if !call.outputs.values().any(is_bad) {
        return Ok(());
    }
    for (values, role, caveat) in [
        (&call.inputs, "input", ""),
        (&call.outputs, "output", ", even in full precision"),
    ] {
        let faults = values
            .iter()
            .filter(|(_, tensor)| is_bad(tensor))
            .filter_map(|(&value, tensor)| Some((value, tensor.stats().nonfinite_text()?)));
        if let Some((value, fault)) = faults.min() {
            let name = &*call.graph.values[value].name;
            let message = format!("the {role} `{name}` of {} is not finite{caveat}: it has {fault}", call.title);
            return Err(Finding::error(&REPAIR_INPUTS, message).about(name));
        }
    }
    Ok(())
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.held_out() {
            0 => write!(f, "on {}", counted(self.count(), "sample")),
            held_out => write!(f, "on {} samples, {held_out} of them held out", self.count()),
        }
    }
}
