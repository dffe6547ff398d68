//! Opening what the interface shows.

use std::{path::Path, sync::Arc};

use crate::engine::{
    diagnose::trace::{check_exist, gguf::GgufTrace},
    open::{Opened, Source},
    pipeline::{Legend, PathError},
};

pub struct Loaded {
    pub opened: Opened,
    /// None of its tensors has been judged yet.
    pub trace: Option<Arc<GgufTrace>>,
}

pub fn load(source: &Source) -> Result<Loaded, PathError> {
    match source {
        Source::Path(opener) => {
            let mut opened = opener.open()?;
            let graphs: Vec<_> = opened.subjects.iter().map(|subject| &*subject.graph.model).collect();
            opened.legend = Legend::of(&graphs, opened.pipeline.as_ref(), &opener.request);
            match &opener.checkpoint {
                None => Ok(Loaded { opened, trace: None }),
                Some(checkpoint) if opened.weights.is_some() => traced(opened, checkpoint, &opener.path),
                Some(_) => Err(PathError::StrayCheckpoint),
            }
        }
        Source::Trace { checkpoint, converted } => {
            let opened = Opened { name: source.name(), ..Opened::default() };
            traced(opened, checkpoint, converted)
        }
    }
}

/// The trace takes the place of the weights' own tab, and has the file's findings too.
fn traced(opened: Opened, checkpoint: &Path, converted: &Path) -> Result<Loaded, PathError> {
    check_exist(checkpoint, converted)?;
    let (findings, trace) = match GgufTrace::open(checkpoint, converted) {
        Ok(trace) => (trace.file_findings(), Some(Arc::new(trace))),
        Err(error) => (vec![error.into()], None),
    };
    Ok(Loaded {
        opened: Opened { findings, weights: None, ..opened },
        trace,
    })
}
