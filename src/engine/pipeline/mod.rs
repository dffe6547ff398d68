//! What a path means when it is run. Each kind is one folder here, and nothing outside asks which kind it has.

mod diffusion;
mod flags;
mod package;
mod replay;
mod request;
pub mod rules;
mod single;
mod text;
mod values;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use flags::{Flag, PROMPT, Syntax};
pub use request::Request;
pub use text::{Generated, Language, Stream, VARIANT, chat, names};
pub use values::replacement;

use super::{
    census::subjects::{self, Subject},
    run::{Run, Setup, Supply, input_fault},
};
use crate::{
    finding::Finding,
    format::{manifest, record::Record, workflow::Document},
    graph::workflow::{Program, ValueId},
    tensor::Tensor,
};

/// The first that recognises a path opens it.
const KINDS: &[&Kind] = &[
    &package::KIND,
    &diffusion::KIND,
    &text::KIND,
    &single::KIND,
    &replay::KIND,
];

/// A kind of thing that runs.
pub struct Kind {
    /// For messages: `a lone model`.
    noun: &'static str,
    /// For a folder that nothing recognises: the file that would have made it one of this kind.
    marker: Option<&'static str>,
    flags: &'static [&'static Flag],
    /// Gives the file or folder to open.
    recognise: fn(&Path) -> Option<PathBuf>,
    /// Of the request, it reads only the flags that choose files.
    open: fn(&Path, Extent, &Request) -> Opening,
}

pub type Opening = Result<Arc<dyn Pipeline>, OpenError>;

/// How much is read on opening.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// No more than the plan needs.
    Plan,
    Files,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    /// The findings leave nothing to run.
    #[error("it is refused")]
    Refused(Vec<Finding>),
}

impl From<Finding> for OpenError {
    fn from(finding: Finding) -> Self {
        Self::Refused(vec![finding])
    }
}

/// What a run starts from.
pub struct Prepared {
    supply: Supply,
    setup: Setup,
}

pub trait Pipeline: Send + Sync {
    fn kind(&self) -> &'static Kind;

    fn program(&self) -> &Arc<Program>;

    /// Turns a request into inputs and backends. What can be refused is refused here, before anything runs.
    fn prepare(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, Finding>;

    /// Sets an input or a flag by its name, in place of whatever gave it a value before.
    fn assign(&self, request: &mut Request, name: &str, value: String) -> Result<(), Finding> {
        let plan = &self.program().plan;
        match flag_named(name) {
            Some(flag) if plan.input_named(name).is_none() => request.set_flag(flag, value),
            _ => {
                request.set_input(&values::input_named(plan, name)?.name, value);
                Ok(())
            }
        }
    }

    /// The flag that gives this input as text, if it is a prompt's tokens.
    fn text_flag(&self, _input: &str) -> Option<&'static Flag> {
        None
    }

    /// The inputs that were derived from this one when the run started, and so must change with it.
    fn derived_inputs(&self, _input: &str, _tensor: &Tensor) -> Vec<(ValueId, Tensor)> {
        Vec::new()
    }

    /// A request that must start, for `check` to try. It reads the files that only a run needs.
    fn trial_request(&self) -> Option<Request> {
        None
    }

    /// The value that best shows how far the run has come.
    fn main_state(&self) -> Option<ValueId> {
        self.program().plan.main_cell()
    }

    /// If the run generates tokens: how to read them.
    fn language(&self) -> Option<&Language> {
        None
    }

    /// If the run makes the calls of a record again: that record, whose invocations are numbered as the run's.
    fn record(&self) -> Option<&Arc<Record>> {
        None
    }

    /// The workflow file that the plan was compiled from.
    fn document(&self) -> Option<&Document> {
        None
    }

    /// Where a manifest of its weights would lie.
    fn manifest_path(&self) -> Option<PathBuf> {
        Some(self.program().folder.path.join(manifest::FILE_NAME))
    }

    /// Its graphs, for the census. One that is refused adds its findings and is left out.
    fn subjects(&self, findings: &mut Vec<Finding>) -> Vec<Subject> {
        subjects::of_program(self.program(), findings)
    }

    /// Whether messages say which component they are about.
    fn names_components(&self) -> bool {
        true
    }

    /// Whether it is often opened only for its graph, so that missing inputs are no fault until a run is tried.
    fn is_run_optional(&self) -> bool {
        false
    }

    /// Whether inputs that are not given are made up, in the shapes that the request pins.
    fn takes_pins(&self) -> bool {
        false
    }
}

impl dyn Pipeline {
    /// Its program must be one that [can start](Program::can_start).
    pub fn start(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Run, Finding> {
        self.check_flags(request)?;
        let Prepared { supply, setup } = self.prepare(request, warnings)?;
        Run::start(&self.program().plan, &supply, setup)
    }

    pub fn flags(&self) -> &'static [&'static Flag] {
        self.kind().flags
    }

    /// A hash of the workflow file, if there is one that parses.
    pub fn identity(&self) -> Option<String> {
        self.document()?.identity()
    }

    fn check_flags(&self, request: &Request) -> Result<(), Finding> {
        let foreign = request.flags().find(|flag| !self.flags().contains(flag));
        let name = match foreign {
            Some(flag) => flag.name,
            None if !self.takes_pins() && !request.pins.is_empty() => "pin",
            None if !self.takes_pins() && !request.symbols.is_empty() => "dim",
            None => return Ok(()),
        };
        Err(input_fault(
            &format!("--{name}"),
            format!("--{name} has no meaning for {}", self.kind().noun),
        ))
    }
}

/// A path that some kind of pipeline recognises.
pub struct Recognised {
    kind: &'static Kind,
    path: PathBuf,
}

impl Recognised {
    pub fn open(&self, extent: Extent, request: &Request) -> Opening {
        (self.kind.open)(&self.path, extent, request)
    }
}

pub fn recognise(path: &Path) -> Option<Recognised> {
    KINDS
        .iter()
        .find_map(|&kind| Some(Recognised { kind, path: (kind.recognise)(path)? }))
}

/// The files of which a folder needs one to be run.
pub fn markers() -> impl Iterator<Item = &'static str> {
    KINDS.iter().filter_map(|kind| kind.marker)
}

/// Those of every kind, each once.
pub fn all_flags() -> Vec<&'static Flag> {
    let mut all = Vec::new();
    for &flag in KINDS.iter().flat_map(|kind| kind.flags) {
        if !all.contains(&flag) {
            all.push(flag);
        }
    }
    all
}

pub fn flag_named(name: &str) -> Option<&'static Flag> {
    all_flags().into_iter().find(|flag| flag.name == name)
}
