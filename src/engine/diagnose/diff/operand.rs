//! A or B as the user has named it: something that runs, a record, or a file of references.

use std::{path::Path, sync::Arc};

use super::tokens::TextModel;
use crate::{
    engine::{
        context::{Cancelled, Context},
        debugger::{Debugger, Stop},
        diagnose::DiagnosisError,
        pipeline::{Pipeline, Request, Target, check_runnable, unreadable, what_would_run},
        record::recorder::Recorder,
    },
    finding::Finding,
    format::{
        files::{has_extension, is_same},
        onnx::Model,
        record::Record,
    },
    graph::workflow::ComponentId,
};

pub struct Operand<'a> {
    pub path: &'a Path,
    request: Request,
    /// `None` for a record, or for references.
    pub pipeline: Option<Arc<dyn Pipeline>>,
}

fn is_named_as_references(path: &Path) -> bool {
    has_extension(path, "npz") || has_extension(path, "safetensors")
}

/// Whether it must be run before it can be compared.
pub fn must_run(path: &Path) -> bool {
    !has_extension(path, "run") && matches!(Target::of(path), Ok(Target::Pipeline(_)))
}

/// `None` unless both generate tokens.
pub fn text_models<'a>(
    a: &'a Operand,
    b: &'a Operand,
    context: &Context,
) -> Result<Option<[TextModel<'a>; 2]>, DiagnosisError> {
    let (Some(a), Some(b)) = (&a.pipeline, &b.pipeline) else {
        return Ok(None);
    };
    let (Some(of_a), Some(of_b)) = (a.as_token_generator(), b.as_token_generator()) else {
        return Ok(None);
    };
    let model = |pipeline, generator| debugger(pipeline, context).map(|debugger| TextModel { debugger, generator });
    Ok(Some([model(a, of_a)?, model(b, of_b)?]))
}

fn debugger(pipeline: &Arc<dyn Pipeline>, context: &Context) -> Result<Debugger, DiagnosisError> {
    check_runnable(&**pipeline)?;
    Ok(Debugger::new(pipeline.clone(), context.clone()))
}

impl<'a> Operand<'a> {
    pub fn open(path: &'a Path, request: Request) -> Result<Self, DiagnosisError> {
        let holds_tensors = path.is_file() && (is_named_as_references(path) || has_extension(path, "run"));
        let pipeline = match Target::of(path) {
            Ok(Target::Pipeline(recognised)) if !holds_tensors => Some(recognised.open(&request)?),
            // A record need not be named like one.
            _ if path.is_file() => None,
            Ok(_) => {
                let why = format!("{} neither runs nor is a record: {}", path.display(), what_would_run(path));
                return Err(DiagnosisError::usage(why));
            }
            Err(error) => return Err(error.into()),
        };
        Ok(Self { path, request, pipeline })
    }

    pub fn holds_references(&self) -> bool {
        self.pipeline.is_none() && is_named_as_references(self.path)
    }

    /// A pipeline reads its graphs' outputs by name. Who calls a lone model is not known.
    pub fn lone_model(&self) -> Option<&Model> {
        let graph = self.pipeline.as_ref()?.program().graph(ComponentId::new(0))?;
        is_same(&graph.path, self.path).then_some(&**graph)
    }

    /// What runs is recorded in `file` first, as far as it goes.
    pub fn record(
        &self,
        file: &Path,
        warnings: &mut Vec<Finding>,
        context: &Context,
    ) -> Result<Record, DiagnosisError> {
        let Some(pipeline) = &self.pipeline else {
            return Ok(Record::open(self.path).map_err(unreadable(self.path))?);
        };
        let mut debugger = debugger(pipeline, context)?;
        debugger.start(&self.request).map_err(DiagnosisError::refused)?;
        let mut recorder = Recorder::create(file, &debugger, true);
        let stop = debugger.go_to_end(|debugger| recorder.observe(debugger));
        recorder
            .finish(&debugger.program().plan, &debugger.now.run, &stop)
            .map_err(DiagnosisError::refused)?;
        warnings.append(&mut debugger.invoker.warnings);
        match stop {
            Stop::Interrupted => return Err(DiagnosisError::refused(Cancelled)),
            Stop::Failed(error) => {
                let mut finding = Finding::from(error);
                finding.message = format!("{} fails: {finding}", self.path.display());
                warnings.push(finding);
            }
            _ => {}
        }
        let mut record = Record::open(file).map_err(unreadable(self.path))?;
        // Messages call it by the path that the user gave, and not by the temporary file.
        record.name = self.path.display().to_string();
        Ok(record)
    }
}
