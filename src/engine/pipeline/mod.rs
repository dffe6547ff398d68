//! What a path means when it is run. Each kind is one folder here, and nothing outside asks which kind it has.

mod capabilities;
mod diffusion;
mod error;
mod expected;
mod flags;
mod gguf;
mod graph_file;
mod legend;
mod media;
mod native;
mod open;
mod package;
mod passes;
mod planning;
mod recorded;
mod replay;
mod request;
pub mod rules;
mod samples;
mod single;
mod task;
mod text;
mod unrunnable;
mod values;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use capabilities::{
    Detection, ForeignDecoder, Generated, Label, Labels, Makeup, Pass, Precision, ROPE_BASE, Replay, Stage, Stated,
    Stream, Task, TaskAnswer, TokenGenerator,
};
pub use error::RequestError;
pub use expected::Expected;
pub use flags::{AUDIO, Flag, IMAGE, MODEL, NEGATIVE_PROMPT, PREPROCESSOR_CONFIG, PROMPT, STEPS, Syntax};
pub use gguf::flags::{CACHE_TYPE, FLASH_ATTENTION, GPU_LAYERS, LLAMA_CPP};
pub use legend::{Legend, Meaning};
pub use media::{
    folder::home_of,
    pictures::Preparation,
    sounds::{Hearing, resampled},
};
use open::{Metadata, Opening};
pub use open::{OpenError, PathError, Recognised, Target, check_runnable, open, open_runnable, unreadable};
pub use passes::{PassError, Passes};
pub use recorded::source_of;
pub use request::Request;
pub use samples::{Sample, Samples, SamplesError, is_hidden};
pub use text::{
    audio::Features,
    cache::axis_of_tokens,
    chat,
    flags::{CHAT, MAX_NEW_TOKENS, SYSTEM},
    tokens::recorded_text,
};
pub use unrunnable::what_would_run;
pub use values::replacement;

use super::{
    census::{
        Pins,
        subjects::{self, Subject},
    },
    run::{Run, Setup, Supply},
};
use crate::{
    finding::{Finding, Unchecked},
    format::{manifest, yaml},
    graph::workflow::{Program, ValueId},
    tensor::Tensor,
};

/// The first that recognises a path opens it.
const KINDS: &[&Kind] = &[
    &package::KIND,
    &diffusion::KIND,
    &task::KIND,
    &text::KIND,
    &single::KIND,
    &replay::KIND,
    &gguf::KIND,
];

pub const ANY_MODEL: &str = "Any model";

/// A kind of thing that runs.
pub struct Kind {
    /// For messages: `a lone model`.
    noun: &'static str,
    /// For a folder that nothing recognises: the file that would have made it one of this kind.
    marker: Option<&'static str>,
    flags: &'static [&'static Flag],
    /// Whether inputs that are not given are made up, in the shapes that the request pins.
    takes_pins: bool,
    /// Gives the file or folder to open.
    recognise: fn(&Path) -> Option<PathBuf>,
    /// Of the request, it reads only the flags that choose files.
    open: fn(&Path, &Request) -> Opening,
    /// For a kind whose plan is compiled from a workflow file.
    read_metadata: Option<ReadMetadata>,
}

type ReadMetadata = fn(&Path) -> Result<Metadata, PathError>;

/// What a run starts from.
pub struct Prepared {
    supply: Supply,
    setup: Setup,
}

