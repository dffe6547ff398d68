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
mod session;
mod source;
mod value;

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use error::{LibraryError, ProviderError};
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
pub use session::{Session, SharedCache};

use crate::engine::task::{Context, Settings};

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

    fn start(loaded: locate::Loaded, threads: Option<usize>) -> Result<Self, LibraryError> {
        let locate::Loaded { builder, library, found_by } = loaded;
        let cpu = match cpu::CpuProvider::find(&library) {
            Ok(cpu) => cpu,
            Err(error) => return Err(LibraryError::NoCpuProvider { library, why: error.to_string() }),
        };
        // Sessions run one at a time, so pools of their own would only spin against each other.
        let pool = GlobalThreadPoolOptions::default().with_intra_threads(threads.unwrap_or(0));
        // Every error also comes back from its call, and a log line would scribble over the interface.
        let builder = builder.with_telemetry(false).with_logger(Arc::new(|_, _, _, _, _| {}));
        let environment = pool
            .and_then(|pool| builder.with_global_thread_pool(pool).build())
            .map_err(|error| LibraryError::Start { why: error.to_string() })?;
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
        self.provider(name)?;
        Ok(())
    }

    fn provider(&self, name: &str) -> Result<&'static Provider, ProviderError> {
        match Provider::named(name) {
            Some(provider) if provider.is_available() => Ok(provider),
            known => Err(ProviderError::Unavailable {
                name: name.into(),
                is_known: known.is_some(),
                library: self.library.clone(),
                available: self.providers(),
            }),
        }
    }

    fn with_provider(&self, builder: SessionBuilder, settings: &Settings) -> Result<SessionBuilder, ProviderError> {
        let registered = match self.provider(&settings.provider)?.dispatch() {
            Some(dispatch) => builder.with_execution_providers([dispatch]).map_err(ort::Error::from),
            None => self.cpu.register(builder, settings),
        };
        registered.map_err(|error| ProviderError::Start {
            name: settings.provider.clone(),
            why: error.to_string(),
        })
    }
}
