//! ONNX Runtime. This is the only module that uses `ort`.

mod cpu;
mod error;
mod fetch;
mod locate;
mod message;
mod optimisers;
mod placements;
mod profile;
mod provider;
mod recorded;
mod session;
mod source;
mod subnormals;
mod value;

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

pub use error::{OrtError, RuntimeError};
pub use optimisers::is_group;
use ort::{
    environment::{Environment, GlobalThreadPoolOptions},
    logging::LogLevel,
    session::builder::SessionBuilder,
};
pub use placements::Placements;
pub use profile::KernelTime;
use provider::Provider;
pub use recorded::{REPLAYED_CONFIG_KEYS, effective_setup, is_replayed};
pub use session::{Session, SharedCache};

use crate::engine::context::{Context, Settings};

pub struct Runtime {
    /// The benchmarks load their baseline in it.
    pub environment: Environment,
    pub library: PathBuf,
    pub found_by: &'static str,
    cpu: cpu::CpuProvider,
}

impl Runtime {
    /// A process has one runtime, with the number of threads that was asked for first.
    pub fn get(context: &Context) -> Result<&'static Self, RuntimeError> {
        static RUNTIME: OnceLock<Runtime> = OnceLock::new();
        if let Some(runtime) = RUNTIME.get() {
            return Ok(runtime);
        }
        let runtime = Self::start(locate::load(context)?, context.settings.threads)?;
        Ok(RUNTIME.get_or_init(|| runtime))
    }

    fn start(loaded: locate::Loaded, threads: Option<usize>) -> Result<Self, RuntimeError> {
        let locate::Loaded { builder, library, found_by } = loaded;
        let no_cpu = |why| RuntimeError::NoCpuProvider { library: library.clone(), why };
        let cpu = cpu::CpuProvider::find(&library).map_err(|error| no_cpu(error.to_string()))?;
        // Sessions run one at a time, so pools of their own would only spin against each other.
        let pool = GlobalThreadPoolOptions::default().with_intra_threads(threads.unwrap_or(0));
        // Every error also comes back from its call, and a log line would scribble over the interface.
        let builder = builder.with_telemetry(false).with_logger(Arc::new(|_, _, _, _, _| {}));
        let environment = pool
            .and_then(|pool| builder.with_global_thread_pool(pool).build())
            .map_err(|error| RuntimeError::Start { why: error.to_string() })?;
        environment.set_log_level(LogLevel::Fatal);
        Ok(Self { environment, library, found_by, cpu })
    }

    pub fn build_info(&self) -> &'static str {
        ort::info()
    }

    pub fn providers(&self) -> Vec<&'static str> {
        provider::available_names()
    }

    pub fn check_provider(&self, name: &str) -> Result<(), RuntimeError> {
        self.provider(name).map(drop)
    }

    fn provider(&self, name: &str) -> Result<&'static Provider, RuntimeError> {
        match Provider::named(name) {
            Some(provider) if provider.is_available() => Ok(provider),
            _ => Err(RuntimeError::NoProvider {
                name: name.into(),

                library: self.library.clone(),
                available: self.providers(),
            }),
        }
    }

    fn with_provider(&self, builder: SessionBuilder, settings: &Settings) -> Result<SessionBuilder, RuntimeError> {
        let registered = match self.provider(&settings.provider)?.dispatch() {
            Some(dispatch) => builder.with_execution_providers([dispatch]).map_err(ort::Error::from),
            None => self.cpu.register(builder, settings),
        };
        registered.map_err(|error| RuntimeError::ProviderStart {
            name: settings.provider.clone(),
            why: error.to_string(),
        })
    }
}