/// How a user gives an input its value.
pub enum InputForm {
    /// As the text of this flag.
    Text(&'static Flag),
    /// As the file that this flag names.
    File(&'static Flag),
    /// As a literal or a file.
    Value,
    /// As a literal or a file, or by pinning the shape of values that are made up.
    ValueOrShape,
}

/// A kind must give the first three methods. The others have the answer that suits most kinds.
pub trait Pipeline: Send + Sync {
    fn kind(&self) -> &'static Kind;

    fn program(&self) -> &Arc<Program>;

    /// Turns a request into inputs and backends. What can be refused is refused here, before anything runs.
    fn prepare(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, Finding>;

    /// Its program must be one that [can start](Program::can_start).
    fn start(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Run, Finding> {
        self.check_flags(request)?;
        if request.values(&PROMPT).count() > 1 && !self.takes_several_prompts() {
            return Err(RequestError::SeveralPrompts { kind: self.kind().noun }.into());
        }
        let Prepared { supply, setup } = self.prepare(request, warnings)?;
        Ok(Run::start(&self.program().plan, &supply, setup)?)
    }

    /// Refuses a flag that this kind has no use for.
    fn check_flags(&self, request: &Request) -> Result<(), RequestError> {
        self.kind().check_flags(request)
    }

    fn as_token_generator(&self) -> Option<&dyn TokenGenerator> {
        None
    }

    fn as_foreign_decoder(&self) -> Option<&dyn ForeignDecoder> {
        None
    }

    fn as_task(&self) -> Option<&dyn Task> {
        None
    }

    fn takes_several_prompts(&self) -> bool {
        false
    }

    fn as_replay(&self) -> Option<&dyn Replay> {
        None
    }

    fn flags(&self) -> &'static [&'static Flag] {
        self.kind().flags
    }

    /// Whether one request asks the same run of both, so that their outputs can be compared.
    fn runs_like(&self, other: &dyn Pipeline) -> bool {
        self.flags() == other.flags()
    }

    /// Whether each invocation gets its inputs from a record, and not from the invocations before it.
    fn has_recorded_inputs(&self) -> bool {
        false
    }

    /// Whether this output of a graph is a KV cache, which matters only through the logits that follow from it.
    fn is_cache_output(&self, _output: &str) -> bool {
        false
    }

    /// Whether its graphs are part of what was opened. If not, it only refers to files that may lie anywhere.
    fn owns_graphs(&self) -> bool {
        true
    }

    /// Sets an input or a flag by its name, in place of whatever gave it a value before.
    fn assign(&self, request: &mut Request, name: &str, value: String) -> Result<(), Finding> {
        let plan = &self.program().plan;
        match flag_named(name) {
            Some(flag) if plan.input_named(name).is_none() => request.set_flag(flag, value)?,
            _ => request.set_input(&values::input_named(plan, name)?.name, value),
        }
        Ok(())
    }

    fn input_form(&self, _input: &str) -> InputForm {
        InputForm::Value
    }

    /// The request with these shapes for the inputs that are made up. `None` if shapes have no bearing on the run.
    fn pinned(&self, _request: &Request, _pins: &Pins) -> Option<Request> {
        None
    }

    /// Whether a run of the request is given anything that its graphs would see in use.
    fn has_real_inputs(&self, _request: &Request) -> bool {
        true
    }

    /// Whether whoever opened it with this request means to run it, so that a missing input is a fault already.
    fn expects_run(&self, _request: &Request) -> bool {
        true
    }

    /// The inputs that were derived from this one when the run started, and so must change with it.
    fn derived_inputs(&self, _input: &str, _tensor: &Tensor) -> Vec<(ValueId, Tensor)> {
        Vec::new()
    }

    /// A request that must start, for `check` to try. It reads the files that only a run needs.
    fn trial_request(&self) -> Option<Request> {
        None
    }

    /// What `check` does not look at, with the reason.
    fn left_unchecked(&self) -> Vec<Unchecked> {
        Vec::new()
    }

    /// The value that best shows how far the run has come.
    fn main_state(&self) -> Option<ValueId> {
        self.program().plan.main_cell()
    }

    /// For a latent of this run, in any layout: the channels that stand for red, green and blue.
    fn latent_picture(&self, _run: &Run, _tensor: &Tensor) -> Option<Tensor> {
        None
    }

    /// Whether the distance between the main states of two runs means anything. That between token ids does not.
    fn has_measurable_state(&self) -> bool {
        true
    }

    /// What one pass of its loop is called.
    fn iteration_noun(&self) -> &'static str {
        "iteration"
    }

    /// How many invocations the run will have made at its end.
    fn expected_invocations(&self, run: &Run) -> usize {
        run.estimate_invocations(&self.program().plan)
    }

    /// The findings as they bear on a run.
    fn findings_for_run(&self) -> Vec<Finding> {
        self.program().findings_for_run()
    }

    /// A hash of the workflow file, if there is one that parses.
    fn identity(&self) -> Option<String> {
        None
    }

    /// What it was read from, as labelled facts.
    fn source_facts(&self) -> Vec<(&'static str, String)> {
        vec![("folder", self.program().folder.path.display().to_string())]
    }

    /// The sections of its workflow file that are neither checked nor used.
    fn unused_sections(&self) -> Vec<&yaml::Entry> {
        Vec::new()
    }

    /// Where a manifest of its weights would lie.
    fn manifest_path(&self) -> Option<PathBuf> {
        Some(self.program().folder.path.join(manifest::FILE_NAME))
    }

    /// Its graphs, for the census. One that is refused adds its findings and is left out.
    fn subjects(&self, findings: &mut Vec<Finding>) -> Vec<Subject> {
        subjects::of_program(self.program(), findings)
    }

    /// What a message calls one of those graphs. `None` where there can be no doubt which is meant.
    fn name_in_messages<'a>(&self, subject: &'a Subject) -> Option<&'a str> {
        Some(&subject.name)
    }
}

impl Kind {
    fn check_flags(&self, request: &Request) -> Result<(), RequestError> {
        let foreign = request.flags().find(|flag| !self.flags.contains(flag));
        let flag = match foreign {
            Some(flag) => flag.name,
            None if !self.takes_pins && !request.pins.is_empty() => "pin",
            None if !self.takes_pins && !request.symbols.is_empty() => "dim",
            None => return Ok(()),
        };
        Err(RequestError::ForeignFlag { flag, kind: self.noun })
    }
}

impl InputForm {
    pub fn text_flag(&self) -> Option<&'static Flag> {
        match self {
            Self::Text(flag) | Self::File(flag) => Some(flag),
            Self::Value | Self::ValueOrShape => None,
        }
    }
}

/// The path's kind, with the file or folder to open.
fn recognise(path: &Path) -> Option<(&'static Kind, PathBuf)> {
    KINDS.iter().find_map(|&kind| Some((kind, (kind.recognise)(path)?)))
}

/// Those of every kind, each once, with the heading under which the help lists it.
pub fn flags_by_heading() -> Vec<(&'static str, &'static Flag)> {
    let groups = [
        (ANY_MODEL, &[&PROMPT, &IMAGE, &AUDIO, &flags::SEED][..]),
        ("Denoising loops", diffusion::KIND.flags),
        ("Language models", text::KIND.flags),
        ("GGUF", gguf::KIND.flags),
        ("Pictures, sentences and sound", task::KIND.flags),
        ("Records", replay::KIND.flags),
    ];
    let rest = KINDS.iter().map(|kind| (ANY_MODEL, kind.flags));
    let mut all = Vec::<(&str, &Flag)>::new();
    for (heading, flags) in groups.into_iter().chain(rest) {
        for &flag in flags {
            if all.iter().all(|&(_, known)| known != flag) {
                all.push((heading, flag));
            }
        }
    }
    all
}

pub fn all_flags() -> Vec<&'static Flag> {
    flags_by_heading().into_iter().map(|(_, flag)| flag).collect()
}

pub fn flag_named(name: &str) -> Option<&'static Flag> {
    all_flags().into_iter().find(|flag| flag.name == name)
}
