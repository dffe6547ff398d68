//! What the examinations of `diagnose` share: what is open, the calls of one run, and the sessions to make them again.

mod contrast;
pub mod conventions;
mod examination;
mod lab;
mod observed;
mod stand_ins;
mod state_ports;
mod token_call;
pub mod warm_up;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

pub use contrast::{Contrast, Focus, percent};
pub use examination::{Examination, Examined, Outcome, Rank};
pub use lab::{Form, Lab, LabError};
pub use observed::{Observed, Outline, changed, named};
use stand_ins::StandIns;
pub use state_ports::{is_cache_name, output_named_for};
pub use token_call::{CACHE_POSITIONS, TokenCall, USES_CACHE, positions_of};

use super::{DiagnosisError, Question};
use crate::{
    engine::{
        context::{Cancelled, Context, Optimize, Settings},
        debugger::{Condition, Debugger, Stop},
        open::Opened,
        pipeline::{
            AUDIO, CHAT, Flag, IMAGE, LLAMA_CPP, MAX_NEW_TOKENS, PREPROCESSOR_CONFIG, PROMPT, Pipeline, Recognised,
            Request, SYSTEM, Samples, check_runnable, unreadable,
        },
        run::Invocation,
        runtime::llama,
    },
    finding::{Finding, Unchecked},
    format::files::{has_extension, typed_path},
    graph::workflow::ComponentId,
    tensor::Tensor,
};

/// They say what a program meant to feed, if the tensors come from a record or a file.
const WITNESSES: [&Flag; 6] = [&IMAGE, &AUDIO, &PROMPT, &CHAT, &SYSTEM, &PREPROCESSOR_CONFIG];
const NEW_TOKENS: &str = "32";
/// Of each graph in our own run.
const CALLS_KEPT: usize = 64;

/// Whose inputs the graphs get.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The user's tensors, from a record or from files.
    Tensors,
    /// The user's pictures, sounds or texts, as we prepare them.
    Prepared,
    /// Ours, in place of what this flag would give.
    StandIns { flag: &'static str },
    /// Random numbers.
    Noise,
}

impl Origin {
    pub fn is_made_up(self) -> bool {
        matches!(self, Self::StandIns { .. } | Self::Noise)
    }
}

/// What has been learnt from loading the graphs in a child process.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loading {
    #[default]
    Safe,
    OnlyUnoptimised,
    Refused,
}

pub struct Case {
    /// With all the flags that the user gave.
    pub question: Question,
    pub opened: Arc<Opened>,
    pub context: Context,
    pub reference: Option<PathBuf>,
    pub loading: Loading,
    /// What is run. It has no witnesses, and stand-ins for what is missing.
    pub request: Request,
    pub origin: Origin,
    /// `None` until the run is observed, and for what never runs.
    pub lab: Option<Lab>,
    pub calls: Rc<Vec<Observed>>,
    /// The recorded calls that are not among those.
    pub warm_up: Option<Unchecked>,
    /// How our own run ended. A record is not run.
    pub stop: Option<Stop>,
    /// Set if it would not start.
    pub refusal: Option<Finding>,
    /// What runs, which `opened` lacks for a GGUF that was given no prompt.
    pipeline: Option<Arc<dyn Pipeline>>,
    _stand_ins: Option<StandIns>,
}

/// Without the flags that only say what was meant.
fn without_witnesses(path: &Path, mut request: Request) -> Request {
    let flags = Recognised::of(path).map_or(&[][..], |recognised| recognised.flags());
    let has_tensors = !request.inputs.is_empty() && path.is_file();
    let is_record = has_extension(path, "run");
    if is_record || (has_tensors && !flags.contains(&&LLAMA_CPP)) {
        WITNESSES.iter().for_each(|flag| request.remove_flag(flag));
    }
    request
}

