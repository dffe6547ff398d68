//! ONNX Runtime. This is the only module that uses `ort`.

mod cpu;
mod fetch;
mod locate;
mod message;
mod optimisers;
mod session;
mod source;
mod value;

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

pub use message::tidy;
pub use optimisers::is_group;
use ort::{
    environment::{Environment, GlobalThreadPoolOptions},
    ep::{self, ExecutionProvider, ExecutionProviderDispatch},
    logging::LogLevel,
    session::builder::SessionBuilder,
};
pub use session::{KernelTime, Session, SharedCache};
pub use value::OrtError;

use super::rules::{RUN_PROVIDER, RUN_RUNTIME};
use crate::{
    engine::task::{Context, Settings},
    finding::{Finding, listed},
};

pub struct Runtime {
    pub environment: Environment,
    pub library: PathBuf,
    pub found_by: &'static str,
    cpu: cpu::CpuProvider,
}

struct Provider {
    name: &'static str,
    is_available: fn() -> ort::Result<bool>,
    /// `None` for the CPU, which `ort` cannot name.
    build: Option<fn() -> ExecutionProviderDispatch>,
}

const PROVIDERS: [Provider; 5] = [
    Provider {
        name: "cpu",
        is_available: || Ok(true),
        build: None,
    },
    Provider {
        name: "cuda",
        is_available: ep::CUDA::is_available,
        build: Some(|| ep::CUDA::default().build()),
    },
    Provider {
        name: "tensorrt",
        is_available: ep::TensorRT::is_available,
        build: Some(|| ep::TensorRT::default().build()),
    },
    Provider {
        name: "coreml",
        is_available: ep::CoreML::is_available,
        build: Some(|| ep::CoreML::default().build()),
    },
    Provider {
        name: "directml",
        is_available: ep::DirectML::is_available,
        build: Some(|| ep::DirectML::default().build()),
    },
];

impl Runtime {
    /// A process has one runtime, with the number of threads that was asked for first.
    pub fn get(context: &Context) -> Result<&'static Self, Finding> {
        static RUNTIME: OnceLock<Runtime> = OnceLock::new();
        if let Some(runtime) = RUNTIME.get() {
            return Ok(runtime);
        }
        let locate::Loaded { builder, library, found_by } = locate::load(context)?;
        let cpu = cpu::CpuProvider::find(&library).map_err(|error| {
            Finding::error(&RUN_RUNTIME, format!("{} has no CPU provider: {error}", library.display()))
        })?;
        // Sessions run one at a time, so pools of their own would only spin against each other.
        let pool = GlobalThreadPoolOptions::default().with_intra_threads(context.settings.threads.unwrap_or(0));
        // Every error also comes back from its call, and a log line would scribble over the interface.
        let builder = builder.with_telemetry(false).with_logger(Arc::new(|_, _, _, _, _| {}));
        let environment = pool
            .and_then(|pool| builder.with_global_thread_pool(pool).build())
            .map_err(|error| Finding::error(&RUN_RUNTIME, format!("ONNX Runtime does not start: {error}")))?;
        environment.set_log_level(LogLevel::Fatal);
        Ok(RUNTIME.get_or_init(|| Self { environment, library, found_by, cpu }))
    }

    pub fn build_info(&self) -> &'static str {
        ort::info()
    }

    pub fn providers(&self) -> Vec<&'static str> {
        PROVIDERS
            .iter()
            .filter(|provider| (provider.is_available)().unwrap_or(false))
            .map(|provider| provider.name)
            .collect()
    }

    fn provider(&self, name: &str) -> Result<Option<ExecutionProviderDispatch>, Finding> {
        let (lower, available) = (name.to_lowercase(), self.providers());
        match PROVIDERS
            .iter()
            .find(|provider| provider.name == lower.trim_end_matches("executionprovider"))
        {
            Some(provider) if available.contains(&provider.name) => {
                Ok(provider.build.map(|build| build().error_on_failure()))
            }
            known => {
                let help = match known {
                    Some(_) => format!("set ORT_DYLIB_PATH to an ONNX Runtime library built with {name}"),
                    None => format!(
                        "the providers that can be named are {}",
                        listed(PROVIDERS.map(|provider| provider.name))
                    ),
                };
                let message = format!(
                    "the provider `{name}` is not available; {} has {}",
                    self.library.display(),
                    listed(available)
                );
                Err(Finding::error(&RUN_PROVIDER, message).about(name).help(help))
            }
        }
    }

    fn with_provider(&self, builder: SessionBuilder, settings: &Settings) -> Result<SessionBuilder, Finding> {
        let registered = match self.provider(&settings.provider)? {
            Some(provider) => builder.with_execution_providers([provider]).map_err(ort::Error::from),
            None => self.cpu.register(builder, settings),
        };
        registered.map_err(|error| {
            Finding::error(&RUN_PROVIDER, format!("the provider `{}` does not start: {error}", settings.provider))
        })
    }

    pub fn check_provider(&self, name: &str) -> Result<(), Finding> {
        self.provider(name).map(drop)
    }
}
