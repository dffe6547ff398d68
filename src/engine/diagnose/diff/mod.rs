//! `diff` of anything that runs. What is not a record is run first, and text models are compared token by token.

mod diagnosis;
mod modules;
mod printout;
pub mod rules;
pub mod runs;
pub mod tokens;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use diagnosis::DiffDiagnosis;
pub use modules::{ModuleComparison, ModuleVerdict};
use tempfile::TempDir;

use super::diff::{
    runs::{Difference, Options},
    tokens::{Side, TextComparison},
};
use crate::{
    engine::{
        debugger::{Debugger, Goal, Stop, Stride},
        pipeline::{OpenError, PathError, Pipeline, Request, Target, check_runnable, unreadable, what_would_run},
        record::recorder::Recorder,
        task::Cancelled,
    },
    finding::{Checks, Finding, Verdict},
    format::{
        files::{has_extension, is_same},
        onnx::Model,
        record::Record,
    },
    graph::workflow::ComponentId,
};

#[derive(Clone)]
pub struct Question {
    pub a: PathBuf,
    pub b: PathBuf,
    pub request: Request,
    pub variant_of_b: Option<String>,
    pub prompts: Vec<String>,
}

pub enum Compared {
    Runs {
        record: Arc<Record>,
        difference: Box<Difference>,
    },
    Text(TextComparison),
    Modules(ModuleComparison),
}

#[derive(Debug, thiserror::Error)]
pub enum QuestionError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("{} neither runs nor is a record: {}", .0.display(), what_would_run(.0))]
    NotRunnable(PathBuf),
    #[error("--prompts is for text models")]
    StrayPrompts,
    #[error("{}", .0.iter().find(|finding| finding.is_error()).map_or("it is refused", |finding| &finding.message))]
    Refused(Vec<Finding>),
}

impl From<Finding> for QuestionError {
    fn from(finding: Finding) -> Self {
        Self::Refused(vec![finding])
    }
}

impl From<OpenError> for QuestionError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Path(PathError::NotRunnable(path)) => Self::NotRunnable(path),
            OpenError::Path(error) => Self::Path(error),
            OpenError::Refused(findings) => Self::Refused(findings),
        }
    }
}

/// What running the sides has left to say.
#[derive(Default)]
struct RunNotes {
    warnings: Vec<Finding>,
    has_made_up_inputs: bool,
}

/// `None` for a record, or for references.
fn open_side(path: &Path, request: &Request) -> Result<Option<Arc<dyn Pipeline>>, QuestionError> {
    if path.is_file()
        && ["npz", "safetensors", "run"]
            .iter()
            .any(|extension| has_extension(path, extension))
    {
        return Ok(None);
    }
    match Target::of(path) {
        Ok(Target::Pipeline(recognised)) => Ok(Some(recognised.open(request)?)),
        // A record need not be named like one.
        _ if path.is_file() => Ok(None),
        Ok(_) => Err(QuestionError::NotRunnable(path.into())),
        Err(error) => Err(error.into()),
    }
}

/// Messages call it by the side that the user gave, and not by the temporary file.
fn open_record(file: &Path, side: &Path) -> Result<Record, PathError> {
    let mut record = Record::open(file).map_err(unreadable(side))?;
    record.name = side.display().to_string();
    Ok(record)
}

/// A pipeline reads its graphs' outputs by name. Who calls a lone model is not known.
fn lone_model(pipeline: Option<&Arc<dyn Pipeline>>, path: &Path) -> Option<Arc<Model>> {
    let graph = pipeline?.program().graph(ComponentId::new(0))?;
    is_same(&graph.path, path).then(|| graph.clone())
}