impl Case {
    pub fn open(question: &Question, reference: Option<&Path>, context: &Context) -> Result<Self, DiagnosisError> {
        let witnesses = [&IMAGE, &AUDIO].map(|flag| question.request().get(flag).map(Path::new).map(typed_path));
        for path in witnesses.iter().flatten().map(PathBuf::as_path).chain(reference) {
            path.metadata().map_err(unreadable(path))?;
        }
        let mut request = without_witnesses(question.path(), question.request().clone());
        let opened = question.open()?;
        let of_weights = || {
            opened
                .weights
                .as_ref()
                .and(Recognised::of(question.path())?.open(&request).ok())
        };
        let pipeline = opened.pipeline.clone().or_else(of_weights);

        let mut stand_ins = None;
        if let Some(pipeline) = &pipeline {
            if pipeline.flags().contains(&&MAX_NEW_TOKENS) && request.get(&MAX_NEW_TOKENS).is_none() {
                request = request.with(&MAX_NEW_TOKENS, NEW_TOKENS);
            }
            pipeline.check_flags(&request).map_err(DiagnosisError::usage)?;
            stand_ins = StandIns::needed_by(&**pipeline, &request).map_err(unreadable(&std::env::temp_dir()))?;
        }
        let origin = match (&stand_ins, &opened.record) {
            (Some(stand_ins), _) if stand_ins.are_noise => Origin::Noise,
            (Some(stand_ins), _) => Origin::StandIns { flag: stand_ins.flag },
            (None, Some(record)) if record.header.made_up => Origin::Noise,
            (None, None) if request.inputs.is_empty() => Origin::Prepared,
            (None, _) => Origin::Tensors,
        };
        Ok(Self {
            question: question.clone(),
            opened,
            context: context.clone(),
            reference: reference.map(Path::to_owned),
            loading: Loading::Safe,
            request: stand_ins.as_ref().map_or(request, |stand_ins| stand_ins.request.clone()),
            origin,
            lab: None,
            calls: Rc::default(),
            warm_up: None,
            stop: None,
            refusal: None,
            pipeline,
            _stand_ins: stand_ins,
        })
    }

    pub fn can_run(&self) -> bool {
        self.pipeline.is_some()
    }

    /// Reads the calls of a record, or makes one run and keeps its first calls.
    pub fn observe(&mut self) -> Result<(), DiagnosisError> {
        let Some(pipeline) = self.pipeline.clone() else {
            return Ok(());
        };
        let mut settings = self.context.settings.clone();
        if self.loading == Loading::OnlyUnoptimised {
            settings = Settings { optimize: Some(Optimize::None), ..settings };
        }
        let debugger = Debugger::new(pipeline.clone(), self.context.with_settings(settings).uncounted());
        let mut lab = Lab::new(debugger, self.question.request());
        lab.obstacle = self.obstacle(&lab);
        if let Some(record) = &self.opened.record {
            let mut calls = Observed::all_of(record, pipeline.program());
            self.warm_up = warm_up::take_out(&mut calls, &mut lab);
            self.calls = calls.into();
            if lab.obstacle.is_none() {
                lab.obstacle = lab.debugger.start(&self.request).err().map(|error| error.to_string());
            }
        } else if lab.obstacle.is_none() {
            self.run_samples(&mut lab)?;
        }
        self.lab = Some(lab);
        Ok(self.context.check_cancelled()?)
    }

    /// What keeps anything from running, and is known beforehand.
    fn obstacle(&self, lab: &Lab) -> Option<String> {
        let pipeline = &lab.debugger.pipeline;
        if self.loading == Loading::Refused {
            return Some("a graph does not load".into());
        }
        if let Err(refusal) = check_runnable(&**pipeline) {
            return Some(refusal.to_string());
        }
        if pipeline.as_foreign_decoder().is_some() {
            let named = self.request.get(&LLAMA_CPP).map(|path| typed_path(path.as_ref()));
            return llama::locate(named.as_deref()).err().map(|error| error.to_string());
        }
        lab.debugger.sessions().runtime().err().map(|error| error.to_string())
    }

