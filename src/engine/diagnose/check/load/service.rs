//! Asking ONNX Runtime whether it loads a model.
//!
//! It is asked in a child process. A damaged model may crash it, and a large one takes memory that we want back.

use std::{ffi::OsString, path::Path, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    engine::{
        context::{Cancelled, Context, Interrupt, Optimize, Progress, Settings},
        runtime::{
            child::{Child, ChildError, Death, Service},
            onnx::{Runtime, RuntimeError, Session},
        },
    },
    format::onnx::Model,
    graph::operators::Operators,
};

const TIME_LIMIT: Duration = Duration::from_secs(300);

/// Each text is the reason.
#[derive(Clone, Serialize, Deserialize)]
pub enum Loading {
    Loaded,
    Refused(String),
    /// The graph is valid, but the CPU provider cannot run one of its nodes.
    NoKernel(String),
    Crashed,
    NoRuntime(String),
    /// Something other than the model kept the child from answering.
    NoAnswer(String),
}

#[derive(Serialize, Deserialize)]
pub struct LoadRequest {
    /// Not a `PathBuf`, which is serialised only if it is UTF-8.
    path: OsString,
    optimize: Optimize,
}

pub fn try_load(model: &Path, optimize: Optimize, interrupt: &Interrupt) -> Result<Loading, Cancelled> {
    let mut child = Child::<Loader>::new(TIME_LIMIT).cancelled_by(interrupt);
    let why = match child.ask(&LoadRequest { path: model.into(), optimize }) {
        Ok(loading) => return Ok(loading),
        Err(ChildError::Cancelled(cancelled)) => return Err(cancelled),
        Err(ChildError::Died { death: Death::Crash, .. }) => return Ok(Loading::Crashed),
        Err(ChildError::Unreachable(error)) => format!("no process could be started to load it: {error}"),
        Err(ChildError::OutOfTime { limit }) => format!("ONNX Runtime had not loaded it after {} s", limit.as_secs()),
        Err(_) => "the process that loaded it was ended, perhaps for lack of memory".into(),
    };
    Ok(Loading::NoAnswer(why))
}

#[derive(Default)]
pub struct Loader;

impl Service for Loader {
    const NAME: &str = "load-model";

    type Request = LoadRequest;
    type Answer = Loading;

    fn answer(&mut self, request: LoadRequest) -> Loading {
        let settings = Settings {
            optimize: Some(request.optimize),
            offline: true,
            is_frugal: true,
            threads: Some(1),
            ..Settings::default()
        };
        let context = Context::silent(settings, Progress::default());
        let runtime = match Runtime::get(&context) {
            Ok(runtime) => runtime,
            Err(error) => return Loading::NoRuntime(error.to_string()),
        };
        let Ok(model) = Model::open(request.path.as_ref()) else {
            return Loading::NoAnswer("its file changed during the check".into());
        };
        match load_for_clearest_error(runtime, Arc::new(model), &context) {
            Ok(()) => Loading::Loaded,
            Err(error) if error.lacks_kernel() => Loading::NoKernel(error.reason()),
            Err(error) => Loading::Refused(error.reason()),
        }
    }
}

/// The model itself decides. A copy with its functions inlined only gives a clearer reason.
fn load_for_clearest_error(runtime: &Runtime, model: Arc<Model>, context: &Context) -> Result<(), RuntimeError> {
    // The process is about to end, and freeing a session takes a while.
    let load = |model: &Model| Session::load(runtime, model, "the model", context).map(std::mem::forget);
    let Err(error) = load(&model) else { return Ok(()) };
    if context.settings.level() == Optimize::None
        && let Ok(graph) = Operators::new(model)
        && let Err(clearer) = load(&graph.inlined().finish_copying())
        && clearer.lacks_kernel() == error.lacks_kernel()
    {
        return Err(clearer);
    }
    Err(error)
}