impl Options<'_> {
    pub fn compare(&self, question: &Question) -> Result<Compared, QuestionError> {
        let request = &question.request;
        let of_b = request.clone().with_variant(question.variant_of_b.as_deref());
        let (a, b) = (open_side(&question.a, request)?, open_side(&question.b, &of_b)?);
        if let (Some(a), Some(b)) = (&a, &b)
            && let Some((of_a, of_b)) = a.as_token_generator().zip(b.as_token_generator())
        {
            let mut sides = [
                Side { debugger: self.debugger(a)?, generator: of_a },
                Side { debugger: self.debugger(b)?, generator: of_b },
            ];
            return Ok(Compared::Text(tokens::compare_tokens(&mut sides, request, &question.prompts, self)?));
        }
        if !question.prompts.is_empty() {
            return Err(QuestionError::StrayPrompts);
        }
        let scratch = tempfile::tempdir().map_err(unreadable(&std::env::temp_dir()))?;
        let mut notes = RunNotes::default();
        let path = self.record(a.as_ref(), &question.a, request, &scratch, &mut notes)?;
        let record = Arc::new(open_record(&path, &question.a)?);
        if let Some(export) = b.as_ref().filter(|_| record.header.export.is_some()) {
            return Ok(Compared::Modules(modules::compare(record, export.program(), self.context)?));
        }
        let other = self.record(b.as_ref(), &question.b, &of_b, &scratch, &mut notes)?;
        let mut difference = match b {
            Some(_) => Difference::between_records(&record, &open_record(&other, &question.b)?, self),
            None => Difference::between(&record, &other, self).map_err(unreadable(&question.b))?,
        };
        if let Some((a, b)) = lone_model(a.as_ref(), &question.a).zip(lone_model(b.as_ref(), &question.b)) {
            difference.compare_order_of_outputs(&a, &b);
        }
        notes.warnings.dedup_by(|a, b| a.message == b.message);
        // Seeded values reach few rows of an embedding, and only one side of a Relu.
        if notes.has_made_up_inputs && difference.first_entry().is_none() {
            let why = "the inputs were made up; give real ones with --input";
            difference
                .checks
                .add("whether they agree in use", Verdict::Unchecked(why.into()));
        }
        difference.findings.extend(notes.warnings);
        Ok(Compared::Runs { record, difference: difference.into() })
    }

    fn debugger(&self, pipeline: &Arc<dyn Pipeline>) -> Result<Debugger, QuestionError> {
        check_runnable(&**pipeline)?;
        Ok(Debugger::new(pipeline.clone(), self.context.clone()))
    }

    /// Gives the record's path, which is the side's own if it does not run. A run that fails is recorded as far as it goes.
    fn record(
        &self,
        pipeline: Option<&Arc<dyn Pipeline>>,
        path: &Path,
        request: &Request,
        scratch: &TempDir,
        notes: &mut RunNotes,
    ) -> Result<PathBuf, QuestionError> {
        let Some(pipeline) = pipeline else {
            return Ok(path.into());
        };
        let mut debugger = self.debugger(pipeline)?;
        debugger.start(request)?;
        let side = if scratch.path().join("A.run").exists() {
            "B"
        } else {
            "A"
        };
        let file = scratch.path().join(format!("{side}.run"));
        let mut recorder = Recorder::create(&file, &debugger, true);
        let stop = debugger.go(Goal::Forward(Stride::All), |debugger| recorder.observe(debugger));
        recorder.observe(&debugger);
        recorder
            .finish(&debugger.program().plan, &debugger.now.run, &stop)
            .map_err(Finding::from)?;
        notes.has_made_up_inputs |= debugger.now.run.setup.made_up.is_some();
        notes.warnings.append(&mut debugger.invoker.warnings);
        match stop {
            Stop::Interrupted => Err(Finding::from(Cancelled).into()),
            Stop::Failed(error) => {
                let mut finding = Finding::from(error);
                finding.message = format!("{} fails: {finding}", path.display());
                notes.warnings.push(finding);
                Ok(file)
            }
            _ => Ok(file),
        }
    }
}

impl Compared {
    pub fn headline(&self) -> String {
        match self {
            Self::Runs { difference, .. } => difference.headline(),
            Self::Text(text) => text.headline(),
            Self::Modules(modules) => modules.headline(),
        }
    }

    pub fn verdicts(&self) -> (&Checks, &[Finding]) {
        match self {
            Self::Runs { difference, .. } => (&difference.checks, &difference.findings),
            Self::Text(text) => (&text.checks, &text.findings),
            Self::Modules(modules) => (&modules.checks, &modules.findings),
        }
    }
}

impl Question {
    /// Whether either side must be run first.
    pub fn runs(&self) -> bool {
        [&self.a, &self.b]
            .iter()
            .any(|path| !has_extension(path, "run") && matches!(Target::of(path), Ok(Target::Pipeline(_))))
    }
}