    /// Stops at the first sample whose run fails or is not finite.
    fn run_samples(&mut self, lab: &mut Lab) -> Result<(), DiagnosisError> {
        let debugger = &mut lab.debugger;
        let samples = Samples::of(&self.request, &[], &*debugger.pipeline).map_err(DiagnosisError::usage)?;
        debugger.breakpoints.conditions = vec![Condition::nonfinite()];
        // An examination of their own tells those that do harm.
        debugger.ignores_overflows = true;
        let mut calls = Vec::new();
        for sample in samples.iter() {
            if let Err(error) = debugger.start(&sample.request) {
                let refusal = Finding::from(error);
                lab.obstacle = Some(refusal.message.clone());
                self.refusal = Some(refusal);
                break;
            }
            if debugger.now.run.setup.made_up.is_some() {
                self.origin = Origin::Noise;
            }
            let stop = run_keeping_calls(debugger, &mut calls)?;
            let is_sound = matches!(stop, Stop::Finished);
            self.stop = Some(stop);
            if !is_sound {
                break;
            }
        }
        debugger.breakpoints.conditions.clear();
        self.calls = calls.into();
        Ok(())
    }

    /// The first calls of each graph that gave outputs.
    pub fn first_calls(calls: &[Observed], count: usize) -> Vec<&Observed> {
        let mut taken = HashMap::<ComponentId, usize>::new();
        let is_among_first = |call: &&Observed| {
            let earlier = taken.entry(call.component).or_default();
            *earlier += 1;
            *earlier <= count
        };
        calls.iter().filter(|call| !call.has_failed()).filter(is_among_first).collect()
    }
}

fn has_nonfinite(tensor: &Tensor) -> bool {
    tensor.has_floats() && tensor.newest().stats().nonfinite() > 0
}

/// Whether some value is NaN or an infinity that does not merely rule a class out.
pub fn is_spoilt(outputs: &[Tensor]) -> bool {
    outputs.iter().any(has_nonfinite) && !is_only_masked(outputs)
}

/// Whether all that is not finite is -inf among finite numbers, as in logits with some classes ruled out.
pub fn is_only_masked(done: &[Tensor]) -> bool {
    let mut unusual = done.iter().filter(|tensor| has_nonfinite(tensor));
    let is_masked = |tensor: &Tensor| {
        let mut is_masked = tensor.contiguous().stats().max.is_finite();
        tensor.for_each_f64(|value| is_masked &= value < f64::INFINITY);
        is_masked
    };
    unusual.next().is_some_and(is_masked) && unusual.all(is_masked)
}

/// The call at which the run stops is always kept, and comes last.
fn run_keeping_calls(debugger: &mut Debugger, calls: &mut Vec<Observed>) -> Result<Stop, Cancelled> {
    let program = debugger.program().clone();
    let mut latest = None;
    let mut keep = |done: &Invocation, is_last: bool| {
        let Some(call) = Observed::of(&program, done).filter(|call| latest != Some(call.index)) else {
            return;
        };
        let of_same_graph = calls.iter().filter(|earlier| earlier.component == call.component);
        if is_last || of_same_graph.count() < CALLS_KEPT {
            latest = Some(call.index);
            calls.push(call);
        }
    };
    loop {
        let stop = debugger.go_to_end(|debugger| debugger.now.last.iter().for_each(|done| keep(done, false)));
        let now = &debugger.now;
        match (&stop, &now.last) {
            (Stop::Interrupted, _) => return Err(Cancelled),
            (Stop::Nonfinite(_), Some(done)) if is_only_masked(&done.outputs) => continue,
            (Stop::Nonfinite(_), Some(done)) => keep(done, true),
            (Stop::Failed(_), _) => now.run.next_invocation(&program.plan).iter().for_each(|next| keep(next, true)),
            _ => {}
        }
        return Ok(stop);
    }
}
