//! Opening what the interface shows.

use std::sync::Arc;

use crate::engine::{
    diagnose::trace::{check_exist, gguf::GgufTrace},
    open::{Opened, Source, short_name},
    pipeline::PathError,
};

pub struct Loaded {
    pub opened: Opened,
    /// None of its tensors has been judged yet.
    pub trace: Option<Arc<GgufTrace>>,
}

pub fn load(source: &Source) -> Result<Loaded, PathError> {
    let (checkpoint, converted) = match source {
        Source::Path(opener) => return Ok(Loaded { opened: opener.open()?, trace: None }),
        Source::Trace { checkpoint, converted } => (checkpoint, converted),
    };
    check_exist(checkpoint, converted)?;
    let (findings, trace) = match GgufTrace::open(checkpoint, converted) {
        Ok(trace) => (trace.file_findings(), Some(Arc::new(trace))),
        Err(error) => (vec![error.into()], None),
    };
    let opened = Opened {
        name: short_name(converted),
        findings,
        ..Opened::default()
    };
    Ok(Loaded { opened, trace })
}
