//! A or B as the user has named it: something that runs, a record, or a file of references.

use std::{path::Path, sync::Arc};

use super::text_model::TextModel;
use crate::{
    engine::{
        context::{Cancelled, Context},
        debugger::{Debugger, Stop},
        diagnose::DiagnosisError,
        pipeline::{CHAT, Flag, Pipeline, Recognised, Request, Target, check_runnable, unreadable, what_would_run},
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
    pub request: Request,
    /// `None` for a record, or for references.
    pub pipeline: Option<Arc<dyn Pipeline>>,
}

fn is_named_as_references(path: &Path) -> bool {
    has_extension(path, "npz") || has_extension(path, "safetensors")
}

/// Whether it must be run before it can be compared.
pub fn must_run(path: &Path) -> bool {
    !has_extension(path, "run") && path.exists() && Recognised::of(path).is_some()
}

/// What each side is asked. A flag that only one of them takes is not the other's to refuse.
pub fn own_requests(paths: [&Path; 2], request: &Request) -> [Request; 2] {
    let [of_a, of_b] = paths.map(|path| Recognised::of(path).map_or(&[][..], |recognised| recognised.flags()));
    let are_text_models = [of_a, of_b].iter().all(|flags| flags.contains(&&CHAT));
    [(of_a, of_b), (of_b, of_a)].map(|(own, other)| {
        let is_kept = |flag: &&Flag| !are_text_models || own.contains(flag) || !other.contains(flag);
        request.only_flags(&Vec::from_iter(request.flags().filter(is_kept)))
    })
}

/// `None` unless both generate tokens.
pub fn text_models<'a>(
    a: &'a Operand,
    b: &'a Operand,
    context: &Context,
) -> Result<Option<[TextModel<'a>; 2]>, DiagnosisError> {
    let generates = |side: &Operand| {
        side.pipeline
            .as_ref()
            .is_some_and(|pipeline| pipeline.as_token_generator().is_some())
    };
    if !generates(a) || !generates(b) {
        return Ok(None);
    }
    Ok(a.text_model(context)?.zip(b.text_model(context)?).map(Into::into))
}

pub fn debugger(pipeline: &Arc<dyn Pipeline>, context: &Context) -> Result<Debugger, DiagnosisError> {
    check_runnable(&**pipeline)?;
    Ok(Debugger::new(pipeline.clone(), context.clone()))
}

impl<'a> Operand<'a> {
    pub fn open(path: &'a Path, request: Request) -> Result<Self, DiagnosisError> {
        let holds_tensors = path.is_file() && (is_named_as_references(path) || has_extension(path, "run"));
        let pipeline = match Target::of(path) {
            Ok(Target::Pipeline(recognised)) if !holds_tensors => Some(recognised.open(&request)?),
            Ok(Target::Weights) if let Some(recognised) = Recognised::of(path) => Some(recognised.open(&request)?),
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

    /// `None` unless it generates tokens.
    pub fn text_model(&self, context: &Context) -> Result<Option<TextModel<'_>>, DiagnosisError> {
        let Some(pipeline) = &self.pipeline else {
            return Ok(None);
        };
        let Some(generator) = pipeline.as_token_generator() else {
            return Ok(None);
        };
        Ok(Some(TextModel {
            debugger: debugger(pipeline, context)?,
            generator,
            request: self.request.clone(),
        }))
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
